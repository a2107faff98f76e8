"""The plot over time, the profile and the histogram."""

import time
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import QEvent, Qt
from PyQt6.QtGui import QColor
from PyQt6.QtWidgets import QVBoxLayout, QWidget

from polarcam.app.gui.theme import REGION_COLORS, region_color
from polarcam.app.gui.widgets import button, choice_box, row, text_label
from polarcam.pipeline.viewing.traces import Traces
from polarcam.polarimetry.measurement import Histogram, Profile
from polarcam.polarimetry.stokes import ANGLES_DEG, Floats

QUANTITY_WORDS = {"aop_deg": "AoP (degrees)", "dolp": "DoLP", "intensity": "I (white is 1)"}
MOST_DOTS = 60
TRACE_PERIOD_S = 0.4  # drawing the axes costs as much as several frames


class Plot(QWidget):
    """Curves over a line of words, and a row of controls that ends in an export button."""

    def __init__(self, across: str, *controls: QWidget) -> None:
        super().__init__()
        self.words, self.export = text_label(wrap=True), button("Export CSV…", "Save these numbers", lambda: None)
        self.graph = pg.PlotWidget(enableMenu=False)
        self.graph.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.graph.setMinimumHeight(110)
        self.graph.getPlotItem().setContentsMargins(0, 8, 10, 0)
        self.graph.setLabel("bottom", across)
        for side in ("left", "bottom"):
            self.graph.getAxis(side).enableAutoSIPrefix(False)
        self.graph.getAxis("left").setWidth(self.fontMetrics().horizontalAdvance("0.0000") + 8)
        self.curves: dict[str, Any] = {}
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 4)
        column.addWidget(self.graph, 1)
        column.addWidget(self.words)
        column.addLayout(row(*controls, None, self.export))
        self._follow_theme()

    def _follow_theme(self) -> None:
        self.graph.setBackground(self.palette().base().color())
        for axis in map(self.graph.getAxis, ("left", "bottom")):
            axis.setPen(self.palette().text().color())
            axis.setTextPen(self.palette().text().color())

    def changeEvent(self, event: QEvent | None) -> None:
        if event and event.type() == QEvent.Type.PaletteChange:
            self._follow_theme()

    def fit(self) -> None:
        """pyqtgraph keeps a range that the mouse has set, even if nothing is left in it."""
        self.graph.getViewBox().enableAutoRange()

    def draw(self, curves: dict[str, tuple[Floats, Floats, QColor]], *, cyclic: bool = False) -> None:
        """A curve breaks where it has no value, and where an angle wraps around."""
        for name in self.curves.keys() - curves.keys():
            self.graph.removeItem(self.curves.pop(name))
        for name, (x, y, color) in curves.items():
            if name not in self.curves:
                self.curves[name] = self.graph.plot(pen=color, symbolBrush=color, symbolPen=None, symbolSize=4)
            known = np.flatnonzero(np.isfinite(y))
            if cyclic and len(known) and np.ptp(y[known]) > 90 > np.ptp((y[known] + 90) % 180):
                y = (y + 90) % 180 - 90  # it stays near 0, so it is drawn in one piece
            joined = (np.diff(known) == 1) & (np.abs(np.diff(y[known])) < (90 if cyclic else np.inf))
            connect = np.append(joined, False)[: len(known)]
            self.curves[name].setData(x[known], y[known], connect=connect, symbol="o" if len(x) < MOST_DOTS else None)
        self.graph.getViewBox().prepareForPaint()  # new ranges that are found while painting would cost a second paint


class TracePlot(Plot):
    def __init__(self) -> None:
        quantity = choice_box(QUANTITY_WORDS, "aop_deg", "What to plot. The export holds all three.")
        restart = button("Clear", "Start the plot anew", lambda: None)
        every_frame = button("Every frame", "Measure every frame of the marked range", lambda: None)
        super().__init__("Time (s)", quantity, restart, every_frame)
        self.quantity, self.restart, self.every_frame = quantity, restart, every_frame
        quantity.currentIndexChanged.connect(self.fit)
        self._drawn: object = None
        self._changes, self._due_s = 0, 0.0

    def show_traces(self, traces: Traces) -> None:
        quantity = self.quantity.currentData()
        if self._drawn == (traces, quantity) and (self._changes == traces.changes or time.monotonic() < self._due_s):
            return
        self._drawn, self._changes, self._due_s = (traces, quantity), traces.changes, time.monotonic() + TRACE_PERIOD_S
        if not (series := traces.series(quantity)):
            self.fit()
        self.draw({name: (*xy, region_color(name)) for name, xy in series.items()}, cyclic=quantity == "aop_deg")
        self.export.setEnabled(bool(series))
        words = f"{traces.count} reading{'s' * (traces.count != 1)}"
        self.words.setText(words if series else "Choose Rectangle or Ellipse above, and drag on a picture.")


class ProfilePlot(Plot):
    def __init__(self) -> None:
        quantity = choice_box(QUANTITY_WORDS, "dolp", "What to plot. The export holds all three.")
        super().__init__("Distance (pixels)", quantity)
        self.quantity = quantity
        quantity.currentIndexChanged.connect(self.fit)
        self._drawn: object = None

    def show_profile(self, profile: Profile | None) -> None:
        quantity = self.quantity.currentData()
        if self._drawn == (profile, quantity):
            return
        self._drawn = profile, quantity
        self.export.setEnabled(bool(profile))
        if not profile:
            self.fit()
            self.draw({})
            self.words.setText("Choose Line above, and drag on a picture.")
            return
        values = np.where(profile.valid, getattr(profile, quantity), np.nan)
        self.draw({"line": (profile.distance, values, QColor(REGION_COLORS[0]))}, cyclic=quantity == "aop_deg")
        self.words.setText(f"{len(values)} points, {np.count_nonzero(~profile.valid)} of them clipped or dark")


class HistogramPlot(Plot):
    def __init__(self) -> None:
        super().__init__("Raw level (white is 1)")
        self._drawn: Histogram | None = None
        self.graph.setLogMode(y=True)
        self.graph.setXRange(0, 1)
        self.graph.addItem(pg.InfiniteLine(1, pen=pg.mkPen("#e53935", style=Qt.PenStyle.DashLine)))
        self.words.setTextFormat(Qt.TextFormat.RichText)  # only numbers go into it

    def show_histogram(self, histogram: Histogram | None) -> None:
        self.export.setEnabled(bool(histogram))
        if histogram is self._drawn:
            return
        self._drawn = histogram
        if not histogram:
            self.draw({})
            self.words.clear()
            return
        sites = np.maximum(histogram.counts, 0.5)
        keys = list(zip(ANGLES_DEG, REGION_COLORS, strict=False))
        self.draw({str(angle): (histogram.levels, sites[n], QColor(color)) for n, (angle, color) in enumerate(keys)})
        shares = histogram.clipped / histogram.counts.sum(axis=1)
        parts = [f'<b style="color: {color}">{angle}°</b> {shares[n]:.2%}' for n, (angle, color) in enumerate(keys)]
        self.words.setText("Clipped: " + ", ".join(parts))
