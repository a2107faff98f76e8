"""Finds where a mosaic cannot be trusted, tile by tile."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.core.compiled import compiled, for_kernels
from polarcam.polarimetry.frames import CLIPPED, CLIPPED_FROM, DARK, Layout, Marks
from polarcam.polarimetry.mosaic import COLOR_INDEX, TILE, color_count
from polarcam.polarimetry.stokes import Floats

DARK_COUNTS = 2
DARK_BELOW = 0.002  # of the range: about 20 electrons without gain
REACH_TILES = 2  # one for the filters, and one for resizing and for most of what the network adds
F = np.float32


@compiled
def _survey(mosaic: NDArray[Any], shares: Floats, offset: float) -> tuple[Floats, Floats]:
    """For each tile: the sums of its four blocks, mixed by the (colour, 4) `shares`; and its brightest site."""
    rows, width = len(mosaic) // 4, mosaic.shape[1]
    levels, peaks = np.empty((len(shares), rows, width // 4), F), np.empty((rows, width // 4), F)
    upper, lower, highest = np.empty(width, F), np.empty(width, F), np.empty(width, F)
    blocks = np.empty((4, width // 4), F)
    for row in range(rows):
        a, b, c, d = mosaic[4 * row], mosaic[4 * row + 1], mosaic[4 * row + 2], mosaic[4 * row + 3]
        for x in range(width):
            upper[x], lower[x] = F(a[x]) + F(b[x]), F(c[x]) + F(d[x])
            highest[x] = max(max(a[x], b[x]), max(c[x], d[x]))
        for x in range(width // 4):
            blocks[0, x], blocks[1, x] = upper[4 * x] + upper[4 * x + 1], upper[4 * x + 2] + upper[4 * x + 3]
            blocks[2, x], blocks[3, x] = lower[4 * x] + lower[4 * x + 1], lower[4 * x + 2] + lower[4 * x + 3]
        for x in range(width // 4):
            peaks[row, x] = max(max(highest[4 * x], highest[4 * x + 1]), max(highest[4 * x + 2], highest[4 * x + 3]))
        for color in range(len(shares)):
            p, q, r, s = shares[color]
            line = levels[color, row]
            for x in range(width // 4):
                line[x] = p * blocks[0, x] + q * blocks[1, x] + r * blocks[2, x] + s * blocks[3, x] - F(offset)
    return levels, peaks


def _levels_and_peaks(mosaic: NDArray[Any], layout: Layout) -> tuple[Floats, Floats]:
    own = COLOR_INDEX[layout.sensor][::2, ::2].ravel() == np.arange(color_count(layout.sensor))[:, None]
    span = layout.white_level - layout.black_level
    shares = (own / (4 * span * own.sum(axis=1, keepdims=True))).astype(F)
    return _survey(for_kernels(mosaic), shares, layout.black_level / span)


def tile_levels(mosaic: NDArray[Any], layout: Layout) -> Floats:
    """(H / 4, W / 4, colour) mean intensity of a mosaic of whole tiles, from 0 at black to 1 at white."""
    return np.stack(list(_levels_and_peaks(mosaic, layout)[0]), axis=-1)


def tile_marks(mosaic: NDArray[Any], layout: Layout) -> Marks:
    """(H / 4, W / 4, colour) marks of a mosaic of whole tiles.

    The filters mix colours, so a clipped site marks all of them. Darkness is per colour.
    """
    levels, peaks = _levels_and_peaks(mosaic, layout)
    clipped = within_reach(peaks >= CLIPPED_FROM * layout.white_level) * np.uint8(CLIPPED)
    dark_below = max(DARK_BELOW, DARK_COUNTS / 2**layout.bits)
    marks: Marks = np.stack([(level < dark_below) * np.uint8(DARK) | clipped for level in levels], axis=-1)
    return marks


def within_reach(tiles: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The tiles that wrong sites in these ones spoil."""
    grown = np.pad(tiles, REACH_TILES)
    for _ in range(REACH_TILES):
        grown = grown[:-2] | grown[1:-1] | grown[2:]
        grown = grown[:, :-2] | grown[:, 1:-1] | grown[:, 2:]
    return grown


def tiles_holding(sites: NDArray[np.bool_]) -> NDArray[np.bool_]:
    rows, columns = np.nonzero(sites)
    tiles = np.zeros((len(sites) // TILE, sites.shape[1] // TILE), bool)
    tiles[rows // TILE, columns // TILE] = True
    return tiles
