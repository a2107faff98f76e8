"""The contract of every engine, then what is particular to each."""

import shutil
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from support import FIXTURES, synthetic_frames, uniform

import polarcam
from polarcam import Layout, RawFrame
from polarcam.engines.agreement import disagreement
from polarcam.engines.cpu import graphs, runner
from polarcam.engines.engine import Job
from polarcam.engines.kernels.cells import read_cells
from polarcam.engines.kernels.planes import PlaneFilter
from polarcam.engines.kernels.winograd import kernel_spectra
from polarcam.engines.network import NetworkEngine
from polarcam.engines.selection import open_engine
from polarcam.models.files import find_model
from polarcam.polarimetry import mosaic, stokes

ENGINES = [("linear", "cpu"), ("live", "cpu"), ("live", "torch"), ("live", "tensorrt"), ("studio", "torch")]
ODD_JOB = Job("color", (77, 101), phase=(1, 2), scale=1.5, interpolating=True)


def exact(scene, origin=(0, 0)):
    return RawFrame(mosaic.sample(scene)[origin[1] :, origin[0] :], Layout(bits=16, white_level=1, origin=origin))


@pytest.mark.parametrize(("model", "backend"), ENGINES)
class TestContract:
    def test_uniform_light_reads_true_at_any_size_time_and_phase(self, gpu, model, backend):
        random = np.random.default_rng(0)
        with closing(open_engine(model, backend, ODD_JOB)) as engine:
            for _ in range(5):
                scene = uniform(random.random(), random.uniform(0, 180), random.uniform(0.02, 0.5, 3), (78, 103))
                encoded = engine.encode(exact(scene, origin=(2, 1)))
                for result in (engine.still(encoded), next(engine.between(encoded, encoded, [random.random()]))[0]):
                    assert (result.shape, result.dtype) == ((116, 152, 3, 3), np.float32)
                    assert np.abs(result - scene[0, 0]).max() < 1e-4

    def test_frames_between_follow_the_motion_and_stay_the_callers(self, gpu, model, backend):
        camera, frames = synthetic_frames(2, fps=6, bits=12)
        with closing(open_engine(model, backend, Job.of(frames[0], 1, interpolating=True))) as engine:
            first, second = map(engine.encode, frames)
            ends = engine.still(first), engine.still(second)
            made = [result for result, _ in engine.between(first, second, [0.3, 0.7])]
        ball = np.s_[20:66, 76:122]
        for time, result in zip((0.3, 0.7), made, strict=True):
            truth, blend = camera.truth(round(time * frames[1].timestamp_ns)), (1 - time) * ends[0] + time * ends[1]
            assert np.abs(result - truth)[ball].mean() < 0.85 * np.abs(blend - truth)[ball].mean()

    def test_black_white_and_noise_give_finite_values(self, gpu, model, backend):
        random = np.random.default_rng(0)
        mosaics = np.zeros((80, 104)), np.full((80, 104), 255), 255 * (random.random((80, 104)) > 0.97)
        frames = [RawFrame(each.astype(np.uint8), Layout(black_level=4)) for each in mosaics]
        with closing(open_engine(model, backend, Job.of(frames[0], 4, interpolating=True))) as engine:
            encoded = [engine.encode(frame) for frame in frames]
            for first, second in zip(encoded, encoded[1:] + encoded[:1], strict=True):
                assert np.isfinite(engine.still(first)).all()
                assert np.isfinite(next(engine.between(first, second, [0.5]))[0]).all()


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_back_ends_agree_with_pytorch(gpu, backend):
    with closing(open_engine("live", backend, ODD_JOB)) as engine:
        assert disagreement(engine, open_engine("live", "torch", ODD_JOB)) is None


@pytest.mark.parametrize("precision", ["FP32", "BF16"])
def test_the_rewrites_for_large_frames_agree_with_pytorch(monkeypatch, precision):
    monkeypatch.setattr(graphs.openvino.Core, "get_property", lambda *_: [precision])
    monkeypatch.setattr("polarcam.engines.cpu.rewrites.nodes.FEWEST_KERNEL_VALUES", 4000)
    monkeypatch.setattr(graphs, "MOST_KEPT_VALUES", 0)
    monkeypatch.setattr("polarcam.engines.cpu.rewrites.sampling.read_cells", reader := Mock(wraps=read_cells))
    monkeypatch.setattr("polarcam.engines.cpu.rewrites.planes.PlaneFilter", filters := Mock(wraps=PlaneFilter))
    monkeypatch.setattr("polarcam.engines.cpu.rewrites.winograd.kernel_spectra", spectra := Mock(wraps=kernel_spectra))
    engine = NetworkEngine("live", runner.CpuRunner(find_model("live")), ODD_JOB)
    assert disagreement(engine, open_engine("live", "torch", ODD_JOB)) is None
    assert reader.called, "the graphs' sampling is no longer recognised"
    assert filters.called, "nor are their blurs"
    assert {call.kwargs["rounded"] for call in spectra.mock_calls} == ({False, True} if precision == "FP32" else set())


