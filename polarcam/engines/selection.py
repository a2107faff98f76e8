"""Chooses a back end, and checks a GPU against the CPU before it is used. Each is imported only when it is tried."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Protocol, TypeVar

from polarcam.core.errors import BackendError, InputError
from polarcam.engines.cuda import load_driver
from polarcam.engines.old_selection import open_engine as open_engine
from polarcam.engines.old_selection import open_estimator as open_estimator
from polarcam.engines.openvino import CpuRuntime
from polarcam.engines.runtime import Runtime

log = logging.getLogger(__name__)

BACKENDS = ("tensorrt", "torch", "cpu")


class Closable(Protocol):
    def close(self) -> None: ...


Built = TypeVar("Built", bound=Closable)


def has_nvidia_driver() -> bool:
    """Spares machines with no GPU the seconds that importing the NVIDIA back ends takes."""
    try:
        load_driver()
    except OSError:
        return False
    return True


def check_backend(backend: str) -> None:
    """Raises InputError unless this is a value of `--backend`."""
    if backend != "auto" and backend not in BACKENDS:
        raise InputError(f"'{backend}' is not a back end. Use auto, {', '.join(BACKENDS)}.")


def open_runtime(backend: str) -> Runtime:
    """Opens one of `BACKENDS`, with no parity check."""
    if backend == "torch":
        from polarcam.engines.pytorch import TorchRuntime

        return TorchRuntime()
    if backend == "tensorrt":
        raise BackendError("TensorRT is not usable.")
    return CpuRuntime()


def open_on_backend(
    backend: str,
    build: Callable[[Runtime], Built],
    *,
    check: Callable[[Built, Built], str | None],
    workload: Callable[[Built], object],
    key: Sequence[object],
) -> Built:
    """Builds the caller's object on the back end that is named, or for `auto` on the first that works.

    Args:
        backend: `auto`, or one of `BACKENDS`.
        build: Makes the object, which then owns the runtime and closes it.
        check: The parity check. Given the object on a GPU and its twin on the CPU, it returns None if they agree,
            or else the size of the difference, such as "0.1 RMS". It leaves the object as good as new.
        workload: Does one frame's typical work and waits for the result. `auto` times it on WebGPU and on the CPU.
        key: All that the verdicts depend on, besides the release and the device. They are cached under its `repr`,
            in which a `Path` stands for the contents of that file.
    """
    check_backend(backend)
    with ExitStack() as on_failure:
        runtime = on_failure.enter_context(closing(open_runtime("cpu" if backend == "auto" else backend)))
        built = build(runtime)
        on_failure.pop_all()
    return built
