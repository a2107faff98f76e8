"""PolarVSR's modules against known answers, and its deployment."""

import shutil
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from support import FIXTURES, synthetic_frames, uniform
from torch.nn import functional

import polarcam
from polarcam.engines.openvino import CpuRuntime
from polarcam.engines.pytorch import TorchRuntime
from polarcam.models import networks
from polarcam.models.architectures import PolarVsr
from polarcam.models.files import find_model
from polarcam.models.layers import divergence_and_curl
from polarcam.models.loading import open_base
from polarcam.models.polarvsr import model as polarvsr
from polarcam.models.polarvsr import splatting_kernel
from polarcam.models.polarvsr.blocks import sine
from polarcam.models.polarvsr.deformable import DeformableConv
from polarcam.models.polarvsr.ensemble import BIAS_PASSES, BIAS_SIGMA_PX, correct_bias, self_ensemble
from polarcam.models.polarvsr.flow import sample_consistent_flows
from polarcam.models.polarvsr.imaging import imaging_residual, sample_mosaic
from polarcam.models.polarvsr.initialization import half_size_planes
from polarcam.models.polarvsr.queries import Queries
from polarcam.models.polarvsr.splatting import Splatted, add_weights, splat, sum_frames
from polarcam.models.tiles import split_into_spans
from polarcam.pipeline.engine.factory import open_engine
from polarcam.pipeline.engine.geometry import FrameGeometry
from polarcam.pipeline.engine.parity import PROBE_MOTION_PX, make_probe_frames
from polarcam.polarimetry import mosaic, stokes
from polarcam.polarimetry.resampling import output_coordinates


def planes_of(scene):
    return (
        torch.tensor(stokes.to_angles(np.asarray(scene, np.float32)))
        .permute(3, 2, 0, 1)
        .reshape(1, 12, *scene.shape[:2])
    )


def test_the_initialization_is_opencvs_bilinear_bayer_of_each_angle():
    raw = np.random.default_rng(0).integers(0, 60000, (24, 32), np.uint16)
    ours = half_size_planes(torch.tensor(raw.astype(np.float32))[None, None])[0].reshape(4, 3, 12, 16)
    for (row, column), angle in np.ndenumerate(mosaic.ANGLE_INDEX[:2, :2]):
        theirs = cv2.cvtColor(np.ascontiguousarray(raw[row::2, column::2]), cv2.COLOR_BayerRGGB2RGB)
        np.testing.assert_allclose(ours[angle].permute(1, 2, 0)[1:-1, 1:-1], theirs[1:-1, 1:-1], atol=1)


def test_the_imaging_operator_is_the_sensors_and_its_residual_is_what_the_sensor_misses():
    scene = np.random.default_rng(0).random((32, 32, 3, 3), np.float32)
    sensed = functional.pixel_shuffle(sample_mosaic(planes_of(scene)), 4)[0, 0]
    np.testing.assert_allclose(sensed, mosaic.sample(scene), atol=1e-6)
    assert imaging_residual(planes_of(uniform())).abs().max() < 1e-6
    red_and_blue = sample_mosaic(imaging_residual(planes_of(scene)))[0, mosaic.COLOR_INDEX["color"].ravel() != 1]
    assert red_and_blue.abs().max() < 1e-5 < imaging_residual(planes_of(scene)).abs().mean()


def test_a_deformable_convolution_with_one_offset_is_a_convolution_of_the_shifted_image():
    torch.manual_seed(0)
    layer, image = DeformableConv(4, 1, groups=2), torch.rand(2, 4, 12, 14)
    layer.steering.layers[0].bias.data = torch.tensor([8 * np.arctanh(2 / 8), 0, 30], dtype=torch.float32).repeat(18)
    plain = functional.conv2d(image.roll(-2, 3), layer.weights.weight.reshape(4, 4, 3, 3), layer.weights.bias)
    torch.testing.assert_close(layer(image, image[:, :1])[..., 1:-1, 1:-3], plain[..., :-2], atol=1e-5, rtol=0)


def test_splatting_keeps_what_stays_inside_and_drops_the_rest():
    values, flow = torch.rand(1, 2, 8, 8), torch.zeros(1, 2, 8, 8)
    flow[:, 0], flow[:, 1] = 2.25, -1
    moved = splat(values, flow)
    torch.testing.assert_close(moved[..., :-1, 3:], 0.75 * values[..., 1:, 1:-2] + 0.25 * values[..., 1:, :-3])
    assert not moved[..., -1, :].any()
    assert not moved[..., :2].any()


