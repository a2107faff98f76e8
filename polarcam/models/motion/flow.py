"""Optical flow without weights, in PyTorch: a pyramid of searches, propagation and Lucas-Kanade steps.

Cells lie on the grid of the frame that is wanted. Each compares a patch `time` of its velocity back in the first frame
with one `1 - time` ahead in the second, so the result needs no splatting. `flow_kernel.py` is the same for the CPU.

Images are (2, 1, H, W), the two frames. Velocities are (count, 2, rows, columns), in the level's pixels per frame.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.motion import rules
from polarcam.models.motion.rules import CELL, PATCH, Offsets


def replicate_pad(image: Tensor, by: int) -> Tensor:
    """Repeats the rim of (N, C, H, W) values."""
    return functional.pad(image, (by, by, by, by), mode="replicate")


def neighbours(values: Tensor, offsets: Offsets) -> list[Tensor]:
    """For each (x, y) offset, the (N, C, rows, columns) values of the cell that lies there."""
    reach = max(abs(each) for offset in offsets for each in offset)
    padded = replicate_pad(values, reach)
    return [padded[..., reach + y : y - reach or None, reach + x : x - reach or None] for x, y in offsets]


def positions(like: Tensor) -> Tensor:
    """(2, H, W): the column and row of each element of the last two axes."""
    x, y = (torch.arange(like.shape[axis], dtype=torch.float32, device=like.device) for axis in (-1, -2))
    return torch.stack(torch.broadcast_tensors(x[None], y[:, None]))


def size_of(image: Tensor) -> Tensor:
    """(2, 1, 1): the width and height. It is made on the device, so that a CUDA graph can hold it."""
    x, y = (torch.arange(1, image.shape[axis] + 1, dtype=torch.float32, device=image.device) for axis in (-1, -2))
    return torch.cat([x[-1:], y[-1:]]).reshape(2, 1, 1)


class Smoothing(nn.Module):
    """A separable filter on each channel, with the rim repeated. With stride 2, odd sizes are rounded up."""

    kernel: Tensor

    def __init__(self, taps: tuple[float, ...], channels: int = 1, stride: int = 1) -> None:
        super().__init__()
        kernel = torch.tensor(np.outer(taps, taps), dtype=torch.float32).repeat(channels, 1, 1, 1)
        self.register_buffer("kernel", kernel, persistent=False)
        self._padding, self._stride, self._channels = ((len(taps) - 1) // 2, len(taps) // 2) * 2, stride, channels

    def forward(self, image: Tensor) -> Tensor:
        padded = functional.pad(image, self._padding, mode="replicate")
        return functional.conv2d(padded, self.kernel, stride=self._stride, groups=self._channels)


def _at_corners(patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Twice the x and y derivatives and four times the value, between the pixels of (side, side, cells) patches."""
    sums, differences = patches[1:] + patches[:-1], patches[1:] - patches[:-1]
    return sums[:, 1:] - sums[:, :-1], differences[:, 1:] + differences[:, :-1], sums[:, 1:] + sums[:, :-1]


