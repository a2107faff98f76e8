"""Fuses `linear`'s pictures of a large frame at scale 0.25, quickly enough for the window on a CPU.

The frame is binned 2 x 2, and `Fuser` treats the picture as the half-size level of that smaller sensor. So it seeks
motion and changes in a quarter as many places, while the picture keeps all its pixels. `linear` commutes with a mean,
so where the scene stands still its pictures are averaged, which costs less than averaging the mosaics.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.cpu.jit import F, U, jit, jit_inline
from polarcam.cpu.memory import empty
from polarcam.cpu.parallel import parallel_rows
from polarcam.cpu.simd import LANES, load, reduce_sum
from polarcam.models.fusion.fuser import Fuser, LevelHistory, MosaicHistory
from polarcam.models.fusion.kernels import blend_levels
from polarcam.models.fusion.rules import BLOCK_PX, COARSE_CELL_PX, estimate_light
from polarcam.models.linear.filters import level_filters
from polarcam.polarimetry.frames import Marks, RawFrame
from polarcam.polarimetry.mosaic import TILE, Sensor, color_count
from polarcam.polarimetry.stokes import Floats

MIN_PIXELS = 2_000_000  # smaller frames are fused quickly enough as they are
# For mono and for colour: where a pixel starts to lose its history, and has lost it. Noise exceeds the first in 0.01%.
OUTLIER_CHI_SQUARED = (F(21), F(28)), (F(34), F(44))
_COMPONENTS = (np.arange(LANES) % 3 == np.arange(3)[:, None]).astype(F)

_estimate_light = jit_inline(estimate_light)


def should_bin(counts: NDArray[Any]) -> bool:
    """Whether a (1, 1, H, W) mosaic is large enough to gain from binning, and then still has whole blocks."""
    height, width = counts.shape[2:]
    return height * width >= MIN_PIXELS and not (height % (2 * BLOCK_PX) or width % (2 * BLOCK_PX))


@jit
def _bin_sites(mosaic: NDArray[Any], out: Floats, start: int, stop: int) -> None:
    sums = np.empty(mosaic.shape[1], F)
    for row in range(start, stop):
        top = row + row // TILE * TILE
        upper, lower, target = mosaic[top], mosaic[top + TILE], out[row]
        for x in range(len(sums)):
            sums[x] = F(upper[x]) + F(lower[x])
        for tile in range(len(target) // TILE):
            for site in range(TILE):
                at = U(2 * TILE * tile + site)
                target[U(TILE * tile + site)] = F(0.25) * (sums[at] + sums[at + U(TILE)])


def bin_mosaic(mosaic: NDArray[Any]) -> Floats:
    """Returns the mosaic of half the height and width whose tiles are the means of 2 x 2 tiles."""
    out = empty((len(mosaic) // 2, mosaic.shape[1] // 2))
    parallel_rows(lambda *band: _bin_sites(mosaic, out, *band), len(out), mosaic.size)
    return out


@jit
def _bin_flags(flags: Marks) -> Marks:
    out = np.empty((len(flags) // 2, flags.shape[1] // 2), np.uint8)
    for y in range(len(out)):
        upper, lower, target = flags[2 * y], flags[2 * y + 1], out[y]
        for x in range(len(target)):
            target[x] = upper[U(2 * x)] | upper[U(2 * x + 1)] | lower[U(2 * x)] | lower[U(2 * x + 1)]
    return out


@cache
def _compute_precisions(sensor: Sensor) -> Floats:
    """Returns a vector with a binned site's variance over that of each of a pixel's values, and zeros after those."""
    filters = level_filters(sensor, 1).reshape(3 * color_count(sensor), -1)
    return np.pad(1 / (4 * np.square(filters).sum(axis=1)), (0, LANES - len(filters))).astype(F)


@jit
def _reject_rows(single: Floats, fused: Floats, noise: Floats, precisions: Floats, band: Any) -> None:
    width, values = single.shape[1:]
    length, side = width * values, len(single) // len(noise)
    lines, scales = np.zeros((2, length + 2 * LANES), F), load(precisions, 0)
    is_s0, is_s1, is_s2 = load(_COMPONENTS, 0), load(_COMPONENTS, LANES), load(_COMPONENTS, 2 * LANES)
    start, stop = OUTLIER_CHI_SQUARED[int(values > 3)]
    for y in range(band[0], band[1]):
        new, mean, light, squares = single[y].reshape(-1), fused[y].reshape(-1), lines[0, LANES:], lines[1]
        for at in range(length):
            light[at], squares[at] = _estimate_light(new[at], mean[at]), (new[at] - mean[at]) ** 2
        for x in range(width):
            at = x * values
            # Loading one or two values earlier puts each colour's S0 in the lane of its S1 or S2.
            own = is_s0 * load(light, at) + is_s1 * load(light, at - 1) + is_s2 * load(light, at - 2)
            total = reduce_sum(scales * load(squares, at) / (own + F(1e-9)))
            variance = noise[U(y // side), U(x) // U(side)]
            if total > start * variance:
                share = min((total / variance - start) / (stop - start), F(1))
                for value in range(at, at + values):
                    mean[value] += share * (new[value] - mean[value])


def _reject_outliers(single: Floats, fused: Floats, noise: Floats, sensor: Sensor) -> Floats:
    """Gives back their single frame's values to the pixels that fusion moved further than noise can explain.

    Binning dilutes a change that is smaller than a block, so the tests on blocks may miss it. `fused` is changed.
    """
    new, mean = (each.reshape(*each.shape[1:3], -1) for each in (single, fused))
    arguments = new, mean, np.ascontiguousarray(noise[0, 0]), _compute_precisions(sensor)
    parallel_rows(lambda *band: _reject_rows(*arguments, band), single.shape[1], single.size)
    return fused


def fuse_binned(
    fuser: Fuser,
    stokes: Floats,
    inputs: tuple[NDArray[Any], RawFrame, Marks, Marks],
    histories: tuple[MosaicHistory | None, LevelHistory | None],
    limit: int,
) -> tuple[Floats, MosaicHistory, LevelHistory]:
    """Returns the fused picture, and the two histories for the next frame.

    Args:
        fuser: On the CPU's runtime.
        stokes: What `linear` makes of the frame alone, at scale 0.25.
        inputs: The counts, the frame, its flags and its faulty tiles, as `Fuser.fuse_mosaic` takes them.
        histories: What this returned for the previous frame, or None for both to start anew.
        limit: The most frames to fuse.
    """
    (counts, raw, flags, faulty), (earlier_mean, earlier_level) = inputs, histories
    mean = fuser.fuse_mosaic(
        bin_mosaic(counts[0, 0])[None, None],
        replace(raw, averaged=4 * raw.averaged),
        _bin_flags(flags[0, ..., 0])[None, ..., None].repeat(flags.shape[3], axis=3),  # clipping flags all colours
        _bin_flags(faulty[0, 0])[None, None],
        earlier_mean,
        limit,
    )
    if earlier_mean is None:
        return stokes, replace(mean, picture=stokes), fuser.fuse_level(stokes, mean, None, limit, COARSE_CELL_PX)[1]
    reject = partial(_reject_outliers, stokes, noise=mean.noise, sensor=raw.layout.sensor)
    still = stokes
    if mean.weight.any():  # nothing stands still while the camera moves
        assert earlier_mean.picture is not None
        still = reject(blend_levels(stokes, earlier_mean.picture, mean.weight, mean.gain[0]))
    fused, level = fuser.fuse_level(still, mean, earlier_level, limit, COARSE_CELL_PX)
    return reject(fused), replace(mean, picture=still), level
