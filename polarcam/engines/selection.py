"""Opens the engine for a model and a back end. Each back end is imported only when it is tried."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from polarcam.core.errors import BackendError, InputError
from polarcam.engines.agreement import disagreement
from polarcam.engines.cuda import load_driver
from polarcam.engines.engine import Engine, Job
from polarcam.engines.linear import LinearEngine
from polarcam.engines.network import NetworkEngine
from polarcam.models.files import find_model

if TYPE_CHECKING:
    from polarcam.engines.pytorch import CudaRunner
    from polarcam.engines.tensorrt_runner import TensorRtRunner

log = logging.getLogger(__name__)


def _cpu(model: str, job: Job) -> Engine:
    from polarcam.engines.cpu import CpuRunner

    return NetworkEngine(model, CpuRunner(find_model(model)), job)


def _checked(model: str, runner: "TensorRtRunner | CudaRunner", job: Job) -> Engine:
    """The first engine for each GPU, library, model and job is compared with the CPU's."""
    from polarcam.engines.tensorrt_build import cache_entry

    engine = NetworkEngine(model, runner, job)
    with ExitStack() as on_failure:
        on_failure.callback(engine.close)
        verdict = cache_entry(runner.identity, job).with_suffix(".verdict")
        if not verdict.exists():
            verdict.parent.mkdir(parents=True, exist_ok=True)
            with closing(_cpu(model, job)) as reference:
                verdict.write_text(disagreement(engine, reference) or "agrees", "utf-8")
        if (found := verdict.read_text("utf-8")) != "agrees":
            raise BackendError(
                f"The result of {runner.name} differs from the CPU's by {found}, so it is not used. "
                f"Choose another --backend, or delete {verdict.parent} to try again."
            )
        on_failure.pop_all()
    return engine


def _torch(model: str, job: Job, *, gpu_only: bool = False) -> Engine:
    try:
        import torch

        from polarcam.engines.pytorch import CudaRunner, TorchRunner
    except ModuleNotFoundError as error:
        raise BackendError(f'{error.name} is not installed. Install it with: pip install ".[torch]"') from error
    if torch.cuda.is_available():
        return _checked(model, CudaRunner(find_model(model)), job)
    if gpu_only:
        raise BackendError("This build of PyTorch sees no GPU.")
    return NetworkEngine(model, TorchRunner(find_model(model)), job)


def _tensorrt(model: str, job: Job) -> Engine:
    from polarcam.engines.tensorrt_runner import TensorRtRunner

    return _checked(model, TensorRtRunner(find_model(model)), job)


BACKENDS: dict[str, Callable[[str, Job], Engine]] = {"tensorrt": _tensorrt, "torch": _torch, "cpu": _cpu}


def has_nvidia_driver() -> bool:
    """Spares machines with no GPU the seconds that importing the GPU back ends takes."""
    try:
        load_driver()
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
    for on_gpu in (_tensorrt, partial(_torch, gpu_only=True)) if has_nvidia_driver() else ():
        try:
            return on_gpu(model, job)
        except BackendError as error:
            log.warning("%s Trying the next back end.", error)
    return _cpu(model, job)
