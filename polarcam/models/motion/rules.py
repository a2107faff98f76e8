"""What the PyTorch definitions and the CPU kernels share: the flow's schedule, thresholds and per-cell formulas.

The functions use plain arithmetic, so that they take arrays and tensors alike.
"""

from typing import Any, NamedTuple

import numpy as np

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
LEAST_WEIGHT = 1e-6  # a frame is not read along a path that has no more

Offsets = tuple[tuple[int, int], ...]


def sides(distance: int) -> Offsets:
    """The (x, y) offsets of the four cells that lie this far to the right, left, below and above."""
    return (distance, 0), (-distance, 0), (0, distance), (0, -distance)


def corners(distance: int) -> Offsets:
    """The (x, y) offsets of four diagonal neighbours."""
    return (distance, distance), (-distance, distance), (distance, -distance), (-distance, -distance)


LUCAS_KANADE: Offsets = ()


class Level(NamedTuple):
    """The work on one level of the pyramid. The coarsest only searches."""

    steps: tuple[Offsets, ...]
    """Each is `LUCAS_KANADE`, or a propagation: a cell takes the velocity of one of these that matches better."""
    window: tuple[float, ...]
    """The weights along a patch. They sum to 1."""
    search_radius: int = 0
    """Every whole-pixel velocity up to this is tried, and the best is a candidate of the first propagation."""
    search_penalty: float = 0
    """Relative, for each pixel of speed. Without it, a long path from one plain area to another wins."""


_WIDE, _NARROW = (tuple(np.divide(each, sum(each))) for each in ((1, 3, 4, 4, 4, 4, 3, 1), (0, 1, 2, 2, 2, 2, 1, 0)))
# From pixels that span 16 sensor pixels down to the size that is the key. The second search finds things too small and
# fast for the first. The coarser flow is for display at a high rate, so it takes few steps.
_COARSEST = Level((), _WIDE, 6, 0.2)
PYRAMIDS = {
    4: (_COARSEST, Level((sides(1), sides(3), LUCAS_KANADE), _WIDE, 5, 0.06), Level((sides(2), LUCAS_KANADE), _NARROW)),
    2: (
        _COARSEST,
        Level((sides(1), LUCAS_KANADE, sides(3) + corners(1), LUCAS_KANADE, LUCAS_KANADE), _WIDE, 5, 0.06),
        Level((sides(2), LUCAS_KANADE, sides(1) + corners(2), LUCAS_KANADE, LUCAS_KANADE), _WIDE),
        Level((LUCAS_KANADE, sides(1) + corners(1), LUCAS_KANADE), _WIDE),
    ),
}

DISTINCT_PX = 1.5  # per frame; paths that differ by less are one
BLOCK_CENTRES = np.reshape(np.meshgrid(*[(np.arange(CELL) + 0.5) / CELL - 0.5] * 2), (2, -1)).T
"""(x, y) within a cell of side 1, row by row. Each block has its own weights on the frames and paths."""
OVERLAPS = np.exp(-np.square(BLOCK_CENTRES - np.array([(0, 0), *sides(1)])[:, None]).sum(axis=2) / 0.8)
OVERLAPS = np.ascontiguousarray(OVERLAPS, np.float32)
"""How far a cell's velocity, and those of its four neighbours, reach into each of its blocks."""

# Costs are mean absolute differences of root luma.
NOISE_FLOOR = 0.002
UNSEEN_COST, UNSEEN_WEIGHT = 0.05, 0.05  # the prior that decides for a patch which leaves the frame
SWITCH_MARGIN = 1.01  # a cell keeps its velocity unless another is this much better
SAME_VELOCITY = 0.3  # pixels of the level; Lucas-Kanade closes smaller differences
MEAN_REMOVED = 0.9  # the share of a patch's change in brightness that is put down to lighting

