"""The strip under each pane that says what its colours mean."""

from PyQt6.QtCore import QRect, Qt
from PyQt6.QtGui import QImage, QPainter, QPaintEvent
from PyQt6.QtWidgets import QWidget

from polarcam.display.views import Legend

BAR_HEIGHT, MARGIN = 9, 24


class LegendStrip(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._image, self.ticks = QImage(), tuple[str, ...]()
        self.setFixedHeight(BAR_HEIGHT + self.fontMetrics().height() + 2)

    def explain(self, legend: Legend) -> None:
        height, width = legend.colors.shape[:2]
        self._image = QImage(legend.colors.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
        self.ticks = legend.ticks
        self.update()

    def paintEvent(self, _: QPaintEvent | None) -> None:
        bar = QRect(MARGIN, 0, self.width() - 2 * MARGIN, BAR_HEIGHT)
        with QPainter(self) as painter:
            painter.drawImage(bar, self._image)
            for index, tick in enumerate(self.ticks):
                x = bar.left() + (bar.width() - 1) * index // (len(self.ticks) - 1)
                painter.drawLine(x, BAR_HEIGHT, x, BAR_HEIGHT + 2)
                place = QRect(x - MARGIN, BAR_HEIGHT + 2, 2 * MARGIN, self.fontMetrics().height())
                painter.drawText(place, Qt.AlignmentFlag.AlignCenter, tick)
