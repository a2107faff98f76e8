"""The decode graph, in time: steers the frame at any moment between two encoded frames."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.core.steering import BLOCK_PX, BLOCKS, CELL_PX, FIELDS
from polarcam.models.layers import (
    PlainTrunk,
    ResidualBlock,
    blur,
    compressed,
    constant,
    conv,
    divergence_and_curl,
    halve,
    silent,
    warp,
)
from polarcam.models.live.flow_step import FlowStep, with_slopes
from polarcam.models.live.matching import (
    CORNERS,
    NOISE_FLOOR,
    Pair,
    equally_exposed,
    lattice,
    lucas_kanade,
    meet,
    neighbours,
    on_grid,
    per_path,
)

REACHES = (3, 2, 2, 1)
SIDE = CELL_PX // BLOCK_PX
CENTRE, BLOCK_CENTRES = lattice(1), lattice(SIDE)
WEAKEST_POLARIZATION = 0.01
RIVALS = 8
DISTINCT_PATHS_PX = 1.5
COMPOSER_INPUTS = 4 * BLOCKS + 32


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


def _with_frame_marker(image: Tensor) -> Tensor:
    """Adds a channel that is zero on the rim, which is all that a path leaving the frame sees."""
    return torch.cat([image, functional.pad(torch.ones_like(image[:, :1, 1:-1, 1:-1]), (1, 1, 1, 1))], dim=1)


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.retime = FlowStep(width, proposals=2)
        self.composer = PlainTrunk(
            conv(COMPOSER_INPUTS, 3 * width // 2, 1, bias=True),
            nn.ReLU(),
            ResidualBlock(3 * width // 2),
            ResidualBlock(3 * width // 2),
            silent(conv(3 * width // 2, 3 * BLOCKS + 9, 1, bias=True)),
        )

    def forward(self, lumas: Pair, polarizations: Pair, flow: Tensor, time: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The (N, rows, columns, 2, FIELDS) steering map, and the velocities that it grew from."""
        balanced = equally_exposed(*lumas)
        sloped = with_slopes(halve(blur(balanced[0]))), with_slopes(halve(blur(balanced[1])))
        at_first, at_second = flow.chunk(2)
        proposals = warp(at_first, -time * at_first.detach()), warp(at_second, (1 - time) * at_second.detach())
        velocities = [(1 - time) * proposals[0] + time * proposals[1]]
        for reach in REACHES:
            velocities.append(self.retime(sloped, balanced, velocities[-1], time, torch.cat(proposals, dim=1), reach))

        with torch.no_grad():
            # Per cell and frame: (S1, S2) / S0, root intensity, the frame's own flow, and whether it is in view.
            levels = [functional.avg_pool2d(luma * luma, SIDE) for luma in lumas]
            first, second = (
                _with_frame_marker(torch.cat([halve(blur(polarization)) / (level + 0.01), level.sqrt(), own], dim=1))
                for polarization, level, own in zip(polarizations, levels, (at_first, at_second), strict=True)
            )
        return self._compose(balanced, (first, second), velocities[-1], time), velocities[1:]

    def _compose(self, lumas: Pair, states: Pair, velocity: Tensor, time: Tensor) -> Tensor:
        """Shares each block between the cell's own path and its rival, and between the two frames."""
        with torch.no_grad():
            paths = velocity, _rival(velocity)
            first, second = (
                on_grid(side, velocity) for side in meet(lumas, torch.cat(paths, dim=1), time, BLOCK_CENTRES)
            )
            difference, picture = second - first, (first + second) / 2
            (dx, dy, _), dt = _block_derivatives(picture[:, :BLOCKS]), _block_derivatives(difference[:, :BLOCKS])[2]
            terms = dx * dx, dx * dy, dy * dy, dx * dt, dy * dt, dt * dt
            products = blur(torch.cat([term.mean(dim=1, keepdim=True) for term in terms], dim=1)).chunk(6, dim=1)
            update = lucas_kanade(products, 1 / SIDE)
            energy = products[0] + products[2] + products[5] + NOISE_FLOOR**2
            mismatch = (difference.abs() / energy.sqrt() + 0.05).sqrt()
            shape = compressed((picture - picture.mean(dim=1, keepdim=True)) / energy.sqrt()) / 2

            divergence, curl = divergence_and_curl(velocity)
            features = [mismatch, shape, compressed(torch.cat([paths[1] - velocity, velocity, 4 * update], dim=1))]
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
            apart = (CELL_PX * _length(paths[1] - velocity) / DISTINCT_PATHS_PX - 1).clip(0, 1)

        output = self.composer(torch.cat(features, dim=1))
        cover, visibility, controls = output.split([BLOCKS, 2 * BLOCKS, 9], dim=1)
        by_match, common_cover, common_visibility, trust, measured, implied = controls.split([1, 1, 2, 1, 2, 2], dim=1)
        evidence = (1 + 2 * by_match) * (mismatch[:, :BLOCKS] - mismatch[:, BLOCKS:])
        cover = apart * (2 * (cover + common_cover) + evidence - 2).sigmoid()
        velocity = velocity + (2 * trust).sigmoid() * update

        fields = []
        for index, (path, weight) in enumerate(((velocity, 1 - cover), (paths[1], cover))):
            own = slice(index, index + 1)
            odds = (2 * (visibility.chunk(2, dim=1)[index] + common_visibility[:, own])).clamp(-9, 9).exp()
            odds = odds * in_view[index]
            share = time * odds / (1 - time + time * odds)
            # Eq. 12, as a turn of the polarization: one that was measured, or one that the motion implies.
            turn = measured[:, own].sigmoid() * changes[index] - implied[:, own].tanh() * curl
            fields += [CELL_PX * path, turn, weight * (1 - share), weight * share]
        steering = torch.cat(fields, dim=1).permute(0, 2, 3, 1)
        return steering.reshape(steering.shape[0], steering.shape[1], steering.shape[2], 2, FIELDS)
