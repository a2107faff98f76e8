"""The strip under each pane that says what its colours mean."""

from dataclasses import dataclass

import numpy as np
from PyQt6.QtCore import QRect, Qt
from PyQt6.QtGui import QImage, QPainter, QPaintEvent
from PyQt6.QtWidgets import QWidget

from polarcam.core import colormaps
from polarcam.core.colormaps import Colors

BAR_HEIGHT, MARGIN = 12, 22


@dataclass(frozen=True)
class Key:
    title: str
    colors: Colors
    ticks: tuple[str, ...]


_FRACTIONS, _DEGREES = ("0", "0.25", "0.5", "0.75", "1"), ("0°", "45°", "90°", "135°", "180°")
KEYS = {
    "intensity": Key(
        "Intensity I", colormaps.srgb(np.linspace(0, 1, 256)[None, :, None].repeat(3, axis=2)), _FRACTIONS
    ),
    "dolp": Key("Degree of polarization, DoLP", colormaps.DOLP_MAP[None], _FRACTIONS),
    "aop": Key("Angle of polarization, AoP (black where unpolarized)", colormaps.AOP_MAP[None], _DEGREES),
    "aop_dolp": Key("AoP as hue, DoLP as brightness", colormaps.AOP_WITH_DOLP_MAP[::-16], _DEGREES),
}


class Legend(QWidget):
    def __init__(self, key: Key) -> None:
        super().__init__()
        height, width = key.colors.shape[:2]
        self._image = QImage(key.colors.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
        self._ticks = key.ticks
        self.setFixedHeight(BAR_HEIGHT + self.fontMetrics().height() + 3)

    def paintEvent(self, _: QPaintEvent | None) -> None:  # noqa: N802
        bar = QRect(MARGIN, 0, self.width() - 2 * MARGIN, BAR_HEIGHT)
        with QPainter(self) as painter:
            painter.drawImage(bar, self._image)
            for index, tick in enumerate(self._ticks):
                x = bar.left() + (bar.width() - 1) * index // (len(self._ticks) - 1)
                painter.drawLine(x, BAR_HEIGHT, x, BAR_HEIGHT + 2)
                place = QRect(x - MARGIN, BAR_HEIGHT + 2, 2 * MARGIN, self.fontMetrics().height())
                painter.drawText(place, Qt.AlignmentFlag.AlignCenter, tick)
