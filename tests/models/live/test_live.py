"""`live` must measure true: its guarantees for any weights, and the shipped weights on faint detail and real frames."""

import cv2
import numpy as np
import polanalyser
import pytest
import torch
from support import real_mosaics

import polarcam
from polarcam import Layout, RawFrame
from polarcam.engines.openvino import CpuRuntime
from polarcam.models.architectures import Live
from polarcam.models.files import find_model
from polarcam.models.live import expansion, expansion_kernel, model
from polarcam.models.live.constants import FINE_CHANNELS, SLOPE_CHANNELS
from polarcam.models.live.encoder import Encoder
from polarcam.polarimetry import mosaic
from polarcam.polarimetry.noise import add_noise
from polarcam.training.live.capture import pack_mosaics


def texture(side, random, contrast=0.5):
    """A (side, side) S0 with detail at all sizes that a lens passes."""
    field = sum(cv2.GaussianBlur(random.normal(size=(side, side)), (0, 0), size) * size for size in (0.8, 2, 5))
    return 0.7 * np.exp(contrast * np.tanh(field / field.std()))


def photograph(s0, polarization, random):
    """An 8-bit frame of (H, W) light whose (S1, S2) / S0 is (..., colour, 2)."""
    colors = polarization.shape[-2]
    ratios = np.concatenate([np.ones_like(polarization[..., :1]), polarization], axis=-1)
    scene = s0[..., None, None] * ratios * np.array([0.8, 1, 0.6])[:colors, None]
    counts = np.rint(255 * add_noise(mosaic.sample(scene), 0, random).clip(0, 1)).astype(np.uint8)
    return RawFrame(counts, Layout("color" if colors == 3 else "mono"))


def area_means(stokes, sigma=16):
    """(H, W, colour, 2): (S1, S2) / S0 of Stokes values under a Gaussian."""
    means = np.stack([cv2.GaussianBlur(each.copy(), (0, 0), sigma) for each in np.moveaxis(stokes, 2, 0)], axis=2)
    return means[..., 1:] / means[..., :1]


def raw_area_means(raw, sensor):
    """Those of polanalyser's bilinear demosaicking, for a mosaic with white at 1."""
    code = polanalyser.COLOR_PolarRGB if sensor == "color" else polanalyser.COLOR_PolarMono
    angles = polanalyser.demosaicing(np.rint(65535 * raw).astype(np.uint16), code)
    stokes = polanalyser.calcLinearStokes(angles, np.radians([0, 45, 90, 135]))
    return area_means(stokes.reshape(*raw.shape, -1, 3)[:, :, ::-1])


@pytest.mark.parametrize("sensor", ["color", "mono"])
@torch.no_grad()
def test_any_weights_read_uniform_light_exactly_and_area_means_closely(sensor):
    torch.manual_seed(0)
    random, encoder = np.random.default_rng(0), Encoder(Live(encoder=8, coarse=8), sensor)
    for weight in encoder.parameters():
        weight.normal_(0, 0.125 if sensor == "color" else 0.14)
    true = random.uniform(-0.3, 0.3, (encoder.colors, 2))
    ratios = np.column_stack([np.ones(len(true)), true])
    flat, textured = (mosaic.sample(s0[..., None, None] * ratios) for s0 in (np.ones((192, 192)), texture(192, random)))
    mosaics = pack_mosaics(torch.from_numpy(np.stack([flat, textured])))
    uniform, constrained = encoder(mosaics).numpy()
    np.testing.assert_allclose(uniform, np.broadcast_to(ratios, uniform.shape), atol=1e-5)
    free = expansion.to_interleaved(encoder.expand(mosaics, *encoder.make_tiles(mosaics, constrained=False)))[1].numpy()
    errors = (area_means(each) - raw_area_means(textured, sensor) for each in (constrained, free))
    worst, worst_free = (np.percentile(np.abs(each[32:-32, 32:-32]), 99) for each in errors)
    assert worst < 0.006 < worst_free


