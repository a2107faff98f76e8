"""Decides whether two frames may be blended, and follows their marks into the frames between."""

import cv2
import numpy as np

from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import Floats

LONGEST_BRIDGED_GAP_NS = 250_000_000
# On the root of intensity, where noise is below 0.02 at any gain.
CUT_MISMATCH = 0.04
CUT_UNEXPLAINED_SHARE = 0.3
CUT_BRIGHTNESS_RATIO = 1.3


def is_continuous(first: RawFrame, second: RawFrame, usual_step_ns: float) -> bool:
    """False after a change of settings, a jump back, or a long run of missing frames."""
    same = all(getattr(first, name) == getattr(second, name) for name in ("layout", "exposure_us", "gain_db"))
    elapsed_ns = second.timestamp_ns - first.timestamp_ns
    # Bags and videos have no ids of their own: their gaps show only in time.
    missing = second.frame_id - first.frame_id > first.averaged or elapsed_ns > 3 * usual_step_ns
    long_gap = missing and elapsed_ns > LONGEST_BRIDGED_GAP_NS
    return same and elapsed_ns > 0 and not long_gap


def carried(tiles: np.ndarray, velocity: Floats, reach: float) -> np.ndarray:
    """A per-tile map read `reach` frames along the (2, rows, columns) velocities."""
    rows, columns = np.indices(tiles.shape[:2], dtype=np.float32)
    x, y = columns + np.float32(reach / TILE) * velocity[0], rows + np.float32(reach / TILE) * velocity[1]
    method = cv2.INTER_NEAREST if tiles.dtype == np.uint8 else cv2.INTER_LINEAR
    return np.reshape(cv2.remap(tiles, x, y, method, borderMode=cv2.BORDER_REPLICATE), tiles.shape)


def is_cut(first: Floats, second: Floats, velocity: Floats, time: float) -> bool:
    """True if the motion found does not explain one frame's root intensity by the other's."""
    before, after = carried(first, velocity, -time), carried(second, velocity, 1 - time)
    difference = after - before
    if np.sqrt(np.mean(difference**2)) < CUT_MISMATCH:
        return False
    darker, brighter = sorted([before.mean(), after.mean()])
    unexplained = difference.var() > CUT_UNEXPLAINED_SHARE * (before.var() + after.var())
    return bool(unexplained or brighter > CUT_BRIGHTNESS_RATIO * darker)
