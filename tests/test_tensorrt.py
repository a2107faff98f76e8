import importlib.util
from contextlib import closing

import numpy as np
import pytest
import torch
from support import require

from polarcam import BackendError, Layout, RawFrame
from polarcam.core.estimates import TASKS
from polarcam.engines import old_selection as selection
from polarcam.engines.agreement import disagreement, probe_frames
from polarcam.engines.engine import Job
from polarcam.engines.linear import LinearEngine
from polarcam.engines.selection import open_engine
from polarcam.engines.tensorrt_build import build_apart
from polarcam.models.files import find_model, find_task
from polarcam.models.steering import FIELDS

JOB = Job("color", (80, 104))
ENCODED = {
    "stokes": (1, 2048, 2448, 3, 3),
    "luma": (1, 1, 1024, 1224),
    "polarization": (1, 2, 512, 612),
    "sums": (1, 4, 512, 612),
}
PAIR = {f"{side}_{name}": shape for side in ("first", "second") for name, shape in ENCODED.items()}
TIME = {"time": (1, 1, 1, 1)}
FULL_SENSOR = {
    "unpack": {"octets": (1, 1, 2048, 2448, 2), "worth": (2,), "black": (1,)},
    "encode": {"mosaic": (1, 1, 2048, 2448)},
    "motion": {name: shape for name, shape in PAIR.items() if "luma" in name},
    "decode": {name: shape for name, shape in PAIR.items() if "stokes" not in name} | TIME | {"flow": (2, 2, 256, 306)},
    "render": {name: shape for name, shape in PAIR.items() if "stokes" in name}
    | TIME
    | {"steering": (1, 256, 306, 2, FIELDS)},
    "shrink": {"stokes": ENCODED["stokes"]}
    | {f"{axis}_{part}": (length, 4) for axis, length in (("x", 612), ("y", 512)) for part in ("taps", "shares")},
    "upsample": {"stokes": ENCODED["stokes"], "x": (4896,), "y": (4096,), "pixel_size": (1,)},
}


