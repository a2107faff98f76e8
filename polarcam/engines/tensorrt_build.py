"""Builds TensorRT engines for fixed input shapes, and keeps them in the user's cache."""

import hashlib
import importlib
import json
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from tqdm import tqdm

from polarcam.core.errors import BackendError
from polarcam.models.files import KERNEL_INPUTS

log = logging.getLogger(__name__)

Shapes = Mapping[str, Sequence[int]]


def cache_entry(*key: object) -> Path:
    return user_cache_path("polarcam") / "tensorrt" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


@cache
def shared_logger(trt: Any) -> Any:
    """TensorRT keeps a bare pointer to the first that it is given. Its own kind prints to standard output."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                log.warning("TensorRT: %s", message)

    return Logger()


def load_plugins(trt: Any, logger: Any, graphs: Sequence[Path]) -> None:
    """Splatting adds through TensorRT's scatter plugin, which must be there both to parse and to load an engine."""
    if any(graph.stem == "splat" for graph in graphs) and not trt.init_libnvinfer_plugins(logger, ""):
        raise BackendError("TensorRT could not load its plugins, which splatting needs. Use --backend torch or cpu.")


def _progress_monitor(trt: Any, bar: Any) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, _parent: str | None, _steps: int) -> None:
            bar.set_postfix_str(phase, refresh=False)

        def step_complete(self, _phase: str, _step: int) -> bool:
            bar.update()
            return True

        def phase_finish(self, _phase: str) -> None:
            pass

    return Monitor()


def build(trt: Any, graph: Path, shapes: Shapes) -> bytes:
    """Works with TensorRT 10, 11 and RTX: the network is strongly typed, so precision comes from the file."""
    logger = shared_logger(trt)
    load_plugins(trt, logger, [graph])
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph.read_bytes()):
        raise BackendError(f"TensorRT cannot read {graph}: {parser.get_error(0).desc()}")
    for output in [network.get_output(index) for index in range(network.num_outputs)]:
        if output.name in KERNEL_INPUTS:
            network.unmark_output(output)

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round the base estimate to 10 bits
    for name, shape in shapes.items():
        profile.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(profile)
    with tqdm(desc=f"Building the TensorRT engine for {graph.stem}", unit=" steps", disable=not sys.stderr) as bar:
        config.progress_monitor = monitor = _progress_monitor(trt, bar)
        plan = builder.build_serialized_network(network, config)
        del monitor  # had to outlive the build
    if plan is None:
        raise BackendError(f"TensorRT could not build {graph}. Its log above gives the cause.")
    return bytes(plan)


def build_apart(module: str, graph: Path, shapes: Shapes, plan: Path) -> None:
    """In a process of its own, because a builder that crashes must not take a recording with it."""
    plan.parent.mkdir(parents=True, exist_ok=True)
    status = subprocess.run([sys.executable, "-m", __name__, module, graph, json.dumps(shapes), plan], check=False)
    if status.returncode:
        raise BackendError(f"Building the TensorRT engine for {graph.stem} ended with status {status.returncode}.")


if __name__ == "__main__":
    module_name, graph_path, shapes_json, plan_path = sys.argv[1:]
    partial = Path(f"{plan_path}.{os.getpid()}")
    try:
        partial.write_bytes(build(importlib.import_module(module_name), Path(graph_path), json.loads(shapes_json)))
    except BackendError as error:
        sys.exit(str(error))
    partial.replace(plan_path)
