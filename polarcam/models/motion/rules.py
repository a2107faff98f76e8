"""What the PyTorch definitions and the CPU kernels share: the flow's schedule, thresholds and per-cell formulas.

The functions use plain arithmetic, so that they take arrays and tensors alike.
"""

from typing import Any, NamedTuple

import numpy as np

from polarcam.polarimetry.frames import CLIPPED, DARK
from polarcam.polarimetry.mosaic import ANGLE_INDEX

Values = Any
"""A NumPy array or a PyTorch tensor."""

CELL = 4
"""The side of a cell, which has one velocity, in pixels of the image that the flow is found on."""
PATCH = 8
"""The side of the patch that is compared around each cell."""

# Means over 2 x 2 sites form a Bayer pattern. This filter removes that pattern's colour carriers and keeps detail.
LUMA_TAPS = (-1 / 16, 4 / 16, 10 / 16, 4 / 16, -1 / 16)
LUMA_OFFSET = 0.002  # added before the square root, which would otherwise amplify the noise in black areas
PYRAMID_TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
# Four signed sums over a tile. The first three measure S0, S1 and S2. The last, I0 + I90 - I45 - I135, is zero for any
# light. All have the same noise.
TILE_SUMS = np.array([[1, 1, 1, 1], [1, 0, -1, 0], [0, 1, 0, -1], [1, -1, 1, -1]], np.float32).take(ANGLE_INDEX, axis=1)
TILE_SUMS /= np.linalg.norm(TILE_SUMS, axis=(1, 2), keepdims=True)
FLAGS = (CLIPPED, DARK)

Offsets = tuple[tuple[int, int], ...]


def sides(distance: int) -> Offsets:
    """The (x, y) offsets of the four cells that lie this far to the right, left, below and above."""
    return (distance, 0), (-distance, 0), (0, distance), (0, -distance)


def corners(distance: int) -> Offsets:
    """The (x, y) offsets of four diagonal neighbours."""
    return (distance, distance), (-distance, distance), (distance, -distance), (-distance, -distance)


class Level(NamedTuple):
    """The work on one level of the pyramid, in this order."""

    search_radius: int
    """Every whole-pixel velocity up to this is tried, and the best is a candidate of the first propagation."""
    propagations: tuple[Offsets, ...]
    """In each, a cell takes the velocity of one of these neighbours if that matches better."""
    refinements: int
    """Lucas-Kanade steps."""
    window: tuple[float, ...]
    """The weights along a patch. They sum to 1."""


_WIDE, _NARROW = (tuple(np.divide(each, sum(each))) for each in ((1, 3, 4, 4, 4, 4, 3, 1), (0, 1, 2, 2, 2, 2, 1, 0)))
# By the level's pixel size in sensor pixels. The second search finds things too small and fast for the coarse levels.
LEVELS = {
    32: Level(4, (), 0, _WIDE),
    16: Level(0, (sides(1) + corners(2),), 1, _WIDE),
    8: Level(5, (sides(1), sides(4) + corners(2)), 1, _WIDE),
    4: Level(0, (sides(2) + corners(1),), 2, _NARROW),
    2: Level(0, (sides(2) + corners(1),), 1, _NARROW),
}

# Costs are mean absolute differences of root luma.
NOISE_FLOOR = 0.002
SEARCH_PENALTY = 0.01  # relative, for each pixel of speed, so that plain areas stay at rest
UNSEEN_COST, UNSEEN_WEIGHT = 0.03, 0.05  # the prior that decides for a patch which leaves the frame
SWITCH_MARGIN = 1.05  # a cell keeps its velocity unless another is this much better
SAME_VELOCITY = 0.3  # pixels of the level; Lucas-Kanade closes smaller differences
MEAN_REMOVED = 0.8  # the share of a patch's change in brightness that is put down to lighting

STILL_BELOW, MOVING_ABOVE = 2, 4  # the power of the change between two frames over that of the noise
STILLNESS_TAPS = {8: (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), 16: (1 / 4, 2 / 4, 1 / 4)}  # by cell size
CUT_MISMATCH = 0.04  # RMS of root luma, whose noise is below 0.02 at any gain
CUT_UNEXPLAINED_SHARE = 0.1
CUT_GAIN = 1.3


def cell_px(side: int) -> int:
    """The side of a cell in sensor pixels, for a result with `side` pixels along each tile."""
    return 16 if side == 1 else 8


def lucas_kanade_step(products: Any, pull_x: Values, pull_y: Values, pull: Values) -> tuple[Values, Values]:
    """The (x, y) change of a velocity. It follows the neighbours where the patch is plain or matches badly.

    Args:
        products: The patch's mean products of derivatives: xx, xy, yy, xt, yt, tt.
        pull_x, pull_y: The weighted sum of the neighbours' velocities less this one.
        pull: The sum of those weights.
    """
    xx, xy, yy, xt, yt, tt = products
    stiffness = 0.1 * tt + 0.01 * (xx + yy) + 1e-6
    damping = stiffness * (pull + 0.5)
    xx, yy, xt, yt = xx + damping, yy + damping, xt - stiffness * pull_x, yt - stiffness * pull_y
    determinant = xx * yy - xy * xy
    return (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant


def neighbour_weight(squared_difference: Values) -> Values:
    """How much a neighbour pulls on a velocity. Across the edge of a moving thing it hardly does."""
    return 1 / (1 + 0.5 * squared_difference)


def exposure_gain(before: Values, after: Values) -> Values:
    """The factor that makes the second frame's root luma as bright as the first's, from two coarse images.

    It is the most common ratio, unless that is so near 1 that motion may have caused it.
    """
    ratios = before / after
    common = ratios.mean()
    for spread in (0.1, 0.03, 0.01):
        weights = before / ((ratios / common - 1) ** 2 + spread**2)
        common = (weights * ratios).sum() / weights.sum()
    change = common - 1
    return 1 + change**3 / (change**2 + 0.02**2)


def stillness(signal_power: Values, noise_power: Values) -> Values:
    """1 where two frames differ by noise alone, and 0 where the scene changed."""
    return ((MOVING_ABOVE - signal_power / (noise_power + 1e-12)) / (MOVING_ABOVE - STILL_BELOW)).clip(0, 1)


def is_cut(mismatch: Values, gain: Values, before: Values, after: Values) -> Values:
    """Whether the light jumped, or the motion found does not explain one frame by the other.

    Args:
        mismatch: Each cell's mean squared difference along its motion.
        gain: The `exposure_gain`.
        before, after: Coarse root luma, the second with that gain.
    """
    level, residual = before.mean(), mismatch.mean()
    variance = ((before - level) ** 2 + (after - after.mean()) ** 2).mean()
    unexplained = (residual > CUT_MISMATCH**2) & (residual > CUT_UNEXPLAINED_SHARE * variance)
    relit = (gain + 1 / gain > CUT_GAIN + 1 / CUT_GAIN) & (abs(level - level / gain) > CUT_MISMATCH)
    return ~(~unexplained & ~relit)  # WebGPU has no Or


def second_share(time: Values, first_outside: Values, second_outside: Values) -> Values:
    """The second frame's weight in a blend, given how many sensor pixels each read reaches outside its frame."""
    first, second = (1 - time) * (1 + second_outside**2) ** 2, time * (1 + first_outside**2) ** 2
    return second / (first + second)


def detail_gain(exact: Values, aliased: Values) -> Values:
    """What corrects a pixel, from its luma warped at twice the size and at its own size."""
    return (exact.clip(LUMA_OFFSET, None) / aliased.clip(LUMA_OFFSET, None)).clip(0.5, 2)
