"""Runs a trained model's graphs in order, on any back end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from polarcam.calibration.correction import corrected
from polarcam.engines.engine import Job, normalized, tile_velocities
from polarcam.engines.kernels.resizing import to_output
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.resampling import area_taps
from polarcam.polarimetry.stokes import Floats

Tensors = Mapping[str, Any]
Pending = Callable[[], Floats]

# Hundreds of small operations each, which a GPU takes longer to be told than to do.
REPLAYED_GRAPHS = ("motion", "decode")


class Runner(Protocol):
    """Tensors are the back end's own, and stay on its device until they are downloaded."""

    name: str
    on_gpu: bool
    """Then calls only queue their work, and transfers are what is dear."""

    @property
    def identity(self) -> object:
        """Of a GPU, its library and the model. Their results are checked against the CPU's once."""

    def upload(self, array: NDArray[Any]) -> Any: ...

    def run(self, graph: str, inputs: Tensors) -> Tensors: ...

    def download(self, tensor: Any) -> Pending:
        """Starts the copy. Calling the result waits for it."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Encoded:
    tensors: Tensors
    still: Pending | None


class NetworkEngine:
    def __init__(self, model: str, runner: Runner, job: Job) -> None:
        self.model, self.backend, self.job = model, runner.name, job
        self._runner = runner
        # One frame travels while the next is made. Enlarged frames are too big to hold several of.
        self._works_ahead = runner.on_gpu and job.scale <= 1

    def _uploaded(self, **arrays: Any) -> Tensors:
        return {name: self._runner.upload(np.asarray(array, np.float32)) for name, array in arrays.items()}

    def _mosaic(self, raw: RawFrame) -> Any:
        mosaic, layout, runner = self.job.padded(raw)[None, None], raw.layout, self._runner
        if not runner.on_gpu or mosaic.dtype not in (np.dtype("u1"), np.dtype("<u2")):
            return runner.upload(normalized(mosaic, layout))
        pairs = mosaic.itemsize == 2
        span = layout.white_level - layout.black_level
        levels = self._uploaded(worth=np.array([1, 256][: 1 + pairs]) / span, black=[layout.black_level / span])
        octets = runner.upload(np.ascontiguousarray(mosaic)[..., None].view(np.uint8))
        return runner.run("unpack", {"octets": octets, **levels})["mosaic"]

    def encode(self, raw: RawFrame) -> Encoded:
        tensors = self._runner.run("encode", {"mosaic": self._mosaic(corrected(raw))})
        return Encoded(tensors, self._at_scale(tensors["stokes"]) if self._works_ahead else None)

    def still(self, encoded: Encoded) -> Floats:
        return (encoded.still or self._at_scale(encoded.tensors["stokes"]))()

    def between(self, first: Encoded, second: Encoded, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        runner = self._runner

        def both(*names: str) -> dict[str, Any]:
            sides = ("first", first.tensors), ("second", second.tensors)
            return {f"{side}_{name}": tensors[name] for side, tensors in sides for name in names}

        def start(moment: float) -> Callable[[], tuple[Floats, Floats]]:
            time = self._uploaded(time=[[[[moment]]]])
            decoded = runner.run("decode", {**both("luma", "polarization", "sums"), **flow, **time})
            velocity = runner.download(decoded["velocity"])
            rendered = runner.run("render", {**both("stokes"), "steering": decoded["steering"], **time})
            stokes = self._at_scale(rendered["stokes"])
            return lambda: (stokes(), tile_velocities(velocity()[0]))

        flow, started = runner.run("motion", both("luma")), []
        for moment in times:
            started.append(start(moment))
            if len(started) > self._works_ahead:
                yield started.pop(0)()
        while started:
            yield started.pop(0)()

    @cached_property
    def _resizing(self) -> Tensors:
        job = self.job
        y, x = job.coordinates(0), job.coordinates(1)
        if job.scale > 1:
            return self._uploaded(x=x, y=y, pixel_size=[1 / job.scale])
        (y_taps, y_shares), (x_taps, x_shares) = map(area_taps, (y, x), [job.scale] * 2, job.padded_shape)
        return self._uploaded(x_taps=x_taps, x_shares=x_shares, y_taps=y_taps, y_shares=y_shares)

    def _at_scale(self, stokes: Any) -> Pending:
        runner, job = self._runner, self.job
        if job.scale > 1 or (job.scale < 1 and runner.on_gpu):
            graph = "upsample" if job.scale > 1 else "shrink"
            resized = runner.download(runner.run(graph, {"stokes": stokes, **self._resizing})["resized"])
            return lambda: resized()[0]
        whole = runner.download(stokes)
        return lambda: to_output(whole()[0], job)

    def close(self) -> None:
        self._runner.close()
