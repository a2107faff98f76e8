"""Decides how much of the history each block of 8 x 8 pixels keeps. These graphs are small, so they need no kernels.

A change is any difference between the new frame and the history that noise cannot explain. It is sought in every
Stokes value and colour, and over areas from one tile to about 85 pixels across, so that a faint, wide change counts as
much as a strong, small one. The noise is measured in the frames, because files do not state their gain.

Planes are (1, channels, rows, columns). Those of Stokes values hold S0 of each colour, then S1, then S2. A `state` has
three: the number of frames whose mean would have the noise of the history's S0, the same for its S1 and S2, and 1 where
it holds clipped or faulty sites. Weights likewise have one plane for S0, and one for S1 and S2.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from polarcam.engines.definition import Example, GraphModule
from polarcam.models.fusion.rules import BLOCK_PX, compute_noise_shares, estimate_light
from polarcam.models.layers import blur, constant, replicate_pad
from polarcam.models.motion import rules as motion_rules
from polarcam.models.motion.definitions import image_input
from polarcam.models.motion.grids import cache_per_shape, make_pixel_grid, measure_size, register_constants
from polarcam.models.motion.rules import CELL, LUMA_OFFSET
from polarcam.polarimetry.mosaic import TILE, Sensor, color_count

Arrays = dict[str, NDArray[Any]]

MIN_VARIANCE = 1e-9
NOISE_BLOCKS = 4  # the side of the areas over which noise and motion are pooled, before smoothing
ROOT_MEAN = 0.8222  # of the square root of the magnitude of a standard normal variable
BLURRED_VARIANCE = (6 / 16) ** 2  # what `_blur_inside` leaves of white noise
POOLED_LEVELS = 2  # the change test also pools 2 and 4 blocks along each side


class Strictness(NamedTuple):
    """The settings of a test for changes.

    Attributes:
        thresholds: The history is kept below the first, and dropped above the second. They are about the standard
            deviations by which chi-squared exceeds its mean.
        pooling_gain: The factor by which errors fall in a mean over 2 x 2 blocks. It is 2 for white noise.
        margin: The blocks around a change that are dropped with it, since they may hold a part too small to see.
    """

    thresholds: tuple[float, float]
    pooling_gain: float
    margin: int


# Two mosaics of a still scene differ by white noise alone. Aligned results also differ by aliasing and misalignment.
MOSAIC_TEST, LEVEL_TEST = Strictness((6.5, 9.0), 2, 1), Strictness((7.0, 10.5), 1.8, 0)
# For the chi-squared of a spot's three Stokes values, in all colours together. Noise exceeds the first in 0.03%.
SPOT_THRESHOLDS = 19, 25
SPOT_FRAMES, SPOT_RISE = 8, 3.5  # a longer history loses more to a false alarm, so they rise with the log of its length
SPOT_HYSTERESIS = 9  # they fall by this beside a block that just lost its history, so that a moving spot is followed
MOVING_POWERS = 1.6, 2.2  # the same for the pooled power of the change in intensity, over that of the noise
MAX_POWER = 8  # of one block, so that a small moving object does not count as motion all around it
MOTION_REACH = 3  # in such areas. Plain ground beside a moving texture probably moves too, though it cannot show it.
MAX_FLICKER = 0.1  # a larger change of the whole frame's brightness drops the history
# Misalignment and aliasing grow with the local variance of S0. These shares of it add to a site's variance, in the test
# of a tile and in that of a block. Misalignment shows in S1 and S2 only as far as the light is polarized.
MISALIGNMENT_SHARES, ALIASING_SHARES = (0.4, 0.6), (0.015, 0.002)
DETAIL_CONTRAST = 1.0  # the local variance of S0, over a site's, at which an area counts as half detailed
EDGE_SPEED_PX, EDGE_PENALTY = 2.0, 3.0  # how fast neighbouring cells must part to be an edge, and how strict it is

# Cells follow their neighbours as far as their own texture leaves the velocity open.
SMOOTHING_REACHES = 1, 2, 3, 2, 1  # in cells, for each iteration
SMOOTHNESS = 15.0  # each neighbour's weight, in inverse squared pixels
SAME_MOTION_PX = 0.6
MIN_TURN = 0.003  # of (S1, S2), in radians a frame. The noise of the flow explains less.

MAP, MAP_PAIR, STATE = (image_input(channels, BLOCK_PX) for channels in (1, 2, 3))
SCALAR = Example((1,))


def _pool(planes: Tensor, size: int) -> Tensor:
    """Returns means over squares of this size. Those at the rim may be smaller."""
    return functional.avg_pool2d(planes, size, ceil_mode=True, count_include_pad=False) if size > 1 else planes


def _enlarge(planes: Tensor, size: int, like: Tensor) -> Tensor:
    """Reverses `_pool` by repeating values, to the rows and columns of `like`."""
    if size == 1:
        return planes
    return functional.interpolate(planes, scale_factor=size)[..., : like.shape[2], : like.shape[3]]


def _blur_inside(planes: Tensor) -> Tensor:
    """Smooths each plane binomially, with zero beyond the rim. A repeated rim would have more noise."""
    kernel = constant([[np.outer([1, 2, 1], [1, 2, 1]) / 16]] * int(planes.shape[1]), planes)
    return functional.conv2d(planes, kernel, padding=1, groups=int(planes.shape[1]))


def _erode(planes: Tensor, reach: int) -> Tensor:
    """Returns the least value within this many pixels."""
    return -functional.max_pool2d(-planes, 2 * reach + 1, 1, reach) if reach else planes


def _ramp_down(values: Tensor, start: float, stop: float) -> Tensor:
    """Returns 1 up to `start`, falling to 0 at `stop`."""
    return ((stop - values) / (stop - start)).clamp(0, 1)


def _split_components(planes: Tensor) -> Tensor:
    """Views (1, 3 * colours, H, W) planes as (3, colours, H, W)."""
    return planes.reshape(3, int(planes.shape[1]) // 3, planes.shape[2], planes.shape[3])


def estimate_gain(current: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the most common ratio of two images of intensity, which is the flicker of the light.

    Returns:
        The (1,) gain that makes the history as bright as the current frame, and 1 if it is small enough to use, else 0.
    """
    light = history.relu() + 1e-4
    ratios = (current.relu() + 1e-4) / light
    gain = (ratios * light).mean() / light.mean()
    for spread in (0.05, 0.03, 0.02):
        weights = light / ((ratios - gain).square() + spread**2) ** 2
        gain = ((weights * ratios).mean() / weights.mean()).reshape(1)
    return gain, ((gain - 1).abs() < MAX_FLICKER).float()


