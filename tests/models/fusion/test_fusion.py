"""Fused frames have less noise, and never invent or delay a change."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from moving_scenes import SIDE, disc_over, make_texture, place
from support import aop_error_deg, real_mosaics

import polarcam
from polarcam import Layout, RawFrame
from polarcam.calibration.file import Calibration
from polarcam.models.fusion import binning
from polarcam.pipeline.engine.factory import open_engine
from polarcam.pipeline.engine.requests import Request
from polarcam.pipeline.reconstruction import FramePosition, Options, Reconstructor
from polarcam.polarimetry import mosaic
from polarcam.polarimetry.frames import MeasuredStokes
from polarcam.polarimetry.noise import add_noise
from polarcam.polarimetry.resampling import resize_image
from polarcam.polarimetry.stokes import from_polarization

pytestmark = pytest.mark.slow

INNER = np.s_[32:-32, 32:-32]
DIM_DB = 18
BACK, FRONT = make_texture(0), make_texture(1)
PLAIN = from_polarization(np.full((SIDE, SIDE, 3), 0.3), 0, 0)


def capture(scenes, gain_db=DIM_DB):
    """Returns noisy 8-bit frames of a list of Stokes images."""
    random, layout = np.random.default_rng(0), Layout("color" if scenes[0].shape[2] == 3 else "mono")
    sensed = (add_noise(mosaic.sample(scene), gain_db, random) for scene in scenes)
    counts = (np.rint(255 * each.clip(0, 1)).astype(np.uint8) for each in sensed)
    return [RawFrame(each, layout, index, index * 10**7) for index, each in enumerate(counts)]


@pytest.fixture(scope="module")
def reconstructors():
    """Keeps its engines, which take seconds to compile."""
    kept = {}
    yield lambda model="linear", sensor="color": kept.setdefault((model, sensor), Reconstructor(Options(model, "cpu")))
    for reconstructor in kept.values():
        reconstructor.close()


@pytest.fixture(scope="module")
def play(reconstructors):
    def frames(raws, model="linear", fuse=8, **request):
        reconstructor = reconstructors(model, raws[0].layout.sensor)
        reconstructor.reset()
        return [result.frame for raw in raws for result in reconstructor.submit(raw, Request(fuse=fuse, **request))]

    return frames


def rms(frame, truth, where=INNER):
    """Returns the error of S0, and that of S1 and S2."""
    error = (frame.stokes - resize_image(truth, frame.stokes.shape))[where]
    return np.sqrt([np.mean(error[..., 0] ** 2), np.mean(error[..., 1:] ** 2)])


def mean_s1(frame, where):
    """Returns S1 / S0 of an area."""
    mean = frame.stokes[where].mean(axis=(0, 1, 2), dtype=float)
    return mean[1] / mean[0]


@pytest.mark.parametrize(
    ("model", "scale", "colors"),
    [("live", 1, 3), ("live", 0.25, 3), ("linear", 1, 3), ("linear", 0.5, 3), ("linear", 0.25, 3), ("linear", 1, 1)],
)
def test_a_moving_scene_has_less_noise(play, model, scale, colors):
    scenes = [place(BACK, 2.3 * step)[:, :, :colors] for step in range(8)]
    raws, inner = capture(scenes), np.s_[8:-8, 8:-8]
    fused, single = play(raws, model, scale=scale)[-1], play(raws[-1:], model, 1, scale=scale)[0]
    intensity, polarization = rms(fused, scenes[-1], inner) / rms(single, scenes[-1], inner)
    assert intensity < (0.75 if scale == 1 else 1)  # a small frame has less noise to lose
    assert polarization < 0.7


def test_spots_too_faint_for_one_frame_appear(play):
    rows, columns = np.indices((SIDE, SIDE))
    spots, scene = (rows % 32 // 4 == 4) & (columns % 32 // 4 == 4), PLAIN.copy()
    scene[spots, :, 1] = 0.02 * scene[spots, :, 0]
    single, *_, fused = play(capture([scene] * 8, gain_db=0), "live")
    shares = [each.stokes[spots, :, 1].mean() / scene[spots, :, 1].mean() for each in (single, fused)]
    assert shares[0] < 0.4 < 0.6 < shares[1] < 1.15


@pytest.mark.parametrize(("side", "dolp", "speed"), [(6, 0.05, 5), (10, 0.02, 3), (4, 0.1, 7)])
def test_faint_spots_that_move_before_a_plain_light_keep_their_dolp(play, side, dolp, speed):
    """As flaws in glass do on a conveyor. Nothing else in the picture shows the motion."""
    (rows, columns), scenes = np.indices((SIDE, SIDE)), []
    for step in range(8):
        spots, scene = (rows % 67 < side) & ((columns - speed * step) % 67 < side), PLAIN.copy()
        scene[spots, :, 1] = dolp * scene[spots, :, 0]
        scenes.append(scene)
    raws = capture(scenes, gain_db=0)
    fused, single = (play(raws, fuse=fuse)[-1].stokes[spots, :, 1].mean() for fuse in (8, 1))
    assert fused > 0.8 * single


def test_each_color_keeps_its_own_polarization_over_moving_texture(play):
    true = np.array([[0.01, 0], [0, 0.1], [-0.05, 0.05]], np.float32)
    texture = BACK[..., :1] * np.column_stack([np.ones(3, np.float32), true])
    fused = play(capture([place(texture, 2.3 * step) for step in range(8)], gain_db=0), "live")[-1]
    mean = fused.stokes[INNER].mean(axis=(0, 1), dtype=float)
    np.testing.assert_allclose(mean[:, 1:] / mean[:, :1], true, atol=0.004)


@pytest.mark.parametrize(("model", "count"), [("live", 4), ("linear", 6), ("linear", 32)])
def test_a_still_scene_is_as_good_as_its_average(play, model, count):
    """After more frames than the limit, the noise stays that of `count` frames."""
    scene = place(BACK)
    raws = capture([scene] * 2 * count)
    frames = play(raws, model, count)
    for stop in (count, 2 * count):
        mean = np.mean([raw.mosaic for raw in raws[stop - count : stop]], axis=0, dtype=np.float32)
        (averaged,) = play([replace(raws[0], mosaic=mean)], model, 1)
        assert 20 * np.log10(rms(frames[stop - 1], scene) / rms(averaged, scene)) == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize("part", [np.s_[700:956, 1200:1456], np.s_[1700:1956, 100:356]], ids=["sky", "nearly black"])
def test_two_real_frames_have_the_noise_of_their_mean(play, part):
    shots = [cv2.imread(str(real_mosaics() / f"color_window_{number}.png"), -1) for number in (1, 2)]
    raws = [RawFrame(np.ascontiguousarray(shot[part]), Layout()) for shot in shots]
    (first, second), fused = play(raws, fuse=1), play(raws, fuse=2)[1]
    assert np.std(fused.stokes - (first.stokes + second.stokes) / 2) < 0.1 * np.std(second.stokes - first.stokes)


@pytest.mark.parametrize("scale", [0.25, 1])
def test_the_first_frame_is_the_single_one(play, scale):
    raws = capture([place(BACK)])
    assert play(raws, "live", scale=scale)[0].stokes == pytest.approx(
        play(raws, "live", 1, scale=scale)[0].stokes, abs=1e-6
    )


def test_frames_say_how_many_they_hold(play):
    assert [frame.fused for frame in play(capture([PLAIN] * 4), fuse=3)] == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("side", "dolp", "speed"), [(4, 0.2, 0), (32, 0.02, 0), (128, 0.015, 0), (32, 0.1, 2.3), (128, 0.01, 2.3)]
)
def test_a_flash_of_polarization_shows_in_its_own_frame_only(play, side, dolp, speed):
    scenes, patch = [place(make_texture(0, dolp=0), speed * step) for step in range(6)], np.s_[61 : 61 + side]
    scenes[4][patch, patch, :, 1] = dolp * scenes[4][patch, patch, :, 0]
    raws = capture(scenes, gain_db=0)
    fused, single = ([mean_s1(each, (patch, patch)) for each in play(raws, fuse=fuse)[3:]] for fuse in (8, 1))
    assert fused == pytest.approx(single, abs=0.1 * dolp)


BREAKS = {
    "a cut": lambda raw: capture([place(FRONT)])[0].mosaic,
    "a jump in brightness": lambda raw: raw.mosaic // 2,
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_in_the_picture_drops_the_history(play, name):
    raws = capture([place(BACK)] * 4)
    raws[-1] = replace(raws[-1], mosaic=BREAKS[name](raws[-1]))
    assert play(raws)[-1].stokes == pytest.approx(play(raws[-1:], fuse=1)[0].stokes, abs=1e-4)


@pytest.mark.parametrize("change", [{"exposure_us": 500}, {"gain_db": 1}, {"timestamp_ns": 10**10}], ids=str)
def test_a_gap_or_new_settings_drop_the_history(play, change):
    raws = capture([place(BACK)] * 3)
    raws[-1] = replace(raws[-1], **change)
    last = play(raws)[-1]
    assert last.fused == 1
    assert np.array_equal(last.stokes, play(raws[-1:], fuse=1)[0].stokes)


@pytest.mark.parametrize("speed", [0, 2.3], ids=["still", "moving"])
def test_flicker_is_followed_and_keeps_the_history(play, speed):
    scenes = [place(BACK, speed * step) * (1 + 0.03 * (-1) ** step) for step in range(6)]
    fused, single = (play(capture(scenes), fuse=fuse)[-1] for fuse in (8, 1))
    assert fused.intensity.mean() == pytest.approx(single.intensity.mean(), rel=0.002)
    assert np.all(rms(fused, scenes[-1]) < 0.7 * rms(single, scenes[-1]))


def test_aop_turns_with_a_turning_object(play):
    scenes = [place(BACK, turn_deg=2 * step) for step in range(8)]
    fused, single = (play(capture(scenes), fuse=fuse)[-1] for fuse in (8, 1))
    assert aop_error_deg(np.median(fused.aop[INNER]), np.degrees(0.5) + 14) < 0.3  # a plain mean lags by 7 degrees
    assert rms(fused, scenes[-1])[1] < 0.6 * rms(single, scenes[-1])[1]


def draw_wire(step):
    scene = place(BACK)
    scene[:, 40 + 17 * step : 42 + 17 * step] = from_polarization(0.02, 0.8, 0)
    return scene


HARD_CLIPS = {
    "a thin, fast wire": draw_wire,
    "a crossing": lambda step: disc_over(place(BACK, -3 * step), FRONT, 9 * step - 40),
    "a small, fast disc": lambda step: disc_over(place(BACK), 2 * FRONT, 30 * step - 90, radius=10),
}


@pytest.mark.parametrize("name", HARD_CLIPS)
def test_moving_objects_leave_no_ghosts(play, name):
    """No area of 8 x 8 pixels is further from the truth than the single frame's worst."""
    scenes = [HARD_CLIPS[name](step) for step in range(7)]
    errors = (play(capture(scenes), fuse=fuse)[-1].stokes - scenes[-1] for fuse in (8, 1))
    fused, single = (np.abs(resize_image(each, (SIDE // 8, SIDE // 8))).max() for each in errors)
    assert fused < 1.1 * single


def test_clipped_values_do_not_outlive_their_marks(play):
    """Two clipped values of one site give the same next frame."""
    raws, results = capture([from_polarization(np.full((SIDE, SIDE, 3), 0.96), 0, 0)] * 3, gain_db=-6), []
    raws[0].mosaic[100, 100] = raws[2].mosaic[100, 100] = 252
    for clipped in (254, 255):
        raws[1].mosaic[100, 100] = clipped
        results.append(play(raws)[-1])
    assert results[0].valid[100, 100].all()
    assert results[0].stokes[100, 100] == pytest.approx(results[1].stokes[100, 100], abs=1e-5)


@pytest.mark.parametrize("scale", [0.5, 1])
def test_changing_a_result_does_not_reach_later_frames(reconstructors, play, scale):
    raws, reconstructor = capture([place(BACK, 2.3 * step) for step in range(3)]), reconstructors()
    expected = play(raws, scale=scale)[-1].stokes
    reconstructor.reset()
    for raw in raws:
        (result,) = reconstructor.submit(raw, Request(scale, fuse=8))
        last = result.frame.stokes.copy()
        result.frame.stokes[:] = 0
    assert np.array_equal(last, expected)


@pytest.mark.parametrize(("model", "scale"), [("live", 0.25), ("live", 0.5), ("linear", 1.5)])
def test_interpolated_frames_are_fused_too(play, model, scale):
    raws, truth = capture([place(BACK, 4.6 * step) for step in range(5)]), place(BACK, 4.6 * 3.5)
    fused, single = (play(raws, model, fuse, scale=scale, interpolate=2) for fuse in (8, 1))
    assert [frame.interpolated for frame in fused] == [frame.interpolated for frame in single]
    assert rms(fused[-2], truth, np.s_[8:-8, 8:-8])[1] < 0.85 * rms(single[-2], truth, np.s_[8:-8, 8:-8])[1]


def test_a_held_frame_is_fused_with_its_history(reconstructors, play):
    raws = capture([place(BACK, 2.3 * step) for step in range(5)])
    held = reconstructors().render(FramePosition(raws[-1], history=tuple(raws[:-1])), Request(fuse=3))
    assert held.fused == 3
    assert np.array_equal(held.frame.stokes, play(raws[-3:], fuse=3)[-1].stokes)


def test_measured_frames_are_fused(play):
    scene, random = place(BACK), np.random.default_rng(0)
    shots = [scene + random.normal(0, 0.02, scene.shape).astype(np.float32) for _ in range(4)]
    marks = np.zeros(scene.shape[:3], np.uint8)
    raws = [replace(raw, measured=MeasuredStokes(shot, marks)) for raw, shot in zip(capture(shots), shots, strict=True)]
    assert np.all(rms(play(raws)[-1], scene) < 0.012)


def test_the_aop_zero_applies_to_fused_frames(play):
    calibration = Calibration(sensor="color", aop_zero_deg=20)
    raws = [replace(raw, calibration=calibration) for raw in capture([place(BACK, step) for step in range(3)])]
    assert aop_error_deg(np.median(play(raws)[-1].aop), np.degrees(0.5) - 20) < 0.5


@pytest.mark.parametrize("count", [0, 65, 2.5])
def test_a_bad_count_is_refused(count):
    with pytest.raises(polarcam.InputError, match="frames to fuse"):
        next(polarcam.stream(capture([PLAIN]), fuse=count))


@pytest.fixture
def show(monkeypatch):
    """Fuses as the window does for a large frame at scale 0.25, but gives the Stokes values."""
    monkeypatch.setattr(binning, "MIN_PIXELS", 0)

    def frames(raws, fuse=8):
        engine, history, made = open_engine("linear", "cpu", raws[0].layout.sensor), None, []
        for raw in raws:
            frame = engine.fuse(raw, history, fuse, engine.viewport(raw, Request(0.25)), shown=True)
            history = frame.history
            made.append(SimpleNamespace(stokes=engine.reconstruct(frame, 0.25)))
        assert history.mosaic.counts.shape[2:] == (SIDE // 2, SIDE // 2)
        engine.close()
        return made

    return frames


def test_binning_averages_equal_sites():
    counts = np.random.default_rng(0).integers(0, 256, (16, 24), np.uint8)
    assert binning.bin_mosaic(counts) == pytest.approx(
        counts.reshape(2, 2, 4, 3, 2, 4).mean(axis=(1, 4)).reshape(8, 12)
    )


@pytest.mark.parametrize("colors", [3, 1])
def test_a_binned_moving_scene_has_less_noise(play, show, colors):
    scenes = [place(BACK, 2.3 * step)[:, :, :colors] for step in range(8)]
    raws, inner = capture(scenes), np.s_[8:-8, 8:-8]
    binned, whole, single = (
        rms(frames[-1], scenes[-1], inner)
        for frames in (show(raws), play(raws, scale=0.25), play(raws[-1:], fuse=1, scale=0.25))
    )
    assert np.all(binned < 1.05 * whole)
    assert binned[1] < 0.75 * single[1]


def test_a_binned_still_scene_is_its_average(play, show):
    raws = capture([place(BACK)] * 6)
    singles = np.array([each.stokes for each in play(raws, fuse=1, scale=0.25)])
    assert np.std(show(raws)[-1].stokes - singles.mean(axis=0)) < 0.1 * np.std(singles[1] - singles[0])


@pytest.mark.parametrize(
    ("side", "dolp", "speed"), [(4, 0.2, 0), (8, 0.1, 0), (32, 0.02, 0), (8, 0.15, 2.3), (32, 0.1, 2.3)]
)
def test_a_binned_flash_shows_in_its_own_frame_only(play, show, side, dolp, speed):
    scenes = [place(make_texture(0, dolp=0), speed * step) for step in range(6)]
    patch, shown = np.s_[60 : 60 + side], np.s_[15 : 15 + side // 4]
    scenes[4][patch, patch, :, 1] = dolp * scenes[4][patch, patch, :, 0]
    raws = capture(scenes, gain_db=0)
    fused, single = (
        [mean_s1(each, (shown, shown)) for each in frames[3:]]
        for frames in (show(raws), play(raws, fuse=1, scale=0.25))
    )
    assert fused == pytest.approx(single, abs=0.1 * dolp)


@pytest.mark.parametrize("name", HARD_CLIPS)
def test_moving_objects_leave_no_ghosts_when_binned(play, show, name):
    scenes = [HARD_CLIPS[name](step) for step in range(7)]
    raws, truth = capture(scenes), resize_image(scenes[-1], (SIDE // 4, SIDE // 4))
    errors = (frames[-1].stokes - truth for frames in (show(raws), play(raws[-1:], fuse=1, scale=0.25)))
    fused, single = (np.abs(resize_image(each, (SIDE // 8, SIDE // 8))).max() for each in errors)
    assert fused < 1.1 * single


def test_only_the_windows_small_pictures_are_binned(reconstructors, monkeypatch):
    """A change between the two ways starts the count anew, since their histories differ in size."""
    monkeypatch.setattr(binning, "MIN_PIXELS", 0)
    window = Request(0.25, views=("dolp",), pane=(64, 64), fuse=8)
    others = replace(window, pane=None), replace(window, views=()), replace(window, scale=0.5)
    reconstructor, requests = reconstructors(), (window, window, *others, window)
    reconstructor.reset()
    counts = [next(reconstructor.submit(*each)).fused for each in zip(capture([PLAIN] * 6), requests, strict=True)]
    assert counts == [1, 2, 1, 2, 3, 1]
