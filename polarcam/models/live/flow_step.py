"""One refinement of a velocity field: a learned choice among classical candidates.

Velocities are in cells of their own grid per frame, and the images are twice as fine as that grid.
Everything stays on the grid, because runtimes are slow at resizing images of few channels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.layers import PlainTrunk, ResidualBlock, blur, conv, extend, gradients, halve, silent

Pair = tuple[Tensor, Tensor]

NEIGHBOUR_DISTANCE = 2
OWN_CANDIDATES = 7  # as it is, two Lucas-Kanade updates, four neighbours
OWN_FEATURES = 23
NOISE_FLOOR = 2e-3
CENTRE = ((0.0, 0.0),)
QUARTERS = ((-0.25, -0.25), (0.25, -0.25), (-0.25, 0.25), (0.25, 0.25))


def meet(pair: Pair, velocities: Sequence[Tensor], time: Tensor, points: Sequence[tuple[float, float]]) -> Pair:
    """Both images carried to `time` along straight paths, read at `points` of each cell.

    Each is (N, channels, len(velocities), len(points), rows * columns).
    """
    count, _, rows, columns = velocities[0].shape
    x = torch.arange(columns, dtype=time.dtype, device=time.device).expand(rows, columns)
    y = torch.arange(rows, dtype=time.dtype, device=time.device)[:, None].expand(rows, columns)
    cell = 2 / (torch.stack([x[:1, -1], y[-1:, 0]], dim=1) + 1)  # in grid_sample's units
    places = (torch.stack([x, y], dim=2) + time.new_tensor(points)[:, None, None] + 0.5) * cell - 1
    paths = torch.stack(list(velocities), dim=1).reshape(-1, 2, rows, columns) * cell.reshape(1, 2, 1, 1)
    paths = paths.permute(0, 2, 3, 1).reshape(count, len(velocities), 1, -1)

    def read(image: Tensor, reach: Tensor) -> Tensor:
        grid = (places.reshape(len(points), -1) + reach * paths).reshape(count, -1, columns, 2)
        values = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
        return values.reshape(count, -1, len(velocities), len(points), rows * columns)

    return read(pair[0], -time), read(pair[1], 1 - time)


def on_grid(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(like.shape[0], -1, like.shape[2], like.shape[3])


def _lucas_kanade(products: Sequence[Tensor]) -> Tensor:
    xx, xy, yy, xt, yt, tt = products
    damping = 0.02 * (xx + yy) + 0.05 * tt + NOISE_FLOOR**2 / 4
    xx, yy = xx + damping, yy + damping
    in_cells = 0.5 / (xx * yy - xy * xy)
    return torch.cat([(xy * yt - yy * xt) * in_cells, (xy * xt - xx * yt) * in_cells], dim=1)


def _neighbours(velocity: Tensor) -> list[Tensor]:
    near, far = NEIGHBOUR_DISTANCE, 2 * NEIGHBOUR_DISTANCE
    padded = extend(velocity, near)
    return [
        padded[..., near:-near, :-far],
        padded[..., near:-near, far:],
        padded[..., :-far, near:-near],
        padded[..., far:, near:-near],
    ]


class FlowStep(nn.Module):
    """Without `thorough` it matches at the grid's own size and has one block fewer, for the costly finest grid."""

    def __init__(
        self, width: int, *, proposals: int = 0, conditions: int = 0, extras: int = 0, thorough: bool = True
    ) -> None:
        super().__init__()
        self._thorough = thorough
        self._candidates = OWN_CANDIDATES + proposals
        self.trunk = PlainTrunk(
            conv(OWN_FEATURES + 3 * proposals + conditions, width, 1, bias=True),
            nn.ReLU(),
            *([ResidualBlock(width)] if thorough else []),
            ResidualBlock(width, dilation=2),
            silent(conv(width, self._candidates + 2 + extras, 1, bias=True)),
        )

    def _mismatches(self, pair: Pair, velocities: Sequence[Tensor], time: Tensor) -> Tensor:
        if self._thorough:
            first, second = meet(pair, velocities, time, QUARTERS)
        else:
            first, second = meet((halve(pair[0]), halve(pair[1])), velocities, time, CENTRE)
        return on_grid((second - first).abs().mean(dim=3), velocities[0])

    def forward(
        self,
        pair: Pair,
        velocity: Tensor,
        time: Tensor,
        proposals: Sequence[Tensor] = (),
        conditions: Sequence[Tensor] = (),
    ) -> Pair:
        """The better velocity, and the extra outputs."""
        with torch.no_grad():
            sloped = [torch.cat([image, *gradients(image)], dim=1) for image in pair]
            first, second = (side[:, :, 0] for side in meet((sloped[0], sloped[1]), [velocity], time, QUARTERS))
            dt, dx, dy = second[:, 0] - first[:, 0], (first[:, 1] + second[:, 1]) / 2, (first[:, 2] + second[:, 2]) / 2
            terms = dx * dx, dx * dy, dy * dy, dx * dt, dy * dt, dt * dt, dt, dt.abs()
            *products, change, mismatch = (on_grid(term.mean(dim=1), velocity) for term in terms)
            blurred = blur(torch.cat(products, dim=1))
            narrow, wide = blurred.chunk(6, dim=1), blur(blurred, passes=3).chunk(6, dim=1)
            energy = wide[0] + wide[2] + wide[5] + NOISE_FLOOR**2
            others = [*_neighbours(velocity), *proposals]
            offsets = [_lucas_kanade(narrow), _lucas_kanade(wide), *(other - velocity for other in others)]
            features = [
                *(offset / (offset.abs() + 0.05).sqrt() for offset in offsets),
                *(part / energy.sqrt() for part in (change, mismatch, self._mismatches(pair, others, time))),
                *(part / energy for part in narrow[:3]),
                energy.log() / 4 + 2,
                (2 * time - 1).expand_as(energy),
            ]
        output = self.trunk(torch.cat([*features, *conditions], dim=1))
        choice = output[:, : self._candidates].softmax(dim=1)
        for index, offset in enumerate(offsets, 1):
            velocity = velocity + choice[:, index : index + 1] * offset
        # A free correction only where the images disagree, so that a still scene stays still.
        free = output[:, self._candidates : self._candidates + 2] * (wide[5] / energy)
        return velocity + free, output[:, self._candidates + 2 :]
