"""One refinement of a velocity field: a learned choice among classical candidates."""

import torch
from torch import Tensor, nn

from polarcam.models.layers import PlainTrunk, ResidualBlock, blur, compressed, conv, gradients, silent
from polarcam.models.live.matching import (
    NOISE_FLOOR,
    Pair,
    lattice,
    lucas_kanade,
    meet,
    neighbours,
    on_grid,
    per_path,
)

OWN_CANDIDATES = 7  # as it is, two Lucas-Kanade updates, four neighbours
OWN_FEATURES = 24
STEEPEST_SLOPE = 0.25  # a turn of 14 degrees a frame
QUARTERS = lattice(2)


def with_slopes(image: Tensor) -> Tensor:
    return torch.cat([image, *gradients(image)], dim=1)


def _lent(velocity: Tensor, reach: int) -> Tensor:
    """Four neighbours' velocities, continued to here as a turning body's would be."""
    near = neighbours(velocity, reach)
    if reach == 1:
        return near
    slopes = near - neighbours(velocity, reach + 1)
    return near + reach * slopes * (slopes.abs() < STEEPEST_SLOPE)  # a steeper slope is the edge of something else


class FlowStep(nn.Module):
    def __init__(self, width: int, proposals: int) -> None:
        super().__init__()
        self._candidates = OWN_CANDIDATES + proposals
        self.trunk = PlainTrunk(
            conv(OWN_FEATURES + 3 * proposals, width, 1, bias=True),
            nn.ReLU(),
            ResidualBlock(width),
            ResidualBlock(width, dilation=2),
            silent(conv(width, self._candidates + 2, 1, bias=True)),
        )

    def forward(
        self, sloped: Pair, sharp: Pair, velocity: Tensor, time: Tensor, proposals: Tensor, reach: int
    ) -> Tensor:
        """`sloped` images are twice as fine as the grid. `sharp` ones are finer still, and judge the candidates.

        Neighbours `reach` cells away lend their velocities.
        """
        with torch.no_grad():
            first, second = (side[:, :, 0] for side in meet(sloped, velocity, time, QUARTERS))
            dt, dx, dy = second[:, 0] - first[:, 0], (first[:, 1] + second[:, 1]) / 2, (first[:, 2] + second[:, 2]) / 2
            terms = dx * dx, dx * dy, dy * dy, dx * dt, dy * dt, dt * dt, dt, dt.abs()
            *products, change, mismatch = (on_grid(term.mean(dim=1), velocity) for term in terms)
            blurred = blur(torch.cat(products, dim=1))
            narrow, wide = blurred.chunk(6, dim=1), blur(blurred, passes=3).chunk(6, dim=1)
            energy = wide[0] + wide[2] + wide[5] + NOISE_FLOOR**2
            tried = torch.cat([velocity, _lent(velocity, reach), proposals], dim=1)
            moves = tried[:, 2:] - velocity.repeat(1, self._candidates - 3, 1, 1)
            offsets = torch.cat([lucas_kanade(narrow, 0.5), lucas_kanade(wide, 0.5), moves], dim=1)
            first, second = meet(sharp, tried, time, QUARTERS)
            evidence = torch.cat([change, mismatch, on_grid((second - first).abs().mean(dim=3), velocity)], dim=1)
            features = [
                compressed(offsets),
                compressed(evidence / energy.sqrt()),
                blurred[:, :3] / energy,
                energy.log() / 4 + 2,
                (2 * time - 1).expand_as(energy),
            ]
        output = self.trunk(torch.cat(features, dim=1))
        choice = (2 * output[:, : self._candidates]).softmax(dim=1)
        velocity = velocity + per_path(choice[:, 1:], offsets)
        # A free correction only where the images disagree, so that a still scene stays still.
        return velocity + output[:, self._candidates :] * (wide[5] / energy)
