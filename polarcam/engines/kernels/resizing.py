"""Enlarges and shrinks Stokes values, each in one pass over memory. `magnify` equals that of `models.live`."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.memory import empty
from polarcam.core.vectors import LANES, load, spread, store
from polarcam.engines.engine import Job
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.resampling import SHADING_SCALE, area_taps, cubic_taps, shading_coordinates
from polarcam.polarimetry.stokes import Floats

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones


@compiled
def _gain_row(shading: Any, row: int, summed: Floats, gain: Floats) -> None:
    values, (columns, across), (rows, down) = shading
    side = TILE * SHADING_SCALE
    summed[:] = 0
    for tap in range(4):
        source, start = values[rows[row, tap] // side], rows[row, tap] % side * side
        weight = down[row, tap]
        for tile in range(len(source)):
            for at in range(side):
                summed[U(tile * side + at)] += weight * source[tile, U(start + at)]
    for x in range(len(gain)):
        total = F(1)
        for tap in range(4):
            total += across[x, tap] * summed[U(columns[x, tap])]
        gain[x] = total


@compiled
def _resize(stokes: Floats, rows: Any, columns: Any, shading: Any, out: Floats, band: Any) -> None:
    """`rows` and `columns` are (outputs, taps) indices and weights. Each pixel's vector runs over into the next."""
    (width, values), (sources, shares) = stokes.shape[1:], columns
    between_rows, line = np.zeros(width * values + LANES, F), np.empty(out[0].size + LANES, F)
    gain, summed = np.ones(out.shape[1], F), np.empty(SHADING_SCALE * width, F)
    for row in range(band[0], band[1]):
        if shading is not None:
            _gain_row(shading, row, summed, gain)
        between_rows[:] = 0
        for tap in range(rows[0].shape[1]):
            source, weight = stokes[rows[0][row, tap]].reshape(-1), rows[1][row, tap]
            for at in range(len(source)):
                between_rows[at] += weight * source[at]
        for x in range(len(gain)):
            total = spread(0)
            for tap in range(sources.shape[1]):
                total = total + shares[x, tap] * load(between_rows, sources[x, tap] * values)
            store(line, x * values, gain[x] * total)
        target = out[row].reshape(-1)
        for at in range(len(target)):
            target[at] = line[at]


def _resized(stokes: Floats, rows: Any, columns: Any, shading: Any = None) -> Floats:
    pixels = np.ascontiguousarray(stokes).reshape(*stokes.shape[:2], -1)
    out = empty((len(rows[0]), len(columns[0]), pixels.shape[2]))
    in_bands(lambda *band: _resize(pixels, rows, columns, shading, out, band), len(out), max(out.size, pixels.size))
    return out.reshape(*out.shape[:2], -1, 3)


def magnify(stokes: Floats, x: Floats, y: Floats, shading: Floats, x_weights: Floats, y_weights: Floats) -> Floats:
    height, width = stokes.shape[:2]
    shading_rows, shading_columns = (
        cubic_taps(shading_coordinates(at), SHADING_SCALE * length)[0] for at, length in ((y, height), (x, width))
    )
    plan = shading, (shading_columns, x_weights), (shading_rows, y_weights)
    return _resized(stokes, cubic_taps(y, height), cubic_taps(x, width), plan)


def to_output(stokes: Floats, job: Job) -> Floats:
    """A padded, sensor-size frame at the job's size, with no network: cubic to enlarge, area means to shrink."""
    (height, width), y, x = stokes.shape[:2], job.coordinates(0), job.coordinates(1)
    if job.scale > 1:
        return _resized(stokes, cubic_taps(y, height), cubic_taps(x, width))
    if job.scale < 1:
        return _resized(stokes, area_taps(y, job.scale, height), area_taps(x, job.scale, width))
    top, left = job.phase
    return np.ascontiguousarray(stokes[top : top + len(y), left : left + len(x)])
