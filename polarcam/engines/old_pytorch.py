"""The PyTorch back end. On a CPU it is the float32 reference for the others."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polarcam.core.errors import BackendError
from polarcam.engines.network import REPLAYED_GRAPHS, Pending, Tensors
from polarcam.models import networks
from polarcam.models.files import ModelFiles
from polarcam.polarimetry.stokes import Floats

WARM_UP_RUNS = 3

# PyTorch allows one capture at a time in a process, and its cuDNN flags and its pool of streams are shared.
_queueing = threading.RLock()


class TorchRunner:
    name, on_gpu = "torch (cpu)", False
    identity: object = None

    def __init__(self, model: ModelFiles) -> None:
        self._graphs = networks.graphs(self._placed(networks.load(model)), model.architecture)

    def _placed(self, network: nn.Module) -> nn.Module:
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def upload(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array)

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        module = self._graphs[graph]
        with torch.no_grad():
            return dict(zip(module.outputs, module(**inputs), strict=True))

    def download(self, tensor: Tensor) -> Pending:
        return tensor.contiguous().numpy

    def close(self) -> None:
        self._graphs.clear()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise BackendError("The GPU is out of memory. Lower --scale, or use --backend cpu.") from error
    except RuntimeError as error:
        raise BackendError(f"PyTorch failed on the GPU ({error}). Use --backend cpu.") from error


class _Replay:
    """A CUDA graph. It reads and writes fixed tensors, so values are copied in and out."""

    def __init__(self, run: Callable[[Tensors], Tensors], inputs: Tensors) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        aside = torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(WARM_UP_RUNS):
                run(self._inputs)
        torch.cuda.current_stream().wait_stream(aside)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = run(self._inputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return {name: tensor.clone() for name, tensor in self._outputs.items()}


class CudaRunner(TorchRunner):
    name, on_gpu = "torch (cuda)", True

    def __init__(self, model: ModelFiles) -> None:
        with _queueing, _translated():
            super().__init__(model)
            self.identity = torch.__version__, torch.cuda.get_device_name(), model.weights.read_bytes()
            self._copies = torch.cuda.Stream()
        self._replays: dict[str, _Replay] = {}

    def _placed(self, network: nn.Module) -> nn.Module:
        return super()._placed(networks.with_half_trunks(network).cuda())

    def upload(self, array: NDArray[Any]) -> Tensor:
        with _queueing, _translated():
            return torch.from_numpy(array).pin_memory().cuda(non_blocking=True)

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        run = super().run
        # TF32 would round the base estimate to 10 bits.
        with _queueing, _translated(), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            if graph not in REPLAYED_GRAPHS:
                return run(graph, inputs)
            if graph not in self._replays:
                self._replays[graph] = _Replay(lambda fixed: run(graph, fixed), inputs)
            return self._replays[graph](inputs)

    def download(self, tensor: Tensor) -> Pending:
        with _queueing, _translated():
            tensor, host = tensor.contiguous(), torch.empty(tensor.shape, pin_memory=True)
            self._copies.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._copies):
                host.copy_(tensor, non_blocking=True)
            tensor.record_stream(self._copies)
            copied = self._copies.record_event()

        def result() -> Floats:
            with _translated():  # a kernel's failure shows only now
                copied.synchronize()
            return host.numpy().copy()

        return result

    def close(self) -> None:
        with _queueing, _translated():
            super().close()
            self._replays.clear()
            torch.cuda.empty_cache()
