"""3 x 3 convolutions with a quarter of the products: F(4 x 4, 3 x 3) of Lavin and Gray (2016)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.vectors import (
    LANES,
    PRODUCT_ROWS,
    in_panels,
    larger,
    largest,
    load,
    load_six,
    magnitude,
    prefetch,
    product,
    spread,
    store,
    store_six,
)
from polarcam.engines.kernels.integers import LARGEST_VALUE, in_rounded_panels, rounded_product, store_rounded
from polarcam.polarimetry.stokes import Floats

F = np.float32
SIDE, POINTS = 4, 6
BATCH = 2 * PRODUCT_ROWS  # patches whose spectra stay in the cache together
# The polynomials are taken at 0, NEAR, -NEAR, FAR, -FAR and infinity. These magnify rounding half as much as 1 and 2.
NEAR, FAR = 0.5**0.5, 2**0.5
MOST_GAIN = (1 + NEAR) * (1 + FAR**2)  # of `_forward`

Spectra = tuple[NDArray[Any], Floats | None]
"""Panels of floats, or of integers with their units."""


def kernel_spectra(kernels: Floats, *, rounded: bool) -> Spectra:
    """For (outputs, inputs, 3, 3) kernels. Both counts must be multiples of LANES."""
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    lagrange = (points[:, None] - points + np.eye(len(points))).prod(axis=1, keepdims=True)
    at_points = np.vstack([np.vander(points, 3, increasing=True) / lagrange, [0, 0, 1]])
    spectra = np.einsum("ay,oiyx,bx->abio", at_points, kernels.astype(float), at_points)
    spectra = spectra.reshape(POINTS**2, *spectra.shape[2:])
    return in_rounded_panels(spectra) if rounded else (in_panels(spectra.astype(F)), None)


@compiled
def _forward(values: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d, e, f = values
    even, odd, far_even, far_odd = e - FAR**2 * c, d - FAR**2 * b, e - NEAR**2 * c, d - NEAR**2 * b
    middle = even + NEAR * odd, even - NEAR * odd, far_even + FAR * far_odd, far_even - FAR * far_odd
    return (a + e - (NEAR**2 + FAR**2) * c, *middle, b + f - (NEAR**2 + FAR**2) * d)


@compiled
def _backward(values: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d, e, f = values
    even, odd, far_even, far_odd = b + c, b - c, d + e, d - e
    middle = NEAR * odd + FAR * far_odd, NEAR**2 * even + FAR**2 * far_even
    return (a + even + far_even, *middle, f + NEAR**3 * odd + FAR**3 * far_odd)


@compiled
def _analyse_rows(image: Floats, place: Any, extended: bool, patch: Floats) -> Any:
    """Gives the largest magnitude that it leaves in `patch`."""
    (height, width, channels), (top, left, step) = image.shape, place
    inside = min(top, left) >= 0 and top + 5 * step < height and left + 5 * step < width
    peak = spread(1e-20)
    for row in range(POINTS):
        y = top + row * step
        for channel in range(0, channels, LANES):
            line = (POINTS * channel + row * LANES) * POINTS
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
            a, b, c, d, e, f = values = _forward(values)
            store_six(patch, line, LANES, values)
            first, second = larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))
            peak = larger(peak, larger(larger(first, second), larger(magnitude(e), magnitude(f))))
    return largest(peak)


@compiled
def _analyse_columns(patch: Floats, channels: int, gain: Any, spectra: Any, start: int) -> None:
    """With a `gain`, it rounds."""
    line = spectra.shape[1]
    for channel in range(0, channels, LANES):
        for column in range(POINTS):
            values = _forward(load_six(patch, POINTS**2 * channel + column * LANES, POINTS * LANES))
            if gain is None:
                store_six(spectra, column * line + start + channel, POINTS * line, values)
            else:
                for row in range(POINTS):
                    store_rounded(spectra, (row * POINTS + column) * line + (start + channel) // 2, gain * values[row])


@compiled
def _synthesise(spectra: Floats, start: int, patch: Floats, place: Any, finish: Any, added: Any, out: Floats) -> None:
    (height, width, channels), (top, left, step), (unit, floor) = out.shape, place, finish
    for channel in range(0, channels, LANES):
        for column in range(POINTS):
            at = column * spectra.shape[1] + start + channel
            values = _backward(load_six(spectra, at, POINTS * spectra.shape[1]))
            for row in range(SIDE):
                store(patch, (row * POINTS + column) * LANES, values[row])
        for row in range(min(SIDE, (height - top + step - 1) // step)):
            values = _backward(load_six(patch, row * POINTS * LANES, LANES))
            for column in range(SIDE):
                if left + column * step < width:
                    at = ((top + row * step) * width + left + column * step) * channels + channel
                    value = larger(unit * values[column], spread(floor))
                    store(out, at, value + load(added, at) if len(added) else value)


@compiled
def _prefetch_share(image: Floats, y: int, x: int, share: int, shares: int) -> None:
    """Of a line as long as a batch's patches."""
    length = BATCH * SIDE * image.shape[2] // shares
    start = (y * image.shape[1] + x) * image.shape[2] + share * length
    for at in range(start, start + length, LANES):
        prefetch(image, at)


