"""Frames between captured ones, in motion that is hard for optical flow."""

import cv2
import numpy as np
import pytest
from support import aop_error_deg, counts

import polarcam
from polarcam import Layout, RawFrame
from polarcam.pipeline.reconstruction import Options, Reconstructor
from polarcam.polarimetry import mosaic, stokes
from polarcam.polarimetry.sensor_noise import add_noise

SIDE = 256
INNER = np.s_[48:-48, 48:-48]


def texture(seed, dolp=0.3):
    random = np.random.default_rng(seed)
    grain = sum(cv2.GaussianBlur(random.normal(size=(512, 512)), (0, 0), size) * size for size in (2, 5, 12))
    return stokes.from_polarization((0.25 * np.exp(0.7 * grain)).clip(0, 0.7)[..., None] * [1, 0.9, 0.7], dolp, 0.5)


def placed(scene, shift=0, turn_deg=0):
    matrix = cv2.getRotationMatrix2D((256, 256), turn_deg, 1) + np.array([[0, 0, shift - 128], [0, 0, -128]])
    colors = [cv2.warpAffine(scene[:, :, color], matrix, (SIDE, SIDE), flags=cv2.INTER_CUBIC) for color in range(3)]
    return stokes.turned(np.stack(colors, axis=2), np.radians(turn_deg))


def disc_over(back, front, shift):
    y, x = np.indices((SIDE, SIDE))
    cover = (45 - np.hypot(x - 128 - shift, y - 128)).clip(0, 1)[..., None, None]
    return cover * placed(front, shift) + (1 - cover) * back


@pytest.fixture(scope="module")
def middle():
    """Keeps its engines, which take seconds to compile."""
    kept = {model: Reconstructor(Options(model, "cpu", interpolate=2)) for model in ("live", "linear")}

    def three_frames(first, second, model="live"):
        kept[model].forget()
        raws = (RawFrame(each, Layout(bits=16, white_level=65535), at, at) for at, each in enumerate((first, second)))
        return [frame for raw in raws for frame in kept[model].push(raw)]

    yield three_frames
    for reconstructor in kept.values():
        reconstructor.close()


BACK, FRONT = texture(0), texture(1)
CLIPS = {
    "a pan of 32 px": (lambda time: placed(BACK, 32 * time), 0.1),
    "a turn of 10 degrees": (lambda time: placed(BACK, turn_deg=10 * time), 0.15),
    "a crossing": (lambda time: disc_over(placed(BACK, -8 * time), FRONT, 16 * time), 0.4),  # DIS: 0.46
    "a pan into more light": (lambda time: placed(BACK, 20 * time) * (0.7 + 0.3 * time), 0.15),
}


@pytest.mark.parametrize("name", CLIPS)
def test_motion_is_followed(middle, name):
    scene, most = CLIPS[name]
    first, made, second = middle(counts(scene(0), 65535), counts(scene(1), 65535))
    errors = [np.std((each - scene(0.5))[INNER]) for each in (made.stokes, (first.stokes + second.stokes) / 2)]
    assert errors[0] < most * errors[1]


def test_a_polarizer_that_turns_in_place_keeps_its_dolp(middle):
    scene = placed(texture(0, dolp=0.95))
    made = middle(counts(scene, 65535), counts(stokes.turned(scene, np.radians(25)), 65535))[1]
    assert abs(made.dolp[INNER].mean() - 0.95) < 0.015  # a blend gives 0.86
    assert aop_error_deg(made.aop[INNER], np.degrees(0.5) + 12.5).mean() < 0.5


def test_failed_flow_paints_no_polarization(middle):
    back, front = placed(texture(0, dolp=0)), texture(1, dolp=0)
    frames = middle(*(counts(disc_over(back, front, shift), 65535) for shift in (-60, 60)))
    captured, made = max(np.percentile(frame.dolp, 99.9) for frame in frames[::2]), frames[1].dolp
    assert np.percentile(made, 99.9) <= captured


@pytest.mark.parametrize("model", ["live", "linear"])
@pytest.mark.parametrize("gain_db", [6, 24])
def test_a_still_noisy_scene_does_not_pulse(middle, model, gain_db):
    random, scene = np.random.default_rng(0), placed(texture(0, dolp=0.02))
    scene[:, :128] = scene[0, 0]
    raws = [(add_noise(mosaic.sample(scene), gain_db, random).clip(0, 1) * 65535).astype(np.uint16) for _ in range(2)]
    first, made, _ = middle(*raws, model)
    for half in (np.s_[8:-8, 8:120], np.s_[8:-8, 136:-8]):
        noise = [(frame.stokes - scene)[half].std(axis=(0, 1, 2)) for frame in (made, first)]
        assert np.all(np.abs(noise[0] / noise[1] - 1) < 0.08)  # a blend gives 0.71


def level(value, **fields):
    return RawFrame(np.full((32, 32), value, np.uint8), Layout(), **fields)


def test_a_repeated_frame_names_its_own_exposure():
    raws = level(50, exposure_us=1000), level(200, frame_id=1, timestamp_ns=100, exposure_us=4000)
    frames = list(polarcam.stream(raws, model="linear", interpolate=4))
    assert [frame.intensity.mean() * 255 / frame.raw.exposure_us for frame in frames] == pytest.approx([0.05] * 5, 1e-3)


def test_long_means_are_not_taken_for_a_gap():
    raws = [level(100 + 6 * (index // 10), frame_id=index, timestamp_ns=index * 10**8) for index in range(20)]
    _, between, _ = polarcam.stream(raws, model="linear", interpolate=2, average=10)
    assert between.intensity.mean() * 255 == pytest.approx(103, abs=0.1)
