"""Runs PolarVSR in tiles. The base model and the flow see whole frames, so tiles differ only in a small correction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from polarcam.calibration.correction import corrected
from polarcam.engines.engine import Engine, Job, normalized
from polarcam.engines.flow import pair_flows
from polarcam.engines.kernels.resizing import to_output
from polarcam.engines.network import Runner
from polarcam.engines.tiles import Span, spans
from polarcam.models.architectures import PolarVsr
from polarcam.models.steering import CELL_PX
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.stokes import Floats

TILE_OUTPUT_SIDE, LARGEST_TILE_SIDE = 896, 640
LONGEST_MOTION_PX = 64  # a tile sees no further
STRAY_SHARE = 0.002  # of the pixels, which may seem faster by a mistake of the flow
MOST_WAITING_BYTES = 1_500_000_000


@dataclass(frozen=True)
class Encoded:
    mosaic: Floats
    handle: Any
    """The base model's."""
    base: Floats


def base_job(job: Job) -> Job:
    return Job(job.sensor, job.padded_shape, interpolating=job.interpolating)


class PolarVsrEngine:
    def __init__(self, model: str, runner: Runner, job: Job, base: Engine, architecture: PolarVsr) -> None:
        self.model, self.backend, self.job = model, runner.name, job
        self._runner, self._base, self._flow = runner, base, architecture.flow
        self._made = job if job.scale >= 1 else base.job  # smaller frames are area means of full-size ones
        self._reach_px = 24 + architecture.front_blocks + architecture.trunk_blocks
        side = min(TILE_OUTPUT_SIDE / self._made.scale, LARGEST_TILE_SIDE)
        self._side = CELL_PX * int(max(side, 2 * (self._reach_px + LONGEST_MOTION_PX) + 8 * CELL_PX) / CELL_PX)

    def encode(self, raw: RawFrame) -> Encoded:
        raw = corrected(raw)
        padded = replace(raw, mosaic=self.job.padded(raw), layout=replace(raw.layout, origin=(0, 0)))
        handle = self._base.encode(padded)
        return Encoded(normalized(padded.mosaic, raw.layout), handle, self._base.still(handle))

    def still(self, encoded: Encoded) -> Floats:
        """Paired with itself, so that a captured frame reads the same in any clip."""
        at_rest = np.zeros((2, *np.floor_divide(encoded.mosaic.shape, 2), 2), np.float32)
        return self._frames((encoded, encoded), at_rest, {0: encoded.base})[0]

    def between(self, first: Encoded, second: Encoded, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        flows = pair_flows(self._flow, self._base, (first.handle, second.handle), (first.base, second.base))
        interpolated = self._base.between(first.handle, second.handle, times)
        if np.mean(2 * np.abs(flows) > LONGEST_MOTION_PX) > STRAY_SHARE:
            yield from ((to_output(stokes, self.job), velocity) for stokes, velocity in interpolated)
            return
        flows = flows.clip(-LONGEST_MOTION_PX / 2, LONGEST_MOTION_PX / 2)
        # Several times share a tile's features, but then their frames all wait in memory.
        together = max(1, int(MOST_WAITING_BYTES / first.base.nbytes / (1 + self._made.scale**2)))
        for start in range(0, len(times), together):
            bases = {time: next(interpolated) for time in times[start : start + together]}
            frames = self._frames((first, second), flows, {time: stokes for time, (stokes, _) in bases.items()})
            for _, velocity in bases.values():
                yield frames.pop(0), velocity

    def _frames(self, pair: tuple[Encoded, Encoded], flows: Floats, bases: dict[float, Floats]) -> list[Floats]:
        job, margin = self._made, self._reach_px + int(2 * np.abs(flows).max())
        axes = [spans(job.coordinates(axis), job.scale, job.padded_shape[axis], self._side, margin) for axis in (0, 1)]
        frames = [np.empty((axes[0][-1].output.stop, axes[1][-1].output.stop, 3, 3), np.float32) for _ in bases]
        for rows, columns in product(*axes):
            for frame, tile in zip(frames, self._tiles(pair, flows, bases, rows, columns), strict=True):
                frame[rows.output, columns.output] = tile[rows.kept, columns.kept]
        return frames if job is self.job else [to_output(frame, self.job) for frame in frames]

    def _tiles(
        self, pair: tuple[Encoded, Encoded], flows: Floats, bases: dict[float, Floats], rows: Span, columns: Span
    ) -> Iterator[Floats]:
        runner, window = self._runner, (rows.sensor, columns.sensor)

        def uploaded(**arrays: Any) -> dict[str, Any]:
            return {name: runner.upload(np.ascontiguousarray(array, np.float32)) for name, array in arrays.items()}

        half = [slice(each.start // 2, each.stop // 2) for each in window]
        mosaics, own_flows = [each.mosaic[window][None] for each in pair], flows[:, half[0], half[1]]
        embedded = runner.run("embed", uploaded(mosaics=mosaics, flows=np.moveaxis(own_flows, 3, 1)))
        queries = uploaded(x=columns.coordinates, y=rows.coordinates, pixel_size=[1 / self._made.scale])
        ends = uploaded(bases=[each.base[window] for each in pair])
        lifted = runner.run("lift", {"latent": embedded["latent"], **ends, **queries})
        for moment, base in bases.items():
            shared = queries | uploaded(time=[[[[moment]]]])
            moved = runner.run("move", {"lifted": lifted["lifted"], "motion": embedded["motion"], **shared})
            inputs = {"carried": moved["carried"], "pictures": lifted["pictures"], "middle": embedded["middle"]}
            inputs |= {**runner.run("splat", moved), **uploaded(between=base[window][None]), **shared}
            yield runner.download(runner.run("refine", inputs)["refined"])()[0]

    def close(self) -> None:
        self._runner.close()
        self._base.close()
