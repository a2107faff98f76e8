"""`models.live.rendering` in one pass over memory. Paths that no block of a cell follows cost nothing."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.memory import empty
from polarcam.core.vectors import LANES, load, spread, store
from polarcam.models.steering import BLOCK_PX, BLOCKS, CELL_PX, TURN, WEIGHTS
from polarcam.polarimetry.resampling import cubic_weights
from polarcam.polarimetry.stokes import Floats

F = np.float32
SIDE = CELL_PX // BLOCK_PX
READ_PX = CELL_PX + 3
LINE = 7 * LANES  # room for a row that is read, and for vectors that run over its end

_cubic_weights = compiled(cubic_weights)


@compiled
def _weighted(values: Floats, start: int, step: int, weights: Any) -> Any:
    near = weights[0] * load(values, start) + weights[1] * load(values, start + step)
    return near + weights[2] * load(values, start + 2 * step) + weights[3] * load(values, start + 3 * step)


@compiled
def _read_cell(image: Floats, x: float, y: float, patch: Floats, lines: Floats) -> None:
    """Leaves the cell whose corner is at (x, y) in `lines`, from the second vector of each on."""
    height, width, values = image.shape
    x, y = min(max(x, -READ_PX), width + 1.0), min(max(y, -READ_PX), height + 1.0)
    left, top = int(np.floor(x)) - 1, int(np.floor(y)) - 1
    across, down = _cubic_weights(x - left - 1), _cubic_weights(y - top - 1)
    inside = min(left, top) >= 0 and left + READ_PX <= width and top + READ_PX < height - 1
    for row in range(READ_PX):
        if inside:
            start = ((top + row) * width + left) * values
            for at in range(0, CELL_PX * values, LANES):
                store(lines, row * LINE + LANES + at, _weighted(image, start + at, values, across))
            continue
        for column in range(READ_PX):
            line, pixel = min(max(top + row, 0), height - 1), min(max(left + column, 0), width - 1)
            for value in range(values):
                patch[column * values + value] = image[line, pixel, value]
        for at in range(0, CELL_PX * values, LANES):
            store(lines, row * LINE + LANES + at, _weighted(patch, at, values, across))
    for row in range(CELL_PX):
        for at in range(row * LINE + LANES, row * LINE + LANES + CELL_PX * values, LANES):
            store(lines, at, _weighted(lines, at, LINE, down))


@compiled
def _add_cell(lines: Floats, weights: Floats, turn: Any, parts: Floats, values: int, total: Floats) -> None:
    """`parts` marks the S0, S1 and S2 of a row, then each block. S1's partner follows it, and S2's precedes it."""
    cos, sin = np.cos(turn), np.sin(turn)
    for at in range(0, CELL_PX * values, LANES):
        is_s1, is_s2 = load(parts, LINE + at), load(parts, 2 * LINE + at)
        own, following, preceding = load(parts, at) + cos * (is_s1 + is_s2), -sin * is_s1, sin * is_s2
        for block_row in range(SIDE):
            weight = spread(0)
            for block in range(SIDE):
                weight = weight + weights[block_row * SIDE + block] * load(parts, (3 + block) * LINE + at)
            for row in range(block_row * BLOCK_PX, (block_row + 1) * BLOCK_PX):
                start = row * LINE + LANES + at
                turned = own * load(lines, start) + following * load(lines, start + 1)
                turned = turned + preceding * load(lines, start - 1)
                store(total, row * LINE + at, load(total, row * LINE + at) + weight * turned)


@compiled
def _render(frames: tuple[Floats, ...], steering: Floats, time: float, parts: Floats, out: Floats, band: Any) -> None:
    width, values = out.shape[1:]
    patch, lines = np.zeros(2 * LINE, F), np.zeros((READ_PX + 1, LINE), F)
    total, strip = np.zeros((CELL_PX, LINE), F), np.empty((CELL_PX, width * values + LANES), F)
    for row in range(band[0], band[1]):
        for column in range(steering.shape[1]):
            for path in steering[row, column]:
                for side in range(2):
                    weights, reach = path[WEIGHTS + side * BLOCKS : WEIGHTS + (side + 1) * BLOCKS], side - time
                    if weights.sum() > 0:
                        x, y = CELL_PX * column + reach * path[0], CELL_PX * row + reach * path[1]
                        _read_cell(frames[side], x, y, patch, lines)
                        _add_cell(lines, weights, F(-reach * path[TURN]), parts, values, total)
            for line in range(CELL_PX):
                for at in range(0, CELL_PX * values, LANES):
                    store(strip, line * strip.shape[1] + column * CELL_PX * values + at, load(total, line * LINE + at))
                    store(total, line * LINE + at, spread(0))
        for line in range(CELL_PX):
            target, source = out[CELL_PX * row + line].reshape(-1), strip[line]
            for at in range(len(target)):
                target[at] = source[at]


def render(first: Floats, second: Floats, steering: Floats, time: float) -> Floats:
    """The frame at `time` between two (H, W, colour, 3) frames of whole cells."""
    shape = (*first.shape[:2], first[0, 0].size)
    frames, out = tuple(np.ascontiguousarray(frame).reshape(shape) for frame in (first, second)), empty(shape)
    at = np.arange(LINE)
    parts = np.vstack([at % 3 == np.arange(3)[:, None], at // (BLOCK_PX * shape[2]) == np.arange(SIDE)[:, None]])
    arguments = frames, np.ascontiguousarray(steering), float(time), parts.astype(F), out
    in_bands(lambda *band: _render(*arguments, band), len(steering), out.size)
    return out.reshape(first.shape)
