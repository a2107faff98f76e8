"""What the window needs from the controls of whatever feeds it."""

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QToolBar

from polarcam.calibration.file import Calibration
from polarcam.pipeline.viewing.rendering import DisplayFrame


class SourceBar(QToolBar):
    said = pyqtSignal(str)
    failed = pyqtSignal(str)
    lost = pyqtSignal(str)

    source_name = serial = trouble_at_exit = ""
    start_ns: int | None = None
    """Known only for a clip."""
    shown: DisplayFrame | None = None
    menu_actions: list[QAction]

    @property
    def calibration(self) -> Calibration | None:
        raise NotImplementedError

    def set_calibration(self, calibration: Calibration | None) -> None:
        """Raises if it does not suit the source."""
        raise NotImplementedError

    def set_average(self, count: int) -> None:
        raise NotImplementedError

    def frames_in(self) -> int:
        raise NotImplementedError

    def losses(self) -> str:
        raise NotImplementedError

    def notice(self) -> str:
        """What the user must know about the source now, or nothing."""
        raise NotImplementedError

    def check_free(self) -> None:
        """Raises if the source must not be changed now."""

    def refresh(self) -> None:
        """Called a few times a second."""

    def on_shown(self, shown: DisplayFrame) -> None:
        self.shown = shown

    def shut_down(self) -> None:
        raise NotImplementedError
