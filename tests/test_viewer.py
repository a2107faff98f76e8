"""The choice of model by speed. Times are made up, so that no test depends on this machine's."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from polarcam.engines.linear import LinearEngine
from support import counts, uniform, wait_until

from polarcam import Layout, RawFrame, measure, reconstruct
from polarcam.pipeline import reconstruction
from polarcam.pipeline.crops import Crop, Moment
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.viewing.drawing import Drawer
from polarcam.pipeline.viewing.gauge import Gauge, Order
from polarcam.pipeline.viewing.planning import Speeds, Wish, plans
from polarcam.pipeline.viewing.traces import Traces
from polarcam.pipeline.viewing.viewer import Viewer

SENSOR = RawFrame(np.zeros((2048, 2448), np.uint8), Layout())
RAW = RawFrame(counts(uniform(shape=(768, 1024))), Layout())
OVERVIEW = Wish(Options(), box=(0, 0, 1024, 768), magnification=0.3)
ZOOMED = replace(OVERVIEW, box=(500, 300, 620, 380), magnification=4)


@contextmanager
def viewing(monkeypatch, seconds_per_pixel, compiled=None):
    def open_engine(model, backend, job):
        if model != "linear":
            opened.append(job.shape)
            assert not compiled or compiled.wait(60)
        (engine := LinearEngine(job)).model = model
        return engine

    def time_trial(drawer, raw, plan, wish, budget_s):
        list(drawer.stream(Moment(raw), plan, wish, jump=True))
        return plan.crop.pixels * seconds_per_pixel

    def until(condition, *, streaming=True):
        def found():
            if streaming:
                viewer.offer(Moment(RAW))
            return (shown := viewer.poll()) and condition(shown) and not seen.append(shown)

        wait_until(found)
        return seen[-1]

    opened, seen = [], []
    monkeypatch.setattr(reconstruction, "open_engine", open_engine)
    monkeypatch.setattr(Drawer, "time_trial", time_trial)
    monkeypatch.setattr(Speeds, "note", lambda *_: None)
    viewer = Viewer(Options())
    viewer.period_s, viewer._has_gpu = 1 / 75, False
    viewer.configure(OVERVIEW)
    try:
        yield viewer, until, opened
    finally:
        viewer.stop()


def drawn_by(model):
    return lambda shown: shown.layers[0].model == model


def test_a_slow_machine_has_linear_for_the_overview_and_the_network_when_zoomed_or_paused(monkeypatch):
    with viewing(monkeypatch, 2e-7) as (viewer, until, opened):
        overview = until(lambda shown: shown.standing_in == "slow")
        assert (overview.layers[0].model, overview.pictures["aop"].shape[:2]) == ("linear", (192, 256))
        assert (768, 1024) not in opened
        viewer.configure(ZOOMED)
        assert until(drawn_by("live")).box == (448, 240, 704, 432)
        viewer.configure(replace(ZOOMED, box=(107, 95, 227, 175)))
        until(lambda shown: drawn_by("live")(shown) and shown.box[0] == 48)
        assert opened.count((192, 256)) == 1
        viewer.configure(OVERVIEW)
        until(drawn_by("linear"))
        viewer.hold(Moment(RAW))
        assert until(drawn_by("live"), streaming=False).box == (0, 0, 1024, 768)


def test_a_fast_machine_has_the_network_everywhere_and_linear_while_it_compiles(monkeypatch):
    with viewing(monkeypatch, 1e-9, compiled := threading.Event()) as (_, until, opened):
        until(lambda shown: opened and shown.standing_in == "preparing")
        compiled.set()
        assert until(drawn_by("live")).box == (0, 0, 1024, 768)


def test_the_picture_goes_on_while_another_zoom_compiles(monkeypatch):
    with viewing(monkeypatch, 1e-9, compiled := threading.Event()) as (viewer, until, opened):
        compiled.set()
        until(drawn_by("live"))
        compiled.clear()
        viewer.configure(ZOOMED)
        until(lambda _: (192, 256) in opened)
        viewer.configure(OVERVIEW)
        until(lambda shown: drawn_by("linear")(shown) and shown.box == (0, 0, 1024, 768))
        compiled.set()
        until(drawn_by("live"))


def test_the_last_frame_of_a_silent_camera_is_drawn_by_the_network(monkeypatch):
    with viewing(monkeypatch, 2e-7) as (viewer, until, _):
        viewer.offer(Moment(RAW))
        assert until(drawn_by("live"), streaming=False).held


def test_a_model_that_becomes_slow_gives_way_and_is_tried_again(monkeypatch):
    speeds, (plan, _) = Speeds(), plans(ZOOMED, RAW)
    speeds.note_trial(plan, 0.02)
    verdicts = [speeds.note(plan, 0.06) or speeds.is_too_slow(plan, 1 / 24, on_cpu=True) for _ in range(10)]
    assert (verdicts[2], verdicts[-1], speeds.next_trial(plan, RAW, 1 / 24, on_cpu=True)) == (False, True, None)
    monkeypatch.setattr("time.perf_counter", lambda: 1e12)
    assert speeds.next_trial(plan, RAW, 1 / 24, on_cpu=True) == plan


def test_times_with_and_without_an_estimate_are_kept_apart():
    speeds, (plain, _), (estimating, _) = Speeds(), plans(ZOOMED, RAW), plans(replace(ZOOMED, views=("normals",)), RAW)
    speeds.note_trial(estimating, 1)
    assert not speeds.is_too_slow(plain, 1 / 24, on_cpu=True)
    speeds.note_trial(plain, 0.01)
    assert (speeds.cost_s(estimating), speeds.cost_s(plans(replace(ZOOMED, views=("s1",)), RAW)[0])) == (1, 0.01)


@pytest.mark.parametrize(("magnification", "scale"), [(0.12, 0.25), (0.45, 0.5), (1, 1), (9, 2)])
def test_no_more_pixels_are_asked_for_than_the_screen_shows(magnification, scale):
    assert plans(Wish(Options(scale=2), magnification=magnification), SENSOR)[0].options.scale == scale


def test_crops_come_in_few_sizes_on_whole_tiles_inside_any_frame():
    random, raw = np.random.default_rng(0), RawFrame(np.zeros((1003, 1501), np.uint8), Layout(origin=(1, 2)))
    crops = [Crop.around([(x, y, x + 99, y + 50)], raw) for x, y in random.uniform(0, [1400, 950], (300, 2))]
    assert {(crop.of(raw).mosaic.shape, crop.of(raw).layout.phase) for crop in crops} == {((203, 269), (2, 1))}


def test_a_mono_sensor_has_no_second_model_to_compare():
    mono = replace(RAW, layout=Layout("mono"))
    assert plans(Wish(Options(interpolate=2), compared="linear"), mono)[0].all_options == [
        Options("linear", "cpu", interpolate=2)
    ]


@pytest.mark.parametrize(
    ("stamps_s", "ids"),
    [
        ([50, 51, 0, 1], [7, 8, 0, 1]),
        ([0, 1, 0, 1], [0, 1, 0, 1]),
        ([0, 1, 3, 4], [7, 8, 0, 1]),
        ([0, 1, 1e9, 1e9 + 1], [0, 1, 2, 3]),
        ([5, 6, 9, 10], [0, 1, 4, 5]),
    ],
    ids=["reset", "reset to the same stamps", "reset but ahead", "set forward", "a gap"],
)
def test_a_cameras_plot_keeps_its_time_when_the_clock_is_reset(stamps_s, ids):
    traces, mosaic, arrivals_s = Traces(), counts(uniform()), [0, 1.2, 4.2, 5.1]
    for stamp_s, frame_id, arrival_s in zip(stamps_s, ids, arrivals_s, strict=True):
        raw = RawFrame(mosaic, Layout(), frame_id, int(stamp_s) * 10**9, 10**18 + round(arrival_s * 1e9))
        for _ in range(2):  # as while the picture is paused
            traces.add("R1", measure(reconstruct(raw, model="linear")), raw)
    assert traces.series("dolp")["R1"][0].tolist() == [row["time_s"] for row in traces.rows()] == [0, 1, 4, 5]


def test_no_network_compiles_before_the_first_picture(monkeypatch):
    go, still = threading.Event(), LinearEngine.still
    monkeypatch.setattr(LinearEngine, "still", lambda *given: (go.wait(60), still(*given))[1])
    with viewing(monkeypatch, 1e-9) as (viewer, until, opened):
        viewer._settled_s = 0
        viewer.offer(Moment(RAW))
        waited = viewer._fine.idle and not opened
        go.set()
        assert waited
        until(drawn_by("live"))


def test_a_long_plot_keeps_the_peaks_of_single_frames():
    raw = RawFrame(counts(uniform()), Layout())
    traces, usual = Traces(0), measure(reconstruct(raw, model="linear"))
    peaks = {1001: {"dolp": 0.9}, 2002: {"dolp": 0.1}, 3003: {"aop_deg": 20}, 4001: {"dolp": np.nan}}
    for index in reversed(range(6001)):
        values = {"dolp": 0.5, "aop_deg": 179.9 * (index % 2)} | peaks.get(index, {})
        traces.add("R1", replace(usual, basis=replace(usual.basis, timestamp_ns=index * 10**9), **values), raw)
    (seconds, dolp), (_, aop) = traces.series("dolp")["R1"], traces.series("aop_deg")["R1"]
    assert (seconds[np.nanargmax(dolp)], seconds[np.nanargmin(dolp)], 20 in aop) == (1001, 2002, True)
    assert (len(seconds) < 2000, (np.diff(seconds) > 0).all(), seconds[0], seconds[-1]) == (True, True, 0, 6000)


def test_the_numbers_do_not_wait_out_the_rest_of_the_model_before(monkeypatch):
    monkeypatch.setattr("polarcam.pipeline.viewing.gauge.BUSY_SHARE", 1e-12)
    gauge = Gauge()
    try:
        for model, streaming in (("studio", False), ("studio", False), ("linear", True)):
            gauge.ask(Order(Moment(RAW), model, streaming=streaming))
            wait_until(gauge.poll)
    finally:
        gauge.stop()
