"""`definitions.Warp` for the CPU, in one pass over memory. Paths that a cell does not follow cost nothing."""

from functools import cache
from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import Scalar, compiled
from polarcam.core.memory import empty
from polarcam.core.vectors import LANES, larger, load, spread, store
from polarcam.models.motion import rules
from polarcam.models.motion.kernels import is_read
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.resampling import cubic_weights
from polarcam.polarimetry.stokes import Floats

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones
LINE = 7 * LANES  # room for a row of 11 colour pixels, and for a vector that starts at the last
LUMA_SPAN = 2 * (rules.CELL + 3)

_cubic_weights = compiled(cubic_weights)


@compiled
def _taps(place: Scalar, limit: int) -> tuple[int, Any]:
    """The first pixel and the four weights that read at a place."""
    place = min(max(place, F(-LANES)), F(limit + LANES))
    whole = np.floor(place)
    a, b, c, d = _cubic_weights(place - whole)
    return int(whole) - 1, (F(a), F(b), F(c), F(d))


@compiled
def _of_pairs(taps: Any) -> Any:
    """The five weights that give the mean of two neighbouring reads."""
    (a, b, c, d), half = taps, F(0.5)
    return half * a, half * (a + b), half * (b + c), half * (c + d), half * d


@compiled
def _filtered(values: Floats, start: int, step: int, taps: Any) -> Any:
    total = taps[0] * load(values, start)
    for index in range(1, len(taps)):
        total = total + taps[index] * load(values, start + index * step)
    return total


@compiled
def _is_inside(image: Floats, left: int, top: int, span: int) -> bool:
    """The last row is left out, since vectors run over the end of what they read."""
    return min(left, top) >= 0 and left + span <= image.shape[1] and top + span < image.shape[0]


@compiled
def _copy_clamped(image: Floats, left: int, top: int, span: int, patch: Floats) -> None:
    """Copies a square that may reach outside an (H, W, values) image, whose rim is repeated."""
    height, width, values = image.shape
    for row in range(span):
        y = U(min(max(top + row, 0), height - 1))
        for column in range(span):
            x = U(min(max(left + column, 0), width - 1))
            for value in range(values):
                patch[row, column * values + value] = image[y, x, value]


@compiled
def _turn(lines: Floats, values: int, angle: Scalar) -> None:
    cos, sin = np.cos(angle), np.sin(angle)
    for row in range(len(lines)):
        for at in range(0, values, 3):
            s1, s2 = lines[row, U(at + 1)], lines[row, U(at + 2)]
            lines[row, U(at + 1)], lines[row, U(at + 2)] = cos * s1 - sin * s2, sin * s1 + cos * s2


@compiled
def _add_luma(luma: Floats, x: Scalar, y: Scalar, shares: Floats, patch: Floats, lines: Floats, sums: Floats) -> None:
    """Adds a cell's luma, warped at twice the size and at its own, to the even lanes of the (2, CELL, LANES) sums."""
    (left, across), (top, down) = _taps(x, luma.shape[1]), _taps(y, len(luma))
    (fine_left, fine_across), (fine_top, fine_down) = _taps(2 * x, 2 * luma.shape[1]), _taps(2 * y, 2 * len(luma))
    # Far outside the image the two are clamped differently, and every pixel there is the same.
    fine_left, fine_top = min(max(fine_left - 2 * left, 1), 2), min(max(fine_top - 2 * top, 1), 2)
    if _is_inside(luma, 2 * left, 2 * top, LUMA_SPAN):
        for row in range(LUMA_SPAN):
            store(patch, row * LINE, load(luma, (2 * top + row) * luma.shape[1] + 2 * left))
    else:
        _copy_clamped(luma, 2 * left, 2 * top, LUMA_SPAN, patch)
    for row in range(LUMA_SPAN):
        store(patch, row * LINE, load(patch, row * LINE) * load(patch, row * LINE))
    for row in range(rules.CELL):
        store(lines, row * LINE, _filtered(patch, (2 * row + fine_top) * LINE, LINE, _of_pairs(fine_down)))
        pairs = _filtered(patch, 2 * row * LINE, 2 * LINE, down) + _filtered(
            patch, (2 * row + 1) * LINE, 2 * LINE, down
        )
        store(lines, row * LINE + 2 * LANES, pairs * F(0.25))
    for row in range(rules.CELL):
        share, at = load(shares, row * LANES), row * LINE + 2 * LANES
        exact = _filtered(lines, row * LINE + fine_left, 1, _of_pairs(fine_across))
        aliased = _filtered(lines, at, 2, across) + _filtered(lines, at + 1, 2, across)
        store(sums, row * LANES, load(sums, row * LANES) + share * exact)
        store(sums, (rules.CELL + row) * LANES, load(sums, (rules.CELL + row) * LANES) + share * aliased)


@compiled
def _apply_detail_gain(sums: Floats, cell: Floats) -> None:
    """Equals `rules.detail_gain`."""
    floor = spread(rules.LUMA_OFFSET)
    for row in range(rules.CELL):
        gain = larger(load(sums, row * LANES), floor) / larger(load(sums, (rules.CELL + row) * LANES), floor)
        store(sums, row * LANES, gain)
    for row in range(rules.CELL):
        for column in range(rules.CELL):
            at = (row * rules.CELL + column) * LANES
            store(cell, at, load(cell, at) * min(max(sums[0, row, 2 * column], F(0.5)), F(2)))


