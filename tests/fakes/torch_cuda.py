"""Runs `CudaRuntime` on the CPU. Streams only check how they are called, and a CUDA graph replays its operations."""

from contextlib import contextmanager, nullcontext
from unittest.mock import create_autospec

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from polarcam.engines.pytorch import CudaRuntime


class FakeGraph(TorchDispatchMode):
    """As on a GPU, a replay reads and writes the very tensors of the capture."""

    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket.__name__ not in ("lift_fresh", "_local_scalar_dense"), "the host was captured"
        result = func(*args, **(kwargs or {}))
        if not func.is_view and not isinstance(result, int):  # `promote_types` gives a number
            self._calls.append((func, args, kwargs or {}, result))
        return result

    def replay(self):
        for func, args, kwargs, result in self._calls:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                old.copy_(new)


def install(monkeypatch):
    """Returns the list that the captured graphs will be in."""
    captured, stream = [], create_autospec(torch.cuda.Stream)

    @contextmanager
    def capture(graph, **_):
        captured.append(graph)
        with graph:
            yield

    replacements = {
        "is_available": lambda: True,
        "get_device_name": lambda: "Fake GPU",
        "graph_pool_handle": object,
        "Stream": stream,
        "stream": nullcontext,
        "CUDAGraph": FakeGraph,
        "graph": create_autospec(torch.cuda.graph, side_effect=capture),
    }
    for name, value in replacements.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(CudaRuntime, "device", "cpu")
    monkeypatch.setattr(CudaRuntime, "_pinned", lambda _, shape, dtype: torch.empty(shape, dtype=dtype))
    return captured
