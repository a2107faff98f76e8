"""The `linear` model: fixed site-aware filters, and classical optical flow between frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.calibration.correction import Operands, corrected, own_correction
from polarcam.engines.engine import Job, normalized, tile_velocities
from polarcam.engines.flow import dis_flow, flow_picture
from polarcam.engines.kernels.filtering import MosaicFilter
from polarcam.engines.kernels.rendering import render
from polarcam.engines.kernels.resizing import to_output
from polarcam.models.linear.filters import site_filters
from polarcam.models.steering import BLOCKS, CELL_PX, FIELDS, TILE_SUMS, VELOCITY, WEIGHTS, at_rest, held_where_still
from polarcam.polarimetry.frames import Layout, RawFrame
from polarcam.polarimetry.mosaic import TILE, Sensor
from polarcam.polarimetry.stokes import Floats


@cache
def mosaic_filter(sensor: Sensor, side: int) -> MosaicFilter:
    return MosaicFilter(site_filters(sensor), side)


def _shrunk(image: Floats, factor: int) -> Floats:
    return np.asarray(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA))


@dataclass
class Encoded:
    mosaic: NDArray[Any]
    layout: Layout
    correction: Operands | None = None
    """Still to be applied, which the filter does as it reads."""

    def filtered(self, side: int) -> Floats:
        return mosaic_filter(self.layout.sensor, side)(self.mosaic, self.layout, self.correction)

    @cached_property
    def stokes(self) -> Floats:
        return self.filtered(TILE)

    @cached_property
    def grey(self) -> np.ndarray:
        half = self.filtered(TILE // 2)
        return flow_picture(half, half)

    @cached_property
    def sums(self) -> Floats:
        rows, columns = np.floor_divide(self.mosaic.shape, TILE)
        tiles = normalized(self.mosaic, self.layout).reshape(rows, TILE, columns, TILE).swapaxes(1, 2)
        return tiles.reshape(rows, columns, -1) @ TILE_SUMS.T.astype(np.float32)


class LinearEngine:
    model, backend = "linear", "cpu"

    def __init__(self, job: Job) -> None:
        self.job = job

    def encode(self, raw: RawFrame) -> Encoded:
        """Applies the frame's calibration: in the filter, unless the flow or the padding needs the corrected mosaic."""
        job, correction = self.job, own_correction(raw)
        if correction and not job.interpolating and job.padded_shape == job.shape:
            return Encoded(raw.mosaic, correction.corrected_layout(raw.layout), correction.operands(raw))
        raw = corrected(raw)
        return Encoded(job.padded(raw), raw.layout)

    def still(self, encoded: Encoded) -> Floats:
        job = self.job
        if job.scale not in (0.25, 0.5) or any(job.phase):
            return to_output(encoded.stokes, job)
        small = encoded.filtered(int(TILE * job.scale))
        return np.ascontiguousarray(small[: len(job.coordinates(0)), : len(job.coordinates(1))])

    def _velocity(self, source: Encoded, target: Encoded) -> Floats:
        return 2 * _shrunk(dis_flow(source.grey, target.grey), CELL_PX // 2)

    def between(self, first: Encoded, second: Encoded, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        forward, backward = self._velocity(first, second), self._velocity(second, first)
        powers = cv2.GaussianBlur(_shrunk(np.square(second.sums - first.sums), CELL_PX // TILE), (5, 5), 0)
        for time in times:
            steering = np.zeros((*forward.shape[:2], 1, FIELDS), np.float32)
            steering[:, :, 0, VELOCITY] = (1 - time) * forward - time * backward
            steering[..., WEIGHTS:] = np.repeat([1 - time, time], BLOCKS)
            steering = held_where_still(steering, at_rest(paths=1)[int(time > 0.5)], powers)
            stokes = to_output(render(first.stokes, second.stokes, steering, time), self.job)
            yield stokes, tile_velocities(steering[:, :, 0, VELOCITY])

    def close(self) -> None:
        pass
