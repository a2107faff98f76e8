import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from PyQt6.QtCore import QPointF
from support import POLARCAM, counts, require, start, synthetic_frames, uniform, wait_until, write_recording

import polarcam
from polarcam.app.gui.camera_bar import CameraBar
from polarcam.app.gui.replay_bar import ReplayBar
from polarcam.app.gui.window import MainWindow
from polarcam.capture.cameras import open_camera
from polarcam.capture.source import CameraSettings
from polarcam.pipeline import grabber as grabber_module
from polarcam.pipeline.grabber import Grabber
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.viewing import Viewer

PATIENCE_MS = 60_000
LINEAR = Options("linear")


@pytest.fixture
def until(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)


@contextmanager
def opened(make_bar, options=LINEAR):
    viewer = Viewer(options)
    window = MainWindow(viewer, make_bar(viewer))
    window.show()
    try:
        yield window
    finally:
        window.close()


def live(source="synthetic:96x80", options=LINEAR, fps=20):
    def connect():
        return open_camera(source, CameraSettings(fps=fps, roi=(0, 0, 96, 80)))

    return opened(lambda viewer: CameraBar(Grabber(connect(), [], connect), viewer), options)


def test_the_window_shows_upsampled_interpolated_frames_and_says_what_it_does(until):
    with live(options=Options(scale=2, interpolate=2)) as window:
        until(lambda: window.shown and window.shown.interpolated)
        assert "interpolated" in window.frame_label.text()
        assert [image.image.shape for image in window.panes.images.values()] == [(160, 192, 4)] * 4
        window.refresh()
        assert "synthetic" in window.notice.text()
        assert all(part in window.status.text() for part in ("Synthetic", "live on cpu", "in ", "out ", "camera 0"))
        window.model.setCurrentText("linear")
        window.scale.setValue(0.5)
        until(lambda: window.shown.pictures["aop"].shape[0] == 40 and "linear on cpu" in window.status.text())


def test_zoom_is_linked(until):
    with live() as window:
        until(lambda: window.shown)
        leader = window.panes.views["dolp"]
        leader.scaleBy((0.25, 0.25), QPointF(10, 10))
        leader.sigRangeChangedManually.emit([True, True])
        for view in window.panes.views.values():
            np.testing.assert_allclose(view.viewRange(), leader.viewRange(), atol=0.5)
        assert leader.viewRect().height() < 40
        window.fit.click()
        until(lambda: all(view.viewRect().height() >= 79 for view in window.panes.views.values()))


def test_closing_finishes_a_recording_that_has_every_frame_and_each_exposure(until, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with live(fps=190) as window:
        window.bar.record.click()
        until(lambda: window.bar.recorder.frames > 3)
        window.bar.exposure.setValue(2000)
        window.bar.gain.setValue(3)
        until(lambda: window.bar.recorder.frames > 60)
    with polarcam.open(next(tmp_path.glob("*.mcap"))) as clip:
        assert clip.details()["finished"]
        assert set(np.diff([frame.frame_id for frame in clip])) == {1}
        assert [(frame.exposure_us, frame.gain_db) for frame in (clip[0], clip[-1])] == [(5000, 0), (2000, 3)]


def test_the_auto_button_meters(until):
    with live(fps=100) as window:
        window.bar.exposure.setValue(200)
        window.bar.auto.click()
        until(lambda: window.bar.exposure.value() > 3000)


def test_the_window_reconnects_by_itself(until, sdk, monkeypatch):
    monkeypatch.setattr(grabber_module, "RECONNECT_PERIOD_S", 0.02)
    with live("spinnaker") as window:
        until(lambda: window.shown)
        sdk.cameras[0].script.append("unplug")
        until(lambda: "Reconnecting" in window.notice.text())
        sdk.cameras[0].next_id, sdk.cameras[0].unplugged = 10**6, False
        until(lambda: window.shown.frame_id >= 10**6 and not window.notice.text())
        assert "camera 0" in window.status.text()


def test_switching_models_frees_the_gpu(until, gpu):
    with live(options=Options("linear", "tensorrt")) as window:
        for model in ["live", "linear"] * 10:
            window.model.setCurrentText(model)
            until(lambda model=model: window.viewer.engine_name.startswith(model))
            assert bool(gpu.memory) == (model == "live")


def test_an_engine_failure_is_a_sentence_and_another_model_still_works(until):
    with live(options=Options("no-such-model")) as window:
        until(lambda: "is not a model" in window.notice.text())
        window.model.setCurrentText("linear")
        until(lambda: window.shown)


def test_replay_plays_pauses_and_seeks(until, tmp_path):
    path = write_recording(tmp_path / "a.mcap", synthetic_frames(12, (96, 80))[1])
    with (
        polarcam.open(path) as clip,
        opened(lambda viewer: ReplayBar(clip, viewer), Options("linear", interpolate=2)) as window,
    ):
        bar = window.bar
        until(lambda: bar.slider.value() == 11 and bar.play.text() == "Play")
        assert window.frames_shown + window.viewer.unshown == 23
        bar.slider.setValue(4)
        until(lambda: window.shown.frame_id == 4)
        bar.play.click()
        bar.play.click()
        window.scale.setValue(2)
        until(lambda: window.shown.pictures["dolp"].shape[0] == 160 and not window.shown.interpolated)
        assert (bar.play.text(), bar.slider.value()) == ("Play", window.shown.frame_id)


def test_red_is_red_on_the_screen(until, tmp_path):
    np.save(tmp_path / "<b>red.npy", counts(uniform(0, color=(0.8, 0, 0))))
    with polarcam.open(tmp_path / "<b>red.npy") as clip, opened(lambda viewer: ReplayBar(clip, viewer)) as window:
        until(lambda: window.shown)
        screen = window.panes.views["intensity"].getViewWidget().grab().toImage()
        assert screen.pixelColor(screen.rect().center()).getRgb()[:3] == (231, 0, 0)


@pytest.mark.parametrize(("variables", "fix"), [({}, "xvfb-run"), ({"DISPLAY": ":9731"}, "Check DISPLAY")])
def test_a_missing_display_names_the_fix(variables, fix):
    require(sys.platform == "linux", "Linux")
    kept = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and not name.startswith("QT_")}
    result = subprocess.run(POLARCAM, env=kept | variables, capture_output=True, text=True, check=False)
    assert (result.returncode, fix in result.stderr) == (1, True)


def test_a_missing_qt_library_names_the_fix(cli, tmp_path, monkeypatch):
    (tmp_path / "PyQt6.py").write_text("raise ImportError('libEGL.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cli() == 1
    assert "libEGL.so.1" in cli.err
    assert "apt install libegl1" in cli.err


def test_the_bare_command_fills_a_real_window_and_ends_at_ctrl_c(tmp_path):
    require(shutil.which("Xvfb"), "xvfb")

    def shows_strong_polarization():
        pixels = np.fromfile(tmp_path / "Xvfb_screen0", np.uint8)[-1200 * 1000 * 4 :].reshape(-1, 4)
        return (
            np.sum((pixels[:, 2] > 240) & (pixels[:, 1] > 200) & (pixels[:, 0] < 100)) > 8000
        )  # the polarizers' yellow

    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1200x1000x24", "-nolisten", "tcp", "-fbdir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            display = {"DISPLAY": f":{server.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
            with start(env=os.environ | display) as window:
                try:
                    wait_until(shows_strong_polarization)
                finally:
                    window.send_signal(signal.SIGINT)
                messages = window.communicate(timeout=60)[1]
        finally:
            server.terminate()
    assert (window.returncode, "synthetic" in messages, "live on the cpu" in messages) == (0, True, True)