def find_unchanged(scores: Tensor, peaks: Tensor, strictness: Strictness) -> Tensor:
    """Returns two planes, which are 1 for the blocks where nothing changed, down to 0.

    The first judges S0 alone, and the second all Stokes values. So where only the polarization changed, as in glass
    under a varying load, the intensity keeps its history.

    Args:
        scores: The (3, colours, rows, columns) changes of the blocks' means, in units of their standard deviation.
        peaks: The result of `definitions.compare_tiles`, in the same units.
        strictness: The test's settings.
    """
    colors, (thresholds, pooling_gain, margin) = int(scores.shape[1]), strictness
    degrees = np.reshape([colors, 2 * colors], (2, 1, 1))
    start, stop = (degrees + each * np.sqrt(2 * degrees + 6) for each in thresholds)

    def test(chi_squared: Tensor, variance: float = 1) -> Tensor:
        offset, slope = (constant(each / (stop - start), chi_squared) for each in (stop, -1 / variance))
        return torch.addcmul(offset, chi_squared, slope).clamp(0, 1)

    def sum_squares(planes: Tensor) -> Tensor:
        parts = planes.square().split([colors, 2 * colors], dim=1)
        return torch.cat([each.sum(dim=1, keepdim=True) for each in parts], dim=1)

    scores, blurred = scores.flatten(0, 1)[None], BLURRED_VARIANCE
    finest = test(peaks) * test(sum_squares(scores)) * test(sum_squares(_blur_inside(scores)), blurred)
    levels = [_erode(finest, margin)]
    for level in range(1, POOLED_LEVELS + 1):
        # What a finer level has already rejected is left out, or one strong change would drop a wide area around it.
        kept = scores * (levels[-1][:, :1] * levels[-1][:, 1:])
        scores = functional.avg_pool2d(functional.pad(kept, (0, 1, 0, 1)), 2)
        # The rim of a faint change fills too little of the blur to be seen, so a margin goes with it.
        levels.append(_erode(test(sum_squares(_blur_inside(scores)), blurred / pooling_gain ** (2 * level)), 1))
    unchanged = levels.pop()
    for finer in reversed(levels):
        unchanged = finer * _enlarge(unchanged, 2, finer)
    intensity, polarization = unchanged.split(1, dim=1)
    return torch.cat([intensity, intensity * polarization], dim=1)


