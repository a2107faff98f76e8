"""The TensorRT back end, on pycuda."""

import importlib
import logging
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from polarcam.core.errors import BackendError
from polarcam.core.stokes import Floats
from polarcam.engines.network import Tensors
from polarcam.engines.tensorrt_build import Shapes, build_apart, cache_entry
from polarcam.models.files import GRAPHS, ModelFiles

log = logging.getLogger(__name__)


@dataclass(eq=False)
class DeviceTensor:
    memory: Any
    shape: tuple[int, ...]


def _require(succeeded: object, what: str) -> None:
    if not succeeded:
        raise BackendError(f"TensorRT could not {what}. Its log gives the cause; --backend cpu avoids it.")


class TensorRtRunner:
    name = "tensorrt"

    def __init__(self, model: ModelFiles) -> None:
        try:
            self._trt, self._cuda = importlib.import_module("tensorrt"), importlib.import_module("pycuda.driver")
        except (ImportError, OSError) as error:
            raise BackendError(f'TensorRT is not usable ({error}). Install it with: pip install ".[gpu]"') from error
        try:
            self._cuda.init()
            device = self._cuda.Device(0)
            self._context = device.retain_primary_context()
        except self._cuda.Error as error:
            raise BackendError(f"No NVIDIA GPU answers ({error}). Check the driver with nvidia-smi.") from error
        self._model = model
        self.identity = cache_entry(
            self._trt.__version__, device.name(), [model.graph(name).read_bytes() for name in GRAPHS]
        ).name
        """Changes whenever built engines would."""
        self._allocations: list[Any] = []
        self._spare: defaultdict[int, list[Any]] = defaultdict(list)
        self._pinned: dict[tuple[int, ...], Floats] = {}
        self._loaded: dict[str, tuple[Any, Any]] = {}
        self._logger = self._trt.Logger(self._trt.Logger.ERROR)
        with self._current():
            self._stream, self._runtime = self._cuda.Stream(), self._trt.Runtime(self._logger)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """pycuda aborts the process at exit if a context is still pushed, so none stays between calls."""
        self._context.push()
        try:
            yield
        except self._cuda.Error as error:
            raise BackendError(f"CUDA failed ({error}). Lower --scale, or use --backend cpu.") from error
        finally:
            self._cuda.Context.pop()

    def _tensor(self, shape: tuple[int, ...]) -> DeviceTensor:
        """Dropped tensors are reused at once, which is safe because all work is ordered on one stream."""
        spare = self._spare[prod(shape)]
        if not spare:
            self._allocations.append(self._cuda.mem_alloc(4 * prod(shape)))
            spare.append(self._allocations[-1])
        tensor = DeviceTensor(spare.pop(), shape)
        weakref.finalize(tensor, spare.append, tensor.memory)
        return tensor

    def _staging(self, shape: tuple[int, ...]) -> Floats:
        if shape not in self._pinned:
            self._pinned[shape] = self._cuda.pagelocked_empty(shape, np.float32)
        return self._pinned[shape]

    def upload(self, array: Floats) -> DeviceTensor:
        with self._current():
            self._stream.synchronize()  # an earlier copy may still be reading the staging buffer
            staging, tensor = self._staging(array.shape), self._tensor(array.shape)
            staging[...] = array
            self._cuda.memcpy_htod_async(tensor.memory, staging, self._stream)
            return tensor

    def download(self, tensor: DeviceTensor) -> Floats:
        with self._current():
            staging = self._staging(tensor.shape)
            self._cuda.memcpy_dtoh_async(staging, tensor.memory, self._stream)
            self._stream.synchronize()
            return staging.copy()

    def _load(self, graph: str, shapes: Shapes) -> tuple[Any, Any]:
        plan = cache_entry(self.identity, graph, sorted(shapes.items())).with_suffix(".engine")
        engine = self._runtime.deserialize_cuda_engine(plan.read_bytes()) if plan.exists() else None
        if engine is None:
            log.info("Building the TensorRT engine for %s. This happens once, and can take minutes.", graph)
            build_apart(self._trt.__name__, self._model.graph(graph), shapes, plan)
            engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        _require(engine is not None, f"load {plan}")
        execution = engine.create_execution_context()
        _require(execution is not None, f"reserve memory for {graph}")
        for name, shape in shapes.items():
            _require(execution.set_input_shape(name, shape), f"set the shape of {name}")
        return execution, engine

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        with self._current():
            if graph not in self._loaded:
                self._loaded[graph] = self._load(graph, {name: tensor.shape for name, tensor in inputs.items()})
            execution, engine = self._loaded[graph]
            names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
            outputs = {
                name: self._tensor(tuple(execution.get_tensor_shape(name))) for name in names if name not in inputs
            }
            for name, tensor in {**inputs, **outputs}.items():
                _require(execution.set_tensor_address(name, int(tensor.memory)), f"bind {name}")
            _require(execution.execute_async_v3(self._stream.handle), f"run {graph}")
            return outputs

    def close(self) -> None:
        with self._current():
            self._stream.synchronize()
            self._loaded.clear()
            self._pinned.clear()
            while self._allocations:
                self._allocations.pop().free()
            del self._runtime, self._stream
        del self._context
