"""Compiles a model's graphs with OpenVINO, each for the sizes that it first meets, and runs them."""

import weakref
from functools import lru_cache
from typing import Any

from polarcam.core.errors import InputError
from polarcam.engines.cpu.operations import Kernel, openvino, release
from polarcam.engines.cpu.rewrites.planes import use_plane_filters
from polarcam.engines.cpu.rewrites.preparing import names_in_float16, replace_float16, simplify
from polarcam.engines.cpu.rewrites.sampling import use_cell_reader
from polarcam.engines.cpu.rewrites.winograd import use_winograd
from polarcam.engines.network import Tensors
from polarcam.models.files import KERNEL_INPUTS, KERNEL_OUTPUTS, ModelFiles
from polarcam.polarimetry.stokes import Floats

MOST_KEPT_VALUES = 100_000
LENT = KERNEL_INPUTS | {"steering"}  # a kernel reads these at once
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
    narrow = names_in_float16(graph)
    replace_float16(graph, openvino.Type.bf16 if has_bfloat16 else openvino.Type.f32)
    simplify(graph)
    use_cell_reader(graph, made)
    use_plane_filters(graph, made)
    if not has_bfloat16:
        use_winograd(graph, made, narrow)
    precision = openvino.Type.dynamic if has_bfloat16 else openvino.Type.f32  # dynamic keeps the graph's own types
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    originals = made.copy()
    made.clear()
    compiled = core.compile_model(graph, "CPU", settings)
    release(originals)  # the runtime has its own copies
    weakref.finalize(compiled, release, made).atexit = False
    return compiled


# Compiling takes seconds, and a change of scale needs the same graphs again. Large ones hold too much memory.
_compile_and_keep = lru_cache(maxsize=16)(_compile)


class Graphs:
    def __init__(self, model: ModelFiles) -> None:
        self._model = model
        self._has_bfloat16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._requests: dict[tuple[str, bool], Any] = {}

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

    def infer(self, graph: str, inputs: Tensors, *, guides: bool = False) -> dict[str, Floats]:
        """Outputs that are lent stay in the runtime's memory, and hold only until the graph runs again."""
        if (graph, guides) not in self._requests:
            self._requests[graph, guides] = self._request(graph, inputs, guides)
        request = self._requests[graph, guides]
        # On the runtime's own thread, where Ctrl-C cannot strike inside one of our operations.
        request.start_async(dict(inputs), share_inputs=True)
        request.wait()
        outputs = {port.get_any_name(): request.get_tensor(port).data for port in request.model_outputs}
        return {name: values if name in LENT else values.copy() for name, values in outputs.items()}

    def close(self) -> None:
        self._requests.clear()
