"""The one path from raw frames to polarization frames, for the window, `process` and the Python API."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from numbers import Integral
from typing import Any

import cv2
import numpy as np

from polarcam.calibration.correction import correction_of
from polarcam.calibration.file import Calibration
from polarcam.core.errors import InputError
from polarcam.core.memory import copied
from polarcam.engines.engine import Engine, Job
from polarcam.engines.selection import open_engine
from polarcam.pipeline.continuity import carried, is_continuous, is_cut
from polarcam.pipeline.estimating import Estimating
from polarcam.polarimetry.frames import DARK, Marks, PolarFrame, RawFrame
from polarcam.polarimetry.marks import tile_levels, tile_marks, tiles_holding, within_reach
from polarcam.polarimetry.mosaic import TILE, color_count
from polarcam.polarimetry.resampling import check_scale
from polarcam.polarimetry.stokes import Floats, turned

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


@lru_cache(maxsize=8)
def _faulty_tiles(calibration: Calibration, origin: tuple[int, int], job: Job) -> Marks:
    sites = np.zeros(job.padded_shape, bool)
    (top, left), (height, width) = job.phase, job.shape
    sites[top : top + height, left : left + width] = correction_of(calibration).faulty_in(origin, job.shape)
    # For each colour, because NumPy is slow to broadcast along so short an axis.
    return (within_reach(tiles_holding(sites))[..., None] * np.uint8(DARK)).repeat(color_count(job.sensor), axis=2)


@dataclass
class _Captured:
    """What the host works out about a captured frame, when first asked."""

    raw: RawFrame
    job: Job

    @cached_property
    def marks(self) -> Marks:
        """From the raw counts, since those are what clips."""
        mosaic, layout = self.job.padded(self.raw), self.raw.layout
        if not (calibration := self.raw.calibration) or calibration.maps is None:
            return tile_marks(mosaic, layout)
        layout = replace(layout, black_level=correction_of(calibration).black_level(layout))
        return tile_marks(mosaic, layout) | _faulty_tiles(calibration, layout.origin, self.job)

    @cached_property
    def root_intensity(self) -> Floats:
        levels = tile_levels(self.job.padded(self.raw), self.raw.layout)
        return np.sqrt(np.maximum(levels @ np.full(levels.shape[2], 1 / levels.shape[2], np.float32), 0))

    def spread(self, marks: Marks) -> Marks:
        """Each output pixel takes the marks of the tile under its centre."""
        rows, columns = ((self.job.coordinates(axis) + 0.5).astype(int) // TILE for axis in (0, 1))
        if not marks.any():
            return np.zeros((len(rows), len(columns), marks.shape[2]), np.uint8)
        return marks.take(columns, axis=1, mode="clip").take(rows, axis=0, mode="clip")

    def output_marks(self) -> Marks:
        return self.spread(self.marks)

    def frame(self, stokes: Floats, model: str, estimating: Estimating) -> PolarFrame:
        frame = PolarFrame(stokes, self.output_marks, self.raw, model, self.raw.timestamp_ns, scale=self.job.scale)
        frame = replace(frame, estimate=partial(estimating, stokes))
        if not frame.aop_zero_deg:
            return frame
        # After the model, which needs each site to be what its place in the tile says.
        turn = turned(np.eye(3, dtype=np.float32), -np.radians(frame.aop_zero_deg)).T
        zeroed = np.asarray(cv2.transform(stokes.reshape(len(stokes), -1, 3), turn), np.float32)
        return replace(frame, stokes=zeroed.reshape(stokes.shape))


def _marks_between(first: _Captured, second: _Captured, velocity: Floats, time: float) -> Marks:
    return first.spread(carried(first.marks, velocity, -time) | carried(second.marks, velocity, 1 - time))


def _still(engine: Engine, encoded: Any) -> Floats:
    """The caller may change its frame, and that must not reach the frames that are interpolated from it."""
    stokes = engine.still(encoded)
    return copied(stokes) if engine.job.interpolating and engine.job.scale == 1 else stokes


class Reconstructor:
    """Opens its engine on the first frame, and again if the frames change size. Belongs to one thread."""

    def __init__(self, options: Options, log_level: int = logging.INFO) -> None:
        self.options, self._log_level = options, log_level
        self.engine: Engine | None = None
        self._estimating = Estimating(options.model, options.backend)
        self._last_step_ns = math.inf
        self._previous: tuple[_Captured, Any] | None = None

    def _engine_for(self, raw: RawFrame) -> Engine:
        job = Job.of(raw, self.options.scale, interpolating=self.options.interpolate > 1)
        if self.engine is None or self.engine.job != job:
            self.close()
            self.engine = open_engine(self.options.model, self.options.backend, job)
            log.log(self._log_level, "Model %s on the %s back end.", self.engine.model, self.engine.backend)
        return self.engine

    def _encode(self, raw: RawFrame) -> tuple[Engine, tuple[_Captured, Any]]:
        engine = self._engine_for(raw)
        # Marks are found later, when the caller may have reused the mosaic.
        captured = _Captured(replace(raw, mosaic=raw.mosaic.copy()), engine.job)
        return engine, (captured, engine.encode(captured.raw))

    def push(self, raw: RawFrame) -> Iterator[PolarFrame]:
        """The interpolated frames since the last one pushed, then this one."""
        engine, current = self._encode(raw)
        previous, self._previous = self._previous, current if engine.job.interpolating else None
        if previous:
            yield from self._between(engine, previous, current, range(1, self.options.interpolate))
        del previous  # a full-size frame, no longer needed
        yield current[0].frame(_still(engine, current[1]), engine.model, self._estimating)

    def between(self, first: RawFrame, second: RawFrame, step: int) -> PolarFrame:
        """Only one of the frames that pushing these two would interpolate, counted from 1."""
        self.forget()
        (_, before), (engine, after) = self._encode(first), self._encode(second)
        *_, frame = self._between(engine, before, after, sorted({1, step}))  # the first step tells a cut
        return frame

    def _between(
        self, engine: Engine, before: tuple[_Captured, Any], after: tuple[_Captured, Any], steps: Sequence[int]
    ) -> Iterator[PolarFrame]:
        first, second, count = before[0], after[0], self.options.interpolate
        times = [step / count for step in steps]
        blending = is_continuous(first.raw, second.raw, self._last_step_ns)
        blending = blending and first.raw.calibration is second.raw.calibration
        self._last_step_ns = second.raw.timestamp_ns - first.raw.timestamp_ns
        blends = engine.between(before[1], after[1], times)
        for step, time in zip(steps, times, strict=True):
            if blending:
                stokes, velocity = next(blends)
                find_marks: Any = partial(_marks_between, first, second, velocity, time)
                blending = step > 1 or not is_cut(first.root_intensity, second.root_intensity, velocity, time)
            source = first
            if not blending:
                source, encoded = before if time <= 0.5 else after
                stokes, find_marks = _still(engine, encoded), source.output_marks
            timestamp_ns = first.raw.timestamp_ns + (second.raw.timestamp_ns - first.raw.timestamp_ns) * step // count
            frame = source.frame(stokes, engine.model, self._estimating)
            settings = {name: getattr(source.raw, name) for name in ("calibration", "exposure_us", "gain_db")}
            raw = replace(first.raw, **settings)
            yield replace(frame, find_marks=find_marks, raw=raw, timestamp_ns=timestamp_ns, interpolated=True)

    def forget(self) -> None:
        """The next frame starts a new stream."""
        self._previous, self._last_step_ns = None, math.inf

    def close(self) -> None:
        self.forget()
        engine, self.engine = self.engine, None
        if engine:
            engine.close()
