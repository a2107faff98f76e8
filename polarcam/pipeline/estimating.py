"""Gives a frame its normals or its transmission when they are first asked for, on whichever thread asks."""

import threading
import weakref

from polarcam.core.correction import corrected
from polarcam.core.estimates import working_shape
from polarcam.core.frames import RawFrame
from polarcam.core.resampling import SMALLEST_SCALE
from polarcam.core.shapes import Box
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Job
from polarcam.engines.estimator import Estimator
from polarcam.engines.linear import LinearEngine
from polarcam.engines.selection import open_estimator
from polarcam.models.architectures import TaskUnet
from polarcam.models.files import find_task

MOST_KEPT = 6

_per_thread = threading.local()


class _Kept:
    """One thread's estimators, the last used last. They are closed with the thread."""

    def __init__(self) -> None:
        self.estimators: dict[object, Estimator] = {}
        weakref.finalize(self, _close_all, self.estimators)


def _close_all(estimators: dict[object, Estimator]) -> None:
    for estimator in estimators.values():
        estimator.close()


def _overview(raw: RawFrame) -> Floats:
    engine = LinearEngine(Job.of(raw, SMALLEST_SCALE, interpolating=False))
    return engine.still(engine.encode(corrected(raw)))


def estimate(model: str, backend: str, stokes: Floats, task: str, within: tuple[RawFrame, Box] | None = None) -> Floats:
    """`stokes` must have their AoP from the screen's horizontal, whatever a calibration calls zero.

    Of a crop, `within` gives the whole frame and the crop's place in it, or the estimate would change with the zoom.
    """
    whole, part = (_overview(within[0]), within[1]) if within else (stokes, (0, 0, 1, 1))
    if not hasattr(_per_thread, "kept"):
        _per_thread.kept = _Kept()
    files, kept = find_task(model, task), _per_thread.kept.estimators
    assert isinstance(files.architecture, TaskUnet)
    shape = working_shape(whole.shape, files.architecture.working_side)
    key = files, files.description.stat().st_mtime_ns, backend, shape
    kept[key] = estimator = kept.pop(key, None) or open_estimator(files, backend, shape)
    if len(kept) > MOST_KEPT:
        kept.pop(next(iter(kept))).close()
    return estimator(stokes, whole, part)
