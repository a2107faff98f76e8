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
from polarcam.core.steering import FIELDS, VELOCITY, WEIGHTS
from polarcam.engines.kernels import filtering, rendering, winograd
from polarcam.models.live.rendering import render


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
    winograd.convolve(image, winograd.kernel_spectra(kernels), dilation, image, made, relu=False)
    np.testing.assert_allclose(made, direct + image, atol=1e-4)
    winograd.convolve(image, winograd.kernel_spectra(kernels), dilation, None, made, relu=True)
    np.testing.assert_allclose(made, direct.clip(0), atol=1e-4)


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
