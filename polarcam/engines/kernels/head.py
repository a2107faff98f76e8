"""The encoder's `Head` in one pass over memory."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.vectors import LANES, PRODUCT_ROWS, load, load_spread, store, store_six
from polarcam.engines.kernels.integers import LARGEST_VALUE, in_rounded_panels, rounded_product, store_rounded
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import COMPONENTS, Floats

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones
assert LANES == TILE * TILE, "a vector holds one value for each pixel of a tile"


@compiled
def _correct_tile(
    products: Floats, start: int, unit: float, scale: float, biases: Floats, local: Floats, change: Floats
) -> None:
    """From `start`: the parts to add, the shading, the patterns, then the patterns' amounts."""
    patterns, level = len(biases) // COMPONENTS, unit * local[COMPONENTS]
    shading = unit * load(products, start + COMPONENTS * LANES)
    first_pattern = start + (COMPONENTS + 1) * LANES
    first_amount = first_pattern + patterns * LANES
    for part in range(COMPONENTS):
        added = load(products, start + part * LANES)
        for index in range(patterns):
            at = index * COMPONENTS + part
            amount = load_spread(products, first_amount + at) * scale + load_spread(biases, at)
            added = added + amount * load(products, first_pattern + index * LANES)
        store(change, part * LANES, added * level + shading * local[part])


@compiled
def _correct(features: Floats, local: Floats, layers: Any, stokes: Floats, gates: Floats, band: Any) -> None:
    (tiles, width), (weights, units, biases, first_gate) = features.shape[1:], layers
    step, depth = len(weights) * LANES, weights.shape[1]
    products, change = np.empty((PRODUCT_ROWS, step), F), np.empty((COMPONENTS, LANES), F)
    rounded, lengths = np.empty((PRODUCT_ROWS, depth), np.int32), np.empty(PRODUCT_ROWS, F)
    padded = np.zeros(2 * depth, F)
    for row in range(band[0], band[1]):
        for first in range(0, tiles, PRODUCT_ROWS):
            count = min(PRODUCT_ROWS, tiles - first)
            for index in range(count):
                energy = F(1e-30)
                for channel in range(width):
                    padded[channel] = features[row, first + index, channel]
                    energy += padded[channel] ** 2
                lengths[index] = np.sqrt(energy)
                for at in range(0, len(padded), LANES):
                    store_rounded(rounded, index * depth + at // 2, load(padded, at) * (LARGEST_VALUE / lengths[index]))
            for at in range(0, step, LANES):
                sums = rounded_product(rounded, (0, depth), weights, at * depth, depth, load(units, at))
                store_six(products, at, step, sums)
            for index in range(count):
                tile, unit = first + index, lengths[index] / F(LARGEST_VALUE)
                scale = unit / np.sqrt(lengths[index] ** 2 / F(width) + F(1e-3))
                _correct_tile(products, index * step, unit, scale, biases, local[row, tile], change)
                for gate in range(gates.shape[2]):
                    gates[row, tile, gate] += scale * products[index, first_gate + gate]
                for y in range(TILE):
                    for x in range(TILE):
                        for part in range(COMPONENTS):
                            stokes[U(TILE * row + y), U(TILE * tile + x), part] += change[part, TILE * y + x]


def correct(stokes: Floats, gates: Floats, features: Floats, local: Floats, weights: Floats, biases: Floats) -> None:
    """Adds to the (H, W, 3, 3) linear estimate and to the tiles' gates. `weights` are the head's layers, stacked."""
    panels = in_rounded_panels(np.pad(weights, [(0, -length % LANES) for length in weights.shape]).T)
    pixels, layers = stokes.reshape(*stokes.shape[:2], COMPONENTS), (*panels, biases, len(weights) - gates.shape[2])
    in_bands(lambda *band: _correct(features, local, layers, pixels, gates, band), len(features), stokes.size)