def find_unchanged_spots(change: Tensor, variance: Tensor, count: Tensor) -> Tensor:
    """Returns 1 for the blocks near which no small spot changed, down to 0.

    The test on blocks dilutes a spot that lies between them, and weighs the noise of every colour. This one is matched
    to a grey spot of about 8 pixels at any place, such as a flaw in glass that moves before a plain light.

    Args:
        change: (1, 3, rows, columns): that of each tile's S0, S1 and S2.
        variance: Its variance in each block.
        count: The frames in each block's history.
    """
    squares = _blur_inside(change).square().sum(dim=1, keepdim=True)
    nearby = functional.max_pool2d(squares, 4, 2, 1) / (BLURRED_VARIANCE * variance)  # within a tile of each block
    fewest = _erode(count, 1)
    was_dropped = (count.max() - fewest).clamp(max=1) * (fewest < 1.5)  # 0 while no block has a history
    rise = SPOT_RISE * (count / SPOT_FRAMES).clamp(min=1).log()
    return _ramp_down(nearby - rise + SPOT_HYSTERESIS * was_dropped, *SPOT_THRESHOLDS)


def compute_new_share(count: Tensor, limit: Tensor) -> Tensor:
    """Returns the weight of a new frame beside a history that has the noise of a mean of `count` frames.

    It is 1 / (count + 1), which gives the plain mean, until that would pass `limit` frames. From then on it solves
    (1 - share)^2 / count + share^2 = 1 / limit. The result then has both the noise and the mean age of a mean of the
    last `limit` frames.
    """
    return (1 + (count * (count + 1 - limit) / limit).relu().sqrt()) / (count + 1)


def _count_frames(count: Tensor, new_share: Tensor) -> Tensor:
    """Returns the count after blending in one frame."""
    return ((1 - new_share).square() / count.clamp(min=1e-3) + new_share.square()).reciprocal()


