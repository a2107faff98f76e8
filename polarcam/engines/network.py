"""Runs a trained model's graphs in order, on any back end."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from polarcam.core.frames import RawFrame
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Job, normalized
from polarcam.engines.kernels import to_output

Tensors = Mapping[str, Any]


class Runner(Protocol):
    """Tensors are the back end's own, and stay on its device until they are downloaded."""

    name: str

    def upload(self, array: Floats) -> Any: ...

    def run(self, graph: str, inputs: Tensors) -> Tensors: ...

    def download(self, tensor: Any) -> Floats: ...

    def close(self) -> None: ...


class NetworkEngine:
    def __init__(self, model: str, runner: Runner, job: Job) -> None:
        self.model, self.backend, self.job = model, runner.name, job
        self._runner = runner

    def encode(self, raw: RawFrame) -> Tensors:
        mosaic = normalized(self.job.padded(raw), raw.layout)
        return self._runner.run("encode", {"mosaic": self._runner.upload(mosaic[None, None])})

    def still(self, encoded: Tensors) -> Floats:
        return self._at_scale(encoded["stokes"])

    def between(self, first: Tensors, second: Tensors, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        runner = self._runner
        inputs = dict(runner.run("motion", {"first_luma": first["luma"], "second_luma": second["luma"]}))
        for side, encoded in (("first", first), ("second", second)):
            inputs |= {f"{side}_{name}": encoded[name] for name in ("stokes", "luma", "polarization")}
        for time in times:
            decoded = runner.run("decode", inputs | {"time": runner.upload(np.full((1, 1, 1, 1), time, np.float32))})
            yield self._at_scale(decoded["stokes"]), runner.download(decoded["steering"])[0, :2]

    def _at_scale(self, stokes: Any) -> Floats:
        runner, job = self._runner, self.job
        if job.scale <= 1:
            return to_output(runner.download(stokes)[0], job)
        query = {"x": job.coordinates(1), "y": job.coordinates(0), "pixel_size": np.array([1 / job.scale], np.float32)}
        inputs = {name: runner.upload(values) for name, values in query.items()} | {"stokes": stokes}
        enlarged: Floats = runner.download(runner.run("upsample", inputs)["enlarged"])[0]
        return enlarged

    def close(self) -> None:
        self._runner.close()
