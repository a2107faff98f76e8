"""Shares each block of a frame between its cell's own path and a rival one, and between the two frames."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.layers import (
    PlainTrunk,
    ResidualBlock,
    blur,
    compressed,
    constant,
    conv,
    divergence_and_curl,
    silent,
)
from polarcam.models.live.matching import (
    CORNERS,
    NOISE_FLOOR,
    Pair,
    lattice,
    lucas_kanade,
    meet,
    neighbours,
    on_grid,
    per_path,
    read_at,
)
from polarcam.models.steering import BLOCK_PX, BLOCKS, CELL_PX, FIELDS

SIDE = CELL_PX // BLOCK_PX
CENTRE, BLOCK_CENTRES = lattice(1), lattice(SIDE)
WEAKEST_POLARIZATION = 0.01
RIVALS = 8
DISTINCT_PATHS_PX = 1.5
INPUTS = 8 * BLOCKS + 32
CONTROLS = (1, 1, 2, 1, 2, 2, 4, 2)


class Evidence(NamedTuple):
    """Maps of cells. Where there is one for each path, the cell's own comes first."""

    features: Tensor
    update: Tensor
    """Of the own path, by Lucas-Kanade."""
    mismatch: Tensor
    """Of each path's blocks, between the two frames."""
    rematches: list[Tensor]
    """For each frame and path: the mismatch of what the path shows there, if that moved as the other path does."""
    apart: Tensor
    """0 where the two paths are the same, and 1 where they are distinct."""
    changes: list[Tensor]
    """Of the doubled AoP along each path."""
    in_view: list[Tensor]
    curl: Tensor


def _length(vectors: Tensor) -> Tensor:
    return (vectors[:, :1] ** 2 + vectors[:, 1:] ** 2 + 1e-10).sqrt()


def _doubled_aop_change(first: Tensor, second: Tensor) -> Tensor:
    """The angle from one (S1, S2) / S0 to the other. It fades to 0 where either has no direction."""
    cross = first[:, :1] * second[:, 1:] - first[:, 1:] * second[:, :1]
    dot = first[:, :1] * second[:, :1] + first[:, 1:] * second[:, 1:]
    return 2 * torch.atan(cross / (dot + (cross * cross + dot * dot + WEAKEST_POLARIZATION**4).sqrt() + 1e-5))


def _rival(velocity: Tensor) -> Tensor:
    """The nearby velocity that differs most: at the edge of a moving thing, that of the other side."""
    others = torch.cat([neighbours(velocity, 1, CORNERS), neighbours(velocity, 2)], dim=1)
    squares = (others - velocity.repeat(1, RIVALS, 1, 1)).square()
    farthest = (squares[:, 0::2] + squares[:, 1::2]).argmax(dim=1, keepdim=True)
    return per_path((farthest == constant(np.arange(RIVALS)[:, None, None], velocity)).to(velocity.dtype), others)


def _block_derivatives(blocks: Tensor) -> tuple[Tensor, ...]:
    """A cell's x slopes, y slopes and values, at the inner corners of its blocks."""
    near, far = np.eye(SIDE)[:-1], np.eye(SIDE)[1:]
    middle, slope = (near + far) / 2, far - near
    kernels = np.vstack([np.kron(middle, slope), np.kron(slope, middle), np.kron(middle, middle)])
    return functional.conv2d(blocks, constant(kernels[..., None, None], blocks)).chunk(3, dim=1)


def with_rival(velocity: Tensor) -> Pair:
    return velocity, _rival(velocity)


