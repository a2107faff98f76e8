"""Doubles the size of planar Stokes values, twice: from tiles to 2 x 2 blocks, and from those to pixels.

Each step splits a pixel into four by adding three Haar patterns, which sum to zero. So every level is exactly the area
mean of the next, and only the level that is asked for need be made.
"""

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.live.constants import DARKEST_S0, FINE_CHANNELS, PATTERNS, SLOPE


def to_interleaved(planes: Tensor) -> Tensor:
    """(N, 3 * colours, H, W) to (N, H, W, colour, 3)."""
    count, _, height, width = planes.shape
    return planes.reshape(count, 3, -1, height, width).permute(0, 3, 4, 2, 1)


def to_planar(stokes: Tensor) -> Tensor:
    """(N, H, W, colour, 3) to (N, 3 * colours, H, W)."""
    return stokes.permute(0, 4, 3, 1, 2).flatten(1, 2)


def _subdivide(planes: Tensor, across: Tensor, down: Tensor, diagonal: Tensor) -> Tensor:
    """Adds the three patterns, and the slopes that the neighbours imply."""
    columns = torch.cat([planes[..., :1], planes, planes[..., -1:]], dim=3)
    rows = torch.cat([planes[:, :, :1], planes, planes[:, :, -1:]], dim=2)
    across = across + SLOPE * (columns[..., :-2] - columns[..., 2:])
    down = down + SLOPE * (rows[:, :, :-2] - rows[:, :, 2:])
    top, bottom, top_step, bottom_step = planes + down, planes - down, across + diagonal, across - diagonal
    quarters = torch.stack([top + top_step, top - top_step, bottom + bottom_step, bottom - bottom_step], dim=2)
    return functional.pixel_shuffle(quarters.flatten(1, 2), 2)


def expand_half(tiles: Tensor, detail: Tensor) -> Tensor:
    """Scale 0.25 to 0.5. For each pattern, `detail` holds each colour's shading, then its change of S1 and S2 / S0."""
    s0, s1, s2 = tiles.chunk(3, dim=1)
    light, patterns = s0.relu() + DARKEST_S0, []
    for amounts in detail[:, :-FINE_CHANNELS].chunk(PATTERNS, dim=1):
        shading, first, second = amounts.chunk(3, dim=1)
        patterns.append(torch.cat([s0 * shading, s1 * shading + light * first, s2 * shading + light * second], dim=1))
    return _subdivide(tiles, *patterns)


def expand_full(half: Tensor, detail: Tensor) -> Tensor:
    """Scale 0.5 to 1. The last channels of `detail` hold each pattern's shading of each block, for all colours."""
    shadings = functional.pixel_shuffle(detail[:, -FINE_CHANNELS:], 2)
    return _subdivide(half, *(half * shading for shading in shadings.split(1, dim=1)))
