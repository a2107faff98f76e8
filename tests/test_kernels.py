"""Each compiled kernel against its plain definition, on seeded random sizes."""

import gc

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from polarcam import Layout
from polarcam.core import memory
from polarcam.core.mosaic import pad_tiles
from polarcam.core.site_filters import site_filters
from polarcam.core.smoothing import GATES, LEVELS
from polarcam.core.steering import FIELDS, VELOCITY, WEIGHTS
from polarcam.engines.kernels import cells, filtering, rendering, smoothing, winograd
from polarcam.models.layers import extend
from polarcam.models.live.matching import lattice, read_at
from polarcam.models.live.rendering import render
from polarcam.models.live.smoothing import smoothed


@pytest.fixture(params=range(4))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture(autouse=True)
def several_bands(monkeypatch):
    monkeypatch.setattr("polarcam.core.bands.LEAST_VALUES_PER_THREAD", 1)


@pytest.mark.parametrize("sensor", ["color", "mono"])
def test_folded_filters_equal_the_site_filters_and_their_area_means(random, sensor):
    rows, columns = random.integers(1, 40, 2)
    mosaic = random.integers(0, 256, (4 * rows, 4 * columns), np.uint8)
    windows = sliding_window_view((pad_tiles(mosaic, (4, 4), (4, 4)) - 5.0) / 250, (12, 12))[::4, ::4]
    full = np.einsum("rcij,yxvij->rycxv", windows, site_filters(sensor), optimize=True)
    for side in (1, 2, 4):
        made = filtering.MosaicFilter(site_filters(sensor), side)(mosaic, Layout(sensor, black_level=5))
        means = full.reshape(rows * side, 4 // side, columns * side, 4 // side, -1, 3).mean(axis=(1, 3))
        np.testing.assert_allclose(made, means, atol=1e-5)


@pytest.mark.parametrize("dilation", [1, 2])
def test_winograd_equals_direct_convolution(random, dilation):
    image = random.standard_normal((*random.integers(1, 45, 2), 32), np.float32)
    kernels, made = random.standard_normal((32, 32, 3, 3), np.float32) / 17, np.full_like(image, np.nan)
    planes = torch.conv2d(torch.tensor(image).movedim(2, 0), torch.tensor(kernels), padding=dilation, dilation=dilation)
    direct = planes.movedim(0, 2).numpy()
    settings = {"spectra": winograd.kernel_spectra(kernels), "dilation": dilation, "extended": False}
    winograd.convolve(made, image, image, relu=False, **settings)
    np.testing.assert_allclose(made, direct + image, atol=1e-4)
    winograd.convolve(made, image, relu=True, **settings)
    np.testing.assert_allclose(made, direct.clip(0), atol=1e-4)


def test_winograd_widens_an_image_whose_rim_is_extended(random):
    image = random.standard_normal((*random.integers(1, 45, 2), 16), np.float32)
    kernels, made = random.standard_normal((48, 16, 3, 3), np.float32) / 12, np.empty((*image.shape[:2], 48), "f4")
    direct = torch.conv2d(extend(torch.tensor(image).movedim(2, 0)), torch.tensor(kernels))
    winograd.convolve(made, image, spectra=winograd.kernel_spectra(kernels), dilation=1, extended=True, relu=False)
    np.testing.assert_allclose(made, direct.movedim(0, 2), atol=1e-4)


@pytest.mark.parametrize(("side", "cell"), [(1, 1), (2, 2), (2, 4), (4, 4)])
def test_reading_cells_equals_pytorchs_even_far_outside_the_image(random, side, cell):
    rows, columns = random.integers(2, 12, 2)
    images = random.random((2, 3, rows * cell, columns * cell), np.float32)
    shifts = random.standard_normal((2, 5, 2, rows, columns)) * random.choice([0, 1, 30], (rows, columns))
    expected = read_at(torch.tensor(images), torch.tensor(shifts).float().flatten(1, 2), lattice(side))
    centres = (shifts + np.meshgrid(range(columns), range(rows)) + 0.5) * 2 / np.reshape([columns, rows], (2, 1, 1)) - 1
    made = np.empty((2, 3, 5, side**2, rows, columns), np.float32)
    cells.read_cells(made, images, centres.astype(np.float32))
    np.testing.assert_allclose(made.reshape(expected.shape), expected, atol=1e-4)


def test_smoothing_equals_pytorchs(random):
    rows, columns = 2 * random.integers(1, 12, 2)
    stokes = (random.normal(0, 0.05, (4 * rows, 4 * columns, 3, 3)) + np.array([0.1, 0, 0])).astype(np.float32)
    gates = random.uniform(-0.3, 0.6, (rows, columns, LEVELS * GATES)).astype(np.float32)
    expected = smoothed(torch.tensor(stokes)[None], torch.tensor(gates).movedim(2, 0)[None])[0]
    smoothing.smooth(stokes, gates)
    np.testing.assert_allclose(stokes, expected, rtol=1e-3, atol=1e-4)


def test_no_gates_can_change_uniform_light(random):
    light = (random.normal(0, 0.1, (3, 3)) + np.array([0.15, 0, 0])).astype(np.float32)
    stokes = np.tile(light, (24, 40, 1, 1))
    smoothing.smooth(stokes, random.standard_normal((6, 10, LEVELS * GATES), np.float32))
    assert np.abs(stokes - light).max() < 1e-5


@pytest.mark.parametrize("colors", [1, 3])
def test_rendering_equals_pytorchs_even_far_outside_the_frame(random, colors):
    rows, columns = random.integers(1, 9, 2)
    frames = random.random((2, 8 * rows, 8 * columns, colors, 3), np.float32)
    steering = random.standard_normal((rows, columns, 2, FIELDS), np.float32)
    steering[..., VELOCITY] *= random.choice([3, 100], (rows, columns, 2, 1))
    steering[..., WEIGHTS:] = np.abs(steering[..., WEIGHTS:]) * random.integers(0, 2, (rows, columns, 2, 1))
    expected = render(torch.tensor(frames).split(1), torch.tensor(steering)[None], torch.full((1, 1, 1, 1), 0.3))
    np.testing.assert_allclose(rendering.render(*frames, steering, 0.3), expected[0], atol=1e-4)


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    shape = 2, memory.REUSED_VALUES.start + 7
    view = memory.empty(shape)[0, 3:].reshape(1, -1).T
    address = view.ctypes.data - 12
    gc.collect()
    other = memory.empty(shape)
    assert not np.shares_memory(other, view)
    del view
    assert memory.empty(shape).ctypes.data == address
