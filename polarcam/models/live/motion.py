"""The motion graph: flow in both directions, from intensity alone."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.layers import blur, constant, enlarge, extend, halve
from polarcam.models.live.flow_step import FlowStep, with_slopes
from polarcam.models.live.matching import NOISE_FLOOR, equally_exposed
from polarcam.models.steering import CELL_PX

# For cells of 64, 32 and 16 pixels: how many cells away each step looks for a better velocity.
REACHES = {3: (2, 1), 2: (4, 2, 1), 1: (4, 2, 1)}
# Jumps to try, in cells. They reach past the single pixel within which Lucas-Kanade converges.
_TURNS = 2 * np.pi * np.array([4, 3, 5, 2, 6, 0, 1]) / 7
JUMPS = 1.2 * np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])
SEARCH_RADIUS = 4  # in pixels of a level's image


def _made_even(image: Tensor) -> Tensor:
    return functional.pad(image, (0, image.shape[3] % 2, 0, image.shape[2] % 2), mode="replicate")


def _searched(own: Tensor, other: Tensor) -> Tensor:
    """Each cell's best shift of all within reach, in cells. It finds things too small and fast for coarser levels."""
    steps = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
    picks = np.eye(len(steps))
    rows = functional.conv2d(extend(other, SEARCH_RADIUS), constant(picks[:, None, :, None], own))
    shifted = functional.conv2d(rows, constant(np.tile(picks, (len(steps), 1))[:, None, None], own), groups=len(steps))
    cost = blur(halve((shifted - own).abs())) + NOISE_FLOOR
    shifts = np.reshape(np.meshgrid(steps, steps), (2, -1, 1, 1)) / 2
    weights = (1 / cost).square().square().square()  # a soft minimum
    sums = functional.conv2d(weights, constant([*shifts, np.ones_like(shifts[0])], own))
    return sums[:, :2] / sums[:, 2:]


class Motion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.step = FlowStep(width, proposals=1 + len(JUMPS))

    def forward(self, first_luma: Tensor, second_luma: Tensor) -> list[tuple[int, Tensor]]:
        """Estimates from coarse to fine: the cell size, and (2 N, 2, rows, columns) velocities in cells per frame.

        The first N lie on the first frame's grid and the rest on the second's. All point forward in time.
        """
        count = first_luma.shape[0]
        time = torch.cat([first_luma.new_zeros(count, 1, 1, 1), first_luma.new_ones(count, 1, 1, 1)])
        pyramid = [halve(torch.cat(equally_exposed(first_luma, second_luma)))]
        sharper = {}
        for level in sorted(REACHES):
            sharp = blur(pyramid[-1])
            pyramid.append(_made_even(halve(sharp)))
            rows, columns = (2 * pyramid[-1].shape[axis] - sharp.shape[axis] for axis in (2, 3))
            sharper[level] = functional.pad(sharp, (0, columns, 0, rows), mode="replicate")

        def for_both_grids(images: Tensor) -> tuple[Tensor, Tensor]:
            return images[:count].repeat(2, 1, 1, 1), images[count:].repeat(2, 1, 1, 1)

        estimates = []
        velocity = torch.zeros_like(halve(pyramid[-1])).repeat(1, 2, 1, 1)
        for level, reaches in REACHES.items():
            sloped, sharp_pair = for_both_grids(with_slopes(pyramid[level])), for_both_grids(sharper[level])
            images = pyramid[level]
            found = (1 - 2 * time) * _searched(images, torch.cat([images[count:], images[:count]]))
            for reach in reaches:
                jumps = constant(0.4 * reach**0.5 * np.reshape(JUMPS, (-1, 1, 1)), time)
                proposals = torch.cat([found, velocity.repeat(1, len(JUMPS), 1, 1) + jumps], dim=1)
                velocity = self.step(sloped, sharp_pair, velocity, time, proposals, reach)
                estimates.append((CELL_PX << level, velocity))
            finer = pyramid[level - 1]
            velocity = 2 * enlarge(velocity, 2)[..., : finer.shape[2] // 2, : finer.shape[3] // 2]
        return [*estimates, (CELL_PX, velocity)]
