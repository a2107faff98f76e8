"""The PyTorch back end, on CUDA where there is one. On a CPU it is the float32 reference for the others."""

import torch
from torch import Tensor

from polarcam.core.errors import BackendError
from polarcam.core.stokes import Floats
from polarcam.engines.network import Tensors
from polarcam.models.files import ModelFiles
from polarcam.models.live.graphs import graphs
from polarcam.models.live.network import LiveNetwork


class TorchRunner:
    def __init__(self, model: ModelFiles) -> None:
        network = LiveNetwork.load(model)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.name = f"torch ({self._device})"
        if self._device == "cuda":
            network.with_half_trunks()
        self._graphs = graphs(network.to(self._device, memory_format=torch.channels_last))  # type: ignore[call-overload]

    def upload(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        module = self._graphs[graph]
        try:
            # TF32 would round the base estimate to 10 bits.
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                return dict(zip(module.outputs, module(**inputs), strict=True))
        except torch.cuda.OutOfMemoryError as error:
            raise BackendError("The GPU is out of memory. Lower --scale, or use --backend cpu.") from error

    def download(self, tensor: Tensor) -> Floats:
        return tensor.contiguous().cpu().numpy()

    def close(self) -> None:
        self._graphs.clear()
        torch.cuda.empty_cache()
