"""The one way that polarcam compiles a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(kernel: Kernel) -> Kernel:
    return cast(Kernel, numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")(kernel))