def test_the_host_splats_as_the_definition_does():
    torch.manual_seed(0)
    values, flow = torch.rand(2, 3, 9, 11), 5 * torch.randn(2, 2, 9, 11)
    np.testing.assert_allclose(splatting_kernel.splat(values.numpy(), flow.numpy()), splat(values, flow), atol=1e-5)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e30])
def test_the_host_stays_within_its_arrays_whatever_the_flow(wild):
    values, flow = np.ones((1, 2, 4, 4), np.float32), np.full((1, 2, 4, 4), wild, np.float32)
    assert splatting_kernel.splat(values, flow).shape == values.shape


def test_the_more_important_pixel_wins_and_a_hole_takes_the_other_frame():
    values, penalty, flow = torch.zeros(2, 1, 1, 4), torch.zeros(2, 1, 1, 4), torch.zeros(2, 2, 1, 4)
    values[0, 0, 0, 0], values[1], penalty[:, 0, 0, 2], flow[0, 0, 0, 0] = 1, 0.25, 8, 2
    weighted = add_weights(values, penalty)
    warped = Splatted.from_sums(splat(weighted, flow), weighted, torch.full((1, 1, 1, 1), 0.3))
    torch.testing.assert_close(
        sum_frames(warped.shares * warped.values).flatten(), torch.tensor([0.25, 0.075, 1, 0.075]), atol=1e-3, rtol=0
    )


def test_divergence_and_curl_of_a_growing_clockwise_turn():
    y, x = torch.meshgrid(torch.arange(9.0), torch.arange(9.0), indexing="ij")
    divergence, curl = divergence_and_curl(torch.stack([0.1 * x - 0.2 * y, 0.2 * x + 0.1 * y])[None])
    assert divergence[0, 0, 4, 4].item() == pytest.approx(0.2)
    assert curl[0, 0, 4, 4].item() == pytest.approx(0.4)


@pytest.mark.slow
def test_the_published_widths_run_and_every_module_learns():
    torch.manual_seed(0)
    network, at = networks.build(PolarVsr()), torch.tensor(output_coordinates(16, 1.5))
    assert round(sum(weight.numel() for weight in network.parameters() if weight.requires_grad) / 1e6, 1) == 11.7
    for weight in network.parameters():
        weight.data += 1e-3 * torch.randn_like(weight)  # the silent layers would hide the others
    bases, queries = torch.rand(3, 16, 16, 3, 3), Queries(at, at, torch.tensor([1 / 1.5]))
    made, flow = network(
        torch.rand(2, 1, 16, 16), torch.randn(2, 2, 8, 8), bases[:2], bases[2:], queries, torch.full((1, 1, 1, 1), 0.3)
    )
    made.square().mean().backward()
    assert made.shape == (1, 24, 24, 3, 3)
    assert flow.shape == (2, 2, 24, 24)
    assert [name for name, weight in network.named_parameters() if weight.requires_grad and not weight.grad.any()] == []


def test_tiles_cover_the_output_once_and_keep_their_distance_from_inner_edges():
    random = np.random.default_rng(0)
    for _ in range(300):
        scale, width, phase = random.uniform(1, 4), int(random.integers(4, 1500)), int(random.integers(4))
        coordinates, margin = output_coordinates(width, scale) + phase, int(random.integers(20, 92))
        length = FrameGeometry((64, width), (0, phase)).padded_shape[1]
        tiles = split_into_spans(coordinates, scale, length, 248, margin)
        kept = np.concatenate([tile.coordinates[tile.kept] + tile.sensor.start for tile in tiles])
        np.testing.assert_allclose(kept, coordinates, atol=1e-3)
        assert len({(len(tile.coordinates), tile.sensor.stop - tile.sensor.start) for tile in tiles}) == 1
        for tile in tiles:
            own = tile.coordinates[tile.kept] + tile.sensor.start
            assert not tile.sensor.start or own[0] - tile.sensor.start >= margin - 1
            assert tile.sensor.stop == length or tile.sensor.stop - own[-1] >= margin - 1


