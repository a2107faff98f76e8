"""Play, pause and a slider for a clip."""

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QLabel, QPushButton, QSlider

from polarcam.app.gui.source_bar import SourceBar
from polarcam.capture.clip import Clip
from polarcam.pipeline.player import Player
from polarcam.pipeline.viewing import Shown, Viewer


class ReplayBar(SourceBar):
    def __init__(self, clip: Clip, viewer: Viewer) -> None:
        super().__init__("Replay")
        self._clip, self._player = clip, Player(clip, viewer)
        self.source_name = clip.path.name or str(clip.path)
        self._details = clip.details()
        self.play, self.slider, self._position = QPushButton(), QSlider(Qt.Orientation.Horizontal), QLabel()
        self.play.setToolTip("Play or pause (Space)")
        self.play.clicked.connect(self._toggle)
        self.slider.setRange(0, len(clip) - 1)
        self.slider.valueChanged.connect(self._player.seek)
        for widget in (self.play, self.slider, self._position):
            widget.setEnabled(len(clip) > 1)
            self.addWidget(widget)
        self.refresh()

    def _toggle(self) -> None:
        if self._player.playing:
            self._player.pause(self.slider.value())
        else:
            self._player.play()
        self.refresh()

    def refresh(self) -> None:
        self.play.setText("Pause" if self._player.playing else "Play")
        self.play.setShortcut("Space")  # setting the text clears it
        self._position.setText(f" {self.slider.value()} of 0–{len(self._clip) - 1} ")

    def on_shown(self, shown: Shown) -> None:
        if not (self.slider.isSliderDown() or shown.interpolated or self._player.seeking):
            self.slider.blockSignals(True)
            self.slider.setValue(shown.position)
            self.slider.blockSignals(False)

    def frames_in(self) -> int:
        return self._player.frames

    def losses(self) -> str:
        return f"lost: when recorded {self._clip.losses.total}, unreadable {len(self._player.unreadable)}"

    def notice(self) -> str:
        parts = list(self._player.unreadable.values())[-1:]
        if "assumed" in self._details:
            parts.append(f"Read as {self._details['assumed']}.")
        if self._details.get("lossy"):
            parts.append("This file is compressed with loss: do not measure with it.")
        if self._details.get("finished") is False:
            parts.append("This recording is unfinished.")
        return "  ".join(parts)

    def shut_down(self) -> None:
        self._player.stop()
