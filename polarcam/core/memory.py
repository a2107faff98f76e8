"""Reuses the memory of large results. The system clears each new page, which costs as much as the linear model."""

import weakref
from collections import deque
from collections.abc import Sequence
from math import prod

import numpy as np

from polarcam.core.stokes import Floats

REUSED_VALUES = range(1_000_000, 50_000_000)  # up to one full frame of Stokes values
_spare: deque[Floats] = deque(maxlen=4)


def empty(shape: Sequence[int]) -> Floats:
    """Like `np.empty` in float32. The memory is offered again once the array and all views of it are gone."""
    size = int(prod(shape))
    if size not in REUSED_VALUES:
        return np.empty(shape, np.float32)
    for _ in range(len(_spare)):
        try:
            block = _spare.popleft()
        except IndexError:  # another thread was quicker
            break
        if block.size == size:
            return _lent(block, shape)
        _spare.append(block)
    return _lent(np.empty(size, np.float32), shape)


def _lent(block: Floats, shape: Sequence[int]) -> Floats:
    owner = np.frombuffer(block.data, np.float32)  # views keep this alive, not the block behind it
    weakref.finalize(owner, _spare.append, block)
    return owner.reshape(shape)
