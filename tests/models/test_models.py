"""The contract of every model on the engine, then the stored folders of earlier formats."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from support import FIXTURES, synthetic_frames, uniform

import polarcam
from polarcam import Layout, RawFrame
from polarcam.models.live import stored
from polarcam.pipeline.engine.factory import open_engine
from polarcam.pipeline.engine.parity import compare_engines, make_probe_frames
from polarcam.polarimetry import mosaic, stokes

pytestmark = pytest.mark.slow

MODELS = [("linear", "cpu"), ("linear", "torch"), ("live", "cpu"), ("live", "torch"), ("studio", "torch")]


def exact(scene, origin=(0, 0)):
    layout = Layout("color" if scene.shape[2] == 3 else "mono", bits=16, white_level=1, origin=origin)
    return RawFrame(mosaic.sample(scene)[origin[1] :, origin[0] :], layout)


@pytest.mark.parametrize(("model", "backend"), MODELS)
class TestContract:
    @pytest.mark.parametrize("colors", [3, 1])
    def test_uniform_light_reads_true_at_any_size_time_and_phase(self, model, backend, colors):
        random = np.random.default_rng(0)
        with closing(open_engine(model, backend, "color" if colors == 3 else "mono")) as engine:
            for scale, shape in ((1.5, (116, 152)), (0.25, (19, 25))):
                scene = uniform(random.random(), random.uniform(0, 180), random.uniform(0.02, 0.5, colors), (78, 103))
                frame = engine.encode(exact(scene, origin=(2, 1)))
                for result in (
                    engine.reconstruct(frame, scale),
                    *engine.interpolate(frame, frame, [random.random()], scale),
                ):
                    assert result.shape == (*shape, colors, 3)
                    assert result.dtype == np.float32
                    assert np.abs(result - scene[0, 0]).max() < 1e-4

    def test_frames_between_follow_the_motion(self, model, backend):
        camera, frames = synthetic_frames(2, fps=6, bits=12)
        with closing(open_engine(model, backend)) as engine:
            first, second = map(engine.encode, frames)
            ends, made = (
                (engine.reconstruct(first), engine.reconstruct(second)),
                list(engine.interpolate(first, second, [0.3, 0.7])),
            )
        ball = np.s_[20:66, 76:122]
        for time, result in zip((0.3, 0.7), made, strict=True):
            truth, blend = camera.truth(round(time * frames[1].timestamp_ns)), (1 - time) * ends[0] + time * ends[1]
            assert np.abs(result - truth)[ball].mean() < 0.85 * np.abs(blend - truth)[ball].mean()

    def test_black_white_and_noise_give_finite_values(self, model, backend):
        random = np.random.default_rng(0)
        mosaics = np.zeros((80, 104)), np.full((80, 104), 255), 255 * (random.random((80, 104)) > 0.97)
        with closing(open_engine(model, backend)) as engine:
            frames = [engine.encode(RawFrame(each.astype(np.uint8), Layout(black_level=4))) for each in mosaics]
            for first, second in zip(frames, frames[1:] + frames[:1], strict=True):
                assert np.isfinite([engine.reconstruct(first, 2), *engine.interpolate(first, second, [0.5], 2)]).all()

    def test_small_frames_are_area_means_of_the_full_one(self, model, backend):
        with closing(open_engine(model, backend)) as engine:
            frame = engine.encode(make_probe_frames(shape=(80, 104))[0])
            full = engine.reconstruct(frame)
            for factor in (2, 4):
                means = full.reshape(80 // factor, factor, 104 // factor, factor, 3, 3).mean(axis=(1, 3))
                assert np.sqrt(np.mean(np.square(engine.reconstruct(frame, 1 / factor) - means))) < 1e-3


@pytest.mark.parametrize("model", ["linear", "live", "studio"])
def test_the_cpu_agrees_with_pytorch(model):
    with closing(open_engine(model, "cpu")) as engine, closing(open_engine(model, "torch")) as reference:
        assert compare_engines(engine, reference, (80, 104)) is None


@pytest.mark.parametrize("model", ["linear", "live"])
def test_output_pixels_are_centred_as_the_convention_says(model):
    def ramp(x, y):
        return stokes.from_polarization((0.2 + 0.002 * x + 0.001 * y[:, None])[..., None].repeat(3, axis=2), 0, 0)

    with closing(open_engine(model, "cpu")) as engine:
        for left, top in ((0, 0), (2, 2), (1, 3)):
            frame = engine.encode(exact(ramp(np.arange(98), np.arange(90)), (left, top)))
            for scale in (0.25, 0.3, 0.5, 0.7, 1, 1.37):
                x, y = ((np.arange(round(scale * length)) + 0.5) / scale - 0.5 for length in (98 - left, 90 - top))
                inner = np.s_[round(24 * scale) : -round(24 * scale)]
                error = (engine.reconstruct(frame, scale) - ramp(x + left, y + top))[inner, inner, :, 0]
                assert abs(error.mean()) < 0.1 * 2 * 0.003  # a tenth of a pixel


@pytest.fixture
def folder(tmp_path):
    def unpack(version):
        shutil.unpack_archive(FIXTURES / f"model-v{version}.zip", tmp_path)
        return tmp_path

    return unpack


def test_a_model_of_format_1_still_runs_and_leaves_mono_to_linear(folder):
    scene, model = uniform(), folder(1)
    frames = [RawFrame(exact(scene).mosaic, exact(scene).layout, index, index) for index in range(2)]
    for frame in polarcam.stream(frames, model=model, scale=2, interpolate=2, backend="torch"):
        assert np.abs(frame.stokes - scene[0, 0]).max() < 1e-4
    assert polarcam.reconstruct(exact(uniform(color=[0.3])), model=model).model == "linear"


@pytest.mark.parametrize("network", ["polarvsr", "restormer"])
def test_a_model_of_format_2_still_gives_what_it_gave(folder, network):
    model = folder(2) / network
    results = np.load(model.with_suffix(".npz"))
    for backend in ("cpu", "torch"):
        frame = polarcam.reconstruct(results["mosaic"], model=model, backend=backend, sensor="color")
        np.testing.assert_allclose(frame.stokes[::8, ::8], results["stokes"], atol=0.005)
        if "normals" in results:
            np.testing.assert_allclose(frame.normals[::8, ::8], results["normals"], atol=0.05)
    small = polarcam.reconstruct(results["mosaic"], model=model, scale=0.25, sensor="color")
    np.testing.assert_allclose(small.stokes[0, 0], frame.stokes[:4, :4].mean(axis=(0, 1)), atol=0.005)


@pytest.mark.parametrize("version", [3, 4])
def test_a_live_model_of_each_later_format_still_gives_what_it_gave(folder, version):
    model = folder(version)
    results = np.load(model / "frames.npz")
    raws = [RawFrame(each, Layout(), index, index) for index, each in enumerate(results["mosaics"])]
    frames = [frame.stokes for frame in polarcam.stream(raws, model=model, interpolate=2)]
    np.testing.assert_allclose(np.array(frames)[:, ::8, ::8], results["stokes"], atol=0.005)


@pytest.mark.parametrize(("name", "part"), [("5-decoder", ""), ("5-preview", "base")], ids=["decoder", "preview"])
def test_small_interpolated_frames_of_a_stored_live_model_stay_the_same(folder, name, part):
    results = np.load((model := folder(name)) / "frames.npz")
    raws = [RawFrame(each, Layout(), index, index) for index, each in enumerate(results["mosaics"])]
    frames = polarcam.stream(raws, model=model / part, backend="torch", scale=0.25, interpolate=2)
    np.testing.assert_allclose([frame.stokes for frame in frames], results["small"], atol=0.002)


@pytest.mark.parametrize(("sensor", "backend"), [("color", "cpu"), ("mono", "torch")])
def test_a_model_of_format_5_still_gives_what_it_gave(folder, sensor, backend):
    model = folder(5)
    results = np.load(model / "frames.npz")
    raws = [RawFrame(each, Layout(sensor), index, index) for index, each in enumerate(results[f"{sensor}_mosaics"])]
    frames = [frame.stokes for frame in polarcam.stream(raws, model=model, backend=backend, scale=1.5, interpolate=2)]
    np.testing.assert_allclose(np.array(frames)[:, ::8, ::8], results[f"{sensor}_stokes"], atol=0.005)


def test_a_stored_model_in_strips_leaves_no_seams(folder, monkeypatch):
    raws, results = make_probe_frames(shape=(720, 64)), []
    with closing(open_engine(str(folder(4)), "cpu")) as engine:
        for pixels in (10**6, 16_000):
            monkeypatch.setattr(stored, "STRIP_PIXELS", pixels)
            results.append(next(engine.interpolate(*map(engine.encode, raws), [0.4])))
    np.testing.assert_allclose(*results, atol=2e-3)


def test_exporting_a_stored_model_copies_its_graphs(cli, folder):
    model = folder(4)
    assert cli("export", model, "-o", model / "out") == 0
    for path in model.glob("*.onnx"):
        assert (model / "out" / path.name).read_bytes() == path.read_bytes()
