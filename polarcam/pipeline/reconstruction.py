"""The one path from raw frames to polarization frames, for the window, `process` and the Python API."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from polarcam.core.errors import InputError
from polarcam.core.frames import Marks, PolarFrame, RawFrame
from polarcam.core.marks import tile_levels, tile_marks
from polarcam.core.mosaic import TILE
from polarcam.core.resampling import check_scale
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Engine, Job
from polarcam.engines.selection import open_engine
from polarcam.pipeline.continuity import carried, is_continuous, is_cut

log = logging.getLogger(__name__)

MOST_INTERPOLATION = 16


@dataclass(frozen=True)
class Options:
    model: str = "live"
    backend: str = "auto"
    scale: float = 1
    interpolate: int = 1

    def __post_init__(self) -> None:
        check_scale(self.scale)
        if not isinstance(self.interpolate, Integral) or self.interpolate not in range(1, MOST_INTERPOLATION + 1):
            raise InputError(
                f"Interpolation must be a whole number from 1 to {MOST_INTERPOLATION}, not {self.interpolate}."
            )


@dataclass
class _Captured:
    """What the host works out about a captured frame, when first asked."""

    raw: RawFrame
    job: Job

    @cached_property
    def marks(self) -> Marks:
        return tile_marks(self.job.padded(self.raw), self.raw.layout)

    @cached_property
    def root_intensity(self) -> Floats:
        levels = tile_levels(self.job.padded(self.raw), self.raw.layout)
        return np.sqrt(np.maximum(levels @ np.full(levels.shape[2], 1 / levels.shape[2], np.float32), 0))

    def spread(self, marks: Marks) -> Marks:
        """Each output pixel takes the marks of the tile under its centre."""
        rows, columns = ((self.job.coordinates(axis) + 0.5).astype(int) // TILE for axis in (0, 1))
        return marks.take(columns, axis=1, mode="clip").take(rows, axis=0, mode="clip")

    def output_marks(self) -> Marks:
        return self.spread(self.marks)


def _marks_between(first: _Captured, second: _Captured, velocity: Floats, time: float) -> Marks:
    return first.spread(carried(first.marks, velocity, -time) | carried(second.marks, velocity, 1 - time))


class Reconstructor:
    """Opens its engine on the first frame, and again if the frames change size. Belongs to one thread."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.engine: Engine | None = None
        self._last_step_ns = math.inf
        self._previous: tuple[_Captured, Any] | None = None

    def _engine_for(self, raw: RawFrame) -> Engine:
        job = Job.of(raw, self.options.scale, interpolating=self.options.interpolate > 1)
        if self.engine is None or self.engine.job != job:
            self.close()
            self.engine = open_engine(self.options.model, self.options.backend, job)
            log.info("Model %s on the %s back end.", self.engine.model, self.engine.backend)
        return self.engine

    def push(self, raw: RawFrame) -> Iterator[PolarFrame]:
        """The interpolated frames since the last one pushed, then this one."""
        engine = self._engine_for(raw)
        raw = replace(raw, mosaic=raw.mosaic.copy())  # marks are found later, when the caller may have reused it
        current = _Captured(raw, engine.job), engine.encode(raw)
        previous, self._previous = self._previous, current if engine.job.interpolating else None
        if previous:
            yield from self._between(engine, previous, current)
        del previous  # a full-size frame, no longer needed
        yield PolarFrame(
            engine.still(current[1]), current[0].output_marks, engine.model, raw.frame_id, raw.timestamp_ns
        )

    def _between(
        self, engine: Engine, before: tuple[_Captured, Any], after: tuple[_Captured, Any]
    ) -> Iterator[PolarFrame]:
        first, second, count = before[0], after[0], self.options.interpolate
        times = [step / count for step in range(1, count)]
        blending = is_continuous(first.raw, second.raw, self._last_step_ns)
        self._last_step_ns = second.raw.timestamp_ns - first.raw.timestamp_ns
        blends = engine.between(before[1], after[1], times)
        for step, time in enumerate(times, 1):
            if blending:
                stokes, velocity = next(blends)
                find_marks: Any = partial(_marks_between, first, second, velocity, time)
                blending = step > 1 or not is_cut(first.root_intensity, second.root_intensity, velocity, time)
            if not blending:
                nearest, encoded = before if time <= 0.5 else after
                stokes, find_marks = engine.still(encoded).copy(), nearest.output_marks
            timestamp_ns = first.raw.timestamp_ns + (second.raw.timestamp_ns - first.raw.timestamp_ns) * step // count
            yield PolarFrame(stokes, find_marks, engine.model, first.raw.frame_id, timestamp_ns, interpolated=True)

    def forget(self) -> None:
        """The next frame starts a new stream."""
        self._previous, self._last_step_ns = None, math.inf

    def close(self) -> None:
        self.forget()
        engine, self.engine = self.engine, None
        if engine:
            engine.close()
