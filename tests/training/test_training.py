"""`polarcam train`, with networks a few channels wide."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import islice

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import FIXTURES, ROOT, counts, synthetic_frames, uniform, write_recording
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import polarcam
from polarcam import InputError, Layout, RawFrame
from polarcam.models.files import find_model, find_task
from polarcam.training import loop, validation
from polarcam.training.batches import to_device
from polarcam.training.checkpoints import Checkpoint
from polarcam.training.config import load_config, preset_names
from polarcam.training.optimizer import Optimizer
from polarcam.training.polarvsr.stages import PolarVsrTraining
from polarcam.training.run import train

TINY_PAPER = """
preset = "paper"
workers = 2
[architecture]
features = 4
front_blocks = 1
trunk_blocks = 1
polarization_blocks = 1
deformable_groups = 2
siren_width = 4
upsampler = 4
[stages]
demosaic = { steps = 1, batch = 1, crop = 32 }
enlarge = { steps = 2, batch = 2, crop = 32, learning_rate = 1e-2 }
"""
TINY_LIVE = """
architecture = { encoder = 8, coarse = 8, gating = 4, motion = 8, upsampler = 8 }
[stages]
still = { steps = 4, batch = 2, crop = 32 }
video = { steps = 1, batch = 1, crop = 64 }
mono = { steps = 1, batch = 1, crop = 32 }
upsample = { steps = 1, batch = 1, crop = 64 }
"""
TINY_NORMALS = """
architecture = { widths = [4, 4, 4, 4], refiner_widths = [4, 4, 4, 4], working_side = 32 }
meta = { steps = 1, joint_steps = 1 }
data.scenes = 2
[stages]
warm_up = { steps = 1, batch = 2, crop = 32, examples = 0 }
upsample = { steps = 1, batch = 2, crop = 32 }
joint = { steps = 2, batch = 2, crop = 32 }
"""
TINY_TASK = """
architecture = { task = "transmission", widths = [4, 4, 4, 4], refiner_widths = [4, 4, 4, 4], working_side = 32 }
meta = { steps = 1, joint_steps = 1 }
data.scenes = 2
[stages]
warm_up = { steps = 1, batch = 2, crop = 32 }
joint = { steps = 3, batch = 2, crop = 32, learning_rate = 1e-2 }
refine = { steps = 1, batch = 1, crop = 32 }
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("data") / "run.mcap", synthetic_frames(5, (192, 160))[1])


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "VALIDATION_BATCHES", 1)
    monkeypatch.setattr("polarcam.training.data.splits.VALIDATION_SCENES", 1)

    def write(text, encoding="utf-8"):
        # A step or two need not validate better, and most tests here look at what they changed.
        (tmp_path / "run.toml").write_bytes(f"keep_best = false\n{text}".encode(encoding))
        return str(tmp_path / "run.toml")

    return write


@pytest.fixture
def unexported(monkeypatch):
    """For models that only PyTorch will run."""
    monkeypatch.setattr("polarcam.models.export.export_graphs", lambda _: None)


def weights(folder, stage):
    return load_file(Checkpoint(folder, stage).path)