def test_only_vectors_that_the_flow_back_confirms_count_as_motion():
    flows = np.zeros((2, 64, 96, 2), np.float32)
    flows[0, 16:32, 16:32], flows[1, 24:40, 36:52] = (20, 8), (-20, -8)  # a fast square
    expected = flows[:, ::4, ::4].copy()
    flows[0, 48:, :32] = (30, 0)  # a mistake
    np.testing.assert_array_equal(sample_consistent_flows(flows), expected)


def make_compact_network():
    torch.manual_seed(0)
    network = networks.build(PolarVsr(compact=True, features=4, front_blocks=1, siren_width=4, decoder_width=8))
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)  # layers that start at zero would hide the others
    return network


def test_every_module_of_the_compact_network_learns():
    network, bases, time = make_compact_network(), torch.rand(3, 16, 16, 3, 3), torch.full((1, 1, 1, 1), 0.3)
    made, _ = network(torch.rand(2, 1, 16, 16), torch.randn(2, 2, 8, 8), bases[:2], bases[2:], None, time)
    made.square().mean().backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


def test_the_compact_network_leaves_uniform_light_alone_whatever_its_weights():
    network, time = make_compact_network(), torch.full((1, 1, 1, 1), 0.3)
    bases = torch.tensor(uniform(shape=(16, 16))).float().expand(3, -1, -1, -1, -1)
    made, _ = network(torch.rand(2, 1, 16, 16), torch.randn(2, 2, 8, 8), bases[:2], bases[2:], None, time)
    torch.testing.assert_close(made, bases[2:], atol=1e-5, rtol=0)


@pytest.mark.parametrize("passes", [2, 4, 8])
def test_the_self_ensemble_keeps_each_colours_polarization(passes):
    scene = np.array(
        np.broadcast_to(stokes.from_polarization([0.2, 0.3, 0.4], [0.1, 0.5, 0.8], [0, 1, 2]), (64, 64, 3, 3))
    )
    scene[:, 40:] /= 2
    architecture = PolarVsr(self_ensemble=True, ensemble_size=passes)
    made = open_base(None, CpuRuntime()).encode(mosaic.sample(scene).astype(np.float32), architecture).stokes
    for part in (np.s_[16:-16, 12:28], np.s_[16:-16, 48:56]):
        np.testing.assert_allclose(made[part], scene[part], atol=1e-3)


def test_bias_correction_restores_what_a_demosaicker_smooths():
    base, ripple = open_base(None, CpuRuntime()), 1 + 0.3 * np.sin(np.arange(96) / 3)
    scene, inner = np.float32(uniform(shape=(96, 96)) * ripple[:, None, None]), np.s_[24:-24, 24:-24]

    def demosaic(raw):
        return cv2.GaussianBlur(base.encode(raw).stokes.reshape(*raw.shape, 9), (0, 0), 2).reshape(*raw.shape, 3, 3)

    made = demosaic(mosaic.sample(scene))
    before = np.std((made - scene)[inner])
    correct_bias(demosaic, made, 0.9)
    assert np.std((made - scene)[inner]) < 0.4 * before


def test_bias_correction_leaves_no_seams_between_its_bands():
    def demosaic(raw):
        return raw[:, :, None, None] * np.ones((3, 3), np.float32)

    made = np.random.default_rng(0).random((104, 16, 3, 3), np.float32)
    error = (self_ensemble(demosaic, mosaic.sample(made), BIAS_PASSES) - made).reshape(104, 16, 9)
    expected = made - 0.9 * cv2.GaussianBlur(error, (5, 5), BIAS_SIGMA_PX).reshape(made.shape)
    correct_bias(demosaic, made, 0.9)
    np.testing.assert_allclose(made, expected, atol=1e-5)


