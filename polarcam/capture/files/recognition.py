"""Tells a colour mosaic from a mono one, and either from a picture that is no mosaic.

Filters that repeat every 4 or 2 pixels put sharp peaks into the spectrum of each small block. A scene does not.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from polarcam.core.mosaic import TILE, sites_from_stokes, stokes_from_sites
from polarcam.core.stokes import Floats

Verdict = Literal["color", "mono", "bayer", "photograph", "featureless"]

BLOCK = 32
MOST_BLOCKS_PER_SIDE = 24
PEAK_RATIO = 3
FAINTEST_PEAK = 0.001  # of the block's mean


def _blocks(mosaic: NDArray[Any]) -> Floats:
    """Tapered blocks from all over the frame, each starting on a whole tile and scaled to a mean near 1."""
    side = min(BLOCK, *mosaic.shape) // TILE * TILE
    tops, lefts = (
        np.unique(np.linspace(0, length - side, min(length // side, MOST_BLOCKS_PER_SIDE)).astype(int) // TILE * TILE)
        for length in mosaic.shape
    )
    blocks = np.array([mosaic[top : top + side, left : left + side] for top in tops for left in lefts], np.float64)
    taper = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2 if side > TILE else np.full(side, 0.5)
    means = np.abs(blocks).mean(axis=(1, 2), keepdims=True)
    return blocks * np.outer(taper, taper) / (means + 0.05 * means.mean() + 1e-30) / (side / 2) ** 2


def recognize(mosaic: NDArray[Any]) -> Verdict:
    blocks = _blocks(mosaic)
    spectra, side = np.abs(np.fft.fft2(blocks)), blocks.shape[1]
    quarter, half = side // 4, side // 2

    def peak(row: int, column: int) -> float:
        """Its height if it stands clear of the frequencies beside it, else 0."""
        height = spectra[:, row, column].mean()
        steps = ((0, 2), (0, -2), (2, 0), (-2, 0)) if side >= 16 else ()
        beside = [spectra[:, (row + down) % side, (column + across) % side].mean() for down, across in steps]
        # An edge makes a ridge, which is as high on two sides.
        around = max(np.mean(beside[:2]), np.mean(beside[2:])) if beside else 0
        return float(height) if height > max(PEAK_RATIO * around, FAINTEST_PEAK) else 0

    along_x, along_y, diagonal = peak(0, quarter), peak(quarter, 0), peak(quarter, quarter)
    if diagonal or (along_x and along_y):
        return "color"
    # No polarizers can make I0 + I90 differ from I45 + I135. The greens of a Bayer filter do.
    polarized, impossible = max(peak(0, half), peak(half, 0)), peak(half, half)
    if impossible > max(polarized, 0.02):
        return "bayer"
    if polarized:
        return "mono"
    if side < BLOCK:
        return "featureless"
    coarse, fine = (
        np.median(spectra[:, 2:5, 2:5].mean(axis=(1, 2))),
        np.median(spectra[:, 10:15, 10:15].mean(axis=(1, 2))),
    )
    return "photograph" if coarse > max(2 * fine, 2e-4) and len(blocks) >= 16 else "featureless"


def misfit_by_origin(mosaic: NDArray[Any]) -> Floats:
    """(4, 4): for each (y, x) origin, how far the colour mosaic's sites are from what any light would give.

    Origins that differ by (2, 2) fit alike, because that only swaps red and blue.
    """
    blocks = _blocks(mosaic)
    tiles = blocks.shape[1] // TILE
    sites = blocks.reshape(-1, tiles, TILE, tiles, TILE).sum(axis=(1, 3)) * TILE**2
    unexplained = np.eye(TILE**2) - sites_from_stokes("color") @ stokes_from_sites("color")
    shifted = (np.roll(sites, origin, axis=(1, 2)).reshape(len(sites), -1) for origin in np.ndindex(TILE, TILE))
    return np.reshape([np.abs(each @ unexplained.T).mean() for each in shifted], (TILE, TILE))
