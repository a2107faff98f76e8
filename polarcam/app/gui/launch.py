"""Starts the window. Qt is imported only once it is known to work."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from polarcam.app.signals import STOP, on_signals
from polarcam.core.errors import PolarcamError
from polarcam.models.files import find_model
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.viewing import Viewer

if TYPE_CHECKING:
    from polarcam.app.gui.source_bar import SourceBar

SMALL_FRAME_PIXELS = 200_000
QT_PACKAGES = (
    "libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 "
    "libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xkb1"
)


def check_display() -> None:
    """Qt aborts the process when it cannot start, so it is tried in another first."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise PolarcamError(
            "There is no display: DISPLAY is not set. Run this on a desktop, over `ssh -X`, or under `xvfb-run`. "
            "`polarcam record` and `polarcam process` need none."
        )
    trial = "from PyQt6.QtWidgets import QApplication; QApplication(['polarcam'])"
    result = subprocess.run(
        [sys.executable, "-c", trial], capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if "qt.qpa" in line or "Error" in line]
        cause = lines[0] if lines else result.stderr.strip()
        if "could not connect to display" in cause:
            raise PolarcamError(f"The display does not answer ({cause}). Check DISPLAY, or run this under `xvfb-run`.")
        raise PolarcamError(f"Qt cannot start ({cause}). On Debian or Ubuntu, run: sudo apt install {QT_PACKAGES}")


def starting_options(arguments: Namespace, pixels: int) -> Options:
    """A large frame already has more pixels than its pane, and takes a CPU too long to interpolate."""
    if arguments.model != "linear":
        find_model(arguments.model)
    default = 2 if pixels <= SMALL_FRAME_PIXELS else 1
    scale, interpolate = (default if value is None else value for value in (arguments.scale, arguments.interpolate))
    return Options(arguments.model, arguments.backend, scale, interpolate)


def show(options: Options, make_bar: Callable[[Viewer], "SourceBar"]) -> int:
    from PyQt6.QtCore import QTimer
    from PyQt6.QtWidgets import QApplication

    from polarcam.app.gui.window import MainWindow

    application, viewer = QApplication(["polarcam"]), Viewer(options)
    window = MainWindow(viewer, make_bar(viewer))
    try:
        # The window's timers return to Python often enough for the handlers to run.
        with on_signals(STOP, lambda: QTimer.singleShot(0, window.close)):
            window.show()
            application.exec()
    finally:
        window.close()
    if window.bar.trouble_at_exit:
        raise PolarcamError(window.bar.trouble_at_exit)
    return 0
