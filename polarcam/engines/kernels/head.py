"""The encoder's `Head` in one pass over memory."""

from typing import Any

import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.mosaic import TILE
from polarcam.core.stokes import Floats
from polarcam.engines.kernels.vectors import LANES, PRODUCT_ROWS, in_panels, load, load_spread, multiply, store

F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones
COMPONENTS = 9
assert LANES == TILE * TILE, "a vector holds one value for each pixel of a tile"


@compiled
def _correct_tile(products: Floats, start: int, scale: float, biases: Floats, local: Floats, change: Floats) -> None:
    """From `start`: the parts to add, the shading, the patterns, then the patterns' amounts."""
    patterns, level = len(biases) // COMPONENTS, local[COMPONENTS]
    shading = load(products, start + COMPONENTS * LANES)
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
    (tiles, width), (weights, biases, first_gate) = features.shape[1:], layers
    step = len(weights) * LANES
    products, change = np.empty((PRODUCT_ROWS, step), F), np.empty((COMPONENTS, LANES), F)
    for row in range(band[0], band[1]):
        for first in range(0, tiles, PRODUCT_ROWS):
            shifted = min(first, tiles - PRODUCT_ROWS)  # the last group ends with the row
            source = (row * tiles + shifted) * width, width
            for panel in range(len(weights)):
                multiply(features, source, weights, panel * width * LANES, width, products, (panel * LANES, step))
            for tile in range(first, shifted + PRODUCT_ROWS):
                energy = F(0)
                for channel in range(width):
                    energy += features[row, tile, channel] ** 2
                scale = F(1) / np.sqrt(energy / F(width) + F(1e-3))
                _correct_tile(products, (tile - shifted) * step, scale, biases, local[row, tile], change)
                for gate in range(gates.shape[2]):
                    gates[row, tile, gate] += scale * products[tile - shifted, first_gate + gate]
                for y in range(TILE):
                    for x in range(TILE):
                        for part in range(COMPONENTS):
                            stokes[U(TILE * row + y), U(TILE * tile + x), part] += change[part, TILE * y + x]


def correct(stokes: Floats, gates: Floats, features: Floats, local: Floats, weights: Floats, biases: Floats) -> None:
    """Adds to the (H, W, 3, 3) linear estimate and to the tiles' gates. `weights` are the head's layers, stacked."""
    panels = in_panels(np.pad(weights.T, ((0, 0), (0, -len(weights) % LANES))))
    pixels, layers = stokes.reshape(*stokes.shape[:2], COMPONENTS), (panels, biases, len(weights) - gates.shape[2])
    in_bands(lambda *band: _correct(features, local, layers, pixels, gates, band), len(features), stokes.size)
