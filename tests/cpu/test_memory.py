"""The memory that kernels reuse."""

import gc

import numpy as np

from polarcam.cpu import memory


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    shape = 2, memory.POOLED_SIZES.start + 7
    memory.empty(shape)  # the first block of a size is not kept
    view = memory.empty(shape)[0, 3:].reshape(1, -1).T
    address = view.ctypes.data - 12
    gc.collect()
    other = memory.empty(shape)
    assert not np.shares_memory(other, view)
    del view
    assert memory.empty(shape).ctypes.data == address


def test_a_size_that_was_used_once_holds_no_memory():
    size = memory.POOLED_SIZES.start + 11
    for kept in (False, True):
        memory.empty([size])
        assert any(block.size == size for block in memory._free_blocks.values()) == kept
