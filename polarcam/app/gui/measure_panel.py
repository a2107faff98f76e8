"""The numbers beside the pictures: it asks a worker for them, and keeps their history."""

import time

from PyQt6.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from polarcam.app.gui.display_panel import CHANNEL_WORDS
from polarcam.app.gui.plots import HistogramPlot, ProfilePlot, TracePlot
from polarcam.app.gui.readout import PROBE, Readout, basis_words, detail_words
from polarcam.app.gui.stage import LINE, PROBE_SIDES, Stage
from polarcam.app.gui.widgets import button, choice_box, row, text_label
from polarcam.pipeline.viewing.measuring import MeasurementRequest, MeasurementResult, MeasurementWorker
from polarcam.pipeline.viewing.rendering import DisplayFrame
from polarcam.pipeline.viewing.traces import Traces
from polarcam.polarimetry.measurement import Reading

OUTDATED_AFTER_S = 1.5


class MeasurePanel(QWidget):
    def __init__(self, stage: Stage, probe_side: int) -> None:
        super().__init__()
        self._stage, self.worker, self.traces = stage, MeasurementWorker(), Traces()
        self.numbers: MeasurementResult | None = None
        self._shown: DisplayFrame | None = None
        self._request: MeasurementRequest | None = None
        self._names: set[str] = set()
        self._outdated_s: float | None = None
        """Since when the numbers are of another frame, place or model than the picture."""

        sides = {side: f"{side}×{side}" for side in PROBE_SIDES}
        self.probe_side = choice_box(
            sides, probe_side, "The probe's size in sensor pixels. A larger one has less noise."
        )
        self.channel = choice_box(CHANNEL_WORDS, "all", "The colour to measure")
        self.readout, self.basis, self.detail = Readout(stage), text_label(), text_label()
        self.export = button("Export CSV…", "Save the numbers of this frame", lambda: None)
        self.trace, self.profile, self.histogram = TracePlot(), ProfilePlot(), HistogramPlot()
        self.tabs = QTabWidget()
        for plot, words in ((self.trace, "Over time"), (self.profile, "Profile"), (self.histogram, "Histogram")):
            self.tabs.addTab(plot, words)
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 6, 4, 4)
        column.setSpacing(4)
        column.addLayout(row("Probe", self.probe_side, self.channel, None, self.export))
        for widget in (self.readout, self.basis, self.detail, self.tabs):
            column.addWidget(widget, widget is self.tabs)

        stage.changed.connect(self._ask)
        stage.drawn.connect(lambda name: self.tabs.setCurrentWidget(self.profile if name == LINE else self.trace))
        for signal in (self.probe_side.currentIndexChanged, self.channel.currentIndexChanged, self.tabs.currentChanged):
            signal.connect(self._ask)
        self._ask()

    def start_over(self, start_ns: int | None) -> None:
        """For a new source, which is a clip if it knows its start."""
        self.traces, self.numbers, self._shown, self._request = Traces(start_ns), None, None, None
        self.worker.reset()
        self.trace.every_frame.setVisible(start_ns is not None)
        self.trace.restart.setVisible(start_ns is None)

    def on_shown(self, shown: DisplayFrame) -> None:
        """Interpolated frames are measured only when someone rests on one."""
        if shown.held or not shown.interpolated:
            self._shown = shown
            self._ask()

    def _ask(self) -> None:
        stage, shown = self._stage, self._shown
        stage.probe_side = self.probe_side.currentData()
        if self._names != set(stage.regions):
            self._names = set(stage.regions)
            self.traces.keep_only(self._names)
        if not shown:
            return
        model, channel, wants_histogram = (
            shown.request.options.model,
            self.channel.currentData(),
            self.histogram.isVisible(),
        )
        # Each size that a region is stretched through would compile an engine.
        regions = {
            name: shape for name, shape in stage.regions.items() if not (stage.stretching and name == stage.selected)
        }
        line = None if stage.stretching and stage.selected == LINE else stage.line
        request = MeasurementRequest(
            shown.moment, model, channel, regions, stage.probe, line, wants_histogram, not shown.held
        )
        if request != self._request:
            self._request, self._outdated_s = request, self._outdated_s or request.asked_s
            self.worker.submit(request)

    @property
    def readings(self) -> dict[str, Reading]:
        if not self.numbers:
            return {}
        return ({PROBE: self.numbers.probe} if self.numbers.probe else {}) | self.numbers.readings

    def refresh(self) -> None:
        results, regions = self.worker.poll(), self._stage.regions
        regions.pop(self._stage.selected if self._stage.editing else "", None)  # what a drag passes over is not kept
        for numbers in results:
            self.numbers, self._outdated_s = (
                numbers,
                None if numbers.request is self._request else numbers.request.asked_s,
            )
        for numbers in [*results, *filter(None, [self.numbers])]:
            for name, reading in numbers.readings.items():
                if regions.get(name) == reading.region and not reading.basis.interpolated:
                    self.traces.add(name, reading, numbers.request.moment.raw)
        if self.worker.failure:
            self.numbers = None
        readings, profile = self.readings, self.numbers and self.numbers.profile
        behind_s = time.perf_counter() - self._outdated_s if self._outdated_s else 0
        outdated = behind_s > OUTDATED_AFTER_S
        self.readout.fill(readings, outdated=outdated)
        self._stage.set_probe_reading(None if outdated else readings.get(PROBE))
        self.export.setEnabled(bool(readings))
        name = PROBE if PROBE in readings or self._stage.selected not in readings else self._stage.selected
        retardance = bool(self._shown and "retardance" in self._shown.request.views)
        self.detail.setText(detail_words(name, readings[name], retardance=retardance) if name in readings else "")
        measured = next(iter(readings.values()), profile)
        waiting = "Measuring…" if self._stage.shapes or self._stage.probe else "Point at a picture to read it."
        self.basis.setText(
            f"{behind_s:.0f} s behind. " * outdated + basis_words(measured.basis) if measured else waiting
        )

    def refresh_plots(self) -> None:
        if self.trace.isVisible():
            self.trace.show_traces(self.traces)
        if self.profile.isVisible():
            self.profile.show_profile(self.numbers.profile if self.numbers else None)
        if self.histogram.isVisible():
            self._ask()
            self.histogram.show_histogram(self.numbers.histogram if self.numbers else None)
