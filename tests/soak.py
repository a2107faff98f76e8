"""Works the real window at random, and fails if anything grows, goes wrong, or a recording does not verify.

    xvfb-run python tests/soak.py --minutes 30

Each round ends in the same quiet state, where the process is sampled. The bounded caches, of compiled graphs, task
networks and spare memory, are emptied first, and oneDNN's is off: they take many minutes to fill, and would hide a leak
of their size. `busy_mb` is the memory before that. Libraries load during the first third of the rounds, so the last
third is compared with the second.
"""

import argparse
import gc
import os
import random
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from PyQt6.QtCore import QObject, QPointF, QTimer
from PyQt6.QtWidgets import QApplication

import polarcam
from polarcam.app.cli import parse
from polarcam.app.connecting import connect
from polarcam.app.gui import dialogs
from polarcam.app.gui.camera_bar import CameraBar
from polarcam.app.gui.camera_dialog import CameraChoice
from polarcam.app.gui.launch import check_display, get_application, make_default_options
from polarcam.app.gui.pane_model import SHAPE_TYPES
from polarcam.app.gui.preferences import Preferences
from polarcam.app.gui.window import MainWindow
from polarcam.capture.source import CameraSettings
from polarcam.cpu import memory
from polarcam.display.views import DEFAULT_VIEWS, VIEWS
from polarcam.engines import openvino
from polarcam.inspection.limits import Limit
from polarcam.models.polarapp.estimator import Estimator

ROUNDS = 12
# The last is large enough to be drawn in crops.
SIZES = {"96x80": 4, "160x128": 4, "216x168": 2, "704x512": 1}
RECORDINGS_KEPT = 4
SET_ASIDE = "drawn on frames of another size"  # the one warning that is expected
MOST_CORES = 0.5
PATIENCE_S = 120
# Pools of threads and animations come and go. A leak at each switch would add hundreds.
ALLOWED_GROWTH = {"memory_mb": 50, "threads": 2, "handles": 0, "qt_objects": 10}


def camera_arguments(size="96x80", sensor="color", bits=8, fps=10):
    flags = {"--source": f"synthetic:{size}", "--sensor": sensor, "--bits": bits, "--fps": fps, "--backend": "cpu"}
    return parse(["view", *(str(word) for pair in flags.items() for word in pair)])


def fault_in(recorder):
    """Reads every frame against its checksum."""
    if recorder.failure or recorder.losses.total:
        return f"{recorder.failure or 'Frames were lost.'} {recorder.summarize()}"
    with polarcam.open(recorder.path) as clip:
        ids, finished = [frame.frame_id for frame in clip], clip.details()["finished"]
    if not (finished and ids and ids == list(range(ids[0], ids[0] + recorder.frames))):
        return f"{recorder.summarize()} Of those, {len(ids)} were read back. Finished: {finished}."
    return ""


