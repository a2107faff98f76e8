"""The constants and formulas that fusion's PyTorch definitions and its CPU kernels share."""

import numpy as np

from polarcam.models.motion.rules import TILE_SUMS, Values
from polarcam.polarimetry.mosaic import TILE, Sensor, color_count, sites_from_stokes, stokes_from_sites
from polarcam.polarimetry.stokes import Floats

BLOCK_PX = 2 * TILE
"""The side of a block, which has one weight on the history, in sensor pixels."""
READ_NOISE_LIGHT = 0.015
"""A site's variance is `noise * (light + READ_NOISE_LIGHT)`. That covers shot noise, read noise and 8-bit rounding."""
STATISTICS = "peaks", "power", "contrast", "history_contrast", "noise_root"
"""The planes that `definitions.compare_tiles` describes."""
GREY_SCALES = 2, 2**0.5, 2**0.5
"""The standard deviation of a site, over that of the S0, S1 and S2 of all 16 sites of a tile."""
FINE_CELL_PX, COARSE_CELL_PX = 8, 16
"""The sides of the cells that have one velocity, in sensor pixels. The coarse ones cost a quarter as much."""
SOFTENING = {(4, FINE_CELL_PX): 0, (2, FINE_CELL_PX): 0.015, (2, COARSE_CELL_PX): 0.015, (1, COARSE_CELL_PX): 0.1}
"""For each level and cell size that can be fused: the share of the local variance of S0 that aligning adds as error.

Small levels have less noise to lose, and blur more when they are moved, so on strong texture they keep less history.
"""
LUMA_SHARES = 0.5, 0.25, 0.25
"""Of S0, S1 and S2 in the image that motion is found from. Stressed glass has texture in polarization alone."""

# The back-projection adds what the raw sites show and the history lacks. Its strengths multiply w * (1 - w), where w is
# the history's weight. In plain areas it would add only noise, so it is weaker there.
SHADING_STRENGTH = 1.5
TILE_STRENGTHS = 0.9, 0.75, 0.75  # for S0, S1 and S2
PLAIN_SHARES = 0.3, 0.4, 0.4  # of those, where there is no detail
RESIDUAL_TAPS = 0.25, 0.5, 0.25  # they remove the polarizers' pattern
LIGHT_OFFSET = 0.01  # added to what is divided by


def to_planar_order(values: Floats) -> Floats:
    """Reorders a first axis from (colour, component) to (component, colour), which is the order of all planes here."""
    return np.ascontiguousarray(values.reshape(-1, 3, *values.shape[1:]).swapaxes(0, 1)).reshape(values.shape)


def make_tile_filters(sensor: Sensor) -> Floats:
    """Returns (3 * colours + 1, 16) weights on a tile's sites: its Stokes values, then a sum that holds only noise."""
    return np.vstack([to_planar_order(stokes_from_sites(sensor)), TILE_SUMS[3].ravel()])


def make_site_filters(sensor: Sensor) -> Floats:
    """Returns (3 * colours, 4, 4): what each site of a tile reads of each plane of Stokes values."""
    return to_planar_order(sites_from_stokes(sensor).T).reshape(-1, TILE, TILE)


def compute_noise_shares(sensor: Sensor) -> Floats:
    """Returns the (3, colours) variances of a tile's Stokes values, as multiples of a site's variance."""
    return np.square(make_tile_filters(sensor)[:-1]).sum(axis=1).reshape(3, color_count(sensor))


def estimate_light(s0: Values, other_s0: Values) -> Values:
    """Returns what a site's variance is proportional to, from two measurements of its colour's S0."""
    return abs(s0 + other_s0) * np.float32(0.25) + np.float32(READ_NOISE_LIGHT)


def shading_gain(residual: Values, light: Values, strength: Values) -> Values:
    """Returns the factor on a pixel's Stokes values that corrects it for the local mean residual of the raw sites."""
    brightness = abs(light) + abs(light - residual) + np.float32(2 * LIGHT_OFFSET)
    return strength * residual / brightness * np.float32(2 * SHADING_STRENGTH) + np.float32(1)
