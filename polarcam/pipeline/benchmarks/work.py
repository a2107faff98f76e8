"""Counts what a GPU must do for one frame in and two out, at a size for the window. Nothing is computed or timed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from polarcam.engines.engine import Job
from polarcam.engines.network import NetworkEngine, Pending, Tensors
from polarcam.models import networks
from polarcam.models.files import find_model
from polarcam.polarimetry.frames import Layout, RawFrame

WINDOW_SCALE = 0.25


class _Traffic(TorchDispatchMode):
    """What operations read and write when none is fused with another."""

    moved = 0

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.moved += sum(each.nbytes for each in tree_leaves([args, result]) if isinstance(each, Tensor))
        return result


class _CountingRunner:
    name, on_gpu, identity = "counting", True, None

    def __init__(self) -> None:
        model = find_model("live")
        self._graphs = networks.graphs(networks.with_half_trunks(networks.load(model)).to("meta"), model.architecture)
        self.calls, self.operations, self.moved = Counter[str](), Counter[str](), Counter[str]()

    def _note(self, step: str, operations: int, moved: int) -> None:
        self.calls[step] += 1
        self.operations[step] += operations
        self.moved[step] += moved

    def upload(self, array: NDArray[Any]) -> Tensor:
        self._note("uploads", 0, array.nbytes)
        return torch.from_numpy(array).to("meta")

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        module, traffic = self._graphs[graph], _Traffic()  # type: ignore[no-untyped-call]
        with torch.no_grad(), FlopCounterMode(display=False) as counter, traffic:
            outputs = module(**inputs)
        self._note(graph, counter.get_total_flops(), traffic.moved)
        return dict(zip(module.outputs, outputs, strict=True))

    def download(self, tensor: Tensor) -> Pending:
        self._note("downloads", 0, tensor.nbytes)
        return lambda: np.zeros(tensor.shape, np.float32)

    def close(self) -> None:
        pass


def count_work(size: tuple[int, int]) -> Iterator[dict[str, Any]]:
    raw, runner = RawFrame(np.zeros(size[::-1], np.uint8), Layout()), _CountingRunner()
    engine = NetworkEngine("live", runner, Job.of(raw, WINDOW_SCALE, interpolating=True))
    first = engine.encode(raw)
    runner.calls, runner.operations, runner.moved = Counter(), Counter(), Counter()
    list(engine.between(first, engine.encode(raw), [0.5]))
    for step, calls in runner.calls.items():
        yield {"step": step, "calls": calls, "gflop": runner.operations[step] / 1e9, "mb": runner.moved[step] / 1e6}
