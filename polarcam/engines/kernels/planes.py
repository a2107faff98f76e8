"""Convolutions with few products for each value, such as blurs and shifts, on images that stay in planes."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.polarimetry.stokes import Floats

U = np.uint64  # unsigned indices spare Numba the test for negative ones
AT_ONCE = 4


@compiled
def _filter(pixels: Floats, line: int, strides: Any, places: Any, weights: Floats, out: Floats, band: Any) -> None:
    """`strides` is a tuple, whose length is known when this is compiled. That lets the inner loop vectorize."""
    stride = len(strides)
    for plane in range(len(out)):
        for row in range(band[0], band[1]):
            total, start = out[plane, row], U(row * stride * line)
            total[:] = 0
            for tap in range(0, places.shape[1], AT_ONCE):
                at, by = places[plane, tap:], weights[plane, tap:]
                a, b, c, d = start + at[0], start + at[1], start + at[2], start + at[3]
                by_a, by_b, by_c, by_d = by[0], by[1], by[2], by[3]
                for column in range(len(total)):
                    x = U(column * stride)
                    near = by_a * pixels[a + x] + by_b * pixels[b + x]
                    total[column] += near + by_c * pixels[c + x] + by_d * pixels[d + x]


class PlaneFilter:
    """Takes (outputs, inputs, rows, columns) kernels, and skips their zeros. It pads nothing."""

    def __init__(self, kernels: Floats, shape: tuple[int, int], *, stride: int, dilation: int) -> None:
        flat = kernels.reshape(len(kernels), -1)
        count = -(-np.count_nonzero(flat, axis=1).max() // AT_ONCE) * AT_ONCE
        taps = np.array([np.resize(np.flatnonzero(kernel), count) for kernel in flat])
        repeated = np.arange(count) >= np.count_nonzero(flat, axis=1, keepdims=True)
        self._weights = np.where(repeated, 0, np.take_along_axis(flat, taps, 1)).astype(np.float32)
        plane, y, x = np.unravel_index(taps, kernels.shape[1:])
        self._places = ((plane * shape[0] + y * dilation) * shape[1] + x * dilation).astype(U)
        self._strides = (0,) * stride

    def __call__(self, out: Floats, images: Floats) -> None:
        def work(*band: int) -> None:
            for image, own in zip(images, out, strict=True):
                _filter(image.reshape(-1), image.shape[2], self._strides, self._places, self._weights, own, band)

        in_bands(work, out.shape[2], out.size * self._places.shape[1] // AT_ONCE)
