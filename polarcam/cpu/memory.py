"""Reuses the memory of large arrays.

The operating system clears every newly allocated page. For a full frame of Stokes values, that takes as long as the
linear model itself.
"""

import weakref
from collections import deque
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.cpu.parallel import parallel_rows

POOLED_SIZES = range(1_000_000, 50_000_000)  # in values, up to one full frame of Stokes values
MAX_POOLED_VALUES = 170_000_000  # a fused full frame frees two arrays of Stokes values, DoLP, AoP and smaller ones
_free_blocks: dict[object, NDArray[np.float32]] = {}
"""Oldest first. Finalizers add to it from any thread and at any time, so it is never guarded by a lock."""
_released_sizes = deque[int](maxlen=256)


def empty(shape: Sequence[int]) -> NDArray[np.float32]:
    """Returns an uninitialized float32 array, whose memory is reused once it and all its views are deleted."""
    size = int(prod(shape))
    if size not in POOLED_SIZES:
        return np.empty(shape, np.float32)
    for key, block in list(_free_blocks.items()):
        if block.size == size and _free_blocks.pop(key, None) is not None:  # unless another thread took it first
            return _wrap_block(block, shape)
    return _wrap_block(np.empty(size, np.float32), shape)


def parallel_copy(values: NDArray[Any], out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    """Copies an array into `out` or reused float32 memory, on all cores. The work is split along the first axis."""
    copy = empty(values.shape) if out is None else out
    parallel_rows(lambda start, stop: np.copyto(copy[start:stop], values[start:stop]), len(values), values.size)
    return copy


def _release_block(block: NDArray[np.float32]) -> None:
    """Pools a block unless it is the first of its size, and frees the oldest blocks beyond the pool's limit."""
    if block.size not in _released_sizes:  # a single frame would never use it again
        _released_sizes.append(block.size)
        return
    _free_blocks[object()] = block
    total = 0
    for key, free in reversed(list(_free_blocks.items())):
        if (total := total + free.size) > MAX_POOLED_VALUES:
            _free_blocks.pop(key, None)


def _wrap_block(block: NDArray[np.float32], shape: Sequence[int]) -> NDArray[np.float32]:
    owner = np.frombuffer(block.data, np.float32)  # views keep this array alive, and not the block behind it
    weakref.finalize(owner, _release_block, block)
    return owner.reshape(shape)
