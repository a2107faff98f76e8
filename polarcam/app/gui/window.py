"""The main window. It polls the viewer, so no thread ever waits for painting."""

from dataclasses import replace

from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtGui import QCloseEvent
from PyQt6.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QLabel,
    QMainWindow,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QToolBar,
    QVBoxLayout,
    QWidget,
)

from polarcam.app.gui.panes import Panes
from polarcam.app.gui.source_bar import SourceBar
from polarcam.core.resampling import LARGEST_SCALE, SMALLEST_SCALE
from polarcam.pipeline.rates import Rate
from polarcam.pipeline.reconstruction import MOST_INTERPOLATION
from polarcam.pipeline.viewing import Shown, Viewer

POLL_MS, STATUS_MS = 4, 250


def _text_line() -> QLabel:
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)  # it shows file names
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return label


class MainWindow(QMainWindow):
    def __init__(self, viewer: Viewer, bar: SourceBar) -> None:
        super().__init__()
        self.viewer, self.bar = viewer, bar
        self.shown: Shown | None = None
        self.frames_shown = 0
        self._rate_in, self._rate_out = Rate(), Rate()
        self.setWindowTitle(f"polarcam: {bar.source_name}")
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.resize(1100, 920)
        for tools in (self._reconstruction_bar(), bar):
            tools.setMovable(False)
            self.addToolBar(tools)

        self.panes, self.notice, self.frame_label, self.status = Panes(), _text_line(), _text_line(), _text_line()
        self.notice.setStyleSheet("background: #ffe9a8; color: black; padding: 3px")
        self.notice.setWordWrap(True)
        self.notice.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        central = QWidget()
        column = QVBoxLayout(central)
        column.setContentsMargins(4, 2, 4, 4)
        for widget, stretch in ((self.notice, 0), (self.panes, 1), (self.frame_label, 0), (self.status, 0)):
            column.addWidget(widget, stretch)
        self.setCentralWidget(central)

        self._timers = [QTimer(self), QTimer(self)]
        for timer, period_ms, action in zip(
            self._timers, (POLL_MS, STATUS_MS), (self._present, self.refresh), strict=True
        ):
            timer.setTimerType(Qt.TimerType.PreciseTimer)
            timer.timeout.connect(action)
            timer.start(period_ms)
        self.refresh()

    def _reconstruction_bar(self) -> QToolBar:
        options, tools = self.viewer.options, QToolBar("Reconstruction")
        self.model, self.scale, self.interpolate = QComboBox(), QDoubleSpinBox(), QSpinBox()
        self.model.addItems(dict.fromkeys([options.model, "live", "linear"]))
        self.scale.setRange(SMALLEST_SCALE, LARGEST_SCALE)
        self.scale.setSingleStep(0.25)
        self.scale.setValue(options.scale)
        self.interpolate.setRange(1, MOST_INTERPOLATION)
        self.interpolate.setValue(options.interpolate)
        for box in (self.scale, self.interpolate):
            box.setSuffix("×")
            box.setKeyboardTracking(False)
        for label, widget, tip in (
            ("Model", self.model, "live is the network; linear is fixed filters, and much faster"),
            ("Scale", self.scale, "Output size over sensor size"),
            ("Interpolation", self.interpolate, "Frames shown per captured frame"),
        ):
            widget.setToolTip(tip)
            tools.addWidget(QLabel(f" {label} "))
            tools.addWidget(widget)
        self.model.currentTextChanged.connect(
            lambda model: self.viewer.configure(replace(self.viewer.options, model=model))
        )
        self.scale.valueChanged.connect(lambda scale: self.viewer.configure(replace(self.viewer.options, scale=scale)))
        self.interpolate.valueChanged.connect(
            lambda count: self.viewer.configure(replace(self.viewer.options, interpolate=count))
        )
        self.fit = QPushButton("Fit")
        self.fit.setToolTip("Show the whole frame. The wheel zooms, and dragging pans.")
        self.fit.clicked.connect(lambda: self.panes.fit())
        tools.addWidget(self.fit)
        tools.addSeparator()
        return tools

    def _present(self) -> None:
        if shown := self.viewer.poll():
            self.shown, self.frames_shown = shown, self.frames_shown + 1
            self.panes.present(shown)
            self.bar.on_shown(shown)
            height, width = shown.pictures["intensity"].shape[:2]
            kind = "interpolated" if shown.interpolated else "captured"
            self.frame_label.setText(
                f"{shown.sensor_shape[1]} × {shown.sensor_shape[0]} → {width} × {height}  |  "
                f"white stripes are clipped, grey is too dark  |  frame {shown.frame_id}, {kind}"
            )

    def refresh(self) -> None:
        viewer, bar = self.viewer, self.bar
        bar.refresh()
        notice = "  ".join(filter(None, [viewer.failure, bar.notice()]))
        self.notice.setText(notice)
        self.notice.setVisible(bool(notice))
        engine = "stopped" if viewer.failure else viewer.engine_name or f"preparing {viewer.options.model}…"
        rate_in, rate_out = self._rate_in.per_second(bar.frames_in()), self._rate_out.per_second(self.frames_shown)
        self.status.setText(
            f"{bar.source_name}  |  {engine}  |  in {rate_in:.1f} fps, out {rate_out:.1f} fps  |  {bar.losses()}  |  "
            f"skipped: inference {viewer.skipped}, display {viewer.unshown}"
        )

    def closeEvent(self, event: QCloseEvent | None) -> None:  # noqa: N802
        for timer in self._timers:
            timer.stop()
        self.bar.shut_down()  # first, so that a recording is finished even if the engine hangs
        self.viewer.stop()
        super().closeEvent(event)
