"""`models.live.matching.read_at` without a grid. A cell's points lie whole pixels apart, so they share weights."""

import math
from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.vectors import LANES, lane, load
from polarcam.polarimetry.stokes import Floats

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones


@compiled
def _bilinear(a: Any, b: Any, c: Any, d: Any, right: Any, low: Any) -> Any:
    upper = a + right * (b - a)
    return upper + low * (c + right * (d - c) - upper)


@compiled
def _at_rim(plane: Floats, x: Any, y: Any) -> Any:
    height, width = plane.shape
    x, y = min(max(x, F(0)), F(width - 1)), min(max(y, F(0)), F(height - 1))
    left, top = min(max(int(x), 0), width - 2), min(max(int(y), 0), height - 2)
    a, b, c, d = plane[top, left], plane[top, left + 1], plane[top + 1, left], plane[top + 1, left + 1]
    return _bilinear(a, b, c, d, x - F(left), y - F(top))


@compiled
def _in_pixels(centres: Floats, length: int, cell: int, first: float, corners: Any, fractions: Floats) -> None:
    """Of each cell's `first` point. Beyond a cell outside the image, all points read its rim anyway."""
    for index in range(len(centres)):
        place = min(max((centres[index] + F(1)) * F(length / 2) + F(first), F(-cell)), F(length))
        corners[index], fractions[index] = np.floor(place), place - np.floor(place)


@compiled
def _read(image: Floats, centres: Floats, sides: Any, steps: Any, out: Floats, band: Any) -> None:
    """`sides` and `steps` are tuples, whose lengths are known when this is compiled. That unrolls the inner loops."""
    (channels, height, width), (shifts, _, rows, columns) = image.shape, centres.shape
    side, step = len(sides), len(steps)
    points, plane = out.reshape(-1), U(rows * columns)
    (lefts, tops), (rights, lows) = np.empty((2, columns), np.int32), np.empty((2, columns), F)
    span = (side - 1) * step + 1
    last_corner = image.size - span * width - LANES - 1  # vectors must not run over the end
    for row in range(band[0], band[1]):
        for shift in range(shifts):
            _in_pixels(centres[shift, 0, row], width, side * step, -span / 2, lefts, rights)
            _in_pixels(centres[shift, 1, row], height, side * step, -span / 2, tops, lows)
            for channel in range(channels):
                start = ((channel * shifts + shift) * side * side * rows + row) * columns
                for column in range(columns):
                    left, top, right, low = lefts[column], tops[column], rights[column], lows[column]
                    corner, target = (channel * height + top) * width + left, U(start + column)
                    if 0 <= left < width - span and 0 <= top < height - span and corner <= last_corner:
                        for line in range(side):
                            at = corner + line * step * width
                            a, b = load(image, at), load(image, at + 1)
                            values = _bilinear(a, b, load(image, at + width), load(image, at + width + 1), right, low)
                            for point in range(side):
                                points[target + U(line * side + point) * plane] = lane(values, point * step)
                    else:
                        for point in range(side * side):
                            x, y = F(left + point % side * step) + right, F(top + point // side * step) + low
                            points[target + U(point) * plane] = _at_rim(image[channel], x, y)


def read_cells(out: Floats, images: Floats, centres: Floats) -> None:
    """Fills (N, channels, shifts, points, rows, columns) around (N, shifts, 2, rows, columns) places from -1 to 1."""
    side, cell = math.isqrt(out.shape[3]), images.shape[3] // out.shape[5]

    def work(*band: int) -> None:
        for image, own_centres, own_out in zip(images, centres, out, strict=True):
            _read(image, own_centres, (0,) * side, (0,) * (cell // side), own_out, band)

    in_bands(work, out.shape[4], 4 * out.size)
