"""Eq. 10 as backward warps: moves, turns and blends Stokes values as a steering map says."""

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import warp
from polarcam.models.live.matching import Pair
from polarcam.models.steering import BLOCK_PX, BLOCKS, CELL_PX, TURN, VELOCITY, WEIGHTS


def _spread(cells: Tensor, factor: int) -> Tensor:
    return functional.interpolate(cells, scale_factor=factor)


def block_weights(path: Tensor) -> Tensor:
    """One path's (N, FIELDS, rows, columns) as the two frames' (N, 2, H / 2, W / 2) weights."""
    return functional.pixel_shuffle(path[:, WEIGHTS : WEIGHTS + 2 * BLOCKS], CELL_PX // BLOCK_PX)


def render(frames: Pair, steering: Tensor, time: Tensor) -> Tensor:
    """Takes and gives (N, H, W, colour, 3) Stokes values."""
    planes = [stokes.flatten(3).permute(0, 3, 1, 2) for stokes in frames]
    parts = []
    for path in steering.permute(3, 0, 4, 1, 2).unbind():
        weights = _spread(block_weights(path), BLOCK_PX).chunk(2, dim=1)
        for image, weight, reach in zip(planes, weights, (-time, 1 - time), strict=True):
            moved = warp(image, _spread(reach * path[:, VELOCITY], CELL_PX), "bicubic")
            s0, s1, s2 = (weight * moved).unflatten(1, (-1, 3)).unbind(2)
            turn = -reach * path[:, TURN : TURN + 1]
            cos, sin = _spread(turn.cos(), CELL_PX), _spread(turn.sin(), CELL_PX)
            parts.append(torch.stack([s0, cos * s1 - sin * s2, sin * s1 + cos * s2], dim=2))
    return sum(parts[1:], parts[0]).permute(0, 3, 4, 1, 2)