class Soak:
    """Its generators yield the seconds for which the window is left to itself."""

    def __init__(self, folder, seed, models):
        self.random, self.models = random.Random(seed), models
        self.faults, self.samples, self.done, self.recordings = [], [], Counter(), []
        self.recorder, self.doing, self.started_s = None, "starting", time.monotonic()
        self.unseen_views = []
        preferences, arguments = Preferences(folder / "window.ini"), camera_arguments()
        preferences.set("recordings", str(folder))
        self.window = window = MainWindow(partial(make_default_options, arguments), preferences)
        self.session, self.model = window.session, window.session.pane_model
        self.session.messages.warning = lambda text: SET_ASIDE in text or self.fail(text)
        self.set_model("linear")
        window.resize(1100, 700)
        self.session.show_camera(*connect(arguments))
        window.show()

    @property
    def elapsed_s(self):
        return time.monotonic() - self.started_s

    def fail(self, words):
        if words and not any(words in fault for fault in self.faults):
            self.faults.append(f"At {self.elapsed_s:.0f} s, {self.doing}: {words}")
            print(self.faults[-1], flush=True)

    def until(self, condition, what):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"Waited {PATIENCE_S} s for {what}.")
            yield 0.05

    def until_shown(self):
        yield from self.until(lambda: self.session.displayed and not self.session.tasks.busy, "a picture")

    def set_model(self, model):
        self.window.toolbar.choose_model(model)

    def set_paused(self, paused):
        bar = self.session.source
        if isinstance(bar, CameraBar):
            if bar.pause.isChecked() != paused:
                bar.pause.trigger()
        elif bar.player.playing == paused:
            bar.play.trigger()

    def stop_recording(self):
        recorder, self.recorder = self.recorder, None
        if not recorder:
            return
        self.session.source.record.trigger()
        yield from self.until(lambda: not self.session.source.controller.recorder, "the recording to end")
        self.fail(fault_in(recorder))
        self.done["recordings verified"] += 1
        self.done["frames verified"] += recorder.frames
        self.recordings.append(recorder.path)
        if len(self.recordings) > RECORDINGS_KEPT:
            self.recordings.pop(0).unlink()

    def show_camera(self, arguments):
        yield from self.stop_recording()
        self.session.show_camera(*connect(arguments))
        yield from self.until_shown()

    def camera(self):
        pick = self.random.choice
        (size,) = self.random.choices(list(SIZES), SIZES.values())
        yield from self.show_camera(
            camera_arguments(size, pick(["color", "color", "mono"]), pick([8, 12]), pick([5, 10, 15]))
        )

    def replay(self):
        yield from self.stop_recording()
        if self.recordings:
            self.window.menus.sources.open_path(self.random.choice(self.recordings))
            yield from self.until_shown()
            self.session.source.loop.trigger()

    def record(self):
        if self.recorder:
            yield from self.stop_recording()
            return
        if not isinstance(self.session.source, CameraBar):
            self.window.menus.sources.open_camera(CameraChoice("synthetic:96x80", CameraSettings(fps=10)))
            yield from self.until_shown()
        bar = self.session.source
        bar.set_calibration(self.random.choice([None, polarcam.Calibration().zeroed(30)]))
        bar.record.trigger()
        yield from self.until(
            lambda: bar.controller.recorder and bar.controller.recorder.frames > 1, "the recording to start"
        )
        self.recorder = bar.controller.recorder

    def switch_model(self):
        self.set_model(self.random.choice(self.models))

    def scale(self):
        self.window.toolbar.scale.setValue(self.random.choice([0.25, 0.5, 1, 1.5, 2]))

    def interpolate(self):
        self.window.toolbar.interpolate.setValue(self.random.choice([1, 1, 2, 3]))

    def average(self):
        self.window.toolbar.average.setValue(self.random.choice([1, 1, 3]))

    def compare(self):
        self.window.toolbar.compare.trigger()

    def views(self):
        """Dealt from a shuffled pack, so that a short run sees them all."""
        if len(self.unseen_views) < 4:
            self.unseen_views += self.random.sample(list(VIEWS), len(VIEWS))
        views, self.unseen_views = self.unseen_views[:4], self.unseen_views[4:]
        window = self.window
        window.panes.set_count(4)
        window.panes.set_views(views)
        yield from self.until(
            lambda: set(self.session.displayed.pictures) == set(views) or self.session.viewer.failure, views
        )
        window.panes.set_count(self.random.choice([1, 2, 4, 4]))
        if self.random.random() < 0.2:
            window.panes.toggle_enlarged(self.random.randrange(4))

    def somewhere(self):
        frame = self.model.frame_rect
        return QPointF(self.random.uniform(0, frame.width()), self.random.uniform(0, frame.height()))

    def zoom(self):
        self.model.zoom(self.random.choice([0.01, 0.5, 2, 6]), self.somewhere())

    def pause(self):
        self.set_paused(self.random.random() < 0.5)

    def step(self):
        bar = self.session.source
        if isinstance(bar, CameraBar):
            bar.gain.setValue(self.random.choice([0, 3, 6]))
        else:
            self.random.choice(bar.menu_actions).trigger()

    def measure(self):
        model, tool = self.model, self.random.choice(list(SHAPE_TYPES))
        if len(model.shapes) > 2:
            model.remove(self.random.choice(list(model.shapes)))
        model.set_tool(tool)
        if tool == "polygon":
            for _ in range(5):
                model.add_vertex(self.somewhere(), 0)
            model.close_polygon()
        else:
            model.drag_new_shape(self.somewhere(), self.somewhere(), finished=True)
        if model.selected in model.regions:
            model.put(model.selected, model.current_region, (Limit("retardance_p95_deg", high=20),))
        model.set_cursor(self.random.choice([None, self.somewhere()]))
        for tabs in (self.window.tabs, self.window.measure_panel.plots):
            tabs.setCurrentIndex(self.random.randrange(3))

    def inspect(self):
        thickness_mm = self.random.choice([None, 2])
        self.session.change_polariscope(thickness_mm=thickness_mm, stress_optic=2.7, mm_per_pixel=thickness_mm)
        self.session.set_retardance_unit(self.random.choice(self.session.display.polariscope.units))

    def fuse(self):
        self.window.toolbar.fuse.setValue(self.random.choice([1, 1, 4]))

    def configure(self):
        yield from self.stop_recording()
        if isinstance(self.session.source, CameraBar):
            changes = {"bits": self.random.choice([8, 12]), "roi": self.random.choice([None, (8, 8, 64, 48)])}
            self.window.menus.sources.open_camera(
                CameraChoice("", replace(self.session.source.controller.settings, **changes))
            )
            yield from self.until_shown()

    def act(self):
        common = [self.camera, self.replay, self.record, self.switch_model, self.views]
        others = [self.scale, self.interpolate, self.average, self.compare, self.fuse, self.inspect, self.configure]
        action = self.random.choice([*2 * common, *others, self.zoom, self.pause, self.step, self.measure])
        self.doing = f"after {action.__name__}"
        self.done[action.__name__] += 1
        yield from action() or ()
        yield self.random.choice([0, 0.05, 0.3, 1, 2])
        self.fail(self.session.viewer.failure or self.session.measurements.worker.failure)
        if time.process_time() > MOST_CORES * self.elapsed_s + 10:
            self.set_paused(True)
            yield 3
            self.set_paused(False)

    def sample(self):
        window, process = self.window, psutil.Process()
        self.doing, busy_mb = "coming to rest", process.memory_info().rss // 10**6
        self.set_model("linear")
        if window.toolbar.compare.isChecked():
            self.compare()
        for box in (window.toolbar.scale, window.toolbar.interpolate, window.toolbar.fuse):
            box.setValue(1)
        self.model.remove(*self.model.shapes)
        self.model.set_cursor(None)
        window.panes.set_views(DEFAULT_VIEWS)
        yield from self.show_camera(camera_arguments())
        self.model.remove(*self.model.shapes)  # those that were set aside for this size
        yield from self.until(
            lambda: self.session.viewer.idle and self.session.measurements.result, "the models to rest"
        )
        for estimator in [each for each in gc.get_objects() if type(each) is Estimator]:
            estimator.close()  # on the CPU it compiles again when it is next used
        openvino._compile_shared.cache_clear()
        gc.collect()
        memory._free_blocks.clear()
        yield 0.5
        self.samples.append(
            {
                "minutes": round(self.elapsed_s / 60, 1),
                "busy_mb": busy_mb,
                "memory_mb": process.memory_info().rss // 10**6,
                "threads": process.num_threads(),
                "handles": process.num_handles() if sys.platform == "win32" else process.num_fds(),
                "qt_objects": len({*window.findChildren(QObject), *QApplication.allWidgets()}),
                "py_objects": len(gc.get_objects()),
                "pictures": window.frames_displayed,
            }
        )
        for line in [self.samples[0]] * (len(self.samples) == 1) + [self.samples[-1].values()]:
            print("".join(f"{cell:>12}" for cell in line), flush=True)

    def run(self, minutes):
        yield from self.until_shown()
        for number in range(1, ROUNDS + 1):
            while self.elapsed_s < 60 * minutes * number / ROUNDS:
                yield from self.act()
            yield from self.sample()
        self.doing, third = "in the end", ROUNDS // 3
        for name, allowed in ALLOWED_GROWTH.items():
            values = [sample[name] for sample in self.samples]
            middle, last = statistics.median(values[third:-third]), statistics.median(values[-third:])
            if last > middle + allowed:
                self.fail(f"{name} grew from {middle:g} to {last:g}.")
        if not self.done["recordings verified"]:
            self.fail("Nothing was recorded. Run it for longer.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["live", "linear"])
    arguments = parser.parse_args()
    os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "0"
    check_display()
    running = get_application()

    def go_on():
        try:
            timer.start(round(1000 * next(script)))
        except StopIteration:
            running.exit()
        except BaseException:
            soak.fail(traceback.format_exc())
            running.exit()

    dialogs.confirm = lambda *_: True  # to discarding a long plot
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), arguments.seed, arguments.models)
        sys.excepthook = lambda *error: soak.fail("".join(traceback.format_exception(*error)))
        threading.excepthook = lambda error: sys.excepthook(*error[:3])
        script, timer = soak.run(arguments.minutes), QTimer(singleShot=True, timeout=go_on)
        timer.start(0)
        running.exec()
        soak.window.close()
    if len(soak.samples) < ROUNDS:
        soak.fail("It ended early.")
    if left := [thread.name for thread in threading.enumerate() if thread.name.startswith("polarcam")]:
        soak.fail(f"These threads outlived the window: {left}.")
    print(", ".join(f"{name} {count}" for name, count in sorted(soak.done.items())))
    print(f"{time.process_time() / soak.elapsed_s:.2f} cores on average.", *soak.faults or ["All is well."], sep="\n")
    return int(bool(soak.faults))


if __name__ == "__main__":
    sys.exit(main())