class _Weighing(GraphModule):
    """What both weighing graphs have: a comparison and a state among their inputs, and the sensor's noise."""

    scales: Tensor
    """(3, colours, 1, 1): the standard deviation of a site, over that of each of a block's Stokes values."""

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        means = image_input(3 * color_count(sensor), BLOCK_PX)
        self.inputs = {"means": means, "history_means": means, "peaks": MAP_PAIR, "state": STATE, "limit": SCALAR}
        register_constants(self, scales=np.sqrt(4 / compute_noise_shares(sensor))[..., None, None])

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns the comparison of two noisy frames, whose polarization differs on the right."""
        inputs = super().sample_inputs(random)
        means, history = np.float32(0.5) + random.normal(0, 0.005, (2, *inputs["means"].shape)).astype(np.float32)
        history[:, -1] += np.linspace(-0.05, 0.05, history.shape[3], dtype=np.float32).clip(0)
        state = np.hstack([1 + 3 * inputs["state"][:, :2], inputs["state"][:, 2:] > 0.9], dtype=np.float32)
        inputs |= {"means": means, "history_means": history, "state": state}
        return inputs | {"peaks": inputs["peaks"] / 100, "limit": np.array([4], np.float32)}


class WeighMosaics(_Weighing):
    """Finds where the new mosaic equals the mean of the earlier ones, so that it can join that mean as it is."""

    outputs = ("weight", "gain", "new_state", "noise", "changed")

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        tiles = image_input(1, TILE).shape[2:]
        flags = Example((1, *tiles, color_count(sensor)), (1, 2), torch.uint8)
        faulty = Example((1, 1, *tiles), (2, 3), torch.uint8)
        self.inputs = {**self.inputs, "power": MAP, "noise_root": MAP, "flags": flags, "faulty": faulty}
        self.inputs |= {"rounding": SCALAR, "grey": image_input(3, TILE), "history_grey": image_input(3, TILE)}

    def forward(
        self,
        means: Tensor,
        history_means: Tensor,
        peaks: Tensor,
        state: Tensor,
        limit: Tensor,
        power: Tensor,
        noise_root: Tensor,
        flags: Tensor,
        faulty: Tensor,
        rounding: Tensor,
        grey: Tensor,
        history_grey: Tensor,
    ) -> tuple[Tensor, ...]:
        """Takes the outputs of `CompareMosaics`, the mean's state, the most frames to fuse, and the new frame's flags.

        The state's count is 0 if there is no history. `faulty` is 1 for the tiles near a faulty site. `rounding` is
        the variance that rounding to whole counts adds to a site.

        Returns:
            weight: Each block's weight on the mean.
            gain: The factor on the mean that follows the flicker of the light.
            new_state: The state after blending.
            noise: A site's variance for each unit of light.
            changed: 1 where something changed although nothing moves, so that no alignment can explain it.
        """
        current, history = _split_components(means), _split_components(history_means)
        count, _, was_tainted = state.split(1, dim=1)
        gain, is_steady = estimate_gain(*(_pool(each[:1].mean(dim=1, keepdim=True), 2) for each in (current, history)))
        # The difference of a frame and a mean has the noise of both.
        both = 1 + count.clamp(min=1).reciprocal()
        # In the dark, most sites repeat their count exactly, and a mean of roots would find too little noise.
        light = estimate_light(current[:1], history[:1])
        floor = (rounding / light.mean(dim=1, keepdim=True)).sqrt().sqrt()
        root = blur(_pool(torch.maximum(noise_root / (ROOT_MEAN * both.sqrt().sqrt()), floor), NOISE_BLOCKS), 2)
        noise = _enlarge(root.square().square() + MIN_VARIANCE, NOISE_BLOCKS, count)

        variance = noise * both
        scores = (current - gain * history) * (light * variance).rsqrt() * self.scales
        unchanged = find_unchanged(scores, peaks / variance, MOSAIC_TEST)[:, 1:]
        unchanged = unchanged * find_unchanged_spots(grey - gain * history_grey, variance, count)
        # Faint texture that moves has no mean difference, but its power shows over a wide area.
        intensity = (scores[:1] * (self.scales[0] / 4)).sum(dim=1, keepdim=True)
        power = ((intensity.square() + 3 * power / variance) / 4).clamp(max=MAX_POWER)
        resting = _ramp_down(blur(_pool(power, NOISE_BLOCKS)), *MOVING_POWERS)
        resting = _enlarge(_erode(resting, MOTION_REACH), NOISE_BLOCKS, count)
        still = unchanged * resting * is_steady

        # A clipped site flags all colours, so the first is enough.
        marks = flags.float()[None, ..., 0]
        tainted = functional.max_pool2d(torch.maximum(marks - 2 * (marks / 2).floor(), faulty.float()), 2)
        # A clipped site must not live on where nothing is marked. Marks reach two blocks beyond the site itself.
        weight = still * (1 - compute_new_share(count, limit)) * (1 - (_erode(was_tainted, 2) - tainted).relu())
        count = _count_frames(count, 1 - weight)
        return weight, gain, torch.cat([count, count, tainted], dim=1), noise, resting * (1 - unchanged)

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns a still, noisy picture whose polarization changes on the right."""
        inputs = super().sample_inputs(random)
        flags = {"flags": inputs["flags"] % 4 * (inputs["flags"] < 20), "faulty": (inputs["faulty"] < 9).astype("u1")}
        inputs["rounding"] /= 10**5
        inputs |= {name: inputs[name] / 10 for name in ("grey", "history_grey")}
        return inputs | flags | {"noise_root": inputs["noise_root"] / 4, "power": inputs["power"] / 1000}


