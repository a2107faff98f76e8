"""Colours a frame for people. DoLP and AoP are those of the Stokes values summed over the colours."""

import numpy as np
from numpy.typing import NDArray

from polarcam.core import colormaps
from polarcam.core.bands import in_bands
from polarcam.core.colormaps import STEPS, Colors
from polarcam.core.compiled import compiled
from polarcam.core.frames import CLIPPED, DARK, Marks, PolarFrame
from polarcam.core.polarization import fill_dolp_and_aop
from polarcam.core.stokes import Floats

PICTURES = ("intensity", "dolp", "aop", "aop_dolp")
TONE_STEPS = 16384
AOP_FADES_BELOW = 0.03  # of DoLP, where noise starts to choose the angle

Words = NDArray[np.uint32]


def _rgba_words(colors: Colors) -> Words:
    opaque = np.full((*colors.shape[:-1], 1), 255, np.uint8)
    return np.concatenate([colors, opaque], axis=-1).view(np.uint32).ravel()


_TONES = colormaps.srgb(np.linspace(0, 1, TONE_STEPS))
_MARKED = _rgba_words(np.array([colormaps.CLIPPED_COLOR, colormaps.DARK_COLOR], np.uint8))
_MAPS = _rgba_words(colormaps.DOLP_MAP), _rgba_words(colormaps.AOP_WITH_DOLP_MAP), _MARKED


@compiled
def _paint(
    stokes: Floats, marks: Marks, tones: Colors, maps: tuple[Words, Words, Words], out: Words, start: int, stop: int
) -> None:
    width, colors = stokes.shape[1:3]
    green, blue = colors // 2, colors - 1  # mono is its own red, green and blue
    dolp_map, aop_map, marked = maps
    grey, dolp, aop = np.empty(3 * width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    top, stripe_period = np.float32(TONE_STEPS - 1), max(6, len(stokes) // 64)
    for row in range(start, stop):
        line = stokes[row]
        for x in range(width):
            for part in range(3):
                grey[3 * x + part] = line[x, 0, part] + line[x, green, part] + line[x, blue, part]
        fill_dolp_and_aop(grey, dolp, aop)
        for x in range(width):
            word = 0xFF000000
            for shift, color in ((0, 0), (8, green), (16, blue)):
                tone = min(max(line[x, color, 0] * (top / np.float32(2)) + np.float32(0.5), np.float32(0)), top)
                word |= tones[np.uint32(tone)] << shift
            out[0, row, x] = word

            degree = np.uint32(dolp[x] * np.float32(STEPS - 1) + np.float32(0.5)) % np.uint32(STEPS)
            angle = np.uint32(aop[x] * np.float32(STEPS / np.pi) + np.float32(0.5)) % np.uint32(STEPS)
            mark = marks[row, x, 0] & marks[row, x, green] & marks[row, x, blue]
            # Stripes over clipped pixels leave the best estimate in view.
            striped = mark & CLIPPED and (x + row) % stripe_period < stripe_period // 3
            if striped or mark & DARK:
                out[1, row, x] = out[2, row, x] = out[3, row, x] = marked[0 if striped else 1]
            else:
                out[1, row, x] = dolp_map[degree]
                strength = np.uint32(min(dolp[x] * np.float32((STEPS - 1) / AOP_FADES_BELOW), np.float32(STEPS - 1)))
                out[2, row, x] = aop_map[strength % np.uint32(STEPS) * np.uint32(STEPS) + angle]
                out[3, row, x] = aop_map[degree * np.uint32(STEPS) + angle]


def pictures(frame: PolarFrame) -> dict[str, Colors]:
    """An (H, W, 4) RGBA picture for each name in PICTURES."""
    stokes, marks = np.ascontiguousarray(frame.stokes), np.ascontiguousarray(frame.marks)
    out = np.empty((len(PICTURES), *stokes.shape[:2]), np.uint32)
    in_bands(lambda start, stop: _paint(stokes, marks, _TONES, _MAPS, out, start, stop), len(stokes), stokes.size)
    return dict(zip(PICTURES, out[..., None].view(np.uint8), strict=True))