@compiled
def _convolve(image: Floats, kernels: Any, units: Any, settings: Any, added: Any, out: Floats, band: Any) -> None:
    (width, inputs), outputs, (step, extended, floor) = image.shape[1:], out.shape[2], settings
    patch, depth, patch_units = np.empty(POINTS**2 * inputs, F), kernels.shape[2], np.ones(BATCH, F)
    # One more vector in each row keeps the rows out of each other's cache sets.
    before = np.zeros((POINTS**2, BATCH * depth + LANES), kernels.dtype)
    after = np.empty((POINTS**2, BATCH * outputs + LANES), F)
    columns, places = step * -(-width // (SIDE * step)), np.empty((BATCH, 2), np.int64)
    for first in range(band[0] * columns, band[1] * columns, BATCH):
        count = min(BATCH, band[1] * columns - first)
        for index in range(count):
            row, column = divmod(first + index, columns)
            top, left = (row - row % step) * SIDE + row % step, (column - column % step) * SIDE + column % step
            places[index, 0], places[index, 1] = top, left
            peak = _analyse_rows(image, (top - step, left - step, step), extended, patch)
            if units is None:
                _analyse_columns(patch, inputs, None, before, index * inputs)
            else:
                patch_units[index] = peak * F(MOST_GAIN / LARGEST_VALUE)
                _analyse_columns(patch, inputs, F(1) / patch_units[index], before, index * inputs)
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
                    source, panel = (point * before.shape[1] + index * depth, depth), point * outputs + output
                    if units is None:
                        sums = product(before, source, kernels, panel * depth, depth)
                    else:
                        sums = rounded_product(before, source, kernels, panel * depth, depth, load(units, panel))
                    store_six(after, point * after.shape[1] + index * outputs + output, outputs, sums)
        for index in range(count):
            place = places[index, 0], places[index, 1], step
            _synthesise(after, index * outputs, patch, place, (patch_units[index], floor), added, out)


def convolve(
    out: Floats,
    image: Floats,
    added: Floats | None = None,
    *,
    spectra: Spectra,
    dilation: int,
    extended: bool,
    relu: bool,
) -> None:
    """Fills `out` from a (rows, columns, channels) image. Around that are zeros, unless its rim is `extended`."""
    rows, settings = dilation * -(-len(image) // (SIDE * dilation)), (dilation, extended, 0.0 if relu else -np.inf)
    arguments = image, *spectra, settings, out[:0] if added is None else added, out
    in_bands(lambda *band: _convolve(*arguments, band), rows, 8 * out.size)
