"""Finds where a mosaic cannot be trusted, tile by tile."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.core.frames import CLIPPED, DARK, Layout, Marks
from polarcam.core.mosaic import COLOR_INDEX, TILE, color_count
from polarcam.core.stokes import Floats

CLIPPED_FROM = 0.995  # of the white level: some cameras stop a count short of it
DARK_COUNTS = 2
DARK_BELOW = 0.002  # of the range: about 20 electrons without gain


def tile_levels(mosaic: NDArray[Any], layout: Layout) -> Floats:
    """(H / 4, W / 4, colour) mean intensity of a mosaic of whole tiles, from 0 at black to 1 at white."""
    rows = np.add(mosaic[0::2], mosaic[1::2], dtype=np.float32)
    blocks = rows[:, 0::2] + rows[:, 1::2]
    colors = COLOR_INDEX[layout.sensor][::2, ::2]
    levels = np.zeros((len(blocks) // 2, blocks.shape[1] // 2, color_count(layout.sensor)), np.float32)
    for (row, column), color in np.ndenumerate(colors):
        levels[..., color] += blocks[row::2, column::2] / np.float32(4 * (colors == color).sum())
    return (levels - layout.black_level) / (layout.white_level - layout.black_level)


def tile_marks(mosaic: NDArray[Any], layout: Layout) -> Marks:
    """(H / 4, W / 4, colour) marks of a mosaic of whole tiles.

    The filters mix colours and reach one tile around, so a clipped site marks all of that. Darkness is per colour.
    """
    rows = mosaic.reshape(-1, TILE, mosaic.shape[1]).max(axis=1)
    peaks = np.maximum(np.maximum(rows[:, 0::TILE], rows[:, 1::TILE]), np.maximum(rows[:, 2::TILE], rows[:, 3::TILE]))
    clipped = np.pad(peaks >= CLIPPED_FROM * layout.white_level, 1)
    clipped = clipped[:-2] | clipped[1:-1] | clipped[2:]
    clipped = clipped[:, :-2] | clipped[:, 1:-1] | clipped[:, 2:]
    dark = tile_levels(mosaic, layout) < max(DARK_BELOW, DARK_COUNTS / 2**layout.bits)
    marks: Marks = clipped[..., None] * np.uint8(CLIPPED) | dark * np.uint8(DARK)
    return marks
