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
AOP_FADES_BELOW = 0.05  # of DoLP, where noise starts to choose the angle

Words = NDArray[np.uint32]
F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones


def _rgba_words(colors: Colors) -> Words:
    opaque = np.full((*colors.shape[:-1], 1), 255, np.uint8)
    return np.concatenate([colors, opaque], axis=-1).view(np.uint32).ravel()


_TONES = colormaps.srgb(np.linspace(0, 1, TONE_STEPS))
_MARKED = _rgba_words(np.array([colormaps.CLIPPED_COLOR, colormaps.DARK_COLOR], np.uint8))
_MAPS = _rgba_words(colormaps.DOLP_MAP), _rgba_words(colormaps.AOP_WITH_DOLP_MAP), _MARKED


@compiled
def _paint_intensity(line: Floats, colors: int, tones: Colors, out: Words) -> None:
    top = F(TONE_STEPS - 1)
    steps = np.empty(len(line) // 3, np.uint16)
    for at in range(len(steps)):
        steps[at] = np.int32(min(max(line[3 * at] * (top / F(2)) + F(0.5), F(0)), top))
    green, blue = U(colors // 2), U(colors - 1)  # mono is its own red, green and blue
    for x in range(len(out)):
        red = U(x * colors)
        out[x] = 0xFF000000 + tones[steps[red]] + 0x100 * tones[steps[red + green]] + 0x10000 * tones[steps[red + blue]]


@compiled
def _paint(
    stokes: Floats, marks: Marks, tones: Colors, maps: tuple[Words, ...], out: Words, band: tuple[int, ...]
) -> None:
    width, colors = stokes.shape[1:3]
    green, blue = U(colors // 2), U(colors - 1)
    dolp_map, aop_map, marked = maps
    grey, dolp, aop = np.empty(3 * width, F), np.empty(width, F), np.empty(width, F)
    degrees, angles, strengths = np.empty(width, np.uint8), np.empty(width, np.uint8), np.empty(width, np.uint8)
    stripe_period = max(6, len(stokes) // 170)  # no wider than the smallest mark of a full frame
    for row in range(band[0], band[1]):
        line, line_marks = stokes[row].reshape(-1), marks[row].reshape(-1)
        _paint_intensity(line, colors, tones, out[0, row])
        for x in range(width):
            for part in range(3):
                at = U(3 * colors * x + part)
                grey[3 * x + part] = line[at] + line[at + U(3) * green] + line[at + U(3) * blue]
        fill_dolp_and_aop(grey, dolp, aop)
        for x in range(width):
            degrees[x] = np.int32(dolp[x] * F(STEPS - 1) + F(0.5))
            angles[x] = np.int32(aop[x] * F(STEPS / np.pi) + F(0.5))  # 256 wraps to 0, as the angle does
            strengths[x] = np.int32(F(STEPS - 1) * min(dolp[x] / F(AOP_FADES_BELOW), F(1)) ** 2)
        dolp_line, aop_line, both_line = out[1, row], out[2, row], out[3, row]
        for x in range(width):
            dolp_line[x] = dolp_map[degrees[x]]
            aop_line[x] = aop_map[U(STEPS) * strengths[x] + angles[x]]
            both_line[x] = aop_map[U(STEPS) * degrees[x] + angles[x]]
            red = U(x * colors)
            mark = line_marks[red] & line_marks[red + green] & line_marks[red + blue]
            if mark:
                # Stripes over clipped pixels leave the best estimate in view.
                striped = (mark & CLIPPED) > 0 and (x + row) % stripe_period < stripe_period // 3
                if striped or (mark & DARK) > 0:
                    dolp_line[x] = aop_line[x] = both_line[x] = marked[0 if striped else 1]


def pictures(frame: PolarFrame) -> dict[str, Colors]:
    """An (H, W, 4) RGBA picture for each name in PICTURES."""
    stokes, marks = np.ascontiguousarray(frame.stokes), np.ascontiguousarray(frame.marks)
    out = np.empty((len(PICTURES), *stokes.shape[:2]), np.uint32)
    in_bands(lambda *band: _paint(stokes, marks, _TONES, _MAPS, out, band), len(stokes), stokes.size)
    return dict(zip(PICTURES, out[..., None].view(np.uint8), strict=True))
