"""Eq. 10: softmax splatting (Niklaus and Liu, 2020), of both frames into one."""

from dataclasses import dataclass

import torch
from torch import Tensor

FULL_COVERAGE = 0.25  # below this, the unwarped values take over


def splat(values: Tensor, flow: Tensor) -> Tensor:
    """Adds each pixel to the four around its target. What leaves the picture is dropped."""
    count, channels, height, width = values.shape
    x = torch.arange(width, dtype=flow.dtype, device=flow.device) + flow[:, 0]
    y = torch.arange(height, dtype=flow.dtype, device=flow.device)[:, None] + flow[:, 1]
    sums, flat = torch.zeros_like(values).flatten(2), values.flatten(2)
    for row in (y.floor(), y.floor() + 1):
        for column in (x.floor(), x.floor() + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            share = (1 - (y - row).abs()) * (1 - (x - column).abs()) * inside
            targets = ((row * inside).long() * width + (column * inside).long()).flatten(1)[:, None]
            sums = sums.scatter_add(2, targets.expand_as(flat), flat * share.flatten(1)[:, None])
    return sums.reshape(count, channels, height, width)


def weighted(values: Tensor, importance: Tensor) -> Tensor:
    """What to splat so that `Splatted` can divide by the weights, and see the coverage."""
    return torch.cat([values * importance, importance, torch.ones_like(importance)], dim=1)


def both_frames(image: Tensor) -> Tensor:
    first, second = image.chunk(2)
    return first + second


def side_by_side(image: Tensor) -> Tensor:
    return torch.cat(image.chunk(2), dim=1)


@dataclass(frozen=True)
class Splatted:
    """All first frames, then all second ones, on the target's grid."""

    values: Tensor
    shares: Tensor
    """Each frame's part in the joint result. The two sum to 1."""
    coverage: Tensor

    @classmethod
    def of(cls, sums: Tensor, unwarped: Tensor, nearness: Tensor) -> "Splatted":
        """`nearness` is 1 - t for the first frames and t for the second."""
        weights, coverage = sums[:, -2:-1] + 1e-12, sums[:, -1:]
        filled = (coverage / FULL_COVERAGE).clamp(max=1)
        values = filled * sums[:, :-2] / weights + (1 - filled) * unwarped
        covered = both_frames(filled * nearness.sign()).clamp(max=1).repeat(2, 1, 1, 1)
        shares = nearness * weights / both_frames(nearness * weights).repeat(2, 1, 1, 1)
        return cls(values, covered * shares + (1 - covered) * nearness, coverage)
