"""Enlarges or shrinks Stokes values on the CPU, in one pass over memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.memory import empty
from polarcam.core.vectors import LANES, load, spread, store
from polarcam.polarimetry.stokes import Floats

Taps = tuple[NDArray[np.int64], Floats]
"""(outputs, taps) indices and weights along one axis."""


@compiled
def _resample(stokes: Floats, rows: Taps, columns: Taps, out: Floats, band: Any) -> None:
    """Each pixel is one vector, which runs over into the next pixel."""
    (width, values), (sources, weights) = stokes.shape[1:], columns
    between_rows, line = np.zeros(width * values + LANES, np.float32), np.empty(out[0].size + LANES, np.float32)
    for row in range(band[0], band[1]):
        between_rows[:] = 0
        for tap in range(rows[0].shape[1]):
            source, weight = stokes[rows[0][row, tap]].reshape(-1), rows[1][row, tap]
            for at in range(len(source)):
                between_rows[at] += weight * source[at]
        for x in range(out.shape[1]):
            total = spread(0)
            for tap in range(sources.shape[1]):
                total = total + weights[x, tap] * load(between_rows, sources[x, tap] * values)
            store(line, x * values, total)
        target = out[row].reshape(-1)
        for at in range(len(target)):
            target[at] = line[at]


def resample(stokes: Floats, rows: Taps, columns: Taps) -> Floats:
    """Filters (H, W, colour, 3) values along each axis, by `cubic_taps` or `area_taps`."""
    pixels = np.ascontiguousarray(stokes).reshape(*stokes.shape[:2], -1)
    out = empty((len(rows[0]), len(columns[0]), pixels.shape[2]))
    in_bands(lambda *band: _resample(pixels, rows, columns, out, band), len(out), max(out.size, pixels.size))
    return out.reshape(*out.shape[:2], -1, 3)
