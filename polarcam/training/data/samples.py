"""Turns bank scenes into training samples: augmented, exposed, and read by a noisy sensor."""

import numpy as np

from polarcam.polarimetry import mosaic, stokes
from polarcam.polarimetry.resampling import resized
from polarcam.polarimetry.sensor_noise import add_noise
from polarcam.polarimetry.stokes import Floats
from polarcam.training.data.textures import log_uniform

HIGHEST_GAIN_DB = 26
HALVED_SHARE = 0.25  # of views, whose detail is then as fine as the sharpest lens gives
# A sensor's colour filters overlap, so its colours are paler than a photograph's.
CROSSTALK = np.array([[0.5, 0.3, 0.1], [0.35, 0.4, 0.4], [0.15, 0.3, 0.5]])
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def unbanked(values: Floats) -> Floats:
    """Float16 to float32. NumPy's own cast is several times slower than this table."""
    return _HALVES.take(values.view(np.uint16), mode="wrap")


def random_view(bank: Floats, side: int, random: np.random.Generator) -> Floats:
    """A (side, side, 3, 3) crop under new light.

    Flips leave S2 alone: the AoP is turned at random anyway, so it carries no geometry.
    """
    cut = 2 * side if random.random() < HALVED_SHARE and 2 * side <= bank.shape[1] else side
    top, left = random.integers(0, bank.shape[1] - cut + 1, 2)
    view = resized(unbanked(bank[random.integers(len(bank)), top : top + cut, left : left + cut]), (side, side))
    view = view[:: random.choice([-1, 1]), :: random.choice([-1, 1])]
    view = view.swapaxes(0, 1) if random.random() < 0.5 else view

    tint = np.exp(random.normal(0, 0.15, 3))
    if random.random() < 0.35:  # raw data without white balance
        tint *= [random.uniform(0.4, 1.1), 1, random.uniform(0.25, 0.9)]
    exposure = log_uniform(random, 0.25, 3) if random.random() < 0.8 else log_uniform(random, 0.04, 0.4)
    colors = np.diag(exposure * tint)[:: random.choice([-1, 1])]
    leak = random.uniform(0, 0.6)
    colors = ((1 - leak) * np.eye(3) + leak * CROSSTALK) @ colors
    weakening = 1 if random.random() < 0.6 else log_uniform(random, 0.1, 1)
    turn = stokes.turned(np.diag([1, weakening, weakening * random.choice([-1, 1])]), random.uniform(0, np.pi))
    relit: Floats = view.reshape(-1, 9) @ np.kron(colors, turn).astype(np.float32)
    return _with_finer_polarization(relit.reshape(side, side, 3, 3), random)


def _with_finer_polarization(scene: Floats, random: np.random.Generator) -> Floats:
    """Real polarization is stronger and finer than that of smooth shapes, and a network must not smooth it away."""
    s0, polarized = scene[..., 0], scene[..., 1] + 1j * scene[..., 2]
    rise_y, rise_x = np.gradient(s0, axis=(0, 1))
    if random.random() < 0.6:  # edges polarize light at an angle that follows their own
        rise = rise_x - 1j * rise_y
        strength = log_uniform(random, 0.03, 0.5) * complex(np.exp(2j * np.pi * random.random()))
        polarized += strength * rise * rise / (np.abs(rise) + 1e-5)
    if random.random() < 0.5:  # birefringent optics shift the polarized parts of the picture apart
        shifts = log_uniform(random, 0.03, 0.25) * random.normal(size=(2, 2))
        polarized += complex(*shifts[0]) * rise_x + complex(*shifts[1]) * rise_y
    boost = random.uniform(1, 5) if random.random() < 0.35 else 1
    degree = np.abs(polarized) / (np.abs(s0) + 1e-6)
    polarized *= boost / np.maximum(1 + (boost - 1) * degree, boost * degree)
    return np.stack([s0, polarized.real, polarized.imag], axis=-1, dtype=np.float32)


def clipped(scene: Floats) -> Floats:
    """The truth that a sensor can know: each angle limited to the white level."""
    return stokes.from_angles(stokes.to_angles(scene).clip(0, 1))


def capture(scenes: Floats, random: np.random.Generator) -> Floats:
    """(..., H, W) mosaics of (..., H, W, 3, 3) scenes, at one random gain and bit depth."""
    raw = mosaic.sample(scenes)
    if random.random() < 0.5:  # as after averaging many frames
        return add_noise(raw, random.uniform(-30, -2), random).clip(0, 1)
    raw = add_noise(raw, random.uniform(-6, HIGHEST_GAIN_DB), random).clip(0, 1)
    return np.rint(raw * 255) / 255 if random.random() < 0.5 else raw
