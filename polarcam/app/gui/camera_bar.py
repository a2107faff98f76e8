"""Exposure, gain and recording for a live camera."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtWidgets import QDoubleSpinBox, QFileDialog, QLabel, QPushButton

from polarcam.app.gui.source_bar import SourceBar
from polarcam.capture.exposure import Meter
from polarcam.capture.source import Source
from polarcam.core.errors import PolarcamError
from polarcam.pipeline.grabber import Grabber
from polarcam.pipeline.recorder import Extent, Recorder
from polarcam.pipeline.viewing import Viewer


class CameraBar(SourceBar):
    def __init__(self, grabber: Grabber, viewer: Viewer, fallback_notice: str = "") -> None:
        super().__init__("Camera")
        self._grabber, self._viewer, self._fallback_notice = grabber, viewer, fallback_notice
        self.source_name, self._folder = grabber.info.label, Path.cwd()
        self.recorder: Recorder | None = None
        self._recorder_lost, self._message = 0, ""
        self._request: Future[Any] | None = None
        self._meter: Meter | None = None

        self.exposure = self._number("Exposure", " µs", 0, 500, "Exposure time in microseconds")
        self.exposure.valueChanged.connect(lambda value: self._ask(lambda source: source.adjust(exposure_us=value)))
        self.auto = self._button(
            "Auto", "Set the exposure once, with the brightest angle just under clipping", self._start_metering
        )
        self.gain = self._number("Gain", " dB", 1, 1, "Gain in decibels")
        self.gain.valueChanged.connect(lambda value: self._ask(lambda source: source.adjust(gain_db=value)))
        if grabber.info.trigger == "software":
            self._button("Trigger", "Take one frame", lambda: self._ask(lambda source: source.trigger()))
        self.addSeparator()
        self.record = self._button("Record", "Save every raw frame to a new file (Ctrl+R)", self._toggle_recording)
        self._button("Folder…", "Choose where recordings go", self._choose_folder)
        self.refresh()
        grabber.listeners = [viewer]
        grabber.start()

    def _number(self, label: str, unit: str, decimals: int, step: float, tip: str) -> QDoubleSpinBox:
        box = QDoubleSpinBox()
        box.setSuffix(unit)
        box.setDecimals(decimals)
        box.setSingleStep(step)
        box.setKeyboardTracking(False)
        box.setToolTip(tip)
        self.addWidget(QLabel(f" {label} "))
        self.addWidget(box)
        return box

    def _button(self, label: str, tip: str, action: Callable[[], None]) -> QPushButton:
        button = QPushButton(label)
        button.setToolTip(tip)
        button.clicked.connect(lambda: action())
        self.addWidget(button)
        return button

    def _ask(self, action: Callable[[Source], None]) -> None:
        self._request = self._grabber.ask(action)

    def _start_metering(self) -> None:
        try:
            self._meter = Meter(self._grabber.info)
        except PolarcamError as error:
            self._message = str(error)

    def _choose_folder(self) -> None:
        self._folder = Path(
            QFileDialog.getExistingDirectory(self, "Folder for recordings", str(self._folder)) or self._folder
        )

    def _toggle_recording(self) -> None:
        if self.recorder:
            self.recorder.stop()
            return
        if self._grabber.failure:
            return
        stem = time.strftime("polarcam-%Y%m%d-%H%M%S")
        names = (self._folder / f"{stem}{f'-{number}' if number else ''}.mcap" for number in range(1000))
        try:
            path = next(name for name in names if not name.exists())
            self.recorder = Recorder(path, self._grabber.info, Extent(), camera_lost=self._grabber.stream.lost)
        except (PolarcamError, OSError) as error:
            self._message = str(error)
        else:
            self._grabber.listeners = [self.recorder, self._viewer]
        self.refresh()

    def _finish_recording(self, recorder: Recorder) -> None:
        recorder.close()
        self._grabber.listeners, self.recorder = [self._viewer], None
        self._recorder_lost += recorder.losses.recorder
        self._message = f"{recorder.failure or 'Saved:'} {recorder.account()}"
        if recorder.failure or recorder.losses.total:
            self.trouble_at_exit = self._message

    def refresh(self) -> None:
        info, newest = self._grabber.info, self._grabber.newest
        if self.recorder and self.recorder.finished.is_set():
            self._finish_recording(self.recorder)
        self.record.setText("Stop" if self.recorder else "Record")
        self.record.setShortcut("Ctrl+R")  # setting the text clears it
        if self._request and self._request.done():
            if error := self._request.exception():
                self._message, self._meter = str(error), None
            self._request = None
        if self._request:
            return
        for box, limits, value in (
            (self.exposure, info.exposure_range_us, info.exposure_us),
            (self.gain, info.gain_range_db, info.gain_db),
        ):
            if not (box.hasFocus() and box.cleanText() != box.textFromValue(box.value())):  # not while typing
                box.blockSignals(True)
                box.setRange(*limits)
                box.setValue(value)
                box.blockSignals(False)
        if self._meter and not self._meter.done and newest:
            self._ask(partial(self._meter.step, frame=newest))

    def frames_in(self) -> int:
        return self._grabber.stream.frames

    def losses(self) -> str:
        recorder_lost = self._recorder_lost + (self.recorder.losses.recorder if self.recorder else 0)
        return f"lost: camera {self._grabber.stream.lost}, recorder {recorder_lost}"

    def notice(self) -> str:
        parts = []
        if self._grabber.info.driver == "synthetic":
            parts.append(f"{self._fallback_notice}This is the synthetic camera.")
        if self._grabber.failure:
            parts.append(f"{self._grabber.failure} Reconnecting…")
        elif self._grabber.info.trigger != "off" and not self._grabber.newest:
            parts.append(f"Waiting for the {self._grabber.info.trigger} trigger.")
        if self.recorder:
            parts.append(f"● Recording: {self.recorder.account()}")
        return "  ".join([*parts, "" if self.recorder else self._message]).strip()

    def shut_down(self) -> None:
        if recorder := self.recorder:
            self._finish_recording(recorder)
        self._grabber.stop()
