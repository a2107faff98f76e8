"""Opens the engine for a model and a back end. Each back end is imported only when it is tried."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, TypeVar

from polarcam.core.errors import BackendError, InputError
from polarcam.core.extras import install_command
from polarcam.core.version import VERSION
from polarcam.engines.agreement import disagreement, map_disagreement
from polarcam.engines.devices import load_cuda_driver as load_driver
from polarcam.engines.engine import Engine, Job
from polarcam.engines.estimator import Estimator
from polarcam.engines.linear import LinearEngine
from polarcam.engines.network import NetworkEngine, Runner
from polarcam.engines.polarvsr import PolarVsrEngine, base_job
from polarcam.engines.single_frame import SingleFrameEngine
from polarcam.models.architectures import PolarVsr, Restormer
from polarcam.models.files import ModelFiles, TaskFiles, find_model

log = logging.getLogger(__name__)

Opened = TypeVar("Opened", Engine, Estimator)


def _cpu(model: ModelFiles) -> Runner:
    from polarcam.engines.cpu.runner import CpuRunner

    return CpuRunner(model)


def _torch(model: ModelFiles, *, gpu_only: bool = False) -> Runner:
    try:
        import torch

        from polarcam.engines.old_pytorch import CudaRunner, TorchRunner
    except ModuleNotFoundError as error:
        raise BackendError(f"{error.name} is not installed. Install it with: {install_command('torch')}") from error
    if torch.cuda.is_available():
        return CudaRunner(model)
    if gpu_only:
        raise BackendError("This build of PyTorch sees no GPU.")
    return TorchRunner(model)


def _tensorrt(model: ModelFiles) -> Runner:
    raise BackendError("TensorRT runs only through the new engine.")


Backend = Callable[[ModelFiles], Runner]
BACKENDS: dict[str, Backend] = {"tensorrt": _tensorrt, "torch": _torch, "cpu": _cpu}


def has_nvidia_driver() -> bool:
    """Spares machines with no GPU the seconds that importing the GPU back ends takes."""
    try:
        load_driver()
    except OSError:
        return False
    return True


def _checked(
    model: ModelFiles,
    make: Callable[[Runner, Backend], Opened],
    differences: Callable[[Opened, Opened], str | None],
    size: object,
    backend: Backend,
) -> Opened:
    """What runs on a GPU is compared with the CPU, once for each release, GPU, library, model and size."""
    runner = backend(model)
    with ExitStack() as on_failure:
        on_failure.callback(runner.close)
        opened = make(runner, backend)
        on_failure.pop_all()
        on_failure.callback(opened.close)
        if runner.on_gpu:
            from polarcam.engines.cache import cache_entry

            verdict = cache_entry("verdicts", VERSION, runner.identity, size).with_suffix(".verdict")
            if not verdict.exists():
                verdict.parent.mkdir(parents=True, exist_ok=True)
                with closing(make(_cpu(model), _cpu)) as reference:
                    verdict.write_text(differences(opened, reference) or "agrees", "utf-8")
            if (found := verdict.read_text("utf-8")) != "agrees":
                raise BackendError(
                    f"The result of {runner.name} differs from the CPU's by {found}, so it is not used. "
                    f"Choose another --backend, or delete {verdict.parent} to try again."
                )
        on_failure.pop_all()
    return opened


def _on_first_that_works(backend: str, attempt: Callable[[Backend], Any]) -> Any:
    if backend != "auto":
        return attempt(BACKENDS[backend])
    for on_gpu in (_tensorrt, partial(_torch, gpu_only=True)) if has_nvidia_driver() else ():
        try:
            return attempt(on_gpu)
        except BackendError as error:
            log.warning("%s Trying the next back end.", error)
    return attempt(_cpu)


def _engine(name: str, model: ModelFiles, job: Job, runner: Runner, backend: Backend) -> Engine:
    architecture = model.architecture
    if isinstance(architecture, Restormer):
        return SingleFrameEngine(name, runner, job)
    if not isinstance(architecture, PolarVsr):
        return NetworkEngine(name, runner, job)
    whole = base_job(job)
    base = LinearEngine(whole) if architecture.base == "linear" else NetworkEngine(name, backend(model.base), whole)
    return PolarVsrEngine(name, runner, job, base, architecture)


def open_engine(model: str, backend: str, job: Job) -> Engine:
    if backend != "auto" and backend not in BACKENDS:
        raise InputError(f"'{backend}' is not a back end. Use auto, {', '.join(BACKENDS)}.")
    if model == "linear":
        return LinearEngine(job)
    files = find_model(model)
    if job.sensor == "mono":
        log.warning("The network is for the colour sensor, so mono data use the linear model.")
        return LinearEngine(job)
    return _on_first_that_works(
        backend, partial(_checked, files, partial(_engine, model, files, job), disagreement, job)
    )


def open_estimator(task: TaskFiles, backend: str, shape: tuple[int, int]) -> Estimator:
    """For frames of this working shape."""

    def make(runner: Runner, _: Backend) -> Estimator:
        return Estimator(runner, task.architecture.task, shape)

    return _on_first_that_works(backend, partial(_checked, task, make, partial(map_disagreement, shape), shape))
