"""Reads two frames along candidate paths, cell by cell.

Velocities are in cells of their own grid per frame. Everything stays on that grid, because runtimes are slow at
resizing images of few channels.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import constant, extend

Pair = tuple[Tensor, Tensor]
Points = Sequence[tuple[float, float]]

NOISE_FLOOR = 2e-3
SIDES, CORNERS = (3, 5, 1, 7), (0, 2, 6, 8)  # of a 3 x 3 square, row by row


def lattice(side: int) -> Points:
    """The (x, y) centres of a cell's parts, row by row."""
    offsets = [(index + 0.5) / side - 0.5 for index in range(side)]
    return [(x, y) for y in offsets for x in offsets]


def read_at(image: Tensor, shifts: Tensor, points: Points) -> Tensor:
    """(N, channels, shifts, points, rows * columns): the image at `points` of each cell, moved by each shift.

    `shifts` holds each one's x and y as channels.
    """
    count, _, rows, columns = shifts.shape
    shift_count, channels = int(shifts.shape[1]) // 2, int(image.shape[1])
    x = torch.arange(columns, dtype=shifts.dtype, device=shifts.device).expand(rows, columns)
    y = torch.arange(rows, dtype=shifts.dtype, device=shifts.device)[:, None].expand(rows, columns)
    cell = 2 / (torch.stack([x[:1, -1], y[-1:, 0]], dim=1) + 1)  # in grid_sample's units
    centres = (shifts.reshape(-1, 2, rows, columns) + (torch.stack([x, y]) + 0.5)) * cell.reshape(1, 2, 1, 1) - 1
    places = centres.permute(0, 2, 3, 1).reshape(count, shift_count, 1, -1, 2)
    grid = (places + (constant(points, shifts) * cell)[:, None]).reshape(count, -1, columns, 2)
    values = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
    return values.reshape(count, channels, shift_count, len(points), -1)


def meet(pair: Pair, velocities: Tensor, time: Tensor, points: Points) -> Pair:
    """Both images carried to `time` along straight paths."""
    return read_at(pair[0], -time * velocities, points), read_at(pair[1], (1 - time) * velocities, points)


def on_grid(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(like.shape[0], -1, like.shape[2], like.shape[3])


def neighbours(velocity: Tensor, distance: int, which: Sequence[int] = SIDES) -> Tensor:
    picks = np.einsum("nt,io->noit", np.eye(9)[list(which)], np.eye(2)).reshape(-1, 2, 3, 3)
    return functional.conv2d(extend(velocity, distance), constant(picks, velocity), dilation=distance)


def per_path(weights: Tensor, velocities: Tensor) -> Tensor:
    """The weighted sum of the paths' velocities."""
    paths = int(weights.shape[1])
    products = weights.reshape(-1, paths, 1, weights.shape[2] * weights.shape[3])
    products = products * velocities.reshape(-1, paths, 2, products.shape[3])
    return on_grid(products.sum(dim=1), weights)


def lucas_kanade(products: Sequence[Tensor], cells_per_pixel: float) -> Tensor:
    """The damped update of a velocity, from local means of the products of the x, y and t derivatives."""
    xx, xy, yy, xt, yt, tt = products
    damping = 0.02 * (xx + yy) + 0.05 * tt + NOISE_FLOOR**2 / 4
    xx, yy = xx + damping, yy + damping
    scale = cells_per_pixel / (xx * yy - xy * xy)
    return torch.cat([(xy * yt - yy * xt) * scale, (xy * xt - xx * yt) * scale], dim=1)


def equally_exposed(first: Tensor, second: Tensor) -> Pair:
    """Takes out the most common ratio of brightness, unless it is so small that motion may have caused it."""
    before, after = (functional.avg_pool2d(luma, 8) for luma in (first, second))
    ratios = (after / before).log()
    common = ratios.mean(dim=(2, 3), keepdim=True)
    for spread in (0.1, 0.03, 0.01):
        weights = before / ((ratios - common) ** 2 + spread**2)
        common = (weights * ratios).sum(dim=(2, 3), keepdim=True) / weights.sum(dim=(2, 3), keepdim=True)
    return first, second * (-common * common**2 / (common**2 + 0.02**2)).exp()
