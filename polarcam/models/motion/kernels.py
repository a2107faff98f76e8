"""The CPU's forms of `Guide`, `Stillness`, `Blend` and `WarpFlags` in `definitions.py`."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.core.bands import in_bands
from polarcam.core.compiled import Scalar, compiled, for_kernels, inlined
from polarcam.core.memory import empty
from polarcam.models.motion import rules
from polarcam.models.motion.flow_kernel import halved
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import Floats

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones
LUMA_ROWS = len(rules.LUMA_TAPS)


@inlined
def _reflected(index: int, length: int) -> int:
    return min(abs(index), 2 * length - 2 - index)


@compiled
def _luma(mosaic: NDArray[Any], black: Scalar, scale: Scalar, luma: Floats, band: Any) -> None:
    height, width = luma.shape
    outer, inner, centre = F(rules.LUMA_TAPS[0]), F(rules.LUMA_TAPS[1]), F(rules.LUMA_TAPS[2])
    blocks, line = np.empty((LUMA_ROWS, width), F), np.empty(width + 4, F)
    for row in range(band[0] - 4, band[1]):
        top, target = 2 * _reflected(row + 2, height), blocks[(row + 2) % LUMA_ROWS]
        upper, lower = mosaic[top], mosaic[top + 1]
        for x in range(width):
            target[x] = F(upper[U(2 * x)]) + F(upper[U(2 * x + 1)]) + F(lower[U(2 * x)]) + F(lower[U(2 * x + 1)])
        if row < band[0]:
            continue
        a, b, c = blocks[(row - 2) % LUMA_ROWS], blocks[(row - 1) % LUMA_ROWS], blocks[row % LUMA_ROWS]
        d, out = blocks[(row + 1) % LUMA_ROWS], luma[row]
        for x in range(width):
            line[U(x + 2)] = outer * (a[x] + target[x]) + inner * (b[x] + d[x]) + centre * c[x]
        line[0], line[1], line[width + 2], line[width + 3] = line[4], line[3], line[width], line[width - 1]
        for x in range(width):
            value = outer * (line[x] + line[U(x + 4)]) + inner * (line[U(x + 1)] + line[U(x + 3)])
            value = ((value + centre * line[U(x + 2)]) * F(0.25) - black) * scale
            out[x] = np.sqrt(max(value, F(0)) + F(rules.LUMA_OFFSET))


@compiled
def _tile_sums(mosaic: NDArray[Any], black: Scalar, scale: Scalar, sums: Floats, band: Any) -> None:
    even, odd = np.empty(mosaic.shape[1], F), np.empty(mosaic.shape[1], F)
    for row in range(band[0], band[1]):
        a, b, c, d = mosaic[4 * row], mosaic[4 * row + 1], mosaic[4 * row + 2], mosaic[4 * row + 3]
        for x in range(len(even)):
            even[x], odd[x] = (F(a[x]) + F(c[x]) - F(2) * black) * scale, (F(b[x]) + F(d[x]) - F(2) * black) * scale
        for index in range(len(sums)):
            weights, out = rules.TILE_SUMS[index], sums[index, row]
            p, q, r, s = weights[0, 0], weights[0, 1], weights[1, 0], weights[1, 1]
            for x in range(len(out)):
                upper = p * (even[U(4 * x)] + even[U(4 * x + 2)]) + q * (even[U(4 * x + 1)] + even[U(4 * x + 3)])
                out[x] = upper + r * (odd[U(4 * x)] + odd[U(4 * x + 2)]) + s * (odd[U(4 * x + 1)] + odd[U(4 * x + 3)])


def guide(mosaic: NDArray[Any], levels: Floats) -> tuple[Floats, ...]:
    """Also takes a mosaic of raw counts."""
    arguments = for_kernels(mosaic[0, 0]), levels[0], 1 / (levels[1] - levels[0])
    rows, columns = np.floor_divide(mosaic.shape[2:], TILE)
    luma, sums = empty((2 * rows, 2 * columns)), empty((len(rules.TILE_SUMS), rows, columns))

    def work(start: int, stop: int) -> None:
        _luma(*arguments, luma, (2 * start, 2 * stop))
        _tile_sums(*arguments, sums, (start, stop))

    in_bands(work, rows, mosaic.size)
    return luma[None, None], halved(luma)[None, None], sums[None]


@compiled
def _powers(first: Floats, second: Floats, tiles: int) -> Floats:
    """(2, rows, columns): each cell's sum of the squared change, in the signal and in the noise."""
    height, width = first.shape[1:]
    powers = np.empty((2, -(-height // tiles), -(-width // tiles)), F)
    lines = np.empty((2, powers.shape[2] * tiles), F)
    for row in range(powers.shape[1]):
        lines[:] = 0
        for index in range(len(first)):
            line, weight = (lines[0], F(1 / 3)) if index < 3 else (lines[1], F(1))
            for y in range(row * tiles, min((row + 1) * tiles, height)):
                before, after = first[index, y], second[index, y]
                for x in range(width):
                    line[x] += weight * (after[x] - before[x]) ** 2
        for index in range(2):
            for column in range(powers.shape[2]):
                power = F(0)
                for x in range(column * tiles, (column + 1) * tiles):
                    power += lines[index, U(x)]
                powers[index, row, column] = power / tiles**2
    return powers


def stillness(cell_px: int, first: Floats, second: Floats) -> tuple[Floats]:
    taps = np.array(rules.STILLNESS_TAPS[cell_px], F)
    powers = _powers(np.ascontiguousarray(first[0]), np.ascontiguousarray(second[0]), cell_px // TILE)
    signal, noise = (cv2.sepFilter2D(each, -1, taps, taps, borderType=cv2.BORDER_REPLICATE) for each in powers)
    return (rules.stillness(signal, noise)[None, None],)


def blend(cell_px: int, velocity: Floats, still: Floats, cut: Floats, size: Floats, time: Floats) -> tuple[Floats, ...]:
    start = cell_px * np.indices(velocity.shape[2:], F)[::-1]
    room = (size[:, None, None] - cell_px - start).clip(0)
    back, ahead = (
        np.maximum(-start - shift, shift - room).clip(0).sum(axis=0)
        for shift in (-time * velocity[0], (1 - time) * velocity[0])
    )
    held = np.maximum(still[0, 0], cut)
    share = (1 - held) * rules.second_share(time, back, ahead) + held * (time > 0.5)
    paths = np.stack([*((1 - held) * velocity[0]), np.zeros_like(held)], axis=-1)
    return paths[:, :, None], np.stack([1 - share, share], axis=-1)[:, :, None, :, None, None]


@inlined
def is_read(weights: Floats, row: Any, column: Any, path: int, frame: int) -> bool:
    """Whether any block of a cell reads this frame along this path."""
    most = F(0)
    for y in range(weights.shape[4]):
        for x in range(weights.shape[5]):
            most = max(most, weights[row, column, path, frame, y, x])
    return bool(most > rules.LEAST_WEIGHT)


@compiled
def _warp_flags(frames: Any, paths: Floats, weights: Floats, time: Scalar, tiles: int, out: NDArray[Any]) -> None:
    height, width, colors = out.shape
    for frame in range(2):
        flags, reach = frames[frame], (F(frame) - time) / F(TILE)
        for row, column, path in np.ndindex(paths.shape[:3]):
            if not is_read(weights, row, column, path, frame):
                continue
            right = int(np.floor(paths[row, column, path, 0] * reach + F(0.5)))
            down = int(np.floor(paths[row, column, path, 1] * reach + F(0.5)))
            for y in range(row * tiles, min((row + 1) * tiles, height)):
                from_y = U(min(max(y + down, 0), height - 1))
                for x in range(column * tiles, min((column + 1) * tiles, width)):
                    from_x = U(min(max(x + right, 0), width - 1))
                    for color in range(colors):
                        out[U(y), U(x), color] |= flags[from_y, from_x, color]


def warp_flags(
    cell_px: int, first: NDArray[Any], second: NDArray[Any], paths: Floats, weights: Floats, time: Floats
) -> tuple[NDArray[Any]]:
    out = np.zeros(first.shape, np.uint8)
    if first.any() or second.any():
        frames = tuple(np.require(each[0], requirements=["C", "W"]) for each in (first, second))
        _warp_flags(
            frames, np.ascontiguousarray(paths), np.ascontiguousarray(weights), time[0], cell_px // TILE, out[0]
        )
    return (out,)
