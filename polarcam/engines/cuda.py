"""Memory, copies and CUDA graphs on the first NVIDIA GPU, through pycuda and the driver."""

import ctypes
import importlib
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from polarcam.core.errors import BackendError
from polarcam.polarimetry.stokes import Floats

CAPTURE_THIS_THREAD_ONLY = 1
# Otherwise any use of the default stream, by any thread, fails during a capture and spoils it.
NON_BLOCKING = 1


def load_driver() -> Any:
    """Raises OSError where there is none."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@dataclass(eq=False)
class DeviceTensor:
    memory: Any
    shape: tuple[int, ...]


@dataclass(eq=False)
class _Staging:
    """Page-locked memory, and the event that ends its last copy."""

    array: NDArray[Any]
    copied: Any


class Device:
    """Work is ordered on `stream`. Downloads run beside it on a stream of their own."""

    def __init__(self) -> None:
        self._cuda = importlib.import_module("pycuda.driver")
        try:
            self._cuda.init()
            device = self._cuda.Device(0)
            self._context = device.retain_primary_context()
        except self._cuda.Error as error:
            raise BackendError(f"No NVIDIA GPU answers ({error}). Check the driver with nvidia-smi.") from error
        self.name, self._driver = device.name(), load_driver()
        self._allocations: list[Any] = []
        self._spare: defaultdict[int, list[Any]] = defaultdict(list)
        self._pinned: defaultdict[object, list[tuple[NDArray[Any], Any]]] = defaultdict(list)
        self._graphs: list[ctypes.c_void_p] = []
        with self.current():
            self.stream, self._downloads = self._cuda.Stream(NON_BLOCKING), self._cuda.Stream(NON_BLOCKING)

    @contextmanager
    def current(self) -> Iterator[None]:
        """pycuda aborts the process at exit if a context is still pushed, so none stays between calls."""
        self._context.push()
        try:
            yield
        except self._cuda.Error as error:
            raise BackendError(f"CUDA failed ({error}). Lower --scale, or use --backend cpu.") from error
        finally:
            self._cuda.Context.pop()

    def tensor(self, shape: tuple[int, ...], itemsize: int = 4) -> DeviceTensor:
        """Dropped tensors are reused at once. A download holds its tensor for as long as its result is wanted."""
        spare = self._spare[itemsize * prod(shape)]
        if not spare:
            self._allocations.append(self._cuda.mem_alloc(itemsize * prod(shape)))
            spare.append(self._allocations[-1])
        tensor = DeviceTensor(spare.pop(), shape)
        weakref.finalize(tensor, spare.append, tensor.memory)
        return tensor

    def _staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> _Staging:
        spare = self._pinned[shape, np.dtype(dtype)]
        idle = next((index for index, (_, copied) in enumerate(spare) if copied.query()), None)
        parts = (self._cuda.pagelocked_empty(shape, dtype), self._cuda.Event()) if idle is None else spare.pop(idle)
        staging = _Staging(*parts)
        weakref.finalize(staging, spare.append, parts)
        return staging

    def upload(self, array: NDArray[Any]) -> DeviceTensor:
        with self.current():
            staging, tensor = self._staging(array.shape, array.dtype), self.tensor(array.shape, array.itemsize)
            staging.array[...] = array
            self._cuda.memcpy_htod_async(tensor.memory, staging.array, self.stream)
            staging.copied.record(self.stream)
            return tensor

    def download(self, tensor: DeviceTensor) -> Callable[[], Floats]:
        with self.current():
            staging = self._staging(tensor.shape, np.float32)
            staging.copied.record(self.stream)
            self._downloads.wait_for_event(staging.copied)
            self._cuda.memcpy_dtoh_async(staging.array, tensor.memory, self._downloads)
            staging.copied.record(self._downloads)

        def result() -> Floats:
            with self.current():
                staging.copied.synchronize()
            return np.array(staging.array).reshape(tensor.shape)

        return result

    def copy(self, source: DeviceTensor, target: DeviceTensor) -> DeviceTensor:
        self._cuda.memcpy_dtod_async(target.memory, source.memory, 4 * prod(source.shape), self.stream)
        return target

    def _call(self, function: str, *arguments: Any) -> None:
        """pycuda has no CUDA graphs."""
        if status := getattr(self._driver, function)(*arguments):
            raise BackendError(f"{function} failed with CUDA error {status}. Use --backend torch or cpu.")

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Records what `enqueue` puts on the stream, and returns a single launch that does the same."""
        stream, graph, executable = ctypes.c_void_p(self.stream.handle), ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuStreamBeginCapture_v2", stream, CAPTURE_THIS_THREAD_ONLY)
        try:
            enqueue()
        finally:
            self._call("cuStreamEndCapture", stream, ctypes.pointer(graph))
        self._call("cuGraphInstantiateWithFlags", ctypes.pointer(executable), graph, ctypes.c_ulonglong(0))
        self._graphs.append(executable)
        self._call("cuGraphDestroy", graph)
        return lambda: self._call("cuGraphLaunch", executable, stream)

    def finish(self) -> None:
        self.stream.synchronize()
        self._downloads.synchronize()

    def close(self) -> None:
        with self.current():
            self.finish()
            while self._graphs:
                self._call("cuGraphExecDestroy", self._graphs.pop())
            self._pinned.clear()
            while self._allocations:
                self._allocations.pop().free()
            del self.stream, self._downloads
        del self._context
