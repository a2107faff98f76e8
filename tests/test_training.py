import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, synthetic_frames

import polarcam
from polarcam.models.files import GRAPHS, find_model
from polarcam.training import loop
from polarcam.training.data.clips import random_clip
from polarcam.training.live.losses import Emphasis, stokes_loss
from polarcam.training.optimizer import Optimizer
from polarcam.training.data.samples import random_view
from polarcam.training.data.scenes import scene_bank


@pytest.fixture(scope="module")
def bank():
    return scene_bank(8, [], seed=0)


def test_scenes_and_their_views_are_physical(bank):
    random = np.random.default_rng(0)
    for scene in [*bank.astype(np.float32), *(random_view(bank, 64, random) for _ in range(30))]:
        assert np.all(np.hypot(scene[..., 1], scene[..., 2]) <= 1.01 * scene[..., 0] + 1e-4)


def test_a_clips_flow_carries_its_frames(bank):
    random, (y, x), gains = np.random.default_rng(0), np.indices((96, 96), np.float32), []
    for _ in range(20):
        frames, velocities = random_clip(bank, 96, 0.25, random)
        moved = cv2.remap(
            frames[0], x - 0.25 * velocities[2, ..., 0], y - 0.25 * velocities[2, ..., 1], cv2.INTER_CUBIC
        )
        errors = [np.median(np.abs(each - frames[2])[..., 0]) + 1e-6 for each in (moved, frames[0])]
        gains.append(errors[0] / errors[1])
    assert np.percentile(gains, 25) < 0.3


def test_the_loss_has_finite_gradients_in_the_dark():
    estimate = torch.zeros(2, 4, 4, 3, 3, requires_grad=True)
    stokes_loss(estimate, torch.zeros_like(estimate), Emphasis(1, 1, 1, 1)).backward()
    assert estimate.grad.isfinite().all()


def test_a_resumed_run_equals_an_unbroken_one(bank, tmp_path, monkeypatch):
    recipe, step = loop.Recipe(steps=4, scenes=8, seed=0, photos=0), Optimizer.step
    monkeypatch.setattr(loop, "CHECKPOINT_PERIOD_S", 0)
    loop.train_stage(tmp_path / "whole", "still", recipe, bank)
    with monkeypatch.context() as broken:
        broken.setattr(
            Optimizer, "step", lambda self, loss, at, steps: sys.exit() if at == 2 else step(self, loss, at, steps)
        )
        with pytest.raises(SystemExit):
            loop.train_stage(tmp_path / "broken", "still", recipe, bank)
    loop.train_stage(tmp_path / "broken", "still", recipe, bank)
    whole, resumed = (load_file(loop.checkpoint_path(tmp_path / name, "still")) for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole)
    assert whole["encoder.head.added.weight"].any()


def test_train_makes_a_model_that_works_at_once(cli, tmp_path):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos" / "a.jpg"), np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    words = "train", "-o", tmp_path / "model", "--textures", tmp_path / "photos", "--scenes", 2
    assert cli(*words, "--steps", 2) == 0
    assert json.loads((tmp_path / "model" / "model.json").read_text())["training"]["video"]["photos"] == 1
    frames = list(polarcam.stream(synthetic_frames(2)[1], model=tmp_path / "model", scale=1.3, interpolate=2))
    assert [frame.stokes.shape for frame in frames] == [(208, 250, 3, 3)] * 3
    assert cli(*words, "--steps", 3) == 2


def test_the_export_script_remakes_the_shipped_graphs(tmp_path):
    subprocess.run([sys.executable, ROOT / "export_onnx.py", "-o", tmp_path], check=True)
    raws = synthetic_frames(2, (72, 64))[1]
    made, shipped = (
        list(polarcam.stream(raws, model=model, scale=2, interpolate=2))[1] for model in (tmp_path, "live")
    )
    np.testing.assert_allclose(made.stokes, shipped.stokes, atol=1e-5)
    assert not any(str(ROOT).encode() in find_model(str(tmp_path)).graph(name).read_bytes() for name in GRAPHS)