def test_every_preset_loads_and_fine_tuning_is_gentler():
    assert all(load_config(name, {}).stages for name in preset_names())
    for name, stage in (("live", "still"), ("studio", "demosaic")):
        fresh, tuned = load_config(name, {}).stages[stage], load_config(None, {"start_from": name}).stages[stage]
        assert tuned.learning_rate < fresh.learning_rate
        assert tuned.steps < fresh.steps


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same_and_its_paths_start_beside_it(config, tmp_path, encoding):
    text = "data.train = ['Läufe', 'procedural']\n" + TINY_PAPER
    clean = load_config(config(text), {})
    assert load_config(config(text.replace("\n", "\r\n"), encoding), {}) == clean
    assert clean.data.train == [str(tmp_path / "Läufe"), "procedural"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sed = 1", "unknown field `sed`"),
        ("stages.still.crop = 50", "stages"),
        ("stages.stil.steps = 5", "no stage 'stil'"),
        ('data.textures = "C:\\Users"', "single quotes"),
        ("preset = 'studio'\narchitecture.width = 3", "no setting 'width'"),
        ("preset = 'studio'\narchitecture.features = 0", "features"),
        ("preset = 'best'", "not a preset"),
        ("#" * 2_000_000, "1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_config_names_its_fault(config, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        train(load_config(config(text), {}), tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(config, tmp_path, monkeypatch, mixed_precision):
    settings, step = (
        load_config(config(TINY_LIVE), {"data": {"scenes": 1}, "mixed_precision": mixed_precision}),
        Optimizer.prepare,
    )
    monkeypatch.setattr(loop, "CHECKPOINT_PERIOD_S", 0)
    train(settings, tmp_path / "whole", ["still"])
    with monkeypatch.context() as broken:
        broken.setattr(Optimizer, "prepare", lambda self, at: sys.exit() if at == 2 else step(self, at))
        with pytest.raises(SystemExit):
            train(settings, tmp_path / "broken", ["still"])
    train(settings, tmp_path / "broken", ["still"])
    torch.testing.assert_close(
        weights(tmp_path / "broken", "still"), weights(tmp_path / "whole", "still"), rtol=0, atol=0
    )
    assert weights(tmp_path / "whole", "still")["encoder.trunk.correction.weight"].any()


@pytest.mark.parametrize("stop_at", [None, 3])
@pytest.mark.slow
def test_a_stage_keeps_the_weights_that_validated_best(config, tmp_path, monkeypatch, stop_at):
    settings = load_config(config(TINY_LIVE), {"data": {"scenes": 1}, "keep_best": True, "validate_every": 1})
    losses, saved, save, prepare = [3, 2, 1, 4, 2], {}, Checkpoint.save, Optimizer.prepare

    def save_and_remember(self, weights, state, step, *others):
        saved[step] = weights["encoder.trunk.correction.weight"].detach().clone()
        save(self, weights, state, step, *others)

    monkeypatch.setattr(loop, "CHECKPOINT_PERIOD_S", 0)
    monkeypatch.setattr(Checkpoint, "save", save_and_remember)
    monkeypatch.setattr(validation.Validator, "score", lambda _, step: {"loss": losses[step]})
    with monkeypatch.context() as broken, suppress(SystemExit):
        broken.setattr(Optimizer, "prepare", lambda self, at: sys.exit() if at == stop_at else prepare(self, at))
        train(settings, tmp_path, ["still"])
    train(settings, tmp_path, ["still"])
    assert not torch.equal(saved[2], saved[4])
    assert torch.equal(weights(tmp_path, "still")["encoder.trunk.correction.weight"], saved[2])


@pytest.mark.slow
def test_fine_tuning_that_does_harm_returns_its_start_and_says_so(cli, config, tmp_path):
    text = "stages.mono = { steps = 2, batch = 2, crop = 32, learning_rate = 0.01 }"
    (path := tmp_path / "harm.toml").write_text(text)
    assert cli("train", path, "--from", "live", "--stage", "mono", "--scenes", 1, "-o", tmp_path / "run") == 0
    assert re.search(r"psnr_i.*\n.*\n *mono +before.*\n *mono +after", cli.err)
    assert "keeps its starting weights" in cli.err
    name = "mono_encoder.trunk.stem.weight"
    assert torch.equal(weights(tmp_path / "run", "mono")[name], load_file(find_model("live").weights)[name])
    with pytest.raises(InputError, match="without --stage"):
        find_model(str(tmp_path / "run"))


def test_a_checkpoint_of_another_shape_is_refused(tmp_path):
    checkpoint = Checkpoint(tmp_path, "still")
    checkpoint.save(dict(torch.nn.Linear(2, 2).named_parameters()), {}, 1, {}, validation.ValidationRecord())
    with pytest.raises(InputError, match="other sizes"):
        checkpoint.load(torch.nn.Linear(2, 3))
    with pytest.raises(InputError, match="other sizes"):
        checkpoint.load(torch.nn.Sequential(torch.nn.Linear(2, 2)))


@pytest.mark.slow
def test_live_trains_on_photographs_and_recordings_together(cli, config, tmp_path, recording, unexported):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos" / "a.jpg"), np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    words = "train", config(TINY_LIVE), "-o", tmp_path / "model", "--textures", tmp_path / "photos", "--scenes", 1
    assert cli(*words, "--steps", 2, "--data", recording, "procedural") == 0
    description = (tmp_path / "model" / "model.json").read_text()
    assert json.loads(description)["training"]["video"]["data"]["train"] == ["run.mcap", "procedural"]
    assert str(tmp_path) not in description
    frames = polarcam.stream(
        synthetic_frames(2)[1], model=tmp_path / "model", backend="torch", scale=1.3, interpolate=2
    )
    assert [frame.stokes.shape for frame in frames] == [(208, 250, 3, 3)] * 3
    assert cli(*words, "--steps", 3) == 2
    (tmp_path / "run.mcap").write_bytes(recording.read_bytes()[:-1])
    assert cli(*words, "--steps", 2, "--data", tmp_path / "run.mcap", "procedural") == 2
    assert "of other files" in cli.err


@pytest.mark.slow
def test_mono_data_fine_tune_and_score_only_the_mono_encoder(cli, config, tmp_path, unexported):
    scenes = (uniform(color=[0.3], shape=(160, 192)) * np.random.default_rng(0).uniform(1, 2, (160, 192, 1, 1)),) * 3
    frames = [RawFrame(counts(scene), Layout("mono"), index, index) for index, scene in enumerate(scenes)]
    run, model = write_recording(tmp_path / "mono.mcap", frames), tmp_path / "model"
    text = TINY_LIVE[TINY_LIVE.index("[stages]") :]
    assert cli("train", config(text), "--from", "live", "--data", run, "--scenes", 1, "-o", model) == 0
    before, after = (load_file(find_model(name).weights) for name in ("live", str(model)))
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"mono_encoder", "motion", "upsampler"}
    assert not (model / "checkpoints" / "scenes").exists()
    assert cli("evaluate", run, "--model", model, "--backend", "torch", "--space", 2, "--time", 2, "--json") == 0
    assert [row["frames"] for row in json.loads(cli.out)["rows"]] == ["captured", "captured", "interpolated"]
    assert cli("train", "studio", "--data", run, "-o", tmp_path / "studio") == 2
    assert "mono sensor" in cli.err


@pytest.mark.slow
def test_a_live_model_of_an_earlier_format_cannot_be_trained_and_says_why(cli, tmp_path):
    shutil.unpack_archive(FIXTURES / "model-v4.zip", tmp_path / "old")
    assert cli("train", "--from", tmp_path / "old", "-o", tmp_path / "new") == 2
    assert "--from live" in cli.err


@pytest.mark.slow
def test_from_record_through_train_to_process(cli, config, tmp_path):
    run, small, model = tmp_path / "run.mcap", tmp_path / "small.mcap", tmp_path / "model"
    assert cli("record", run, "--source", "synthetic:192x160", "--frames", 4) == 0
    assert cli("record", small, "--source", "synthetic:80x64", "--frames", 2) == 0
    assert cli("train", config(TINY_PAPER), "--data", run, "--scenes", 1, "-o", model) == 0
    assert cli("process", small, "-o", tmp_path / "out", "--model", model, "--format", "npy", "--interpolate", 2) == 0
    with polarcam.open(small) as clip:
        expected = next(islice(polarcam.stream(clip, model=model, backend="torch", interpolate=2), 1, None))
    np.testing.assert_allclose(np.load(tmp_path / "out" / "stokes_000001.npy"), expected.stokes, atol=0.01)
    assert weights(model, "enlarge")["decoder.siren.output.weight"].any()
    logger = EventAccumulator(str(model / "tensorboard" / "enlarge")).Reload()
    assert [each.step for each in logger.Scalars("validation/variation")] == [0, 2]
    assert logger.Images("estimate and truth")


@pytest.mark.slow
def test_a_studio_on_a_base_of_an_earlier_format_is_saved_with_that_base(tmp_path, unexported):
    start = shutil.copytree(find_model("studio").folder, tmp_path / "start")
    shutil.unpack_archive(FIXTURES / "model-v4.zip", start / "base")
    PolarVsrTraining(load_config(None, {"start_from": str(start)})).save(tmp_path / "tuned", {})
    for path in (start / "base").glob("*.onnx"):
        assert (tmp_path / "tuned" / "base" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_a_fine_tuned_studio_keeps_its_own_base(cli, config, tmp_path, recording, unexported):
    text = "stages.demosaic = { steps = 1, batch = 1, crop = 32 }"
    assert (
        cli("train", config(text), "--from", "studio", "--data", recording, "--scenes", 1, "-o", tmp_path / "model")
        == 0
    )
    tuned, shipped = find_model(str(tmp_path / "model")), find_model("studio")
    assert tuned.base.folder.parent == tuned.folder
    assert tuned.base.weights.read_bytes() == shipped.base.weights.read_bytes()
    before, after = (load_file(each.weights)["mcfr.transform.layers.3.weight"] for each in (shipped, tuned))
    assert 0 < (after - before).abs().max() < 0.01


@pytest.mark.slow
def test_the_preview_preset_adds_the_heads_and_changes_nothing_else(cli, config, tmp_path, unexported):
    shutil.unpack_archive(FIXTURES / "model-v5-decoder.zip", start := tmp_path / "start")
    path = config("preset = 'preview'\n[stages]\nstill = { steps = 2, batch = 1, crop = 32 }\nmono.steps = 0")
    assert cli("train", path, "--from", start, "--scenes", 1, "-o", tmp_path / "model") == 0
    before, after = (load_file(each / "weights.safetensors") for each in (start, tmp_path / "model"))
    assert all(torch.equal(weight, after[name]) for name, weight in before.items())
    assert after["encoder.preview.trunk.detail.weight"].any()


@pytest.mark.parametrize(
    "start", ['preset = "transmission"', 'preset = "restormer"\nrestormer = { width = 4, blocks = [1, 1, 1] }']
)
@pytest.mark.slow
def test_polarapps_phases_give_a_model_with_its_own_task(cli, config, tmp_path, request, start):
    model, on_live = tmp_path / "model", "transmission" in start
    if on_live:
        request.getfixturevalue("unexported")
    assert cli("train", config(start + TINY_TASK), "-o", model) == 0
    assert (
        find_task(str(model), "transmission").folder.parent == model != find_task(str(model), "normals").folder.parent
    )
    assert not any("transforms" in name for name in load_file(model / "transmission" / "weights.safetensors"))
    raw = synthetic_frames(1, (64, 64))[1][0]
    ours = polarcam.reconstruct(raw, model=model, backend="torch")
    other = polarcam.reconstruct(raw, model="live" if on_live else model, backend="torch" if on_live else "cpu")
    np.testing.assert_allclose(ours.stokes, other.stokes, atol=1e-5)
    assert ours.transmission.shape == (64, 64, 3)


@pytest.mark.slow
def test_the_stage_upsample_trains_only_the_refiner_of_normals(config, tmp_path, unexported):
    path = config("preset = 'normals'" + TINY_NORMALS)
    train(load_config(path, {}), model := tmp_path / "model")
    before, after = weights(model, "warm_up"), weights(model, "upsample")
    assert before["task.unet.head.weight"].any()
    assert not before["task.refiner.head.weight"].any()
    assert after["task.refiner.head.weight"].any()
    assert all(torch.equal(weight, after[name]) for name, weight in before.items() if name.startswith("task.unet"))
    assert find_task(str(model), "normals").working_shape((1000, 1500)) == (64, 64)
    frame = polarcam.reconstruct(synthetic_frames(1, (64, 48))[1][0], model=model, backend="torch")
    np.testing.assert_allclose(np.linalg.norm(frame.normals, axis=2), np.ones((48, 64)), atol=1e-5)


@pytest.mark.slow
def test_two_processes_train_as_one_that_saw_both_batches(config, tmp_path, recording, unexported):
    path = config(
        f"start_from = 'live'\ndata = {{ train = ['{recording}'], scenes = 1 }}\n"
        "[stages]\nstill = { steps = 1, batch = 2, crop = 32, examples = 0 }\n"
        "video.steps = 0\nmono.steps = 0\nupsample.steps = 0"
    )
    (tmp_path / "main.py").write_text(
        "import polarcam.app.cli, polarcam.models.export as e\ne.export_graphs = id\npolarcam.app.cli.console()"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    words = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        tmp_path / "main.py",
        "train",
        path,
        "-o",
        tmp_path / "two",
    ]
    subprocess.run([*torchrun, *words], check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})

    from polarcam.training.live.stages import LiveTraining

    method = LiveTraining(load_config(path, {}))
    stage, scenes = method.stages["still"], method.data(tmp_path)[0]
    batches = [to_device(stage.sample_batch(scenes, np.random.default_rng([0, 0, rank, 0])), "cpu") for rank in (0, 1)]
    for rank, batch in enumerate(batches):
        torch.manual_seed(int(np.random.SeedSequence([0, 0, rank, 0]).generate_state(1)[0]))
        sum(stage.compute_loss(batch, 0).losses.values()).backward()
    mean_gradient = next(each for each in method.network.encoder.parameters() if each.requires_grad).grad
    momentum = weights(tmp_path / "two", "still")["optimizer.0.0.momentum"]
    assert torch.cosine_similarity(momentum.flatten(), mean_gradient.flatten(), dim=0, eps=1e-20) > 0.99
    assert find_model(str(tmp_path / "two")).network == "live"


@pytest.mark.slow
def test_the_export_script_remakes_the_shipped_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["export_onnx.py", "studio", "-o", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(ROOT / "export_onnx.py"), run_name="__main__")
    made = str(tmp_path)
    pairs = [(find_model(made), find_model("studio")), (find_model(made).base, find_model("studio").base)]
    pairs += [(find_task(made, task), find_task("live", task)) for task in ("normals", "transmission")]
    for ours, shipped in pairs:
        assert ours.folder.is_relative_to(tmp_path)
        for graph, other in zip(ours.graphs, shipped.graphs, strict=True):
            assert graph.read_bytes() == other.read_bytes(), graph.name
            assert str(ROOT).encode() not in graph.read_bytes()


@pytest.mark.slow
def test_a_rerun_never_drops_a_trained_stage_or_rewrites_the_model(config, tmp_path, unexported):
    def run(*stages, **skipped):
        flags = {"data": {"scenes": 1}, "stages": {name: {"steps": 0} for name in ("upsample", *skipped)}}
        train(load_config(config(TINY_LIVE), flags, steps=1), tmp_path / "model", stages)

    run("still")
    with pytest.raises(InputError, match="leave out of the model"):
        run(still=True)
    with pytest.raises(InputError, match="has 0 steps"):
        run("upsample")
    run()
    (trained := find_model(str(tmp_path / "model")).weights).write_bytes(b"tuned by other means")
    with pytest.raises(InputError, match="leave out of the model"):
        run(video=True)
    run()
    assert trained.read_bytes() == b"tuned by other means"
