"""The PyTorch back end. It runs a graph's definition: in float32 on a CPU, with 16-bit convolutions on CUDA."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polarcam.core.errors import BackendError
from polarcam.engines.runtime import Graph, Tensors


def _as_tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements="CWA"))


class TorchRuntime:
    """PyTorch on the CPU, in float32."""

    name, on_gpu = "torch (cpu)", False
    identity: object = None

    def __init__(self) -> None:
        self._modules: dict[Graph, Any] = {}

    def _build(self, build_module: Callable[[bool], Any]) -> Any:
        return build_module(False)

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        return _as_tensor(array)

    def run(self, graph: Graph, **inputs: torch.Tensor) -> Tensors:
        if graph not in self._modules:
            if graph.module is None:
                raise BackendError(f"{graph.path.parent} is a model that PyTorch cannot run. Use --backend cpu.")
            self._modules[graph] = self._build(graph.module).eval()
        module = self._modules[graph]
        with torch.no_grad():
            outputs = dict(zip(module.outputs, module(*(inputs[name] for name in module.inputs)), strict=True))
        return {name: outputs[name] for name in graph.outputs}

    def download(self, tensor: torch.Tensor) -> Callable[[], NDArray[Any]]:
        return tensor.contiguous().numpy

    def close(self) -> None:
        self._modules.clear()
