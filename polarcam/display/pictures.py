"""Colours a frame for people."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from polarcam.display import colormaps
from polarcam.display.colormaps import STEPS, Colors
from polarcam.display.painting import TONES, Words, paint_light, paint_marks, paint_ramp, paint_wheel, words
from polarcam.display.views import USUAL_VIEWS, Display, check_view
from polarcam.polarimetry import optics
from polarcam.polarimetry.channels import channel_dolp_and_aop, channel_marks, channel_stokes
from polarcam.polarimetry.frames import Marks, PolarFrame
from polarcam.polarimetry.mosaic import chosen_colors
from polarcam.polarimetry.polarization import dolp_and_aop
from polarcam.polarimetry.stokes import Floats

AOP_FADES_BELOW = 0.05  # of DoLP, where noise starts to choose the angle
I_FROM_S0 = 0.5
TICKS_ACROSS, TICK_PICTURE_SIDE, TICK_BACKDROP = 40, 640, 0.4

_CLIPPED, _CLIPPED_LIGHT, _DARK = map(
    int, words(np.array([colormaps.CLIPPED_COLOR, colormaps.CLIPPED_LIGHT_COLOR, colormaps.DARK_COLOR], np.uint8))
)
_DOLP, _SIGNED, _WHEEL = map(words, (colormaps.DOLP_MAP, colormaps.SIGNED_MAP, colormaps.AOP_WITH_DOLP_MAP))
_FADING_WHEEL = words(colormaps.AOP_WITH_DOLP_MAP[np.arange(STEPS) ** 2 // (STEPS - 1)])


def _rgba(picture: Words) -> Colors:
    return picture[..., None].view(np.uint8)


class _Painter:
    """Keeps what several views of one frame share."""

    def __init__(self, frame: PolarFrame, display: Display) -> None:
        self._frame, self._display = frame, display

    @cached_property
    def _stokes(self) -> Floats:
        return channel_stokes(self._frame.stokes, self._display.channel)

    @cached_property
    def _polarization(self) -> tuple[Floats, Floats]:
        return channel_dolp_and_aop(self._frame.stokes, self._display.channel)

    @cached_property
    def _marks(self) -> Marks:
        return channel_marks(self._frame.marks, self._display.channel)

    def _marked(self, picture: Words, *, is_map: bool) -> Colors:
        if self._display.marks == "all" or (is_map and self._display.marks == "maps"):
            paint_marks(picture, self._marks, *((_CLIPPED, _DARK) if is_map else (_CLIPPED_LIGHT, 0)))
        return _rgba(picture)

    def _light(self, light: Floats, gain: float = 1) -> Colors:
        """Of (H, W, colour) values, or of the first along a fourth axis."""
        display = self._display
        colors = chosen_colors(display.channel, light.shape[2])
        gains = np.float32(gain * display.brightness) * np.array(
            display.white_balance if len(colors) > 1 else [1], np.float32
        )
        light = np.ascontiguousarray(light if len(colors) > 1 else light[:, :, colors[0], None], np.float32)
        return self._marked(paint_light(light.reshape(*light.shape[:3], -1), gains, TONES), is_map=False)

    def _map(self, name: str) -> Words:
        if name in ("s1", "s2"):
            white = 1 / self._display.brightness
            return paint_ramp(np.ascontiguousarray(self._stokes[..., int(name[1])]), -white, white, _SIGNED)
        (dolp, aop), (low, high) = self._polarization, map(float, self._display.dolp_range)
        if name == "dolp":
            return paint_ramp(dolp, low, high, _DOLP)
        if name == "retardance":
            return paint_ramp(optics.retardance(dolp), 0.0, optics.LARGEST_RETARDANCE, _DOLP)
        if name == "aop_dolp":
            return paint_wheel(aop, dolp, low, high, _WHEEL)
        angles = aop if name == "aop" else optics.retarder_axis(aop)
        return paint_wheel(angles, dolp, 0.0, self._fading_below, _FADING_WHEEL)

    @property
    def _fading_below(self) -> float:
        """Whoever narrows the DoLP range is looking for weak polarization."""
        return min(AOP_FADES_BELOW, self._display.dolp_range[1] / 2)

    def _mosaic(self) -> Colors:
        """The sensor's own counts, with no calibration and no model."""
        raw, (height, width) = self._frame.raw, self._frame.stokes.shape[:2]
        method = cv2.INTER_AREA if width < raw.mosaic.shape[1] else cv2.INTER_NEAREST_EXACT
        counts = raw.mosaic if raw.mosaic.dtype in (np.uint8, np.uint16) else raw.mosaic.astype(np.float32)
        shown = cv2.resize(counts, (width, height), interpolation=method).astype(np.float32)[..., None, None]
        gain = np.array([self._display.brightness / raw.layout.white_level], np.float32)
        return self._marked(paint_light(shown, gain, TONES), is_map=False)

    def _ticks(self) -> Colors:
        """One tick for each cell, along the direction on screen, longer for a higher DoLP."""
        height, width = self._stokes.shape[:2]
        zoom = max(1, round(TICK_PICTURE_SIDE / max(height, width)))
        dimmed = self._light(self._frame.stokes, I_FROM_S0 * TICK_BACKDROP)
        picture = np.asarray(cv2.resize(dimmed, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST), np.uint8)
        cells = tuple(max(1, round(TICKS_ACROSS * length / max(height, width))) for length in (width, height))
        valid = self._stokes * (self._marks == 0)[..., None]
        dolp, aop = dolp_and_aop(np.asarray(cv2.resize(valid, cells, interpolation=cv2.INTER_AREA), np.float32))
        rows, columns = np.nonzero(dolp >= self._fading_below)
        dolp, aop, cell = dolp[rows, columns], aop[rows, columns], zoom * np.divide((width, height), cells)
        direction = aop + np.radians(self._frame.aop_zero_deg)
        reach = cell.min() * (0.2 + 0.28 * np.sqrt(np.minimum(dolp / self._display.dolp_range[1], 1)))
        arms = reach[:, None] * np.stack([np.cos(direction), -np.sin(direction)], axis=1)
        centres = (np.stack([columns, rows], axis=1) + 0.5) * cell - 0.5
        ends = np.rint(16 * np.stack([centres - arms, centres + arms], axis=1)).astype(int).tolist()
        colors = colormaps.AOP_MAP[np.rint(aop * (STEPS / np.pi)).astype(int) % STEPS].tolist()
        for (start, stop), color in zip(ends, colors, strict=True):
            cv2.line(picture, start, stop, (*color, 255), max(1, round(cell.min() / 9)), cv2.LINE_AA, shift=4)
        return picture

    def paint(self, name: str) -> Colors:
        check_view(name)
        frame = self._frame
        if name == "intensity":
            return self._light(frame.stokes, I_FROM_S0)
        if name in ("glare", "glare_removed", "transmission"):
            return self._light(getattr(frame, name))
        if name in ("polarizer", "i0", "i45", "i90", "i135"):
            return self._light(frame.polarizer(self._display.polarizer_deg if name == "polarizer" else int(name[1:])))
        if name == "normals":
            rgba = cv2.cvtColor(colormaps.normal_colors(frame.normals), cv2.COLOR_RGB2RGBA)
            return self._marked(rgba.view(np.uint32)[..., 0], is_map=True)
        if name == "mosaic":
            return self._mosaic()
        if name == "ticks":
            return self._ticks()
        return self._marked(self._map(name), is_map=True)


def pictures(
    frame: PolarFrame, names: Sequence[str] = USUAL_VIEWS, display: Display | None = None
) -> dict[str, Colors]:
    """An (H, W, 4) RGBA picture for each name in VIEWS. That of `ticks` is enlarged if the frame is small."""
    painter = _Painter(frame, display or Display())
    return {name: painter.paint(name) for name in dict.fromkeys(names)}
