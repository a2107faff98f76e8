"""The CPU back end: OpenVINO for the networks, and fused kernels for the full-size resampling after them."""

import sys
from typing import Any

import numpy as np

from polarcam.core.errors import InputError
from polarcam.core.stokes import Floats
from polarcam.engines import kernels
from polarcam.engines.network import Tensors
from polarcam.models.files import KERNEL_INPUTS, ModelFiles

# Importing OpenVINO reports the import to its makers, unless this module is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402

# For each graph, the full-size output that a kernel makes instead.
KERNEL_OUTPUTS = {"encode": "stokes", "decode": "stokes", "upsample": "enlarged"}


def _use_bfloat16(graph: Any) -> None:
    """Moves the float16 parts to bfloat16, the 16-bit type that x86 computes in."""
    for node in graph.get_ordered_ops():
        is_entry = node.get_type_name() in ("Constant", "Convert")
        if is_entry and node.get_output_element_type(0) == openvino.Type.f16:
            source = node.input_value(0) if node.get_type_name() == "Convert" else node.output(0)
            readers, converted = node.output(0).get_target_inputs(), opset13.convert(source, openvino.Type.bf16)
            for reader in readers:
                reader.replace_source_output(converted.output(0))
    graph.validate_nodes_and_infer_types()


class CpuRunner:
    name = "cpu"

    def __init__(self, model: ModelFiles) -> None:
        self._model, self._core = model, openvino.Core()
        self._requests: dict[str, Any] = {}

    def _compile(self, name: str, inputs: Tensors) -> Any:
        try:
            graph = self._core.read_model(self._model.graph(name).read_bytes())
        except (OSError, RuntimeError) as error:
            raise InputError(f"{self._model.graph(name)} cannot be read. Remake it with export_onnx.py.") from error
        results = [port.get_node() for port in graph.outputs if KERNEL_OUTPUTS.get(name) not in port.get_names()]
        graph = openvino.Model(results, graph.get_parameters())
        graph.reshape({key: list(value.shape) for key, value in inputs.items()})
        precision = openvino.Type.f32
        if "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            _use_bfloat16(graph)
            precision = openvino.Type.dynamic  # each operation in the graph's own type
        settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        return self._core.compile_model(graph, "CPU", settings).create_infer_request()

    def _infer(self, graph: str, inputs: Tensors) -> dict[str, Floats]:
        if graph not in self._requests:
            self._requests[graph] = self._compile(graph, inputs)
        request, outputs = self._requests[graph], {}
        for port in request.model_outputs:
            name = port.get_any_name()
            if name in KERNEL_INPUTS - {"base"}:  # read at once, so the runtime can reuse its memory
                outputs[name] = request.get_tensor(port).data
            else:
                outputs[name] = np.empty(tuple(port.shape), np.float32)
                request.set_tensor(port, openvino.Tensor(outputs[name], shared_memory=True))
        request.infer(dict(inputs), share_inputs=True, share_outputs=True)
        return outputs

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        outputs = self._infer(graph, inputs)
        if graph == "encode":
            outputs["stokes"] = kernels.assemble(*(outputs.pop(part)[0] for part in ("base", "correction", "local")))[
                None
            ]
        if graph == "decode":
            frames = inputs["first_stokes"][0], inputs["second_stokes"][0]
            outputs["stokes"] = kernels.render(*frames, outputs["steering"][0], inputs["time"].item())[None]
        if graph == "upsample":
            shading = outputs["shading"][0], outputs["x_weights"], outputs["y_weights"]
            outputs["enlarged"] = kernels.magnify(inputs["stokes"][0], inputs["x"], inputs["y"], *shading)[None]
        return outputs

    def upload(self, array: Floats) -> Floats:
        return array

    def download(self, tensor: Floats) -> Floats:
        return tensor

    def close(self) -> None:
        self._requests.clear()
