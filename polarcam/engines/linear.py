"""The `linear` model: fixed site-aware filters, and classical optical flow between frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polarcam.core.frames import RawFrame
from polarcam.core.mosaic import TILE, color_count, pad_tiles
from polarcam.core.site_filters import WINDOW, site_filters
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Job, normalized
from polarcam.engines.kernels import render, to_output

TILES_PER_PRODUCT = 4096  # keeps the gathered windows in the cache


def _apply(filters: Floats, mosaic: Floats) -> Floats:
    """Filters of shape (n, n, values, 12, 12) give n x n pixels for each tile."""
    side = len(filters)
    padded = pad_tiles(mosaic, (TILE, TILE), (TILE, TILE))
    windows = sliding_window_view(padded, (WINDOW, WINDOW))[::TILE, ::TILE]
    rows, columns = windows.shape[:2]
    matrices = np.ascontiguousarray(filters.reshape(side, -1, WINDOW**2).swapaxes(1, 2))
    matrix = np.hstack(list(matrices))
    out = np.empty((rows, side, columns, matrices.shape[2]), np.float32)
    step = max(1, TILES_PER_PRODUCT // columns)
    for row in range(0, rows, step):
        product = windows[row : row + step].reshape(-1, WINDOW**2) @ matrix
        out[row : row + step] = product.reshape(-1, columns, side, matrices.shape[2]).swapaxes(1, 2)
    return out.reshape(rows * side, columns * side, -1, 3)


@dataclass
class Encoded:
    mosaic: Floats
    filters: Floats

    @cached_property
    def stokes(self) -> Floats:
        return _apply(self.filters, self.mosaic)

    @cached_property
    def grey(self) -> np.ndarray:
        """Half-size intensity in 8 bits, stretched so that dim scenes keep their texture."""
        half = cv2.resize(self.stokes[..., 0].mean(axis=2), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return np.asarray(
            255 * np.sqrt(half.clip(0) / max(np.percentile(half[::4, ::4], 99.5), 0.01)).clip(0, 1), np.uint8
        )


class LinearEngine:
    model, backend = "linear", "cpu"

    def __init__(self, job: Job) -> None:
        self.job = job
        self._filters = site_filters(job.sensor)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def encode(self, raw: RawFrame) -> Encoded:
        return Encoded(normalized(self.job.padded(raw), raw.layout), self._filters)

    def still(self, encoded: Encoded) -> Floats:
        job = self.job
        if job.scale not in (0.25, 0.5) or any(job.phase):
            return to_output(encoded.stokes, job)
        # The area means fold into the filters, which saves most of the work.
        side, values = int(TILE * job.scale), 3 * color_count(job.sensor)
        folded = self._filters.reshape(side, TILE // side, side, TILE // side, values, WINDOW, WINDOW).mean(axis=(1, 3))
        return np.ascontiguousarray(
            _apply(folded, encoded.mosaic)[: len(job.coordinates(0)), : len(job.coordinates(1))]
        )

    def _velocity(self, source: Encoded, target: Encoded) -> Floats:
        flow = self._flow.calc(source.grey, target.grey, None)  # type: ignore[call-overload]
        return 2 * cv2.resize(flow, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)

    def between(self, first: Encoded, second: Encoded, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        forward, backward = self._velocity(first, second), self._velocity(second, first)
        for time in times:
            steering = np.empty((7, *forward.shape[1:]), np.float32)
            steering[:2] = (1 - time) * forward - time * backward
            steering[2:] = np.reshape([time, 1, 0, 1, 0], (5, 1, 1))
            yield to_output(render(first.stokes, second.stokes, steering, time), self.job), steering[:2]

    def close(self) -> None:
        pass
