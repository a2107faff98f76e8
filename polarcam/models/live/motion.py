"""The motion graph: flow in both directions, from intensity alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.layers import blur, enlarge, halve
from polarcam.models.live.flow_step import FlowStep

CELL_PX = 8
LEVELS = 3  # cells of 16, 32 and 64 pixels
STEPS_PER_LEVEL = 3
# Jumps to try, in cells. They reach past the single pixel within which Lucas-Kanade converges.
JUMPS = [(0.7 * x, 0.7 * y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]


def _made_even(image: Tensor) -> Tensor:
    return functional.pad(image, (0, image.shape[3] % 2, 0, image.shape[2] % 2), mode="replicate")


class Motion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.step = FlowStep(width, proposals=len(JUMPS))

    def forward(self, first_luma: Tensor, second_luma: Tensor) -> list[tuple[int, Tensor]]:
        """Estimates from coarse to fine: the cell size, and (2 N, 2, rows, columns) velocities in cells per frame.

        The first N lie on the first frame's grid and the rest on the second's. All point forward in time.
        """
        count = first_luma.shape[0]
        time = torch.cat([first_luma.new_zeros(count, 1, 1, 1), first_luma.new_ones(count, 1, 1, 1)])
        pyramid = [halve(torch.cat([first_luma, second_luma]))]
        for _ in range(LEVELS):
            pyramid.append(_made_even(halve(blur(pyramid[-1]))))

        estimates = []
        velocity = torch.zeros_like(halve(pyramid[-1])).repeat(1, 2, 1, 1)
        for level in range(LEVELS, 0, -1):
            images, finer = pyramid[level], pyramid[level - 1]
            pair = images[:count].repeat(2, 1, 1, 1), images[count:].repeat(2, 1, 1, 1)
            for _ in range(STEPS_PER_LEVEL):
                jumps = [velocity + time.new_tensor(jump).reshape(2, 1, 1) for jump in JUMPS]
                velocity, _ = self.step(pair, velocity, time, jumps)
                estimates.append((CELL_PX << level, velocity))
            velocity = 2 * enlarge(velocity, 2)[..., : finer.shape[2] // 2, : finer.shape[3] // 2]
        return [*estimates, (CELL_PX, velocity)]
