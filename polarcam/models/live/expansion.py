"""Doubles the size of planar Stokes values, twice: from tiles to 2 x 2 blocks, and from those to pixels.

Each step splits a pixel into four by adding three Haar patterns, which sum to zero. So every level is exactly the area
mean of the next, and only the level that is asked for need be made.
"""

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.live.constants import FINE_CHANNELS, PATTERNS, S0_OFFSET, SLOPE, SLOPES


def to_interleaved(planes: Tensor) -> Tensor:
    """Rearranges (N, 3 * colours, H, W) Stokes values as (N, H, W, colour, 3)."""
    count, _, height, width = planes.shape
    return planes.reshape(count, 3, -1, height, width).permute(0, 3, 4, 2, 1)


def to_planar(stokes: Tensor) -> Tensor:
    """Rearranges (N, H, W, colour, 3) Stokes values as (N, 3 * colours, H, W)."""
    return stokes.permute(0, 4, 3, 1, 2).flatten(1, 2)


def _subdivide(planes: Tensor, amounts: Tensor, slopes: Tensor) -> Tensor:
    """Splits each pixel into four.

    Args:
        planes: (N, 3 * colours, H, W) Stokes values.
        amounts: For each pattern: the shading, then the change of S1 / S0, then that of S2 / S0. Each has a channel
            for every colour, or one for all.
        slopes: (N, 4, H, W): how much of the horizontal and of the vertical difference between the two neighbours goes
            into its own pattern, beyond `SLOPE`, and then how much of each goes into the diagonal one.
    """
    columns = torch.cat([planes[..., :1], planes, planes[..., -1:]], dim=3)
    rows = torch.cat([planes[:, :, :1], planes, planes[:, :, -1:]], dim=2)
    dx, dy = columns[..., :-2] - columns[..., 2:], rows[:, :, :-2] - rows[:, :, 2:]
    s0, s1, s2 = planes.chunk(3, dim=1)
    light, patterns = s0.relu() + S0_OFFSET, []
    for shading, first, second in (each.chunk(3, dim=1) for each in amounts.chunk(PATTERNS, dim=1)):
        parts = s0 * shading, (s1 * shading).addcmul(light, first), (s2 * shading).addcmul(light, second)
        patterns.append(torch.cat(parts, dim=1))
    along_x, along_y, diagonal_x, diagonal_y = slopes.split(1, dim=1)
    across, down = patterns[0].addcmul(SLOPE + along_x, dx), patterns[1].addcmul(SLOPE + along_y, dy)
    diagonal = patterns[2].addcmul(diagonal_x, dx).addcmul(diagonal_y, dy)
    top, bottom, top_step, bottom_step = planes + down, planes - down, across + diagonal, across - diagonal
    quarters = torch.stack([top + top_step, top - top_step, bottom + bottom_step, bottom - bottom_step], dim=2)
    return functional.pixel_shuffle(quarters.flatten(1, 2), 2)


def expand_half(coarse: Tensor, detail: Tensor, slopes: Tensor) -> Tensor:
    """Takes planar Stokes values from scale 0.25 to 0.5, by the first channels of a decoder's two outputs."""
    return _subdivide(coarse, detail[:, : PATTERNS * coarse.shape[1]], slopes[:, :SLOPES])


def expand_full(coarse: Tensor, detail: Tensor, slopes: Tensor) -> Tensor:
    """Takes them from scale 0.5 to 1, by the other channels. These hold a value for each block, for all colours."""
    amounts, slopes = (functional.pixel_shuffle(each, 2) for each in (detail[:, -FINE_CHANNELS:], slopes[:, SLOPES:]))
    return _subdivide(coarse, amounts, slopes)
