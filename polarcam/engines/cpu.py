"""The CPU back end: OpenVINO for the networks, and fused kernels for the full-size steps after them."""

import weakref
from functools import lru_cache
from typing import Any

from polarcam.core.errors import InputError
from polarcam.core.frames import NORMALIZED
from polarcam.core.stokes import Floats
from polarcam.engines.cpu_graph import Winograd, openvino, release, use_bfloat16, use_winograd
from polarcam.engines.kernels.filtering import MosaicFilter
from polarcam.engines.kernels.head import correct
from polarcam.engines.kernels.rendering import render
from polarcam.engines.kernels.resizing import magnify
from polarcam.engines.network import Pending, Tensors
from polarcam.models.files import KERNEL_INPUTS, KERNEL_OUTPUTS, ModelFiles

MOST_KEPT_VALUES = 100_000


def _compile(onnx: bytes, shapes: tuple[tuple[str, tuple[int, ...]], ...], has_bfloat16: bool) -> Any:
    core = openvino.Core()
    graph = core.read_model(onnx)
    results = [port.get_node() for port in graph.outputs if not KERNEL_OUTPUTS & port.get_names()]
    graph = openvino.Model(results, graph.get_parameters())
    graph.reshape({name: list(shape) for name, shape in shapes})
    made: list[Winograd] = []
    if has_bfloat16:
        use_bfloat16(graph)
    else:
        use_winograd(graph, made)
    precision = openvino.Type.dynamic if has_bfloat16 else openvino.Type.f32  # dynamic keeps the graph's own types
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(graph, "CPU", settings)
    weakref.finalize(compiled, release, made).atexit = False
    return compiled


# Compiling takes seconds, and a change of scale needs the same graphs again. Large ones hold too much memory.
_compile_and_keep = lru_cache(maxsize=16)(_compile)


class CpuRunner:
    name, on_gpu, identity = "cpu", False, None

    def __init__(self, model: ModelFiles) -> None:
        self._model = model
        self._has_bfloat16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._requests: dict[str, Any] = {}

    def _request(self, graph: str, inputs: Tensors) -> Any:
        path, shapes = self._model.graph(graph), tuple((name, tensor.shape) for name, tensor in inputs.items())
        small = all(tensor.size <= MOST_KEPT_VALUES for tensor in inputs.values())
        try:
            compiled = (_compile_and_keep if small else _compile)(path.read_bytes(), shapes, self._has_bfloat16)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path} cannot be read. Remake it with export_onnx.py.") from error
        request = compiled.create_infer_request()
        request.compiled = compiled  # whose end releases the operations that the request runs
        return request

    def _infer(self, graph: str, inputs: Tensors) -> dict[str, Floats]:
        """The kernels' inputs stay in the runtime's memory, and hold only until the graph runs again."""
        if graph not in self._requests:
            self._requests[graph] = self._request(graph, inputs)
        request = self._requests[graph]
        # On the runtime's own thread, where Ctrl-C cannot strike inside one of our operations.
        request.start_async(dict(inputs), share_inputs=True)
        request.wait()
        outputs = {port.get_any_name(): request.get_tensor(port).data for port in request.model_outputs}
        return {name: values if name in KERNEL_INPUTS else values.copy() for name, values in outputs.items()}

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        if graph == "render":
            frames = inputs["first_stokes"][0], inputs["second_stokes"][0]
            return {"stokes": render(*frames, inputs["steering"][0], inputs["time"].item())[None]}
        outputs = self._infer(graph, inputs)
        if graph == "encode":
            stokes = MosaicFilter(outputs["base_filters"])(inputs["mosaic"][0, 0], NORMALIZED)
            correct(stokes, outputs["features"][0], outputs["local"][0], outputs["head"], outputs["head_biases"])
            outputs["stokes"] = stokes[None]
        if graph == "upsample":
            shading = outputs["shading"][0], outputs["x_weights"], outputs["y_weights"]
            outputs["resized"] = magnify(inputs["stokes"][0], inputs["x"], inputs["y"], *shading)[None]
        return outputs

    def upload(self, array: Floats) -> Floats:
        return array

    def download(self, tensor: Floats) -> Pending:
        return lambda: tensor

    def close(self) -> None:
        self._requests.clear()