def gather_evidence(lumas: Pair, states: Pair, paths: Pair, time: Tensor) -> Evidence:
    def blocks(frame: int, shifts: Tensor) -> Tensor:
        return on_grid(read_at(lumas[frame], shifts, BLOCK_CENTRES), velocity)

    velocity, rival = paths
    both, swapped = torch.cat(paths, dim=1), torch.cat(paths[::-1], dim=1)
    back, ahead = -time * both, (1 - time) * both
    first, second = blocks(0, back), blocks(1, ahead)
    difference, picture = second - first, (first + second) / 2
    (dx, dy, _), dt = _block_derivatives(picture[:, :BLOCKS]), _block_derivatives(difference[:, :BLOCKS])[2]
    terms = dx * dx, dx * dy, dy * dy, dx * dt, dy * dt, dt * dt
    products = blur(torch.cat([term.mean(dim=1, keepdim=True) for term in terms], dim=1)).chunk(6, dim=1)
    update = lucas_kanade(products, 1 / SIDE)
    energy = products[0] + products[2] + products[5] + NOISE_FLOOR**2
    # Apart, since TensorRT fails to build a concatenation that is split again here.
    mismatch, *rematches = (
        (each.abs() / energy.sqrt() + 0.05).sqrt()
        for each in (difference, blocks(1, back + swapped) - first, blocks(0, ahead - swapped) - second)
    )
    shape = compressed((picture - picture.mean(dim=1, keepdim=True)) / energy.sqrt()) / 2

    divergence, curl = divergence_and_curl(velocity)
    features = [mismatch, shape, compressed(torch.cat([rival - velocity, velocity, 4 * update], dim=1))]
    features += [compressed(torch.cat([divergence, curl], dim=1)), energy.log() / 4 + 2]
    features.append((2 * time - 1).expand_as(energy))
    changes, in_view = [], []
    for path in paths:
        before, after = (on_grid(side, path) for side in meet(states, path, time, CENTRE))
        changes.append(_doubled_aop_change(before[:, :2], after[:, :2]))
        in_view.append((after[:, 5:] + 0.02) / (before[:, 5:] + 0.02))
        features += [changes[-1], (changes[-1] + curl).abs(), 8 * (after - before)[:, 2:3].abs()]
        for side in (before, after):
            # A frame whose own flow disagrees with the path shows something else there: an occlusion.
            features += [compressed(side[:, 3:5] - path), side[:, 5:], _length(side[:, :2]).sqrt()]
    apart = (CELL_PX * _length(rival - velocity) / DISTINCT_PATHS_PX - 1).clip(0, 1)
    return Evidence(torch.cat(features + rematches, dim=1), update, mismatch, rematches, apart, changes, in_view, curl)


class Composer(PlainTrunk):
    def __init__(self, width: int) -> None:
        super().__init__(
            conv(INPUTS, width, 1, bias=True),
            nn.ReLU(),
            ResidualBlock(width),
            ResidualBlock(width),
            silent(conv(width, 3 * BLOCKS + sum(CONTROLS), 1, bias=True)),
        )

    def steering(self, paths: Pair, seen: Evidence, time: Tensor) -> Tensor:
        cover, visibility, *controls = self(seen.features).split([BLOCKS, 2 * BLOCKS, *CONTROLS], dim=1)
        by_match, common_cover, common_visibility, trust, measured, implied, to_cover, to_visibility = controls
        rematches = [each[:, start : start + BLOCKS] for each in seen.rematches for start in (0, BLOCKS)]
        own_is_worse = seen.mismatch[:, :BLOCKS] - seen.mismatch[:, BLOCKS:]
        cover = 2 * (cover + common_cover) + (1 + 2 * by_match) * own_is_worse
        for amount, rematch in zip(to_cover.chunk(4, dim=1), rematches, strict=True):
            cover = cover + amount * rematch
        cover = seen.apart * (cover - 2).sigmoid()
        velocity, rival = paths
        velocity = velocity + (2 * trust).sigmoid() * seen.update

        fields = []
        for index, (path, weight) in enumerate(((velocity, 1 - cover), (rival, cover))):
            own = slice(index, index + 1)
            # What the other path explains in one frame is something else, which hides this path's surface there.
            hidden = to_visibility[:, own] * (rematches[2 + index] - rematches[index])
            odds = (2 * (visibility.chunk(2, dim=1)[index] + common_visibility[:, own] + hidden)).clamp(-9, 9).exp()
            odds = odds * seen.in_view[index]
            share = time * odds / (1 - time + time * odds)
            # Eq. 12, as a turn of the polarization: one that was measured, or one that the motion implies.
            turn = measured[:, own].sigmoid() * seen.changes[index] - implied[:, own].tanh() * seen.curl
            fields += [CELL_PX * path, turn, weight * (1 - share), weight * share]
        steering = torch.cat(fields, dim=1).permute(0, 2, 3, 1)
        return steering.reshape(steering.shape[0], steering.shape[1], steering.shape[2], 2, FIELDS)
