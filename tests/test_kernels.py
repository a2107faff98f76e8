"""Each compiled kernel against its plain definition, on seeded random sizes."""

import gc
import platform
import re
import threading

import numba
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from polarcam import Layout
from polarcam.core import bands, memory
from polarcam.core.smoothing import GATES, LEVELS
from polarcam.engines.kernels import cells, filtering, head, integers, planes, rendering, smoothing, winograd
from polarcam.models.layers import extend
from polarcam.models.linear.filters import site_filters
from polarcam.models.live.encoder import Head
from polarcam.models.live.matching import lattice, read_at
from polarcam.models.live.rendering import render
from polarcam.models.live.smoothing import smoothed
from polarcam.models.steering import FIELDS, VELOCITY, WEIGHTS
from polarcam.polarimetry.mosaic import pad_tiles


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
    direct = torch.conv2d(torch.tensor(image).movedim(2, 0), torch.tensor(kernels), padding=dilation, dilation=dilation)
    direct = direct.movedim(0, 2).numpy()
    settings = {"spectra": winograd.kernel_spectra(kernels, rounded=False), "dilation": dilation, "extended": False}
    winograd.convolve(made, image, image, relu=False, **settings)
    np.testing.assert_allclose(made, direct + image, atol=1e-4)
    winograd.convolve(made, image, relu=True, **settings)
    np.testing.assert_allclose(made, direct.clip(0), atol=1e-4)


def test_winograd_widens_an_image_whose_rim_is_extended(random):
    image = random.standard_normal((*random.integers(1, 45, 2), 16), np.float32)
    kernels, made = random.standard_normal((48, 16, 3, 3), np.float32) / 12, np.empty((*image.shape[:2], 48), "f4")
    direct = torch.conv2d(extend(torch.tensor(image).movedim(2, 0)), torch.tensor(kernels))
    spectra = winograd.kernel_spectra(kernels, rounded=False)
    winograd.convolve(made, image, spectra=spectra, dilation=1, extended=True, relu=False)
    np.testing.assert_allclose(made, direct.movedim(0, 2), atol=1e-4)


@pytest.mark.parametrize("size", [0, 1e-9, 1, 1e9])
@pytest.mark.parametrize("aligned", [False, True])
def test_winograd_in_integers_is_close_at_any_size_and_never_overflows(random, size, aligned):
    image, kernels = (
        random.standard_normal((21, 30, 64), np.float32),
        random.standard_normal((32, 64, 3, 3), np.float32),
    )
    if (
        aligned
    ):  # every product of a sum has one sign, and the signs in space are those that the transform gains most on
        signs = np.resize(np.float32([-1, -1, 1, 1]), 30)
        image[:], kernels[:] = np.outer(signs[:21], signs)[..., None], kernels[:, :1]
    image, made, spectra = size * image, np.empty((21, 30, 32), "f4"), winograd.kernel_spectra(kernels, rounded=True)
    direct = torch.conv2d(torch.tensor(image).movedim(2, 0), torch.tensor(kernels), padding=1).movedim(0, 2).numpy()
    winograd.convolve(made, image, spectra=spectra, dilation=1, extended=False, relu=False)
    assert np.abs(made - direct).max() <= 0.004 * np.abs(direct).max()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="The instruction is x86's.")
def test_llvm_finds_the_instruction_for_integer_products():
    kernel, pairs = numba.njit(integers.rounded_product.py_func), numba.int32[::1]
    kernel.compile((pairs, numba.typeof((0, 0)), pairs, numba.intp, numba.intp, integers.VECTOR))
    assert re.search("pmaddwd|vpdpwssd", kernel.inspect_asm(kernel.signatures[0]))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 3)])
def test_filtering_planes_equals_direct_convolution(random, stride, dilation):
    images = random.standard_normal((2, 3, *random.integers(15, 50, 2)), np.float32)
    kernels = random.standard_normal((5, 3, *random.integers(1, 6, 2)), np.float32)
    kernels *= random.random(kernels.shape) < np.linspace(0, 1, 5)[:, None, None, None]
    direct = torch.conv2d(torch.tensor(images), torch.tensor(kernels), stride=stride, dilation=dilation)
    made = np.full(direct.shape, np.nan, np.float32)
    planes.PlaneFilter(kernels, images.shape[2:], stride=stride, dilation=dilation)(made, images)
    np.testing.assert_allclose(made, direct, atol=1e-4)


@pytest.mark.parametrize("width", [5, 64])
def test_the_head_equals_pytorchs(random, width):
    layers, tiles = Head(width, smoothing=False).requires_grad_(False), random.integers(1, 15, 2)
    for weight in layers.parameters():
        weight.copy_(torch.tensor(random.normal(0, width**-0.5, weight.shape)))
    features, local = (random.standard_normal((*tiles, count), np.float32) for count in (width, 10))
    features *= random.choice([0, 1e-3, 1], (*tiles, 1))
    base = torch.zeros(1, 144, *tiles)
    expected = layers(torch.tensor(local).movedim(2, 0)[None], base, torch.tensor(features).movedim(2, 0)[None])[0]
    made, weights = np.zeros(expected.shape, np.float32), torch.cat([each.weight for each in layers.children()])
    head.correct(
        made, np.empty((*tiles, 0), "f4"), features, local, weights.flatten(1).numpy(), layers.amounts.bias.numpy()
    )
    assert np.abs(made - expected.numpy()).max() <= 0.001 * expected.abs().max()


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


def test_bands_are_all_done_once_while_another_caller_holds_the_helpers():
    released, done = threading.Event(), np.zeros(100, int)
    other = threading.Thread(target=bands.in_bands, args=(lambda *_: released.wait(), 1000, 1000))
    other.start()
    try:
        bands.in_bands(lambda start, stop: np.add.at(done, range(start, stop), 1), 100, 100)
    finally:
        released.set()
        other.join()
    assert (done == 1).all()


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    shape = 2, memory.REUSED_VALUES.start + 7
    view = memory.empty(shape)[0, 3:].reshape(1, -1).T
    address = view.ctypes.data - 12
    gc.collect()
    other = memory.empty(shape)
    assert not np.shares_memory(other, view)
    del view
    assert memory.empty(shape).ctypes.data == address
