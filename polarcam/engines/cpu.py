"""The CPU back end: OpenVINO for the networks, and fused kernels for the full-size steps after them."""

import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from polarcam.core.errors import InputError
from polarcam.core.frames import NORMALIZED
from polarcam.core.stokes import Floats
from polarcam.engines.cpu_graph import Kernel, openvino, release
from polarcam.engines.cpu_rewrites import replace_float16, simplify, use_cell_reader, use_winograd
from polarcam.engines.kernels.filtering import MosaicFilter
from polarcam.engines.kernels.head import correct
from polarcam.engines.kernels.rendering import render
from polarcam.engines.kernels.resizing import magnify
from polarcam.engines.kernels.smoothing import smooth
from polarcam.engines.network import Pending, Tensors
from polarcam.models.files import KERNEL_INPUTS, KERNEL_OUTPUTS, ModelFiles

MOST_KEPT_VALUES = 100_000
GUIDES = frozenset({"luma", "polarization", "sums"})  # all that `motion` and `decode` need from `encode`


def _compile(onnx: bytes, shapes: tuple[tuple[str, tuple[int, ...]], ...], guides: bool, has_bfloat16: bool) -> Any:
    """Gives either the graph's `guides`, or those of its other outputs that no kernel makes."""
    core = openvino.Core()
    graph = core.read_model(onnx)
    ports = [port for port in graph.outputs if not KERNEL_OUTPUTS & port.get_names()]
    results = [port.get_node() for port in ports if bool(GUIDES & port.get_names()) == guides]
    graph = openvino.Model(results, graph.get_parameters())
    graph.reshape({name: list(shape) for name, shape in shapes})
    made: list[Kernel] = []
    replace_float16(graph, openvino.Type.bf16 if has_bfloat16 else openvino.Type.f32)
    simplify(graph)
    use_cell_reader(graph, made)
    if not has_bfloat16:
        use_winograd(graph, made)
    precision = openvino.Type.dynamic if has_bfloat16 else openvino.Type.f32  # dynamic keeps the graph's own types
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(graph, "CPU", settings)
    weakref.finalize(compiled, release, made).atexit = False
    return compiled


# Compiling takes seconds, and a change of scale needs the same graphs again. Large ones hold too much memory.
_compile_and_keep = lru_cache(maxsize=16)(_compile)


def _finished(tensor: Floats | Future[Floats]) -> Floats:
    return tensor.result() if isinstance(tensor, Future) else tensor


class CpuRunner:
    """Encodes beside its caller, who meanwhile finds the motion. Alone, either leaves cores idle between its steps."""

    name, on_gpu, identity = "cpu", False, None

    def __init__(self, model: ModelFiles) -> None:
        self._model = model
        self._has_bfloat16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._requests: dict[tuple[str, bool], Any] = {}
        self._encoding = ThreadPoolExecutor(1, "encode")

    def _request(self, graph: str, inputs: Tensors, guides: bool) -> Any:
        path, shapes = self._model.graph(graph), tuple((name, tensor.shape) for name, tensor in inputs.items())
        small = all(tensor.size <= MOST_KEPT_VALUES for tensor in inputs.values())
        try:
            compiled = (_compile_and_keep if small else _compile)(path.read_bytes(), shapes, guides, self._has_bfloat16)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path} cannot be read. Remake it with export_onnx.py.") from error
        request = compiled.create_infer_request()
        request.compiled = compiled  # whose end releases the operations that the request runs
        return request

    def _infer(self, graph: str, inputs: Tensors, *, guides: bool = False) -> dict[str, Floats]:
        """The kernels' inputs stay in the runtime's memory, and hold only until the graph runs again."""
        if (graph, guides) not in self._requests:
            self._requests[graph, guides] = self._request(graph, inputs, guides)
        request = self._requests[graph, guides]
        # On the runtime's own thread, where Ctrl-C cannot strike inside one of our operations.
        request.start_async(dict(inputs), share_inputs=True)
        request.wait()
        outputs = {port.get_any_name(): request.get_tensor(port).data for port in request.model_outputs}
        return {name: values if name in KERNEL_INPUTS else values.copy() for name, values in outputs.items()}

    def _encode(self, inputs: Tensors) -> Floats:
        outputs = self._infer("encode", inputs)
        stokes = MosaicFilter(outputs["base_filters"])(inputs["mosaic"][0, 0], NORMALIZED)
        features, local = outputs["features"][0], outputs["local"][0]
        gates = outputs["gates"][0] if "gates" in outputs else np.empty((*local.shape[:2], 0), np.float32)
        correct(stokes, gates, features, local, outputs["head"], outputs["head_biases"])
        if gates.size:
            smooth(stokes, gates)
        return stokes[None]

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        if graph == "encode":
            return {"stokes": self._encoding.submit(self._encode, inputs), **self._infer(graph, inputs, guides=True)}
        inputs = {name: _finished(tensor) for name, tensor in inputs.items()}
        if graph == "render":
            frames = inputs["first_stokes"][0], inputs["second_stokes"][0]
            return {"stokes": render(*frames, inputs["steering"][0], inputs["time"].item())[None]}
        outputs = self._infer(graph, inputs)
        if graph == "upsample":
            shading = outputs["shading"][0], outputs["x_weights"], outputs["y_weights"]
            outputs["resized"] = magnify(inputs["stokes"][0], inputs["x"], inputs["y"], *shading)[None]
        return outputs

    def upload(self, array: Floats) -> Floats:
        return array

    def download(self, tensor: Floats | Future[Floats]) -> Pending:
        return lambda: _finished(tensor)

    def close(self) -> None:
        self._encoding.shutdown(cancel_futures=True)
        self._requests.clear()
