"""The task networks' inputs: Stokes values, DoLP, AoP and coordinates, in forms that do not depend on exposure.

`s0`, `s1` and `s2` are (N, 3, H, W) planes, one channel for each colour.
"""

import torch
from torch import Tensor

from polarcam.models.layers import blur, frame_mean, gradients, pixel_centres
from polarcam.polarimetry.estimates import NOISE_S0

CUES, EDGE_CUES, LAYER_CUES = 15, 4, 8


def _compress(x: Tensor, y: Tensor) -> list[Tensor]:
    """Takes about the root of each vector's length, since most polarization is weak."""
    gain = (x * x + y * y + 1e-4).pow(-0.25)
    return [2 * x * gain, 2 * y * gain]


def _slope_products(planes: tuple[Tensor, ...], pairs: tuple[tuple[int, int], ...]) -> tuple[Tensor, ...]:
    """For each pair of planes, the local mean of the dot product of their gradients."""
    slopes = [torch.cat(gradients(plane), dim=1) for plane in planes]
    products = torch.cat([(slopes[a] * slopes[b]).mean(dim=1, keepdim=True) for a, b in pairs], dim=1)
    return blur(products).chunk(len(pairs), dim=1)


def pixel_cues(s0: Tensor, s1: Tensor, s2: Tensor) -> Tensor:
    """Returns (N, `CUES`, H, W): each pixel's brightness, polarization and place."""
    level, s0 = frame_mean(s0.relu()) + NOISE_S0, s0.relu() + NOISE_S0
    grey, x, y = (plane.mean(dim=1, keepdim=True) for plane in (s0, s1, s2))
    x, y = x / grey, y / grey
    dolp = (x * x + y * y + 0.005**2).sqrt()
    brightness = [(s0 / level).log() / 2, grey.log() / 2 + 1]  # the second tells how much is noise
    polarization = [*_compress(s1 / s0, s2 / s0), x / dolp, y / dolp, dolp.log() / 2 + 1.5]
    return torch.cat([*brightness, *polarization, pixel_centres(grey)], dim=1)


def edge_cues(s0: Tensor, s1: Tensor, s2: Tensor) -> Tensor:
    """Returns (N, `EDGE_CUES`, H, W): the polarization of each edge, which is that of one layer and not the mixture."""
    power, along, across, polarized = _slope_products((s0, s1, s2), ((0, 0), (0, 1), (0, 2), (1, 1)))
    usual = frame_mean(power) + 1e-8
    power = power + 0.003 * usual
    coherence = along * along / (power * (polarized + 1e-5 * usual))
    return torch.cat([*_compress(along / power, across / power), (power / usual).log() / 4, 2 * coherence - 1], dim=1)


def layer_cues(passed: Tensor, reflected: Tensor) -> Tensor:
    """Returns (N, `LAYER_CUES`, H, W): two estimated layers of S0, and how far their edges coincide."""
    layers = torch.cat([passed, reflected], dim=1) / (frame_mean((passed + reflected).relu()) + NOISE_S0)
    first, second, shared = _slope_products(layers.chunk(2, dim=1), ((0, 0), (1, 1), (0, 1)))
    total = first + second + 1e-5
    return torch.cat([layers / (layers.abs() + 0.1).sqrt(), (first - second) / total, 4 * shared / total], dim=1)


def main_axis(s0: Tensor, s1: Tensor, s2: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (N, 1, 1, 1) parts of the unit (S1, S2) along which each frame is most polarized.

    Behind a pane, that is across the plane of incidence or along it. It is found by power iteration.
    """
    level = s0.relu() + frame_mean(s0.relu()) + NOISE_S0
    x, y = s1 / level, s2 / level
    xx, xy, yy = frame_mean(x * x), frame_mean(x * y), frame_mean(y * y)
    cos, sin = frame_mean(x) + 1e-6, frame_mean(y)
    for _ in range(4):
        cos, sin = (xx + 1e-9) * cos + xy * sin, xy * cos + (yy + 1e-9) * sin
        length = (cos * cos + sin * sin + 1e-36).sqrt()
        cos, sin = cos / length, sin / length
    return cos.detach(), sin.detach()