@pytest.mark.parametrize("graph", find_model("live").architecture.graphs)
def test_the_shipped_graphs_build_at_full_sensor_size(graph, tmp_path, capfd):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx-cu13")
    build_apart("tensorrt_rtx", find_model("live").graph(graph), FULL_SENSOR[graph], tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size > 10_000
    assert f"Building the TensorRT engine for {graph}" in capfd.readouterr().err


def studio_tile():
    """The shapes that each graph is run with."""
    shapes, job = {}, Job("color", (128, 128), scale=2)
    with closing(open_engine("studio", "torch", job)) as engine:
        run = engine._runner.run

        def spy(graph, inputs):
            shapes[graph] = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
            return run(graph, inputs)

        engine._runner.run = spy
        engine.still(engine.encode(probe_frames(job)[0]))
    return shapes


def test_the_other_graphs_build_except_splatting_which_needs_a_plugin(tmp_path):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx-cu13")
    graphs = {find_model("studio").graph(name): shapes for name, shapes in studio_tile().items() if name != "splat"}
    graphs |= {find_task("live", task).graph("estimate"): {"small": (1, 144, 176, 3, 3)} for task in TASKS}
    assert len(graphs) == 6
    for graph, shapes in graphs.items():
        build_apart("tensorrt_rtx", graph, shapes, tmp_path / "plan")
        assert (tmp_path / "plan").stat().st_size > 10_000


def test_studio_loads_the_plugins_and_agrees_with_the_cpu(gpu):
    open_engine("live", "tensorrt", JOB).close()
    assert not gpu.has_plugins
    open_engine("studio", "tensorrt", Job("color", (64, 64))).close()
    assert gpu.has_plugins
    assert "splat" in gpu.builds


def test_engines_are_built_and_checked_once(gpu, tmp_path):
    for _ in range(2):
        gpu.downloaded.clear()
        open_engine("live", "tensorrt", JOB).close()
    assert (gpu.builds, gpu.downloaded) == (["unpack", "encode", "unpack"], [])  # for 16 bits and for 8

    for plan in tmp_path.rglob("*.engine"):
        plan.write_bytes(b"spoiled")
    with closing(open_engine("live", "tensorrt", JOB)) as engine:
        engine.encode(probe_frames(JOB)[0])
    assert gpu.builds[3:] == ["unpack", "encode"]


def test_only_raw_bytes_and_small_results_travel_and_memory_does_not_grow(gpu):
    job = Job("color", (80, 104), scale=0.4, interpolating=True)
    with closing(open_engine("live", "tensorrt", job)) as engine:
        allocations = []
        for _ in range(4):
            gpu.uploaded, gpu.downloaded, gpu.enqueues = [], [], 0
            first, second = map(engine.encode, probe_frames(job))
            made = engine.between(first, second, [0.3, 0.6])
            next(made)
            assert len(gpu.downloaded) == 2 + 2 * 2, "the next frame is under way before this one is handed over"
            assert len(list(made)) == 1
            allocations.append(len(gpu.memory))
    assert {array.shape for array in gpu.downloaded} == {(1, 32, 42, 3, 3), (1, 10, 13, 2)}
    assert sum(array.nbytes for array in gpu.uploaded) < 2 * 2 * 80 * 104 + 100
    assert gpu.enqueues == 2 * len(["unpack", "encode", "shrink"]) + 2 * len(["render", "shrink"])  # the rest replay
    assert allocations[2] == allocations[3]


def test_eight_bit_frames_with_a_black_level_unpack_as_on_the_cpu(gpu):
    raw = RawFrame(np.random.default_rng(0).integers(90, 110, JOB.shape, np.uint8), Layout(black_level=7))
    with closing(open_engine("live", "tensorrt", JOB)) as engine, closing(open_engine("live", "cpu", JOB)) as cpu:
        np.testing.assert_allclose(engine.still(engine.encode(raw)), cpu.still(cpu.encode(raw)), atol=0.005)


@pytest.mark.parametrize("distortion", [1.02, float("nan")])
def test_an_engine_that_differs_from_the_cpu_is_not_used(gpu, monkeypatch, caplog, distortion):
    gpu.distortion = distortion
    with pytest.raises(BackendError, match="differs"):
        open_engine("live", "tensorrt", JOB)
    monkeypatch.setattr(selection, "has_nvidia_driver", lambda: True)
    assert open_engine("live", "auto", JOB).backend in ("cpu", "torch (cuda)")
    assert "differs" in caplog.text


def test_the_check_finds_a_replay_that_ignores_its_inputs():
    job = Job("color", (64, 64), interpolating=True)
    stale, calls = LinearEngine(job), []
    stale.between = lambda *inputs: calls.append(inputs) or LinearEngine.between(stale, *calls[0])
    assert disagreement(LinearEngine(job), LinearEngine(job)) is None
    assert disagreement(stale, LinearEngine(job))


def test_auto_prefers_tensorrt(gpu, monkeypatch):
    monkeypatch.setattr(selection, "has_nvidia_driver", lambda: True)
    with closing(open_engine("live", "auto", JOB)) as engine:
        assert engine.backend == "tensorrt"


def test_a_driver_too_old_for_tensorrt_is_an_expected_failure(gpu, caplog):
    gpu.driver_is_old = True
    with pytest.raises(BackendError, match="Update the NVIDIA driver"):
        open_engine("live", "tensorrt", JOB)
    assert ("error 35" in caplog.text, "chatter" in caplog.text) == (True, False)


def test_the_builders_errors_stay_off_standard_output(tmp_path, capfd):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx-cu13")
    with pytest.raises(BackendError):
        build_apart("tensorrt_rtx", find_model("live").graph("unpack"), {}, tmp_path / "plan")
    out, err = capfd.readouterr()
    assert (out, "TensorRT: " in err) == ("", True)


def test_a_full_gpu_is_an_expected_failure_of_pytorch(monkeypatch):
    def no_room(_):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.Module, "cuda", no_room)
    with pytest.raises(BackendError, match="out of memory"):
        open_engine("live", "torch", JOB)
