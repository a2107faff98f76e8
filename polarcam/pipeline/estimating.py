"""Gives a frame its normals or its transmission when they are first asked for, on whichever thread asks."""

from dataclasses import dataclass
from functools import cached_property

from polarcam.core.keeping import KeptPerThread
from polarcam.engines.engine import Job
from polarcam.engines.estimator import Estimator
from polarcam.engines.linear import LinearEngine
from polarcam.engines.selection import open_estimator
from polarcam.models.files import TaskFiles, find_task
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.resampling import SMALLEST_SCALE
from polarcam.polarimetry.shapes import Box
from polarcam.polarimetry.stokes import Floats

_estimators = KeptPerThread[object, Estimator](most=6)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """The frame around a crop. The networks look at all of it, or their estimates would change with the zoom."""

    raw: RawFrame
    part: Box
    """The crop's place, in shares of the frame's sides."""

    @cached_property
    def overview(self) -> Floats:
        engine = LinearEngine(Job.of(self.raw, SMALLEST_SCALE, interpolating=False))
        return engine.still(engine.encode(self.raw))


class Estimating:
    """For the frames of one stream. It looks up each of the model's task networks once."""

    def __init__(self, model: str, backend: str) -> None:
        self._model, self._backend = model, backend
        self._found: dict[str, tuple[TaskFiles, int]] = {}

    def __call__(self, stokes: Floats, task: str, within: Surroundings | None = None) -> Floats:
        """`stokes` must have their AoP from the screen's horizontal, whatever a calibration calls zero."""
        if task not in self._found:
            files = find_task(self._model, task)
            self._found[task] = files, files.description.stat().st_mtime_ns  # which tells one that was trained again
        files, written_ns = self._found[task]
        whole, part = (within.overview, within.part) if within else (stokes, (0, 0, 1, 1))
        opening = files, self._backend, files.working_shape(whole.shape)
        return _estimators.get((opening, written_ns), lambda: open_estimator(*opening))(stokes, whole, part)
