"""Normals and reflection removal in the product."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from spheres import make_ball
from support import FIXTURES, counts, synthetic_frames, write_recording

import polarcam
from polarcam.display.views import make_legend
from polarcam.models import networks
from polarcam.models.files import SHIPPED, find_task
from polarcam.models.polarapp.task_network import Estimate, apply_maps
from polarcam.pipeline import estimation
from polarcam.pipeline.engine.parity import compare_estimators
from polarcam.pipeline.engine.requests import Request
from polarcam.pipeline.estimation import open_estimator
from polarcam.pipeline.reconstruction import FramePosition, Options, Reconstructor
from polarcam.polarimetry import mosaic
from polarcam.polarimetry.frames import NORMALIZED
from polarcam.polarimetry.noise import add_noise
from polarcam.polarimetry.resampling import resize_image
from polarcam.training.evaluation import metrics

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("colors", [3, 1])
def test_the_normals_of_a_ball_point_outwards_whatever_the_calibration_calls_zero(colors):
    scene, normals, cover = make_ball()
    raw, options = counts(scene[:, :, :colors], 65535), {"sensor": "color" if colors == 3 else "mono", "bits": 16}
    frame = polarcam.reconstruct(raw, **options)
    assert frame.normals.shape == (128, 128, 3)
    assert frame.normals.dtype == np.float32
    assert frame.transmission.shape == (128, 128, colors)
    np.testing.assert_allclose(np.linalg.norm(frame.normals, axis=2), 1, atol=1e-5)
    assert metrics.normal_scores(frame.normals[cover], normals[cover])["mean_deg"] < 15
    rim, key = (
        polarcam.picture(frame, "normals")[[64, 20, 64, 107], [107, 64, 20, 64]],
        make_legend("normals", polarcam.Display()),
    )
    nearest = [np.abs(key.colors[-4, ::64].astype(int) - color[:3]).sum(axis=1).argmin() for color in rim]
    assert [key.ticks[index] for index in nearest] == ["right", "up", "left", "down"]
    zeroed = polarcam.reconstruct(raw, calibration=polarcam.Calibration().zeroed(30), **options)
    np.testing.assert_array_equal(zeroed.normals, frame.normals)


def test_zooming_in_does_not_change_the_normals():
    raw = polarcam.RawFrame(counts(make_ball(640)[0], 65535), polarcam.Layout(bits=16, white_level=65535))
    whole, part = (
        Reconstructor(Options("linear")).render(FramePosition(raw), Request(box=box)).frame
        for box in (None, (368, 240, 378, 250))
    )
    (left, top), (height, width) = part.corner, part.stokes.shape[:2]
    same = whole.normals[top : top + height, left : left + width]
    assert width < 640 / 2
    assert metrics.normal_scores(part.normals.reshape(-1, 3), same.reshape(-1, 3))["mean_deg"] < 2


def test_a_stream_finds_each_network_once_and_a_crop_has_one_overview(monkeypatch):
    finding, overviews = Mock(wraps=find_task), Mock(wraps=estimation.reconstruct_linear)
    monkeypatch.setattr(estimation, "find_task", finding)
    monkeypatch.setattr(estimation, "reconstruct_linear", overviews)
    reconstructor, raw = (
        Reconstructor(Options("linear")),
        polarcam.RawFrame(counts(make_ball(320)[0]), polarcam.Layout()),
    )
    for _ in range(3):
        frame = reconstructor.render(FramePosition(raw), Request(box=(0, 0, 8, 8))).frame
        assert frame.normals.shape == frame.transmission.shape
    assert finding.call_count == 2
    assert overviews.call_count == 3


def test_another_tasks_network_is_refused(tmp_path):
    for source, place in (("live", tmp_path), ("transmission", tmp_path / "normals")):
        place.mkdir(exist_ok=True)
        shutil.copy(SHIPPED / source / "model.json", place)
    with pytest.raises(polarcam.InputError, match="not a network for normals"):
        find_task(str(tmp_path), "normals")


@pytest.mark.parametrize("level", [0, 255])
def test_black_and_white_frames_give_finite_estimates(level):
    frame = polarcam.reconstruct(np.full((8, 200), level, np.uint8), model="linear", sensor="color")
    assert np.isfinite(frame.normals).all()
    assert np.isfinite(frame.transmission).all()


@pytest.mark.parametrize("task", ["normals", "transmission"])
def test_the_estimators_agree_with_pytorch_on_every_back_end(gpu, task):
    files, scene = find_task("live", task), make_ball(200)[0][:150]
    shape = files.working_shape(scene.shape)
    with torch.no_grad():
        expected = apply_maps(
            task,
            torch.tensor(scene)[None],
            Estimate(networks.load(files))(torch.tensor(resize_image(scene, shape))[None])[0],
        )[0]
    reference = open_estimator(files, "torch", shape)
    np.testing.assert_allclose(reference(scene), expected if task == "normals" else expected.relu(), atol=1e-3)
    for backend in ("cpu", "tensorrt"):
        estimator = open_estimator(files, backend, shape)
        assert compare_estimators(estimator, reference) is None
        estimator.close()


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("kind", ["plain", "refined"])
def test_a_stored_normals_network_still_gives_what_it_gave(tmp_path, kind, backend):
    shutil.unpack_archive(FIXTURES / "model-v5-normals.zip", tmp_path)
    stored = np.load(tmp_path / kind / "frames.npz")
    shutil.unpack_archive(FIXTURES / "model-v5.zip", tmp_path / "model")
    shutil.move(tmp_path / kind / "normals", tmp_path / "model")
    frame = polarcam.reconstruct(stored["mosaic"], model=tmp_path / "model", backend=backend, sensor="color")
    np.testing.assert_allclose(frame.normals[::4, ::4], stored["normals"], atol=0.015)


def test_process_exports_both_estimates(cli, tmp_path):
    source = write_recording(tmp_path / "run.mcap", synthetic_frames(1, (128, 128))[1])
    for out in (["-o", tmp_path / "numbers", "--format", "npy"], ["-o", tmp_path / "sheet.png"]):
        assert cli("process", source, *out, "--outputs", "normals,transmission") == 0
    assert [np.load(tmp_path / "numbers" / f"{task}_000000.npy").shape for task in ("normals", "transmission")] == [
        (128, 128, 3)
    ] * 2


def test_a_scene_without_glass_is_left_exactly_as_it_is():
    frame = polarcam.reconstruct(counts(make_ball()[0], 65535), sensor="color", bits=16)
    np.testing.assert_allclose(frame.transmission, frame.intensity.clip(0), atol=1e-6)


def test_the_normals_of_a_still_ball_are_steady_under_sensor_noise():
    (scene, _, cover), random = make_ball(256), np.random.default_rng(0)
    raws = [polarcam.RawFrame(add_noise(mosaic.sample(scene), 0, random).clip(0, 1), NORMALIZED) for _ in range(2)]
    first, second = (polarcam.reconstruct(raw).normals[cover] for raw in raws)
    assert metrics.normal_scores(first, second)["mean_deg"] < 3