@cache
def _kernel(source_side: int, side: int) -> Any:
    """Compiles for one pair of sizes, so that the loops over a cell have fixed lengths."""
    size, step = rules.cell_px(side) * side // TILE, source_side // side
    span, per_px = step * size + 3, F(source_side / TILE)

    @compiled
    def warp_cells(frames: Any, lumas: Any, field: Any, origin: Any, out: Floats, band: Any) -> None:
        (paths, weights, time), (height, width, values) = field, out.shape
        first_column, blocks = origin[1] // size, weights.shape[4]
        columns = -(-(origin[1] + width) // size) - first_column
        patch, lines = np.zeros((LUMA_SPAN, LINE), F), np.zeros((size, LINE), F)
        shares, sums = np.zeros((size, LANES), F), np.zeros((2, rules.CELL, LANES), F)
        cell, strip = np.empty((size * size, LANES), F), np.empty((size, columns * size * values + LANES), F)
        for row in range(origin[0] // size + band[0], origin[0] // size + band[1]):
            for column in range(first_column, first_column + columns):
                for at in range(size * size):
                    store(cell, at * LANES, spread(0))
                for at in range(2 * rules.CELL):
                    store(sums, at * LANES, spread(0))
                for path in range(paths.shape[2]):
                    for frame in range(2):
                        if not is_read(weights, row, column, path, frame):
                            continue
                        image, reach = frames[frame], F(frame) - time
                        x = F(step * size * column) + reach * per_px * paths[row, column, path, 0]
                        y = F(step * size * row) + reach * per_px * paths[row, column, path, 1]
                        (left, across), (top, down) = _taps(x, image.shape[1]), _taps(y, len(image))
                        source, start, stride = image.reshape(-1), (top * image.shape[1] + left) * values, image[0].size
                        if not _is_inside(image, left, top, span):
                            _copy_clamped(image, left, top, span, patch)
                            source, start, stride = patch.reshape(-1), 0, LINE
                        for line in range(size):
                            for at in range(0, span * values, LANES):
                                here = start + step * line * stride + at
                                if step == 1:
                                    store(lines, line * LINE + at, _filtered(source, here, stride, down))
                                else:
                                    store(lines, line * LINE + at, _filtered(source, here, stride, _of_pairs(down)))
                        for line in range(size):
                            for pixel in range(size):
                                block_y, block_x = U(line * blocks // size), U(pixel * blocks // size)
                                shares[line, 2 * pixel] = weights[row, column, path, frame, block_y, block_x]
                        if paths[row, column, path, 2]:
                            _turn(lines, span * values, -reach * paths[row, column, path, 2])
                        for line in range(size):
                            for pixel in range(size):
                                here, at = line * LINE + step * pixel * values, (line * size + pixel) * LANES
                                if step == 1:
                                    moved = _filtered(lines, here, values, across)
                                else:
                                    moved = _filtered(lines, here, values, _of_pairs(across))
                                store(cell, at, load(cell, at) + shares[line, 2 * pixel] * moved)
                        if source_side == 1:
                            _add_luma(lumas[frame], x, y, shares, patch, lines, sums)
                if source_side == 1:
                    _apply_detail_gain(sums, cell)
                for line in range(size):
                    for pixel in range(size):
                        at = line * strip.shape[1] + ((column - first_column) * size + pixel) * values
                        store(strip, at, load(cell, (line * size + pixel) * LANES))
            for line in range(max(origin[0] - row * size, 0), min(origin[0] + height - row * size, size)):
                target, made = out[row * size + line - origin[0]].reshape(-1), strip[line, origin[1] % size * values :]
                for at in range(len(target)):
                    target[at] = made[at]

    return warp_cells


def warp(
    source_side: int,
    side: int,
    *,
    first: Floats,
    second: Floats,
    paths: Floats,
    weights: Floats,
    time: Floats,
    rows: Floats,
    columns: Floats,
    first_luma: Floats | None = None,
    second_luma: Floats | None = None,
) -> tuple[Floats]:
    """Equals `definitions.Warp(source_side, side)`."""
    frames = tuple(np.require(each, requirements=["C", "W"]).reshape(*each.shape[1:3], -1) for each in (first, second))
    lumas = tuple(np.ascontiguousarray(each[0, 0, ..., None]) for each in (first_luma, second_luma) if each is not None)
    field = np.ascontiguousarray(paths), np.ascontiguousarray(weights), time[0]
    origin, size = (int(rows[0]), int(columns[0])), rules.cell_px(side) * side // TILE
    kernel, out = _kernel(source_side, side), empty((len(rows), len(columns), frames[0].shape[2]))
    cell_rows = -(-(origin[0] + len(rows)) // size) - origin[0] // size
    in_bands(lambda *band: kernel(frames, lumas or frames, field, origin, out, band), cell_rows, 2 * out.size)
    return (out.reshape(1, len(rows), len(columns), -1, 3),)