@pytest.mark.parametrize("count", [2, 3])
def test_encoding_in_strips_leaves_no_seams(monkeypatch, count):
    # In floats, since rounding to integers differs all over the frame, and would hide a faint seam.
    monkeypatch.setattr(graphs, "names_in_float16", lambda _: set())
    monkeypatch.setattr(graphs, "MOST_KEPT_VALUES", 0)
    raw = synthetic_frames(1, (64, 408))[1][0]
    monkeypatch.setattr(graphs.openvino.Core, "get_property", lambda *_: ["FP32"])

    def still():
        with closing(open_engine("live", "cpu", Job.of(raw, 1, interpolating=False))) as engine:
            return engine.still(engine.encode(raw))

    whole = still()
    monkeypatch.setattr(runner, "MOST_STRIP_PIXELS", raw.mosaic.size // count)
    np.testing.assert_allclose(still(), whole, atol=2e-5)


@pytest.mark.parametrize("model", ["linear", "live"])
def test_changing_a_frame_does_not_reach_those_interpolated_from_it(model):
    raws = synthetic_frames(2, (64, 64), fps=6)[1]
    untouched = [frame.stokes for frame in polarcam.stream(raws, model=model, interpolate=2)]
    for frame, expected in zip(polarcam.stream(raws, model=model, interpolate=2), untouched, strict=True):
        np.testing.assert_array_equal(frame.stokes, expected)
        frame.stokes[:] = 0


@pytest.mark.parametrize("model", ["linear", "live"])
@pytest.mark.parametrize("scale", [0.25, 0.5, 0.7, 1, 1.37, 2])
def test_output_pixels_are_centred_as_the_convention_says(model, scale):
    def ramp(x, y):
        return stokes.from_polarization((0.2 + 0.002 * x + 0.001 * y[:, None])[..., None].repeat(3, axis=2), 0, 0)

    raw = exact(ramp(np.arange(98), np.arange(90)))
    engine = open_engine(model, "cpu", Job.of(raw, scale, interpolating=False))
    x, y = ((np.arange(round(scale * length)) + 0.5) / scale - 0.5 for length in (98, 90))
    inner = np.s_[round(24 * scale) : -round(24 * scale)]
    error = (engine.still(engine.encode(raw)) - ramp(x, y))[inner, inner, :, 0]
    assert abs(error.mean()) < 0.1 * 2 * 0.003  # a tenth of a pixel


def test_a_model_of_format_1_still_runs(tmp_path):
    shutil.unpack_archive(FIXTURES / "model-v1.zip", tmp_path)
    job = Job("color", (64, 64), scale=2, interpolating=True)
    old = str(tmp_path)
    assert disagreement(open_engine(old, "cpu", job), open_engine(old, "torch", job)) is None


@pytest.mark.parametrize("network", ["polarvsr", "restormer"])
def test_a_model_of_format_2_still_gives_what_it_gave(tmp_path, network):
    shutil.unpack_archive(FIXTURES / "model-v2.zip", tmp_path)
    stored = np.load(tmp_path / f"{network}.npz")
    for backend in ("cpu", "torch"):
        frame = polarcam.reconstruct(stored["mosaic"], model=tmp_path / network, backend=backend, sensor="color")
        np.testing.assert_allclose(frame.stokes[::8, ::8], stored["stokes"], atol=0.005)
        if "normals" in stored:
            np.testing.assert_allclose(frame.normals[::8, ::8], stored["normals"], atol=0.05)


@pytest.mark.parametrize("version", [3, 4])
def test_a_live_model_of_each_later_format_still_gives_what_it_gave(tmp_path, version):
    shutil.unpack_archive(FIXTURES / f"model-v{version}.zip", tmp_path)
    stored = np.load(tmp_path / "frames.npz")
    raws = [RawFrame(each, Layout(), index, index) for index, each in enumerate(stored["mosaics"])]
    for backend, interpolate in (("cpu", 1), ("torch", 2)):
        frames = [
            frame.stokes for frame in polarcam.stream(raws, model=tmp_path, backend=backend, interpolate=interpolate)
        ]
        np.testing.assert_allclose(np.array(frames)[:, ::8, ::8], stored["stokes"][:: 2 // interpolate], atol=0.005)


def test_processing_loads_neither_pytorch_nor_telemetry():
    code = (
        "import sys, numpy, polarcam; polarcam.reconstruct(numpy.zeros((8, 8), 'u1'));"
        "assert not any(sys.modules.get(name) for name in ('torch', 'onnx', 'PyQt6', 'openvino_telemetry'))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