class _Matcher(nn.Module):
    """One level of the pyramid."""

    taps: Tensor
    window: Tensor
    steps: Tensor
    tried: Tensor
    penalties: Tensor

    def __init__(self, level: rules.Level) -> None:
        super().__init__()
        used, steps = np.flatnonzero(level.window), np.arange(-level.search_radius, level.search_radius + 1)
        tried = np.reshape(np.meshgrid(steps, steps), (2, -1))
        constants = {
            "taps": (used - (PATCH - 1) / 2)[:, None],
            "window": np.take(level.window, used)[:, None],
            "steps": steps,
            "tried": tried,
            "penalties": 1 + rules.SEARCH_PENALTY * np.abs(tried).sum(axis=0)[:, None, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self._level, self._side = level, len(used)

    def _search(self, images: Tensor, reach: Tensor) -> Tensor:
        """Each cell's best whole-pixel velocity."""
        count, back = 2 * self._level.search_radius + 1, (0.5 + reach[0] * self.steps).floor()
        shifts, shifted = torch.stack([back, back + self.steps]).long()[..., None], list(images[:, 0].unbind())
        for axis in (1, 0):
            length = images.shape[2 + axis]
            lines = torch.arange(-2, (length + CELL - 1) // CELL * CELL + 2, device=images.device)
            index = (lines + shifts).clamp(0, length - 1).flatten(1)
            shifted = [image.index_select(axis, index[frame]) for frame, image in enumerate(shifted)]
        blocks = functional.avg_pool2d((shifted[1] - shifted[0]).abs()[None, None], CELL)[0, 0]
        blocks = blocks.reshape(count, blocks.shape[0] // count, count, -1).transpose(1, 2).flatten(0, 1)
        costs = (functional.avg_pool2d(blocks[None], 2, stride=1)[0] + rules.NOISE_FLOOR) * self.penalties
        best = costs.argmin(dim=0)
        return self.tried.index_select(1, best.flatten()).reshape(1, 2, best.shape[0], best.shape[1])

    def _patches(
        self, images: Tensor, reach: Tensor, velocities: Tensor, geometry: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Both frames' (2, count, side, side, cells) patches, and (count, 2, side, cells) weights along x and y.

        Pixels outside either frame have no weight.
        """
        (places, half_size), count = geometry, int(velocities.shape[0])
        lines = places + (reach.reshape(2, 1, 1, 1) * velocities.flatten(2))[:, :, :, None]
        weights = (half_size + 0.5 - lines.abs().amax(dim=0)).clamp(0, 1) * self.window
        x, y = (lines / half_size).unbind(2)
        grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[:, :, :, None]), dim=-1).flatten(1, 3)
        patches = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return patches.reshape(2, count, self._side, self._side, -1), weights

    def _choose(self, candidates: Tensor, patches: Tensor, weights: Tensor) -> Tensor:
        """The candidate that matches best. The first is the cell's own."""
        differences = (((patches[1] - patches[0]).abs() * weights[:, None, 0]).sum(dim=2) * weights[:, 1]).sum(dim=1)
        seen = weights.sum(dim=2)
        costs = (differences + rules.UNSEEN_WEIGHT * rules.UNSEEN_COST) / (
            seen[:, 0] * seen[:, 1] + rules.UNSEEN_WEIGHT
        )
        costs, flat = costs + rules.NOISE_FLOOR, candidates.flatten(2)
        same = (flat[1:] - flat[:1]).abs().sum(dim=1) < rules.SAME_VELOCITY
        best = torch.cat([costs[:1] / rules.SWITCH_MARGIN, costs[1:].masked_fill(same, 1e9)]).argmin(dim=0)
        return flat.gather(0, best.expand(1, 2, -1)).reshape_as(candidates[:1])

    def _refine(self, velocity: Tensor, time: Tensor, patches: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """One Lucas-Kanade step, and the (1, 2, rows, columns) mismatch and texture from before it."""
        change = patches[1, 0] - patches[0, 0]
        dx, dy, _ = _at_corners(patches[1, 0] - time * change)
        dt = _at_corners(change)[2] / 2
        across, down = (weights[0, :, 1:] * weights[0, :, :-1]).sqrt().unbind()
        window = down[:, None] * across
        derivatives, window = torch.stack([dx, dy, dt]).flatten(1, 2), window.flatten(0, 1)
        weighted, seen = derivatives * window, window.sum(dim=0) + 1e-4
        sums = weighted.sum(dim=1)
        raw = torch.stack([(row * derivatives).sum(dim=1) for row in weighted.unbind()]) / 4
        (xx, xy, xt), (_, yy, yt), (_, _, tt) = (
            row.unbind() for row in (raw - sums[:, None] * sums * (rules.MEAN_REMOVED / 4 / seen)).unbind()
        )
        differences = (torch.cat(neighbours(velocity, rules.sides(1))) - velocity).flatten(2)
        pulls = rules.neighbour_weight(differences.square().sum(dim=1, keepdim=True))
        pull_x, pull_y = (pulls * differences).sum(dim=0).unbind()
        step = rules.lucas_kanade_step((xx, xy, yy, xt, yt, tt), pull_x, pull_y, pulls.sum(dim=0)[0])
        match = torch.stack([raw[2, 2] / seen, raw[0, 0] + raw[1, 1]])
        return velocity + torch.stack(step).reshape_as(velocity), match.reshape_as(velocity)

    def forward(self, images: Tensor, reach: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor | None]:
        level = self._level
        found = [self._search(images, reach)] if level.search_radius else []
        if coarser is None:
            return found[0], None
        cells = images[..., ::CELL, ::CELL]
        velocity = functional.interpolate(2 * coarser, scale_factor=2)[..., : cells.shape[2], : cells.shape[3]]
        # Places are measured from the middle of the image, as `grid_sample` does.
        half_size, match = size_of(images) / 2, None
        geometry = CELL * positions(cells).flatten(1)[:, None] + (CELL / 2 + self.taps - half_size), half_size
        for offsets in level.propagations:
            candidates, found = torch.cat([velocity, *found, *neighbours(velocity, offsets)]), []
            velocity = self._choose(candidates, *self._patches(images, reach, candidates, geometry))
        for _ in range(level.refinements):
            velocity, match = self._refine(velocity, -reach[0], *self._patches(images, reach, velocity, geometry))
        return velocity, match


class OpticalFlow(nn.Module):
    """Finds motion between two images of root luma whose pixels span `pixel_px` sensor pixels: 2 or 4."""

    def __init__(self, pixel_px: int) -> None:
        super().__init__()
        self._pixel_px, self.halve = pixel_px, Smoothing(rules.PYRAMID_TAPS, stride=2)
        self.levels = nn.ModuleList(_Matcher(level) for size, level in rules.LEVELS.items() if size >= pixel_px)

    def forward(self, first: Tensor, second: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Takes two (1, 1, H, W) images and a (1,) time from 0 to 1.

        Returns:
            velocity: (1, 2, rows, columns), x and y in sensor pixels per frame.
            match: (1, 2, rows, columns), each cell's mean squared difference along it, and mean squared gradient.
            gain: (1,), the `exposure_gain`.
            cut: (1,), 1 if the frames show different scenes, else 0.
        """
        pyramid = [torch.cat([first, second])]
        for _ in self.levels[1:]:
            pyramid.insert(0, self.halve(pyramid[0]))
        gain = rules.exposure_gain(pyramid[0][0], pyramid[0][1]).reshape(1)
        gains, reach = torch.cat([torch.ones_like(gain), gain]).reshape(2, 1, 1, 1), torch.cat([-time, 1 - time])
        pyramid, velocity = [images * gains for images in pyramid], None
        for matcher, images in zip(self.levels, pyramid, strict=True):
            velocity, match = matcher(images, reach, velocity)
        assert velocity is not None
        cut = rules.is_cut(match[0, 0], gain, pyramid[1][0], pyramid[1][1])
        return velocity * self._pixel_px, match, gain, cut.float()
