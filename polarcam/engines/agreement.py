"""Checks one engine against another on a moving, textured, polarized probe."""

from collections.abc import Iterator

import cv2
import numpy as np

from polarcam.engines.engine import Engine, Job
from polarcam.engines.estimator import Estimator
from polarcam.polarimetry import mosaic
from polarcam.polarimetry.frames import Layout, RawFrame
from polarcam.polarimetry.stokes import Floats, from_polarization

# Of Stokes values, with white at 1. A count of an 8-bit frame is 0.004.
RMS_TOLERANCE, WORST_TOLERANCE = 0.001, 0.02
MAP_TOLERANCE = 0.02  # RMS, of a task's maps, whose values are about 1
PROBE_MOTION_PX = 3


def _probe_scene(size: tuple[int, int]) -> Floats:
    random = np.random.default_rng(0)

    def field(grain_px: int, channels: int) -> Floats:
        coarse = random.random((size[1] // grain_px + 2, size[0] // grain_px + 2, channels), np.float32)
        return np.reshape(cv2.resize(coarse, size), (*size[::-1], channels))

    return from_polarization(0.05 + 0.2 * field(5, 1) + 0.2 * field(24, 3), 0.6 * field(32, 1), 3 * field(48, 1))


def probe_frames(job: Job) -> list[RawFrame]:
    (height, width), (top, left) = job.shape, job.phase
    scene = _probe_scene((left + width + PROBE_MOTION_PX, top + height))
    layout = Layout(bits=16, white_level=65535, origin=(left, top))
    views = scene[:, :-PROBE_MOTION_PX], scene[:, PROBE_MOTION_PX:]
    return [RawFrame((65535 * mosaic.sample(view)[top:, left:]).astype(np.uint16), layout) for view in views]


def _probe_results(engine: Engine, frames: list[RawFrame]) -> Iterator[Floats]:
    """Stills come last, because the caller overwrites them and a handle may share them."""
    first, second = map(engine.encode, frames)
    if engine.job.interpolating:
        # A CUDA graph that ignores its inputs is still right the first time.
        yield next(engine.between(first, second, [0.4]))[0]
        yield next(engine.between(second, first, [0.3]))[0]
    else:
        yield engine.still(second)
    yield engine.still(first)


def disagreement(engine: Engine, reference: Engine) -> str | None:
    """How the two differ, or None if they agree within the tolerances."""
    deep, other = probe_frames(engine.job)
    # Each depth has its own way onto a GPU.
    frames = [deep, RawFrame((other.mosaic >> 8).astype(np.uint8), Layout(origin=other.layout.origin))]
    for error, expected in zip(_probe_results(engine, frames), _probe_results(reference, frames), strict=True):
        error -= expected
        np.abs(error, out=error)
        worst, rms = error.max(), np.sqrt(np.square(error, out=error).mean(dtype=np.float64))
        if not (rms <= RMS_TOLERANCE and worst <= WORST_TOLERANCE):  # also true for NaN
            return f"{rms:.2g} RMS and {worst:.2g} at worst"
    return None


def map_disagreement(shape: tuple[int, int], estimator: Estimator, reference: Estimator) -> str | None:
    scene = _probe_scene(shape[::-1])
    rms = np.sqrt(np.mean(np.square(estimator.maps(scene) - reference.maps(scene))))
    return None if rms <= MAP_TOLERANCE else f"{rms:.2g} RMS"
