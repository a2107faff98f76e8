"""Better demosaicking from more passes of one model: geometric self-ensemble and bootstrap bias correction."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.cpu.jit import F, U, jit
from polarcam.cpu.memory import empty
from polarcam.cpu.parallel import parallel_rows
from polarcam.models.tiles import CELL_PX
from polarcam.polarimetry.mosaic import TILE, pad_tiles, sample, sites_from_stokes, stokes_from_sites
from polarcam.polarimetry.stokes import Floats


class Transform(NamedTuple):
    """Pads a mosaic by `shift` (rows, columns) before it, and then reads it in `steps` of 1 or -1 along each axis."""

    shift: tuple[int, int]
    steps: tuple[int, int]


IDENTITY = Transform((0, 0), (1, 1))
# A shift of four also moves the networks' coarse grid.
_FOUR = IDENTITY, Transform((2, 2), (-1, -1)), Transform((4, 2), (1, -1)), Transform((2, 4), (-1, 1))
_MORE = Transform((4, 4), (-1, -1)), Transform((6, 6), (1, 1)), Transform((0, 6), (-1, 1)), Transform((6, 0), (1, -1))
TRANSFORMS = {2: (IDENTITY, Transform((0, 0), (-1, -1))), 4: _FOUR, 8: _FOUR + _MORE}  # by the number of passes
BIAS_PASSES = 4
BIAS_SIGMA_PX = 0.7  # finer differences between the two results are mostly noise
BIAS_REACH_PX = 2
BAND_ROWS = 32  # whose blurred copy stays in the cache


def _find_relabelling(transform: Transform) -> tuple[NDArray[np.intp], Floats]:
    """For each of a pixel's nine Stokes values: which value of the copy's result it is, and the sign on that."""
    sites = np.roll(sites_from_stokes("color").reshape(TILE, TILE, -1), transform.shift, axis=(0, 1))
    to_copy = stokes_from_sites("color") @ sites[:: transform.steps[0], :: transform.steps[1]].reshape(TILE * TILE, -1)
    return np.abs(to_copy).argmax(axis=0), np.rint(to_copy.sum(axis=0)).astype(F)


@jit
def _accumulate(total: Floats, result: Floats, relabelling: Any, is_first: bool, start: int, stop: int) -> None:
    sources, weights = relabelling
    for y in range(start, stop):
        for x in range(total.shape[1]):
            for value in range(9):
                added = weights[value] * result[y, x, U(sources[value])]
                total[y, x, value] = added if is_first else total[y, x, value] + added


def self_ensemble(demosaic: Callable[[Floats], Floats], mosaic: Floats, passes: int) -> Floats:
    """Returns the (H, W, 3, 3) mean of the results of `demosaic` for flipped and shifted copies of a colour mosaic.

    A copy is again a valid mosaic, of a scene whose colours and polarizers are relabelled. The model meets each pixel
    at another place in its tile, so it makes other errors, and those partly cancel.
    """
    transforms, (height, width) = TRANSFORMS[passes], mosaic.shape
    # All copies have one size, since back ends compile for each size.
    padding = CELL_PX * any(any(each.shift) for each in transforms)
    total = empty((height, width, 9))
    for transform in transforms:
        (top, left), steps = transform.shift, np.s_[:: transform.steps[0], :: transform.steps[1]]
        copy = np.ascontiguousarray(pad_tiles(mosaic, (top, left), (padding - top, padding - left))[steps])
        result = demosaic(copy).reshape(*copy.shape, 9)[steps][top : top + height, left : left + width]
        sources, signs = _find_relabelling(transform)
        add = partial(_accumulate, total, result, (sources, signs / F(passes)), transform == IDENTITY)
        parallel_rows(add, height, total.size)
        del result, add  # or two full frames would be held during the next pass
    return total.reshape(height, width, 3, 3)


def correct_bias(demosaic: Callable[[Floats], Floats], stokes: Floats, share: float) -> None:
    """Subtracts this share of the model's estimated error from its (H, W, 3, 3) Stokes values, in place.

    They are sampled into a mosaic, and demosaicked again. What the model gets wrong that second time is known exactly,
    and resembles what it got wrong the first time: mostly aliasing, and faint polarization that it smoothed.
    """
    error, height = self_ensemble(demosaic, sample(stokes), BIAS_PASSES), len(stokes)
    taps = cv2.getGaussianKernel(2 * BIAS_REACH_PX + 1, BIAS_SIGMA_PX, cv2.CV_32F)

    def find_error(start: int, stop: int) -> None:
        error[start:stop] -= stokes[start:stop]

    def subtract(start: int, stop: int) -> None:
        for top in range(start, stop, BAND_ROWS):
            bottom, first = min(top + BAND_ROWS, stop), max(top - BIAS_REACH_PX, 0)
            band = error[first : bottom + BIAS_REACH_PX]
            blurred = cv2.sepFilter2D(band.reshape(len(band), -1, 9), -1, share * taps, taps).reshape(band.shape)
            stokes[top:bottom] -= blurred[top - first : bottom - first]

    parallel_rows(find_error, height, error.size)
    parallel_rows(subtract, height, error.size)
