"""The GPU back ends of this machine, and the graphs that the package ships."""

import importlib.util
from functools import cache

import numpy as np
import pytest
from support import require

from polarcam.engines.devices import has_nvidia_driver
from polarcam.engines.selection import open_runtime
from polarcam.engines.weightless import weightless_graphs
from polarcam.models import networks
from polarcam.models.files import SHIPPED, _read
from polarcam.models.model import model_graph

# Where there is an NVIDIA GPU and a back end's package, that back end must work.
NVIDIA_BACKENDS = [name for name in ("tensorrt", "torch") if has_nvidia_driver() and importlib.util.find_spec(name)]
GPU_BACKENDS = [pytest.param(name, marks=pytest.mark.gpu) for name in (*NVIDIA_BACKENDS, "webgpu")]


def require_backend(name):
    """Skips where WebGPU has no device, not even the software driver."""
    if name == "webgpu":
        require(importlib.util.find_spec("onnxruntime_ep_webgpu"), "onnxruntime-ep-webgpu")
        from polarcam.engines.webgpu import _device

        require(_device(), "a GPU or the software Vulkan driver; see docs/backends.md")


def open_gpu(name):
    require_backend(name)
    runtime = open_runtime(name)
    assert runtime.on_gpu
    return runtime


@cache
def shipped_graphs():
    """Each graph by a name such as `live/encode`, with inputs for it."""
    found = {name: (graph, graph.module(False)) for name, graph in weightless_graphs().items()}
    for folder in sorted(SHIPPED.iterdir()):
        files = _read(folder)
        for name, module in networks.graphs(networks.load(files), files.architecture).items():
            if hasattr(module, "sample_inputs"):
                found[f"{folder.name}/{name}"] = model_graph(files, name, module.outputs), module
    return {name: (graph, module.sample_inputs(np.random.default_rng(0))) for name, (graph, module) in found.items()}


def run_graph(runtime, graph, **arrays):
    outputs = runtime.run(graph, **{name: runtime.upload(array) for name, array in arrays.items()})
    return {name: runtime.download(tensor)() for name, tensor in outputs.items()}
