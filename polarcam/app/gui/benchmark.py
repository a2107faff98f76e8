"""The rate at which new frames are painted in the real window."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PyQt6.QtCore import QEventLoop, QTimer

from polarcam.app.arguments import parse
from polarcam.app.connecting import connect
from polarcam.app.gui.camera_bar import CameraBar
from polarcam.app.gui.launch import application, starting_options
from polarcam.app.gui.preferences import Preferences
from polarcam.app.gui.window import MainWindow
from polarcam.calibration.correction import IDEAL
from polarcam.calibration.file import Calibration
from polarcam.core.errors import PolarcamError
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.shapes import Ellipse

WINDOW_SIZE = 1366, 736
ZOOMED_HEIGHT = 160
SETTLED_S, PATIENCE_S, SAMPLE_S = 2.0, 60.0, 1.0


def run_for(seconds: float, each_tick: Callable[[], object] = lambda: None) -> None:
    loop, ticks = QEventLoop(), QTimer()
    ticks.timeout.connect(each_tick)
    ticks.start(50)
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()
    ticks.stop()


def _settle(window: MainWindow) -> None:
    """Until the models have been compiled and timed."""
    deadline_s = time.monotonic() + PATIENCE_S
    while (not window.shown or window.shown.standing_in == "preparing") and time.monotonic() < deadline_s:
        if window.viewer.failure:
            raise PolarcamError(window.viewer.failure)
        run_for(0.1)
    run_for(SETTLED_S)


def _measure(window: MainWindow, seconds: float) -> dict[str, Any]:
    canvas, bar, drawn = window.panes.panes[0].canvas, window.bar, Counter[str]()

    def note_model() -> None:
        if shown := window.shown:
            drawn[f"{shown.layers[0].model}, scale {shown.scale:g}, interpolate {shown.moment.steps}"] += 1

    marks, cpu_s, frames_in = [(time.monotonic(), canvas.painted)], time.process_time(), bar.frames_in()
    for _ in range(count := max(1, round(seconds / SAMPLE_S))):
        run_for(seconds / count, note_model)
        marks.append((time.monotonic(), canvas.painted))
    rates = [(after[1] - before[1]) / (after[0] - before[0]) for before, after in pairwise(marks)]
    wall_s, (model, ticks) = marks[-1][0] - marks[0][0], (drawn.most_common(1) or [("nothing", 0)])[0]
    return {
        "painted_fps": (marks[-1][1] - marks[0][1]) / wall_s,
        "worst_second": min(rates),
        "camera_fps": (bar.frames_in() - frames_in) / wall_s,
        "cores": (time.process_time() - cpu_s) / wall_s,
        "drawn_by": model,
        "share": ticks / max(drawn.total(), 1),
    }


def _ideal_calibration(size: tuple[int, int]) -> Calibration:
    """It changes nothing, and costs as much as any."""
    tile = np.array([[0] * 4, [1] * 4, *IDEAL.T], np.float16).reshape(4, 2, 2)
    return Calibration(maps=np.tile(tile, (1, size[1] // TILE * 2, size[0] // TILE * 2)), steps=("polarized",))


def benchmark_window(size: tuple[int, int], backend: str, seconds: float, folder: Path) -> Iterator[dict[str, Any]]:
    _application = application()
    load = ["--source", "synthetic:load", "--fps", "75", "--roi", "0,0,{},{}".format(*size)]
    _ideal_calibration(size).save(folder / "ideal.npz")
    demo = ["--source", "synthetic"]
    cases = {"demo": demo, "demo, measuring": demo, "recording": load, "recording, zoomed in": load}
    for case, words in (cases | {"recording, calibrated": [*load, "--calibration", str(folder / "ideal.npz")]}).items():
        arguments, preferences = parse(["view", "--backend", backend, *words]), Preferences(folder / "window.ini")
        preferences.set("recordings", str(folder))
        window = MainWindow(partial(starting_options, arguments), preferences, partial(connect, arguments))
        try:
            window.resize(*WINDOW_SIZE)
            window.show_camera(*connect(arguments))
            window.show()
            if "zoomed" in case:
                window.stage.zoom(size[1] / ZOOMED_HEIGHT)
            if "measuring" in case:
                window.stage.put("R1", Ellipse(26, 36, 24, 24))
            _settle(window)
            assert isinstance(window.bar, CameraBar)
            if "recording" in case:
                window.bar.record.trigger()
                if not window.bar.controller.recorder:
                    raise PolarcamError(window.notice.text())
            recorder, row = window.bar.controller.recorder, _measure(window, seconds)
        finally:
            window.close()
        if recorder:
            if recorder.failure:
                recorder.check()
            recorder.path.unlink()
        yield {
            "case": case,
            **row,
            "recorded": recorder.frames if recorder else 0,
            "lost": recorder.losses.total if recorder else 0,
        }
