"""Opens the engine for a model and a back end. Each back end is imported only when it is tried."""

import ctypes
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing

from polarcam.core.errors import BackendError, InputError
from polarcam.engines.agreement import disagreement
from polarcam.engines.engine import Engine, Job
from polarcam.engines.linear import LinearEngine
from polarcam.engines.network import NetworkEngine
from polarcam.models.files import find_model

log = logging.getLogger(__name__)


def _cpu(model: str, job: Job) -> Engine:
    from polarcam.engines.cpu import CpuRunner

    return NetworkEngine(model, CpuRunner(find_model(model)), job)


def _torch(model: str, job: Job) -> Engine:
    try:
        from polarcam.engines.pytorch import TorchRunner
    except ModuleNotFoundError as error:
        raise BackendError(f'{error.name} is not installed. Install it with: pip install ".[torch]"') from error
    return NetworkEngine(model, TorchRunner(find_model(model)), job)


def _torch_on_gpu(model: str, job: Job) -> Engine:
    engine = _torch(model, job)
    if "cuda" not in engine.backend:
        engine.close()
        raise BackendError("This build of PyTorch sees no GPU.")
    return engine


def _tensorrt(model: str, job: Job) -> Engine:
    from polarcam.engines.tensorrt_build import cache_entry
    from polarcam.engines.tensorrt_runner import TensorRtRunner

    runner = TensorRtRunner(find_model(model))
    engine = NetworkEngine(model, runner, job)
    with ExitStack() as on_failure:
        on_failure.callback(engine.close)
        verdict = cache_entry(runner.identity, job).with_suffix(".verdict")
        if not verdict.exists():
            with closing(_cpu(model, job)) as reference:
                verdict.write_text(disagreement(engine, reference) or "agrees", "utf-8")
        if (found := verdict.read_text("utf-8")) != "agrees":
            raise BackendError(
                f"TensorRT's result differs from the CPU's by {found}, so it is not used. "
                f"Use --backend torch or cpu, or delete {verdict.parent} to build it again."
            )
        on_failure.pop_all()
    return engine


BACKENDS: dict[str, Callable[[str, Job], Engine]] = {"tensorrt": _tensorrt, "torch": _torch, "cpu": _cpu}


def has_nvidia_driver() -> bool:
    """Spares machines with no GPU the seconds that importing the GPU back ends takes."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def open_engine(model: str, backend: str, job: Job) -> Engine:
    if backend != "auto" and backend not in BACKENDS:
        raise InputError(f"'{backend}' is not a back end. Use auto, {', '.join(BACKENDS)}.")
    if model != "linear":
        find_model(model)
        if job.sensor == "mono":
            log.warning("The network is for the colour sensor, so mono data use the linear model.")
    if model == "linear" or job.sensor == "mono":
        return LinearEngine(job)
    if backend != "auto":
        return BACKENDS[backend](model, job)
    for on_gpu in (_tensorrt, _torch_on_gpu) if has_nvidia_driver() else ():
        try:
            return on_gpu(model, job)
        except BackendError as error:
            log.warning("%s Trying the next back end.", error)
    return _cpu(model, job)
