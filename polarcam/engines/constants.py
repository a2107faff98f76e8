"""Small parameter tensors that are uploaded once, and not for every frame."""

from functools import lru_cache

import numpy as np

from polarcam.engines.runtime import Runtime, Tensor

MAX_CONSTANTS = 64


class Constants:
    """Called with numbers, or with tuples of them as rows, it gives their float32 tensor on the runtime's device."""

    def __init__(self, runtime: Runtime) -> None:
        self._upload = lru_cache(MAX_CONSTANTS)(lambda values: runtime.upload(np.array(values, np.float32)))

    def __call__(self, *values: float | tuple[float, ...]) -> Tensor:
        return self._upload(values)
