"""Exposure, gain, pause and recording for a live camera."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtWidgets import QFileDialog, QLabel, QSizePolicy

from polarcam.app.gui.preferences import Preferences
from polarcam.app.gui.source_bar import SourceBar
from polarcam.app.gui.widgets import action, number_box, text_label
from polarcam.calibration.file import Calibration
from polarcam.capture.exposure import Meter
from polarcam.capture.source import Source
from polarcam.core.errors import InputError, PolarcamError
from polarcam.pipeline.grabber import Grabber, Listener
from polarcam.pipeline.recorder import Extent, Recorder
from polarcam.pipeline.viewing.live_feed import LiveFeed
from polarcam.pipeline.viewing.viewer import Viewer
from polarcam.pipeline.workers import sentence

LONG_MEAN_S = 2  # from which the picture looks frozen


class CameraBar(SourceBar):
    def __init__(self, grabber: Grabber, viewer: Viewer, preferences: Preferences, fallback_notice: str = "") -> None:
        super().__init__("&Camera")
        self.grabber, self._feed, self._preferences = grabber, LiveFeed(viewer), preferences
        self.source_name, self.serial, self._fallback_notice = grabber.info.label, grabber.info.serial, fallback_notice
        self._viewer = viewer
        self.recorder: Recorder | None = None
        self._tap: Listener | None = None
        self._recorder_lost = 0
        self._request: Future[Any] | None = None
        self._meter: Meter | None = None

        self.pause = action(
            self, "&Pause", self._toggle_pause, "Space", "Hold the picture. A recording goes on.", False
        )
        self.exposure = number_box((0, 0), 0, 500, " µs", "Exposure time in microseconds")
        self.exposure.valueChanged.connect(lambda value: self._ask(lambda source: source.adjust(exposure_us=value)))
        tip = "Set the exposure once, with the brightest angle just under clipping"
        self.auto = action(self, "&Auto exposure", self._start_metering, "A", tip)
        self.gain = number_box((0, 0), 0, 1, " dB", "Gain in decibels", 1)
        self.gain.valueChanged.connect(lambda value: self._ask(lambda source: source.adjust(gain_db=value)))
        fire = action(self, "&Trigger", lambda: self._ask(lambda source: source.trigger()), "T", "Take one frame")
        fire.setVisible(grabber.info.trigger == "software")
        self.record = action(self, "&Record", self._toggle_recording, "Ctrl+R", "Save every raw frame to a new file")
        folder = action(self, "&Folder…", self._choose_folder, tip="Choose where recordings go")
        self._account = text_label()
        self._account.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self._account.setMinimumWidth(1)  # or a long path would push it off the bar
        self.menu_actions = [self.pause, self.auto, fire, self.record, folder]

        self.addAction(self.pause)
        self.addSeparator()
        for widget in (QLabel(" Exposure "), self.exposure, QLabel("  Gain "), self.gain):
            self.addWidget(widget)
        self.addActions([self.auto, fire])
        self.addSeparator()
        self.addActions([self.record, folder])
        self.addWidget(self._account)
        self._folder = preferences.folder("recordings")
        self.refresh()
        self.listen(None)
        grabber.start()

    def listen(self, tap: Listener | None) -> None:
        """Gives the frames to one more listener, or to none but the recorder and the window."""
        self._tap, self._feed.recorder = tap, self.recorder
        self.grabber.listeners = [each for each in (self.recorder, self._feed, tap) if each]

    @property
    def calibration(self) -> Calibration | None:
        return self.grabber.stream.calibration

    def check_free(self) -> None:
        if self.recorder:
            raise InputError("Stop the recording first: it keeps one camera and one calibration from start to end.")

    def set_calibration(self, calibration: Calibration | None) -> None:
        self.check_free()
        self.grabber.info.check(calibration)
        self.grabber.stream.calibration = calibration
        self._feed.recalibrate(calibration)

    def set_average(self, count: int) -> None:
        self._feed.set_average(count)

    def _toggle_pause(self) -> None:
        moment = self.shown.moment if self.shown and self.pause.isChecked() else None
        self._feed.hold((moment.following or moment.raw) if moment else None)
        self.pause.setChecked(bool(moment))

    def _ask(self, request: Callable[[Source], None]) -> None:
        self._request = self.grabber.ask(request)

    def _start_metering(self) -> None:
        try:
            self._meter = Meter(self.grabber.info)
        except PolarcamError as error:
            self.failed.emit(str(error))

    def _choose_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Folder for recordings", str(self._folder)):
            self._folder = Path(chosen)
            self._preferences.set("recordings", chosen)

    def _toggle_recording(self) -> None:
        if self.recorder:
            self.recorder.stop()
            return
        if self.grabber.failure:
            self.failed.emit("Nothing is being recorded. Press Record again once the camera is back.")
            return
        stem, info, lost = time.strftime("polarcam-%Y%m%d-%H%M%S"), self.grabber.info, self.grabber.stream.lost
        names = (self._folder / f"{stem}{f'-{number}' if number else ''}.mcap" for number in range(1000))
        try:
            path = next(name for name in names if not name.exists())
            self.recorder = Recorder(path, info, Extent(), camera_lost=lost, calibration=self.calibration)
        except (PolarcamError, OSError) as error:
            self.failed.emit(sentence(error))
        self.listen(self._tap)
        self.refresh()

    def _finish_recording(self, recorder: Recorder) -> None:
        recorder.close()
        self.recorder = None
        self.listen(self._tap)
        self._recorder_lost += recorder.losses.recorder
        if recorder.frames:
            self._preferences.add_recent(recorder.path)
        if recorder.failure or recorder.losses.total:
            self.trouble_at_exit = f"{recorder.failure or 'Frames were lost.'} {recorder.account()}"
            self.lost.emit(self.trouble_at_exit)
        else:
            self.said.emit(f"Saved {recorder.account()} To replay it, use File > Open recent.")

    def refresh(self) -> None:
        info, newest = self.grabber.info, self.grabber.newest
        if self.recorder and self.recorder.finished.is_set():
            self._finish_recording(self.recorder)
        self.record.setText("Stop &recording" if self.recorder else "&Record")
        behind = " The recorder is behind, so the picture is slowed." * self._viewer.yielding
        self._account.setText(f"  ● {self.recorder.account()}{behind}" if self.recorder else f"  {self._folder}")
        style = "background: #c62828; color: white" if self.recorder else ""
        if style != self._account.styleSheet():
            self._account.setStyleSheet(style)
        if self._request and self._request.done():
            if error := self._request.exception():
                self._meter = None
                self.failed.emit(str(error))
            self._request = None
        if self._request:
            return
        for box, limits, value in (
            (self.exposure, info.exposure_range_us, info.exposure_us),
            (self.gain, info.gain_range_db, info.gain_db),
        ):
            typing = box.hasFocus() and box.cleanText() != box.textFromValue(box.value())
            if not typing and (box.textFromValue(value), box.textFromValue(limits[1])) != (
                box.cleanText(),
                box.textFromValue(box.maximum()),
            ):
                box.blockSignals(True)
                box.setRange(*limits)
                box.setValue(value)
                box.blockSignals(False)
        if self._meter and not self._meter.done and newest:
            self._ask(partial(self._meter.step, frame=newest))

    def frames_in(self) -> int:
        return self.grabber.stream.frames

    def losses(self) -> str:
        recorder_lost = self._recorder_lost + (self.recorder.losses.recorder if self.recorder else 0)
        return f"lost: camera {self.grabber.stream.lost}, recorder {recorder_lost}"

    def notice(self) -> str:
        info, parts = self.grabber.info, []
        if info.driver == "synthetic":
            parts.append(f"{self._fallback_notice}This is the synthetic camera.")
        if self.grabber.failure:
            parts.append(f"{self.grabber.failure} Reconnecting…")
        elif info.trigger != "off" and not self.grabber.newest:
            parts.append(f"Waiting for the {info.trigger} trigger.")
        if self._feed.held:
            parts.append("The picture is paused. Space goes on.")
        elif (count := self._feed.average) > 1 and (info.trigger != "off" or count * info.period_s > LONG_MEAN_S):
            parts.append(f"The next mean has {self._feed.added} of its {count} frames.")
        if self.calibration:
            parts.append(self.calibration.caveat(info.gain_db))
        return "  ".join(parts).strip()

    def shut_down(self) -> None:
        if recorder := self.recorder:
            self._finish_recording(recorder)
        self.grabber.stop()
        self._feed.stop()