DOUBTED_GAIN = 0.12  # the change of root luma that motion alone may seem to cause
STILL_BELOW, MOVING_ABOVE = 3, 7  # the power of the change between two frames over that of the noise
STILLNESS_TAPS = {8: (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), 16: (1 / 4, 2 / 4, 1 / 4)}  # by cell size
# It is a cut if this share of the cells has this RMS mismatch, or the whole frame has the larger one.
CUT_SHARE, CUT_CELL_MISMATCH, CUT_MISMATCH = 0.2, 0.018, 0.03
CUT_GAIN = 1.3  # of root luma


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
    stiffness = 0.07 * tt + 0.01 * (xx + yy) + 3e-7
    damping = stiffness * (pull + 0.5)
    xx, yy, xt, yt = xx + damping, yy + damping, xt - stiffness * pull_x, yt - stiffness * pull_y
    determinant = xx * yy - xy * xy
    return (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant


def neighbour_weight(squared_difference: Values) -> Values:
    """How much a neighbour pulls on a velocity. Across the edge of a moving thing it hardly does."""
    return 1 / (1 + 0.8 * squared_difference)


def confidence(mismatch: Values, texture: Values) -> Values:
    """Near 1 for a cell that has texture and matches well, down to nearly 0. See `is_cut` for the arguments."""
    return texture / (texture + 5 * mismatch + 1e-6) + 1e-4


def rival_score(trust: Values, squared_difference: Values) -> Values:
    """How well a velocity with this confidence serves as a second hypothesis, by its difference from the first."""
    return trust * (squared_difference + 0.01) / (squared_difference + 100)


def exposure_gain(before: Values, after: Values) -> Values:
    """The factor that makes the second frame's root luma as bright as the first's, from two coarse images.

    It is the most common ratio. Motion over a slope of brightness also gives one, so a small change is believed only
    as far as the whole picture shares it.
    """
    ratios = before / after
    common = ratios.mean()
    for spread in (0.05, 0.01):
        weights = 1 / ((ratios - common) ** 2 + spread**2)
        support = weights.mean()
        common = (weights * ratios).mean() / support
    change, doubt = common - 1, DOUBTED_GAIN - DOUBTED_GAIN * spread**2 * support
    return 1 + change**5 / (change**4 + doubt**4 + 1e-12)


def stillness(s0_power: Values, s1_change: Values, s2_change: Values, noise_power: Values) -> Values:
    """1 where the nearer frame is to be held, down to 0, from local means of the change in `TILE_SUMS`.

    A frame is held where intensity changed by noise alone, unless polarization changed over the whole neighbourhood.
    A spot that shows in polarization alone cannot be followed, and a blend would halve it.
    """
    ratio = (s0_power + s1_change**2 + s2_change**2) / (noise_power + 1e-12)
    return ((MOVING_ABOVE - ratio) / (MOVING_ABOVE - STILL_BELOW)).clip(0, 1)


def is_cut(mismatch: Values, texture: Values, gain: Values, coarse: Values) -> Values:
    """Whether the light jumped, or the motion found does not explain one frame by the other.

    Args:
        mismatch: Each cell's mean squared difference along its motion.
        texture: Each cell's mean squared gradient. Noise, or a shift of a pixel, gives a mismatch of about as much.
        gain: The `exposure_gain`.
        coarse: The first frame's coarse root luma.
    """
    widespread = ((mismatch - 1.5 * texture) * CUT_CELL_MISMATCH**-2).clip(0, 1).mean() > CUT_SHARE
    level, inverse = coarse.mean(), 1 / gain
    strong = mismatch.mean() > CUT_MISMATCH**2 + 0.03 * ((coarse - level) ** 2).mean() + 0.25 * texture.mean()
    relit = (gain + inverse > CUT_GAIN + 1 / CUT_GAIN) & (abs(level - level * inverse) > CUT_MISMATCH)
    return ~(~widespread & ~strong & ~relit)  # WebGPU has no Or


def second_share(time: Values, first_outside: Values, second_outside: Values) -> Values:
    """The second frame's weight in a blend, given how many sensor pixels each read reaches outside its frame."""
    first, second = (1 - time) * (1 + second_outside**2) ** 2, time * (1 + first_outside**2) ** 2
    return second / (first + second)


def detail_gain(exact: Values, aliased: Values) -> Values:
    """What corrects a pixel, from its luma warped at twice the size and at its own size."""
    return (exact.clip(LUMA_OFFSET, None) / aliased.clip(LUMA_OFFSET, None)).clip(0.5, 2)
