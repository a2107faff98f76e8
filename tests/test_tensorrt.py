import importlib.util
from contextlib import closing

import pytest
from support import require

from polarcam import BackendError
from polarcam.engines import selection
from polarcam.engines.agreement import probe_frames
from polarcam.engines.engine import Job
from polarcam.engines.selection import open_engine
from polarcam.engines.tensorrt_build import build_apart
from polarcam.models.files import GRAPHS, find_model

JOB = Job("color", (64, 80))
ENCODED = {"stokes": (1, 2048, 2448, 3, 3), "luma": (1, 1, 1024, 1224), "polarization": (1, 2, 512, 612)}
PAIR = {f"{side}_{name}": shape for side in ("first", "second") for name, shape in ENCODED.items()}
FULL_SENSOR = {
    "encode": {"mosaic": (1, 1, 2048, 2448)},
    "motion": {name: shape for name, shape in PAIR.items() if "luma" in name},
    "decode": PAIR | {"flow": (2, 2, 256, 306), "time": (1, 1, 1, 1)},
    "upsample": {"stokes": ENCODED["stokes"], "x": (4896,), "y": (4096,), "pixel_size": (1,)},
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_shipped_graphs_build_at_full_sensor_size(graph, tmp_path, capfd):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx-cu13")
    build_apart("tensorrt_rtx", find_model("live").graph(graph), FULL_SENSOR[graph], tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size > 10_000
    assert f"Building the TensorRT engine for {graph}" in capfd.readouterr().err


def test_engines_are_built_and_checked_once(gpu, tmp_path):
    for _ in range(2):
        gpu.downloaded.clear()
        open_engine("live", "tensorrt", JOB).close()
    assert (gpu.builds, gpu.downloaded) == (["encode"], [])

    next(tmp_path.rglob("*.engine")).write_bytes(b"spoiled")
    with closing(open_engine("live", "tensorrt", JOB)) as engine:
        engine.encode(probe_frames(JOB)[0])
    assert gpu.builds == ["encode"] * 2


def test_tensors_stay_on_the_gpu_and_its_memory_does_not_grow(gpu):
    job = Job("color", (64, 80), scale=2, interpolating=True)
    with closing(open_engine("live", "tensorrt", job)) as engine:
        allocations = []
        for _ in range(4):
            gpu.downloaded.clear()
            list(engine.between(*map(engine.encode, probe_frames(job)), [0.5]))
            allocations.append(len(gpu.memory))
    assert gpu.downloaded == [(1, 128, 160, 3, 3), (1, 7, 16, 20)]
    assert allocations[1] == allocations[-1]


@pytest.mark.parametrize("distortion", [1.02, float("nan")])
def test_an_engine_that_differs_from_the_cpu_is_not_used(gpu, monkeypatch, caplog, distortion):
    gpu.distortion = distortion
    with pytest.raises(BackendError, match="differs"):
        open_engine("live", "tensorrt", JOB)
    monkeypatch.setattr(selection, "has_nvidia_driver", lambda: True)
    assert open_engine("live", "auto", JOB).backend in ("cpu", "torch (cuda)")
    assert "differs" in caplog.text


def test_auto_prefers_tensorrt(gpu, monkeypatch):
    monkeypatch.setattr(selection, "has_nvidia_driver", lambda: True)
    with closing(open_engine("live", "auto", JOB)) as engine:
        assert engine.backend == "tensorrt"
