"""Strict stand-ins for `tensorrt` and `pycuda.driver`. Engines run the real graphs, in OpenVINO at float32.

Work is queued until the stream is synchronized, and new memory holds NaN, so a missing wait gives a wrong result.
"""

import json
import threading
from types import SimpleNamespace

import numpy as np

from polarcam.engines.cpu import openvino
from polarcam.models.files import KERNEL_INPUTS


class CudaError(Exception):
    pass


class Pinned(np.ndarray):
    pass


class Allocation:
    def __init__(self, gpu, size):
        self._gpu, self.values = gpu, np.full(size // 4, np.nan, np.float32)
        gpu.memory[int(self)] = self

    def __int__(self):
        return id(self)

    def free(self):
        self._gpu.require_context()
        assert not self._gpu.queued, "freed while in use"
        del self._gpu.memory[int(self)]


class Execution:
    def __init__(self, gpu, graph):
        self._gpu, self._graph, self._addresses, self._compiled = gpu, graph, {}, None
        self._unset = {port.get_any_name() for port in graph.inputs}

    def set_input_shape(self, name, shape):
        self._unset.remove(name)
        return tuple(self._graph.input(name).shape) == tuple(shape)

    def get_tensor_shape(self, name):
        assert not self._unset
        return tuple(self._graph.output(name).shape)

    def set_tensor_address(self, name, address):
        assert type(address) is int
        self._addresses[name] = address
        return address in self._gpu.memory

    def execute_async_v3(self, handle):
        gpu, graph = self._gpu, self._graph
        gpu.require_context()
        assert handle == gpu.stream.handle
        self._compiled = self._compiled or gpu.core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        inputs, outputs = (
            {
                port.get_any_name(): gpu.memory[self._addresses[port.get_any_name()]].values.reshape(port.shape)
                for port in ports
            }
            for ports in (graph.inputs, graph.outputs)
        )
        assert not any(np.shares_memory(one, other) for one in inputs.values() for other in outputs.values())

        def work():
            for name, result in zip(outputs, self._compiled(inputs).values(), strict=True):
                outputs[name][...] = result * gpu.distortion

        gpu.queued.append(work)
        return True


class FakeGpu:
    def __init__(self):
        self.core, self.memory, self.queued = openvino.Core(), {}, []
        self.depth, self.thread, self.distortion = 0, None, 1
        self.builds, self.downloaded = [], []
        self.stream = SimpleNamespace(handle=77, synchronize=self._synchronize)
        context = SimpleNamespace(push=self._push)
        self.driver = SimpleNamespace(
            Error=CudaError,
            init=lambda: None,
            Device=lambda _: SimpleNamespace(name=lambda: "Fake GPU", retain_primary_context=lambda: context),
            Context=SimpleNamespace(pop=self._pop),
            Stream=lambda: self.require_context() or self.stream,
            mem_alloc=lambda size: self.require_context() or Allocation(self, size),
            pagelocked_empty=lambda shape, dtype: self.require_context() or np.full(shape, np.nan, dtype).view(Pinned),
            memcpy_htod_async=lambda device, host, stream: self._copy(device.values, host, host, stream),
            memcpy_dtoh_async=lambda host, device, stream: self._copy(host, device.values, host, stream),
        )
        logger = type("Logger", (), {"ERROR": 1, "__init__": lambda self, severity: None})
        runtime = SimpleNamespace(deserialize_cuda_engine=self._deserialize)
        self.tensorrt = SimpleNamespace(
            __name__="tensorrt", __version__="11.4", Logger=logger, Runtime=lambda _: runtime
        )

    def require_context(self):
        assert self.depth, "no context is current"
        assert self.thread == threading.current_thread()

    def _push(self):
        self.thread = self.thread if self.memory else threading.current_thread()
        self.depth += 1

    def _pop(self):
        self.require_context()
        self.depth -= 1

    def _synchronize(self):
        self.require_context()
        while self.queued:
            self.queued.pop(0)()

    def _copy(self, target, source, host, stream):
        self.require_context()
        assert isinstance(host, Pinned)
        assert stream is self.stream
        assert target.size == source.size
        if target is host:
            self.downloaded.append(host.shape)
        self.queued.append(lambda: np.copyto(target.reshape(-1), source.reshape(-1)))

    def build(self, module, graph, shapes, plan):
        self.builds.append(graph.stem)
        plan.parent.mkdir(parents=True, exist_ok=True)
        plan.write_text(json.dumps([str(graph), shapes]))

    def _deserialize(self, plan):
        self.require_context()
        if not plan.startswith(b"["):
            return None
        path, shapes = json.loads(plan)
        graph = self.core.read_model(path)
        results = [port.get_node() for port in graph.outputs if port.get_any_name() not in KERNEL_INPUTS]
        graph = openvino.Model(results, graph.get_parameters())
        graph.reshape(shapes)
        names = [port.get_any_name() for port in (*graph.inputs, *graph.outputs)]
        return SimpleNamespace(
            num_io_tensors=len(names),
            get_tensor_name=names.__getitem__,
            create_execution_context=lambda: Execution(self, graph),
        )