@pytest.mark.parametrize("colors", [3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_the_expansion_kernel_equals_its_definition_and_keeps_area_means(colors, seed, monkeypatch):
    monkeypatch.setattr("polarcam.cpu.parallel.MIN_VALUES_PER_THREAD", 1)
    random = np.random.default_rng(seed)
    rows, columns = random.integers(1, 20, 2)
    shapes = (colors, 3), (9 * colors + FINE_CHANNELS,), (SLOPE_CHANNELS,)
    coarse, *decoded = (random.normal(size=(1, rows, columns, *each)).astype("f") / 2 for each in shapes)
    for define in (expansion.expand_half, expansion.expand_full):
        defined = define(
            expansion.to_planar(torch.from_numpy(coarse)),
            *(torch.from_numpy(each).permute(0, 3, 1, 2) for each in decoded),
        )
        (fine,) = expansion_kernel.expand(coarse, *decoded)
        np.testing.assert_allclose(fine, expansion.to_interleaved(defined), atol=1e-4)
        means = fine.reshape(1, -1, 2, coarse.shape[2], 2, colors, 3).mean(axis=(2, 4))
        np.testing.assert_allclose(means, coarse, atol=1e-4)
        coarse = fine


def three_frames(first, second, scale):
    frames = [first, RawFrame(second.mosaic, second.layout, 1, 10**7)]
    return [frame.stokes for frame in polarcam.stream(frames, scale=scale, interpolate=2)]


@pytest.mark.parametrize("colors", [3, 1])
@pytest.mark.parametrize(("width", "dolp", "contrast"), [(5, 0.08, 0), (8, 0.04, 0), (14, 0.04, 0.5)])
@pytest.mark.slow
def test_faint_spots_keep_their_dolp_when_enlarged_and_between_frames(colors, width, dolp, contrast):
    random, (y, x) = np.random.default_rng(0), np.indices((192, 200))
    cover = cv2.GaussianBlur(np.float32(np.hypot(x % 47 - 23, y % 45 - 22) < width / 2), (0, 0), 0.7)
    s0, axis = texture(200, random, contrast)[:192], np.array([0.6, -0.8])
    polarization = dolp * cover[..., None, None] * np.tile(axis, (colors, 1))
    shifts = (0, 3, 6) if contrast else (0, 0, 0)  # motion is found from intensity
    first, second = (photograph(s0[:, at : at + 192], polarization[:, at : at + 192], random) for at in shifts[::2])
    for shift, stokes in zip(shifts, three_frames(first, second, scale=2), strict=True):
        true = cover[:, shift : shift + 192].repeat(2, axis=0).repeat(2, axis=1)
        read = stokes[true > 0.5].mean(axis=(0, 1))
        assert 0.7 < read[1:] @ axis / read[0] / (dolp * true[true > 0.5].mean()) < 1.15


def test_each_colour_keeps_its_own_polarization_on_a_texture():
    random, true = np.random.default_rng(0), np.array([[0.02, 0], [-0.04, 0.03], [0.01, 0.12]])
    s0 = texture(200, random, 0.6)[:192]
    first, second = (photograph(s0[:, at : at + 192], true, random) for at in (0, 6))
    for stokes in three_frames(first, second, scale=2):
        read = stokes[32:-32, 32:-32].mean(axis=(0, 1), dtype=float)
        assert np.abs(read[:, 1:] / read[:, :1] - true).max() < 0.004


@pytest.mark.parametrize("colors", [3, 1])
def test_a_bright_panel_does_not_spill_into_the_shade_beside_it(colors):
    panel = np.pad(np.ones((41, 41), np.float32), ((61, 58), (60, 59)))
    share = cv2.GaussianBlur(panel, (0, 0), 0.8)[..., None, None]
    scene = ((1 - share) * [0.2, 0.02, 0] + share * [1.6, 0, 0]).repeat(colors, axis=2)
    frame = polarcam.reconstruct(
        RawFrame(mosaic.sample(scene), Layout("color" if colors == 3 else "mono", white_level=1))
    )
    assert np.abs(frame.dolp - 0.1)[cv2.dilate(panel, np.ones((17, 17))) == 0].max() < 0.04


@pytest.mark.parametrize("name", ["color_carlight", "color_album", "color_lake", "mono_through_glass"])
@pytest.mark.slow
def test_area_means_of_real_frames_are_polanalysers(name):
    raw = cv2.imread(str(real_mosaics() / f"{name}.png"), cv2.IMREAD_GRAYSCALE)
    sensor = name.partition("_")[0]
    ours = polarcam.reconstruct(raw, sensor=sensor).stokes
    errors = np.linalg.norm(area_means(ours) - raw_area_means(raw / 255, sensor), axis=3)
    assert np.percentile(errors[32:-32, 32:-32], 99, axis=(0, 1)).max() < 0.006


@pytest.mark.parametrize("sensor", ["color", "mono"])
@pytest.mark.parametrize("case", ["noise around the black level", "hot pixels on black"])
def test_dark_frames_give_no_value_beyond_their_own_range(sensor, case):
    random = np.random.default_rng(0)
    noise, hot = random.normal(0, 0.01, (192, 192)), random.random((192, 192)) > 0.995
    counts = np.rint(1000 + 60000 * (noise if case.startswith("noise") else hot)).clip(0).astype(np.uint16)
    frame = polarcam.reconstruct(RawFrame(counts, Layout(sensor, bits=16, white_level=65535, black_level=1000)))
    assert np.abs(frame.stokes).max() < 2 * np.abs(counts - 1000.0).max() / 64535


@pytest.mark.parametrize("colors", [3, 1])
@pytest.mark.slow
def test_strips_leave_no_seams_and_the_preview_keeps_the_tiles(colors, monkeypatch):
    random = np.random.default_rng(0)
    raw = photograph(texture(320, random)[:, :64], np.full((colors, 2), 0.1), random)
    live, results = model.LiveModel(find_model("live"), CpuRuntime(allow_bfloat16=False), raw.layout.sensor), []
    for pixels in (10**6, 7000):
        monkeypatch.setattr(model, "ENCODER_STRIP_PIXELS", pixels)
        monkeypatch.setattr(model, "DECODER_STRIP_PIXELS", pixels)
        state = live.encode(raw.mosaic[None, None] / np.float32(255))
        results.append([live.preview(state), *(live.stokes(state, side) for side in (1, 2, 4))])
    for whole, joined in zip(*results, strict=True):
        np.testing.assert_allclose(joined, whole, atol=1e-5)
    preview, tiles, half, _ = results[0]
    np.testing.assert_allclose(preview.reshape(1, 80, 2, 16, 2, colors, 3).mean(axis=(2, 4)), tiles, atol=1e-5)
    assert 0 < np.std(preview - half) < 0.3 * np.std(tiles.repeat(2, axis=1).repeat(2, axis=2) - half)
