"""Fusion's graphs in PyTorch. Those that touch every pixel are here, and those that decide are in `weighing.py`.

A level is a (1, H, W, colour, 3) tensor of Stokes values with `side` pixels along each tile. A map is
(1, 1, rows, columns), with one value for each block of 2 x 2 tiles.
"""

# ruff: noqa: RUF012
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from polarcam.engines.definition import Example, GraphModule
from polarcam.models.fusion import rules
from polarcam.models.fusion.weighing import (
    MAP,
    MAP_PAIR,
    SCALAR,
    Arrays,
    PreviousReader,
    RefinePaths,
    WeighLevels,
    WeighMosaics,
)
from polarcam.models.layers import constant
from polarcam.models.motion.definitions import image_input
from polarcam.models.motion.grids import Smoothing, register_constants
from polarcam.models.motion.rules import CELL, LUMA_OFFSET
from polarcam.polarimetry.mosaic import TILE, Sensor, color_count
from polarcam.polarimetry.stokes import rotate_s1_s2

__all__ = ["RefinePaths", "WeighLevels", "WeighMosaics"]  # graphs are looked up in this module

MOSAIC, LEVELS = image_input(1, 1), Example((2,))


def _level_input(side: int, colors: int = 3) -> Example:
    return Example((1, *image_input(1, TILE // side).shape[2:], colors, 3), (1, 2, 3))


def _to_planes(level: Tensor) -> Tensor:
    """Views a level as (3, colour, H, W)."""
    return level[0].permute(3, 2, 0, 1)


def _to_level(planes: Tensor) -> Tensor:
    """Reverses `_to_planes`."""
    return planes.permute(2, 3, 1, 0)[None]


def _pool(planes: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(planes, size) if size > 1 else planes


def _repeat(planes: Tensor, times: int) -> Tensor:
    return functional.interpolate(planes, scale_factor=times) if times > 1 else planes


def _by_component(weight: Tensor) -> Tensor:
    """Converts the two planes of a weight to (3, 1, rows, columns), for S0, S1 and S2."""
    return torch.cat([weight, weight[:, 1:]], dim=1).transpose(0, 1)


def compare_tiles(tiles: Tensor, history: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Reduces two frames' tiles to what the weighing needs to know of each block of 2 x 2 tiles.

    Args:
        tiles: The new frame's (3, colour, rows, columns) Stokes values.
        history: The history's.
        shares: The result of `rules.compute_noise_shares`.

    Returns:
        The blocks' (1, 3 * colours, rows / 2, columns / 2) means for each frame, and four statistics of the tiles
        within a block. The first two are in units of the noise for each unit of light.

        - peaks: The largest chi-squared by which one tile's change differs from the block's: of S0, and of S1 and S2.
        - power: The mean square of that difference, for intensity alone.
        - contrast, history_contrast: The variance of S0.
    """
    means, history_means = _pool(tiles, 2), _pool(history, 2)
    details, history_details = tiles - _repeat(means, 2), history - _repeat(history_means, 2)
    # A tile less the mean of four has half of its own variance, and a quarter of the mean of their variances.
    light = rules.estimate_light(tiles[:1], history[:1]) / 2
    variance = light + _repeat(rules.estimate_light(means[:1], history_means[:1]), 2) / 4
    scores = (details - history_details) * variance.rsqrt() * shares.rsqrt()[..., None, None]
    s0, s1, s2 = scores.square().sum(dim=1).unbind()
    peaks = functional.max_pool2d(torch.stack([s0, s1 + s2])[None], 2)
    intensity = (scores[:1] * (shares[0].rsqrt() / 2)[:, None, None]).sum(dim=1, keepdim=True)
    spreads = [each[:1].mean(dim=1, keepdim=True) for each in (details, history_details)]
    statistics = [peaks, *(_pool(each.square(), 2) for each in (intensity, *spreads))]
    return means.flatten(0, 1)[None], history_means.flatten(0, 1)[None], statistics


class CompareMosaics(GraphModule):
    """Runs `compare_tiles` on the Stokes values of each tile's own sites."""

    inputs = {"counts": MOSAIC, "history": MOSAIC, "levels": LEVELS}
    outputs = ("means", "history_means", *rules.STATISTICS, "grey", "history_grey")
    filters: Tensor
    shares: Tensor

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        filters = rules.make_tile_filters(sensor).reshape(-1, 1, TILE, TILE)
        register_constants(self, filters=filters, shares=rules.compute_noise_shares(sensor))

    def forward(self, counts: Tensor, history: Tensor, levels: Tensor) -> tuple[Tensor, ...]:
        """Takes two (1, 1, H, W) mosaics, and their black and white levels.

        `noise_root` is the mean fourth root of the change in I0 + I90 - I45 - I135, squared and over the light. That
        sum is zero for any uniform light, so it measures the noise, and roots ignore the few tiles with edges.
        `grey` and `history_grey` are each tile's S0, S1 and S2 of all colours together, over their relative noise.
        """
        black, white = levels.unbind()
        offsets = (black * self.filters.sum(dim=(1, 2, 3)))[:, None, None]
        both = (functional.conv2d(torch.cat([counts, history]), self.filters, stride=TILE) - offsets) / (white - black)
        tiles, history_tiles = both[:, :-1].unflatten(1, (3, -1)).unbind()
        means, history_means, statistics = compare_tiles(tiles, history_tiles, self.shares)
        color_shares = 0.25 / self.shares[0, :, None, None]
        light = (rules.estimate_light(tiles[:1], history_tiles[:1]) * color_shares).sum(dim=1, keepdim=True)
        power = (both[:1, -1:] - both[1:, -1:]).square() / light
        scale = light.rsqrt() * constant(rules.GREY_SCALES, light)[:, None, None]
        greys = ((each * color_shares).sum(dim=1)[None] * scale for each in (tiles, history_tiles))
        return means, history_means, *statistics, _pool(power.sqrt().sqrt(), 2), *greys

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns random mosaics with a black level."""
        return super().sample_inputs(random) | {"levels": np.array([0.1, 0.9], np.float32)}


class CompareLevels(GraphModule):
    """Runs `compare_tiles` on the tiles from `Summarize` and `Align`."""

    outputs = ("means", "history_means", *rules.STATISTICS[:-1])
    shares: Tensor

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        self.inputs = dict.fromkeys(("tiles", "history_tiles"), image_input(3 * color_count(sensor), TILE))
        register_constants(self, shares=rules.compute_noise_shares(sensor))

    def forward(self, tiles: Tensor, history_tiles: Tensor) -> tuple[Tensor, ...]:
        """Takes two sets of (1, 3 * colours, rows, columns) planes."""
        both = (each[0].unflatten(0, (3, -1)) for each in (tiles, history_tiles))
        means, history_means, statistics = compare_tiles(*both, self.shares)  # type: ignore[call-arg]
        return means, history_means, *statistics


class BlendMosaics(GraphModule):
    """Adds a new mosaic to the mean of the earlier ones."""

    inputs = {"counts": MOSAIC, "history": MOSAIC, "weight": MAP, "gain": SCALAR, "levels": LEVELS}
    outputs = ("mean",)

    def forward(self, counts: Tensor, history: Tensor, weight: Tensor, gain: Tensor, levels: Tensor) -> tuple[Tensor]:
        """Takes `weight` and `gain` from `WeighMosaics`. All mosaics are in the sensor's counts."""
        relit = torch.addcmul(levels[0] * (1 - gain), history, gain)
        return (torch.addcmul(counts, _repeat(weight, rules.BLOCK_PX), relit - counts),)


class Summarize(GraphModule):
    """Gives the two small forms of a level that frames are compared by.

    Args:
        side: The level's pixels along each tile.
        cell_px: The side of the motion's cells in sensor pixels, which sets the size of the luma.
    """

    outputs: tuple[str, ...] = ("tiles", "luma")

    def __init__(self, side: int, cell_px: int) -> None:
        super().__init__()
        self.inputs = {"stokes": _level_input(side)}
        self._luma_side = TILE * CELL // cell_px
        self._pixels_per_luma = side // self._luma_side

    def summarize(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (1, 3 * colours, H / 4, W / 4) means of (3, colour, H, W) planes, and their root luma."""
        small = _pool(planes, self._pixels_per_luma)
        luma = (small.mean(dim=1) * constant(rules.LUMA_SHARES, small)[:, None, None]).sum(dim=0)
        return _pool(small, self._luma_side).flatten(0, 1)[None], (luma.relu() + LUMA_OFFSET).sqrt()[None, None]

    def forward(self, stokes: Tensor) -> tuple[Tensor, ...]:
        """Takes a level. See `summarize`."""
        return self.summarize(_to_planes(stokes))


class Align(GraphModule):
    """Moves, turns and relights the history so that it matches the new frame. The arguments are `Summarize`'s."""

    outputs: tuple[str, ...] = ("aligned", "tiles", "luma")

    def __init__(self, side: int, cell_px: int) -> None:
        super().__init__()
        self.inputs = {"history": _level_input(side), "paths": image_input(3, cell_px), "gain": SCALAR}
        self._side, self._cell_side = side, cell_px * side // TILE
        self.read, self.summary = PreviousReader(), Summarize(side, cell_px)

    def align(self, history: Tensor, paths: Tensor, gain: Tensor) -> Tensor:
        """Returns (3, colour, H, W) planes."""
        planes, turn = _to_planes(history), paths[:, 2:]
        cells = torch.cat([paths[:, :2] * (self._side / TILE), gain * turn.cos(), gain * turn.sin()], dim=1)
        pixels = _repeat(cells, self._cell_side)[..., : planes.shape[2], : planes.shape[3]]
        moved = self.read(planes.flatten(0, 1)[None], pixels[:, :2], "bicubic", "border")
        s0, s1, s2 = moved.reshape(planes.shape).unbind()
        return torch.stack([gain * s0, *rotate_s1_s2(s1, s2, pixels[:, 2], pixels[:, 3])])

    def forward(self, history: Tensor, paths: Tensor, gain: Tensor) -> tuple[Tensor, ...]:
        """Takes a level and the outputs of `RefinePaths`. Returns the aligned level and its summary."""
        planes = self.align(history, paths, gain)
        return _to_level(planes), *self.summary.summarize(planes)

    def sample_inputs(self, random: np.random.Generator) -> Arrays:
        """Returns fast motion with turns."""
        inputs = super().sample_inputs(random)
        return inputs | {"paths": (inputs["paths"] - 0.5) * np.array([40, 40, 1], np.float32)[:, None, None]}


class AlignFull(Align):
    """`Align` at the sensor's size, which also gives the residual: what the new mosaic has and the history lacks."""

    outputs = (*Align.outputs, "residual")
    sites: Tensor

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(TILE, rules.FINE_CELL_PX)
        self.inputs = {**self.inputs, "history": _level_input(TILE, color_count(sensor)), "mosaic": MOSAIC}
        register_constants(self, sites=rules.make_site_filters(sensor)[:, None, :, None])

    def forward(self, history: Tensor, paths: Tensor, gain: Tensor, mosaic: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        """Also takes the calibrated (1, 1, H, W) mosaic, with black at 0 and white at 1."""
        planes = self.align(history, paths, gain)
        by_site = planes.reshape(len(self.sites), -1, TILE, planes.shape[3] // TILE, TILE)
        predicted = (by_site * self.sites).sum(dim=0).reshape(mosaic.shape)
        return _to_level(planes), *self.summary.summarize(planes), mosaic - predicted


class Merge(GraphModule):
    """Blends a level that has `side` pixels along each tile with its aligned history."""

    outputs: tuple[str, ...] = ("fused",)

    def __init__(self, side: int) -> None:
        super().__init__()
        self._side, self.inputs = (
            side,
            {"stokes": _level_input(side), "aligned": _level_input(side), "weight": MAP_PAIR},
        )

    def blend(self, stokes: Tensor, aligned: Tensor, weight: Tensor) -> Tensor:
        """Returns (3, colour, H, W) planes."""
        planes = _to_planes(stokes)
        return torch.addcmul(planes, _repeat(_by_component(weight), 2 * self._side), _to_planes(aligned) - planes)

    def forward(self, stokes: Tensor, aligned: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        """Takes two levels, and each block's weights on the second: for S0, and for S1 and S2."""
        return (_to_level(self.blend(stokes, aligned, weight)),)


class MergeFull(Merge):
    """`Merge` at the sensor's size, followed by a back-projection of the residual.

    A mean of the model's results keeps the model's blur. But motion puts other filters on each point of the scene, so
    the residuals hold the detail that the model lost. Their fine part corrects each pixel's shading, which leaves DoLP
    and AoP alone, and their mean over each tile corrects colour and polarization.

    The result comes twice, because on the CPU one becomes the caller's while the other stays as the history. There the
    kernel writes them over its two input levels, which saves copying a full frame.
    """

    outputs = ("fused", "history")

    def __init__(self) -> None:
        super().__init__(TILE)
        more = {"detail": MAP, "mosaic": MOSAIC, "residual": MOSAIC, "residual_tiles": _level_input(1)}
        self.inputs, self.smooth = {**self.inputs, **more}, Smoothing(rules.RESIDUAL_TAPS)

    def forward(  # type: ignore[override]
        self,
        stokes: Tensor,
        aligned: Tensor,
        weight: Tensor,
        detail: Tensor,
        mosaic: Tensor,
        residual: Tensor,
        residual_tiles: Tensor,
    ) -> tuple[Tensor, ...]:
        """Also takes `detail` from `WeighLevels`, the mosaic, its residual, and that residual demosaicked to tiles."""
        strength, detail = _repeat(_by_component(weight * (1 - weight)), 2), _repeat(detail, 2)
        shading = rules.shading_gain(self.smooth(residual), self.smooth(mosaic), _repeat(strength[:1] * detail, TILE))
        full = constant(rules.TILE_STRENGTHS, weight)[:, None, None, None]
        plain = constant(rules.PLAIN_SHARES, weight)[:, None, None, None]
        tiles = _to_planes(residual_tiles) * (strength * full * (plain + (1 - plain) * detail))
        correction = functional.interpolate(tiles, scale_factor=TILE, mode="bilinear")
        fused = _to_level(torch.addcmul(correction, self.blend(stokes, aligned, weight), shading))
        return fused, fused


class Halve(GraphModule):
    """Gives the next smaller level, by area means."""

    inputs = {"stokes": _level_input(2)}
    outputs = ("halved",)

    def forward(self, stokes: Tensor) -> tuple[Tensor]:
        """Takes a level with even sides."""
        return (_to_level(functional.avg_pool2d(_to_planes(stokes), 2)),)