def test_the_polynomial_sine_and_its_gradient_are_those_of_a_sine():
    angles = torch.linspace(-100, 100, 20_001, dtype=torch.float64, requires_grad=True)
    values = sine(angles)
    torch.testing.assert_close(values, angles.sin(), atol=1e-6, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(values.sum(), angles)[0], angles.cos(), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_studio_reads_dark_patches_between_bright_ones_better_than_live():
    random = np.random.default_rng(0)
    light = np.where(np.indices((3, 3)).sum(axis=0) % 2, 0.4, 0.015)[..., None] * random.uniform(0.5, 1, (3, 3, 3))
    states = stokes.from_polarization(light, random.uniform(0, 1, (3, 3, 1)), random.uniform(0, 3, (3, 3, 1)))
    raw = mosaic.sample(np.float32(states).repeat(88, axis=0).repeat(88, axis=1))
    raw, errors = polarcam.RawFrame(raw, polarcam.Layout(white_level=1)), {}
    for model in ("live", "studio"):
        read = polarcam.reconstruct(raw, model=model).stokes[44::88, 44::88]
        errors[model] = np.abs(read / read[..., :1] - states / states[..., :1]).max()
    assert errors["studio"] < errors["live"] < 0.01


def between(model, shape, scale=1):
    with closing(open_engine(str(model), "torch")) as engine:
        return next(engine.interpolate(*map(engine.encode, make_probe_frames(shape=shape)), [0.4], scale))


@pytest.mark.slow
@pytest.mark.parametrize("network", ["compact", "published"])
def test_tiles_leave_no_seams(monkeypatch, tmp_path, network):
    shutil.unpack_archive(FIXTURES / "model-v2.zip", tmp_path)
    model = "studio" if network == "compact" else tmp_path / "polarvsr"
    monkeypatch.setattr(polarvsr, "MAX_MOTION_PX", 8)
    monkeypatch.setattr(polarvsr, "STRAY_SHARE", 0.9)
    whole = between(model, (64, 256), 1.25)
    monkeypatch.setattr(polarvsr, "MAX_TILE_SIDE", 8)
    assert 0 < np.abs(between(model, (64, 256), 1.25) - whole).max() < 1e-3


@pytest.mark.slow
def test_motion_that_a_tile_cannot_see_is_left_to_the_base(monkeypatch):
    monkeypatch.setattr(polarvsr, "MAX_MOTION_PX", 1)
    files, raws = find_model("studio"), make_probe_frames(shape=(64, 64))
    base = open_base(files.base, TorchRuntime())
    ends = [base.encode(raw.mosaic / np.float32(255), files.architecture) for raw in raws]
    np.testing.assert_allclose(between("studio", (64, 64)), next(base.interpolate(*ends, [0.4])), atol=1e-5)


@pytest.mark.slow
def test_a_captured_frame_reads_the_same_alone_and_in_a_clip_and_can_be_shrunk():
    raws, options = synthetic_frames(2, (64, 64))[1], {"model": "studio", "backend": "torch", "scale": 0.5}
    frames = list(polarcam.stream(raws, interpolate=3, **options))
    assert [frame.stokes.shape for frame in frames] == [(32, 32, 3, 3)] * 4
    np.testing.assert_array_equal(frames[-1].stokes, polarcam.reconstruct(raws[1], **options).stokes)


@pytest.mark.parametrize("estimator", ["dis", "base"])
def test_flows_lead_from_each_frame_to_the_other_in_half_size_pixels(estimator):
    base = open_base(None, CpuRuntime())
    flows = base.estimate_flows(estimator, *(base.encode(raw.mosaic / np.float32(255)) for raw in make_probe_frames()))
    assert flows.shape == (2, 48, 64, 2)
    np.testing.assert_allclose(np.median(flows, axis=(1, 2)), np.outer([-1, 1], [PROBE_MOTION_PX / 2, 0]), atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_a_stored_compact_model_with_a_transmission_refiner_still_gives_what_it_gave(tmp_path, backend):
    shutil.unpack_archive(FIXTURES / "model-v5-compact.zip", tmp_path)
    stored = np.load(tmp_path / "frames.npz")
    raws = [polarcam.RawFrame(each, polarcam.Layout(), index, index) for index, each in enumerate(stored["mosaics"])]
    _, frame, _ = polarcam.stream(raws, model=tmp_path, backend=backend, interpolate=2)
    np.testing.assert_allclose(frame.stokes[::4, ::4], stored["stokes"], atol=0.005)
    np.testing.assert_allclose(frame.transmission[::4, ::4], stored["transmission"], atol=0.01)


@pytest.mark.slow
def test_a_stored_model_with_bias_correction_still_gives_what_it_gave(tmp_path):
    shutil.unpack_archive(FIXTURES / "model-v5-preview.zip", tmp_path)
    stored = np.load(tmp_path / "frames.npz")
    frame = polarcam.reconstruct(stored["mosaics"][0], model=tmp_path, backend="torch", sensor="color")
    np.testing.assert_allclose(frame.stokes[::4, ::4], stored["stokes"], atol=0.002)
