"""The TensorRT back end."""

import importlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from polarcam.core.errors import BackendError
from polarcam.core.extras import install_command
from polarcam.engines.cuda import Device, DeviceTensor
from polarcam.engines.network import REPLAYED_GRAPHS, Pending, Tensors
from polarcam.engines.tensorrt_build import Shapes, build_apart, cache_entry, load_plugins, shared_logger
from polarcam.models.files import ModelFiles

log = logging.getLogger(__name__)


def _require(succeeded: object, what: str) -> None:
    if not succeeded:
        raise BackendError(f"TensorRT could not {what}. Its log gives the cause; --backend cpu avoids it.")


@dataclass(frozen=True)
class _Replay:
    """A CUDA graph. It reads and writes fixed tensors, so values are copied in and out."""

    inputs: Tensors
    outputs: Tensors
    launch: Callable[[], None]


class TensorRtRunner:
    name, on_gpu = "tensorrt", True

    def __init__(self, model: ModelFiles) -> None:
        try:
            self._trt, self._device = importlib.import_module("tensorrt"), Device()
        except (ImportError, OSError) as error:
            raise BackendError(
                f"TensorRT is not usable ({error}). Install it with: {install_command('gpu')}"
            ) from error
        self._model = model
        self.identity = cache_entry(
            self._trt.__version__, self._device.name, [path.read_bytes() for path in model.graphs]
        ).name
        """Changes whenever built engines would."""
        self._loaded: dict[object, tuple[Any, Any]] = {}
        self._replays: dict[str, _Replay] = {}
        logger = shared_logger(self._trt)
        load_plugins(self._trt, logger, model.graphs)
        with self._device.current():
            try:
                self._runtime = self._trt.Runtime(logger)
            except TypeError as error:  # how its bindings report that CUDA did not start
                raise BackendError(
                    "TensorRT could not start. Update the NVIDIA driver, or install the TensorRT for an older CUDA."
                ) from error

    def upload(self, array: NDArray[Any]) -> DeviceTensor:
        return self._device.upload(array)

    def download(self, tensor: DeviceTensor) -> Pending:
        return self._device.download(tensor)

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

    def _bind(self, graph: str, inputs: Tensors) -> tuple[Tensors, Callable[[], None]]:
        """New output tensors, and the call that queues their making."""
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        if (key := (graph, *shapes.values())) not in self._loaded:
            self._loaded[key] = self._load(graph, shapes)
        execution, engine = self._loaded[key]
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        outputs = {
            name: self._device.tensor(tuple(execution.get_tensor_shape(name))) for name in names if name not in inputs
        }
        for name, tensor in {**inputs, **outputs}.items():
            _require(execution.set_tensor_address(name, int(tensor.memory)), f"bind {name}")
        return outputs, lambda: _require(execution.execute_async_v3(self._device.stream.handle), f"run {graph}")

    def _copies(self, tensors: Tensors) -> Tensors:
        return {name: self._device.copy(tensor, self._device.tensor(tensor.shape)) for name, tensor in tensors.items()}

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        with self._device.current():
            if graph not in REPLAYED_GRAPHS:
                outputs, enqueue = self._bind(graph, inputs)
                enqueue()
                return outputs
            if graph not in self._replays:
                fixed = self._copies(inputs)
                outputs, enqueue = self._bind(graph, fixed)
                enqueue()  # a first run does set-up that cannot be captured
                self._replays[graph] = _Replay(fixed, outputs, self._device.capture(enqueue))
            replay = self._replays[graph]
            for name, tensor in inputs.items():
                self._device.copy(tensor, replay.inputs[name])
            replay.launch()
            return self._copies(replay.outputs)

    def close(self) -> None:
        with self._device.current():
            self._device.finish()
            self._replays.clear()
            self._loaded.clear()
            del self._runtime
        self._device.close()
