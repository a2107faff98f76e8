"""Finds where frames are missing from a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polarcam.capture.clip import Clip
from polarcam.core.errors import PolarcamError
from polarcam.pipeline.workers import Progress

GAP_FROM_STEPS = 1.75  # of the usual one, where only time can tell


@dataclass(frozen=True, eq=False)
class Gaps:
    missing: NDArray[np.int64]
    """Frames missing just before each frame."""
    seconds: NDArray[np.float64]
    """Of each frame, since the first."""

    @classmethod
    def none_known(cls, clip: Clip) -> "Gaps":
        return cls(np.zeros(len(clip), np.int64), np.arange(len(clip)) / clip.fps)


def find_gaps(clip: Clip, progress: Progress) -> Gaps:
    stamps = {}
    for index in range(len(clip)):
        progress(index, len(clip))
        try:
            stamps[index] = clip.stamp(index)
        except PolarcamError:
            continue  # the player reports it
    if not stamps:
        return Gaps.none_known(clip)
    indices, (first_id, first_ns) = np.array(list(stamps)), next(iter(stamps.values()))
    ids, seconds = np.array([(number - first_id, (ns - first_ns) / 1e9) for number, ns in stamps.values()]).T
    steps = np.diff(ids) if clip.has_frame_ids else np.diff(seconds) * clip.fps
    missing = np.zeros(len(clip), np.int64)
    missing[indices[1:]] = np.where(steps >= GAP_FROM_STEPS, np.rint(steps) - np.diff(indices), 0).clip(0, 2**40)
    return Gaps(missing, np.interp(np.arange(len(clip)), indices, seconds))
