"""3 x 3 convolutions with a quarter of the products: F(4 x 4, 3 x 3) of Lavin and Gray (2016)."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.stokes import Floats
from polarcam.engines.kernels.vectors import (
    LANES,
    PRODUCT_ROWS,
    in_panels,
    larger,
    load,
    load_six,
    multiply,
    prefetch,
    spread,
    store,
    store_six,
)

SIDE, POINTS = 4, 6
BATCH = 2 * PRODUCT_ROWS  # patches whose spectra stay in the cache together
# The kernel's polynomial at 0, 1, -1, 2, -2 and infinity, with the factors of Lagrange's interpolation.
_AT_POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def kernel_spectra(kernels: Floats) -> Floats:
    """For (outputs, inputs, 3, 3) kernels. Both counts must be multiples of LANES."""
    spectra = np.einsum("ay,oiyx,bx->abio", _AT_POINTS, kernels.astype(float), _AT_POINTS)
    return in_panels(spectra.reshape(POINTS**2, *spectra.shape[2:]))


@compiled
def _forward(values: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d, e, f = values
    even, odd, far_even, far_odd = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return 4 * a - 5 * c + e, even + odd, even - odd, far_even + far_odd, far_even - far_odd, 4 * b - 5 * d + f


@compiled
def _backward(values: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d, e, f = values
    even, odd, far_even, far_odd = b + c, b - c, d + e, d - e
    return a + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + f


@compiled
def _analyse(image: Floats, place: Any, extended: bool, patch: Floats, spectra: Floats, start: int) -> None:
    (height, width, channels), (top, left, step) = image.shape, place
    inside = min(top, left) >= 0 and top + 5 * step < height and left + 5 * step < width
    for channel in range(0, channels, LANES):
        for row in range(POINTS):
            y, line = top + row * step, row * POINTS * LANES
            if inside:
                values = load_six(image, (y * width + left) * channels + channel, step * channels)
            else:
                for column in range(POINTS):
                    x = left + column * step
                    seen = extended or (0 <= y < height and 0 <= x < width)
                    nearest = min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)
                    value = load(image, nearest * channels + channel) if seen else spread(0)
                    store(patch, line + column * LANES, value)
                values = load_six(patch, line, LANES)
            store_six(patch, line, LANES, _forward(values))
        for column in range(POINTS):
            values = _forward(load_six(patch, column * LANES, POINTS * LANES))
            store_six(spectra, column * spectra.shape[1] + start + channel, POINTS * spectra.shape[1], values)


@compiled
def _synthesise(spectra: Floats, start: int, patch: Floats, place: Any, floor: float, added: Any, out: Floats) -> None:
    (height, width, channels), (top, left, step) = out.shape, place
    for channel in range(0, channels, LANES):
        for column in range(POINTS):
            at = column * spectra.shape[1] + start + channel
            a, b, c, d = _backward(load_six(spectra, at, POINTS * spectra.shape[1]))
            store_six(patch, column * LANES, POINTS * LANES, (a, b, c, d, d, d))
        for row in range(min(SIDE, (height - top + step - 1) // step)):
            values = _backward(load_six(patch, row * POINTS * LANES, LANES))
            for column in range(SIDE):
                if left + column * step < width:
                    at = ((top + row * step) * width + left + column * step) * channels + channel
                    value = larger(values[column], spread(floor))
                    store(out, at, value + load(added, at) if len(added) else value)


@compiled
def _prefetch_share(image: Floats, y: int, x: int, share: int, shares: int) -> None:
    """Of a line as long as a batch's patches."""
    length = BATCH * SIDE * image.shape[2] // shares
    start = (y * image.shape[1] + x) * image.shape[2] + share * length
    for at in range(start, start + length, LANES):
        prefetch(image, at)


@compiled
def _convolve(image: Floats, kernels: Floats, settings: Any, added: Any, out: Floats, band: Any) -> None:
    (width, inputs), outputs, (step, extended, floor) = image.shape[1:], out.shape[2], settings
    patch = np.empty(POINTS**2 * LANES, np.float32)
    # One more vector in each row keeps the rows out of each other's cache sets.
    before = np.zeros((POINTS**2, BATCH * inputs + LANES), np.float32)
    after = np.empty((POINTS**2, BATCH * outputs + LANES), np.float32)
    columns, places = step * -(-width // (SIDE * step)), np.empty((BATCH, 2), np.int64)
    for first in range(band[0] * columns, band[1] * columns, BATCH):
        count = min(BATCH, band[1] * columns - first)
        for index in range(count):
            row, column = divmod(first + index, columns)
            top, left = (row - row % step) * SIDE + row % step, (column - column % step) * SIDE + column % step
            places[index, 0], places[index, 1] = top, left
            _analyse(image, (top - step, left - step, step), extended, patch, before, index * inputs)
        for point in range(POINTS**2):
            line, shares = point // POINTS, POINTS * outputs // LANES
            for output in range(0, outputs, LANES):
                # The transforms would wait for memory, so what they need next comes during the products.
                y, x, share = places[0, 0] + line * step, places[0, 1], (point * outputs + output) // LANES % shares
                _prefetch_share(image, y - step, x + BATCH * SIDE, share, shares)
                if line < SIDE:
                    _prefetch_share(out, y, x, share, shares)
                    if len(added):
                        _prefetch_share(added, y, x, share, shares)
                for index in range(0, count, PRODUCT_ROWS):
                    source = point * before.shape[1] + index * inputs, inputs
                    target = point * after.shape[1] + index * outputs + output, outputs
                    multiply(before, source, kernels, (point * outputs + output) * inputs, inputs, after, target)
        for index in range(count):
            _synthesise(after, index * outputs, patch, (places[index, 0], places[index, 1], step), floor, added, out)


def convolve(
    out: Floats,
    image: Floats,
    added: Floats | None = None,
    *,
    spectra: Floats,
    dilation: int,
    extended: bool,
    relu: bool,
) -> None:
    """Fills `out` from a (rows, columns, channels) image. Around that are zeros, unless its rim is `extended`."""
    rows, settings = dilation * -(-len(image) // (SIDE * dilation)), (dilation, extended, 0.0 if relu else -np.inf)
    arguments = image, spectra, settings, out[:0] if added is None else added, out
    in_bands(lambda *band: _convolve(*arguments, band), rows, 8 * out.size)