class PreviousReader(nn.Module):
    """Reads planes from where each of their pixels was in the previous frame."""

    @cache_per_shape
    def _make_grid(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        pixel_size = 2 / measure_size(planes)
        return ((make_pixel_grid(planes).permute(1, 2, 0) + 0.5) * pixel_size - 1).contiguous(), pixel_size

    def forward(self, planes: Tensor, velocity: Tensor, mode: str, padding: str) -> Tensor:
        """Takes (1, C, H, W) planes, and their (1, 2, H, W) velocity in their own pixels."""
        centres, pixel_size = self._make_grid(planes)
        grid = torch.addcmul(centres, velocity.permute(0, 2, 3, 1), pixel_size, value=-1)
        return functional.grid_sample(planes, grid, mode, padding, align_corners=False)


class RefinePaths(GraphModule):
    """Turns the optical flow from the history to the new frame into the paths along which to move the history.

    Args:
        cell_px: The side of a cell in sensor pixels.
    """

    outputs = ("paths", "edges", "gain", "is_related")

    def __init__(self, cell_px: int) -> None:
        super().__init__()
        luma, cells = image_input(1, cell_px // CELL), image_input(2, cell_px)
        self.inputs = {"velocity": cells, "match": cells, "cut": SCALAR, "luma": luma, "history_luma": luma}
        self._cell_px, self.read = cell_px, PreviousReader()

    def _smooth(self, velocity: Tensor, mismatch: Tensor, luma: Tensor) -> Tensor:
        """Minimizes (v - velocity)' J (v - velocity) plus a robust penalty on differences between neighbours.

        J is a cell's structure tensor over its mismatch, which is the precision of its velocity. The flow's errors
        blur the history a little more with each frame, so they matter more here than in interpolation.
        """
        # Slopes for each sensor pixel, from every second pixel of the luma.
        slope = np.outer([1, 3, 3, 1], [-1, -1, 1, 1]) / 32 * CELL / self._cell_px
        dx, dy = functional.conv2d(replicate_pad(luma), constant([[slope], [slope.T]], luma), stride=2).split(1, dim=1)
        xx, xy, yy = (_pool(each, CELL // 2) / (mismatch + 1e-7) for each in (dx * dx, dx * dy, dy * dy))
        x, y = velocity.split(1, dim=1)
        own = torch.cat([xx * x + xy * y, xy * x + yy * y], dim=1)
        for reach in SMOOTHING_REACHES:
            padded, pull = replicate_pad(velocity, reach), own + SMOOTHNESS * velocity
            total = constant([SMOOTHNESS], own)
            for right, down in motion_rules.side_offsets(reach):
                other = padded[..., reach + down : down - reach or None, reach + right : right - reach or None]
                distance = (other - velocity).square().sum(dim=1, keepdim=True)
                weight = SMOOTHNESS * (1 + distance / SAME_MOTION_PX**2) ** -2
                total, pull = total + weight, pull + weight * other
            (x, y), a, d = pull.split(1, dim=1), xx + total, yy + total
            velocity = torch.cat([d * x - xy * y, a * y - xy * x], dim=1) / (a * d - xy * xy)
        return velocity

    def _find_turns(self, velocity: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the rotation of (S1, S2) in radians, and the squared speed at which each cell's neighbours part."""
        padded = replicate_pad(velocity)
        along_x, along_y = (
            padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
            padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
        )
        parting = (along_x.square() + along_y.square()).sum(dim=1, keepdim=True)
        # An object that turns by an angle has a curl of twice that angle, which is also the turn of its (S1, S2).
        curl = (along_y[:, :1] - along_x[:, 1:]) / (2 * self._cell_px)
        weight = confidence / (1 + (parting / (self._cell_px / 4) ** 2).square())
        weighted, total = blur(torch.cat([weight * curl, weight], dim=1), 3).split(1, dim=1)
        turn = weighted / (total + 1e-3)
        return turn * (turn.abs() / MIN_TURN - 1).clamp(0, 1), parting

    def forward(
        self, velocity: Tensor, match: Tensor, cut: Tensor, luma: Tensor, history_luma: Tensor
    ) -> tuple[Tensor, ...]:
        """Takes the outputs of `Flow`, and its two images.

        Returns:
            paths: (1, 3, rows, columns), each cell's x and y velocity in sensor pixels, and its turn in radians.
            edges: (1, 1, rows, columns), near 1 at the edge of a moving object, and near 0 elsewhere.
            gain: The factor on the history that follows the flicker of the light.
            is_related: 0 after a cut or a jump in brightness, else 1.
        """
        mismatch, texture = match.split(1, dim=1)
        velocity = self._smooth(velocity, mismatch, luma)
        turn, parting = self._find_turns(velocity, motion_rules.compute_confidence(mismatch, texture))
        current, history = (_pool(each, CELL).square() - LUMA_OFFSET for each in (luma, history_luma))
        gain, is_steady = estimate_gain(current, self.read(history, velocity / self._cell_px, "bilinear", "border"))
        return torch.cat([velocity, turn], dim=1), parting / (parting + EDGE_SPEED_PX**2), gain, is_steady * (1 - cut)

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns a rotation with noise, and two images of nearly the same brightness."""
        inputs = super().sample_inputs(random)
        y, x = np.indices(inputs["velocity"].shape[2:], np.float32)
        inputs["velocity"] = inputs["velocity"] / 4 + np.stack([y, -x]) / 8
        inputs["cut"][:] = 0
        return inputs | {name: 0.5 + inputs[name] / 50 for name in ("luma", "history_luma")}


class WeighLevels(_Weighing):
    """Finds where the model's result for the new frame equals the aligned history, and weighs the two.

    Args:
        sensor: The sensor.
        cell_px: The side of a cell in sensor pixels.
    """

    outputs = ("weight", "detail", "new_state", "new_luma")

    def __init__(self, sensor: Sensor, cell_px: int) -> None:
        super().__init__(sensor)
        luma, paths, edges = image_input(1, cell_px // CELL), image_input(3, cell_px), image_input(1, cell_px)
        self.inputs = {**self.inputs, "contrast": MAP, "history_contrast": MAP, "luma": luma, "history_luma": luma}
        self.inputs |= {"paths": paths, "edges": edges, "is_related": SCALAR}
        self.inputs |= {"mosaic_state": STATE, "mosaic_weight": MAP, "noise": MAP, "changed": MAP, "softening": SCALAR}
        self._cell_blocks, self._luma_side = cell_px // BLOCK_PX, BLOCK_PX * CELL // cell_px
        self.read = PreviousReader()

    def forward(
        self,
        means: Tensor,
        history_means: Tensor,
        peaks: Tensor,
        state: Tensor,
        limit: Tensor,
        contrast: Tensor,
        history_contrast: Tensor,
        luma: Tensor,
        history_luma: Tensor,
        paths: Tensor,
        edges: Tensor,
        is_related: Tensor,
        mosaic_state: Tensor,
        mosaic_weight: Tensor,
        noise: Tensor,
        changed: Tensor,
        softening: Tensor,
    ) -> tuple[Tensor, ...]:
        """Takes the outputs of `CompareLevels`, `RefinePaths` and `WeighMosaics`, both lumas, and the history's state.

        `softening` is the level's value in `rules.SOFTENING`.

        Returns:
            weight: Each block's two weights on the aligned history.
            detail: Near 1 where the history has detail well above the noise, and near 0 where it is plain.
            new_state: The state after blending.
            new_luma: The blend's luma, from which the next motion is found.
        """
        current, history = _split_components(means), _split_components(history_means)
        mosaic_count, _, tainted = mosaic_state.split(1, dim=1)
        velocity, edges = (_enlarge(each, self._cell_blocks, noise) for each in (paths[:, :2] / BLOCK_PX, edges))
        # Beyond the frame the count is 0, so what comes into view has no history.
        count, was_tainted = self.read(state, velocity, "bilinear", "zeros").split(2, dim=1)

        light = estimate_light(current[:1], history[:1])
        mean_light = light.mean(dim=1, keepdim=True)
        # The lesser contrast, so that an object which appears on a plain ground does not excuse itself.
        tolerance = torch.minimum(contrast, history_contrast) * (1 - edges)
        variance = noise * (mosaic_count.reciprocal() + count.clamp(min=1).reciprocal())
        squares = (history / (2 * light)).square()  # 1 for S0, and the squared degree of polarization in S1 and S2
        shares = squares * MISALIGNMENT_SHARES[1] + ALIASING_SHARES[1]
        by_component = torch.cat([variance, variance[:, 1:]], dim=1).transpose(0, 1)
        deviations = (light * by_component + shares * tolerance).rsqrt()
        scores = (current - history) * deviations * self.scales
        polarized = squares[1:].sum(dim=0, keepdim=True).mean(dim=1, keepdim=True)
        peak_shares = (
            torch.cat([torch.ones_like(polarized), polarized / 4], dim=1) * MISALIGNMENT_SHARES[0] + ALIASING_SHARES[0]
        )
        peaks = peaks / (variance + peak_shares * tolerance / mean_light)
        unchanged = find_unchanged(scores, peaks, LEVEL_TEST)
        # One velocity cannot serve both sides of an edge. The wrong side shows in the finer detail of the luma.
        change = history_luma - luma
        misfit = _pool(change.square(), self._luma_side)
        unchanged = unchanged / (1 + EDGE_PENALTY * edges * misfit / noise)
        unchanged = unchanged * (1 - changed) * is_related * (1 - (_erode(was_tainted, 1) - tainted).relu())

        texture = blur(history_contrast) / (noise * mean_light)
        unchanged = unchanged / (1 + softening * texture * torch.cat([torch.ones_like(polarized), polarized], dim=1))

        # The model has read a mosaic in which the new frame may already have no more than its share.
        weight = unchanged * (1 - compute_new_share(count, limit) / (1 - mosaic_weight)).relu()
        new_count = _count_frames(count, (1 - weight) * (1 - mosaic_weight))
        new_count = torch.minimum(new_count, mosaic_count / (1 - weight).square()).clamp(min=1)
        detail = texture / (texture + DETAIL_CONTRAST)
        new_luma = torch.addcmul(luma, _enlarge(weight[:, :1], self._luma_side, luma), change)
        return weight, detail, torch.cat([new_count, tainted], dim=1), new_luma

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns a noisy picture whose polarization changes on the right."""
        inputs = super().sample_inputs(random)
        inputs["mosaic_state"][:, :2] += 1
        inputs |= {name: 0.5 + inputs[name] / 50 for name in ("luma", "history_luma")}
        inputs |= {name: inputs[name] / 1000 for name in ("contrast", "history_contrast")}
        return inputs | {
            "mosaic_weight": inputs["mosaic_weight"] / 3,
            "changed": inputs["changed"] ** 8,
            "noise": (1 + inputs["noise"]) / 5000,
        }
