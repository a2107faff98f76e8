"""Kernels that turn planes of numbers into opaque RGBA words."""

import numpy as np
from numpy.typing import NDArray

from polarcam.core.compiled import compiled
from polarcam.display import colormaps
from polarcam.display.colormaps import STEPS, Colors
from polarcam.polarimetry.frames import CLIPPED, DARK, Marks
from polarcam.polarimetry.stokes import Floats

Words = NDArray[np.uint32]
F, U = np.float32, np.uint64  # unsigned indices spare Numba the test for negative ones

TONE_STEPS = 16384
TONES = colormaps.srgb(np.linspace(0, 1, TONE_STEPS))


def words(colors: Colors) -> Words:
    opaque = np.full((*colors.shape[:-1], 1), 255, np.uint8)
    return np.concatenate([colors, opaque], axis=-1).view(np.uint32).ravel()


@compiled
def paint_light(light: Floats, gains: Floats, tones: Colors) -> Words:
    """The first part of (H, W, 1 or 3 colours, 1 or 3 parts) linear light, times a gain for each colour, in sRGB."""
    height, width, colors, parts = light.shape
    out, steps = np.empty((height, width), np.uint32), np.empty(width * colors, np.uint16)
    top, factors = F(TONE_STEPS - 1), np.empty(width * colors, F)
    for at in range(len(factors)):
        factors[at] = gains[at % colors] * top
    green, blue = U(colors // 2), U(colors - 1)  # grey is its own red, green and blue
    for row in range(height):
        line, painted = light[row].reshape(-1), out[row]
        for at in range(len(steps)):
            value = line[3 * at] if parts == 3 else line[at]  # a stride that is a constant vectorizes
            steps[at] = np.int32(min(max(value * factors[at] + F(0.5), F(0)), top))
        for x in range(width):
            red = U(x * colors)
            painted[x] = (
                0xFF000000 + tones[steps[red]] + 0x100 * tones[steps[red + green]] + 0x10000 * tones[steps[red + blue]]
            )
    return out


@compiled
def paint_ramp(values: Floats, low: float, high: float, ramp: Words) -> Words:
    out, steps = np.empty(values.shape, np.uint32), np.empty(values.shape[1], np.uint16)
    top = F(len(ramp) - 1)
    start, factor = F(low), top / F(high - low)
    for row in range(len(values)):
        line, painted = values[row], out[row]
        for x in range(len(line)):
            steps[x] = np.int32(min(max((line[x] - start) * factor + F(0.5), F(0)), top))
        for x in range(len(line)):
            painted[x] = ramp[steps[x]]
    return out


@compiled
def paint_wheel(angles: Floats, strengths: Floats, low: float, high: float, wheel: Words) -> Words:
    """Angles in [0, pi) choose the column of a 256 x 256 map, and strengths from `low` to `high` its row."""
    out, places = np.empty(angles.shape, np.uint32), np.empty(angles.shape[1], np.uint16)
    top = F(STEPS - 1)
    start, factor = F(low), top / F(high - low)
    for row in range(len(angles)):
        angle, strength, painted = angles[row], strengths[row], out[row]
        for x in range(len(angle)):
            level = np.int32(min(max((strength[x] - start) * factor + F(0.5), F(0)), top))
            places[x] = level * STEPS + (np.int32(angle[x] * F(STEPS / np.pi) + F(0.5)) & (STEPS - 1))
        for x in range(len(angle)):
            painted[x] = wheel[places[x]]
    return out


@compiled
def paint_marks(picture: Words, marks: Marks, clipped: int, dark: int) -> None:
    """Stripes over clipped pixels leave the best estimate in view. A `dark` of 0 leaves dark pixels alone."""
    stripe = max(1, len(picture) // 700)
    period = 6 * stripe  # no wider than the smallest mark of a full frame
    for row in range(len(picture)):
        line, found = marks[row], np.uint8(0)
        for x in range(len(line)):
            found |= line[x]
        for x in range(len(line) if found else 0):
            if line[x] & CLIPPED and (x + row) % period < stripe:
                picture[row, x] = clipped
            elif line[x] & DARK and dark:
                picture[row, x] = dark
