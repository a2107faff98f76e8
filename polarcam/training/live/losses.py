"""Losses on Stokes values and on flow. None takes an angle, whose gradient explodes near zero."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import blur, gradients, halve, pixel_centres
from polarcam.models.live.rendering import block_weights
from polarcam.models.steering import BLOCK_PX, CELL_PX, VELOCITY

S0_FLOOR = 0.02  # added to what errors are divided by, or the darkest pixels would outweigh the rest
ANGLELESS_DOLP = 0.003


class Emphasis(NamedTuple):
    s0: float
    polarization: float
    dolp: float
    aop: float


STILL = Emphasis(s0=1.6, polarization=0.3, dolp=1.3, aop=8)


def _log_mean_square(error: Tensor, floor: float) -> Tensor:
    """Per sample, like decibels, so that noisy crops do not drown clean ones."""
    return (error.square().flatten(1).mean(dim=1) + floor**2).log().mean()


def _polarized(stokes: Tensor) -> Tensor:
    return (stokes[..., 1:2].square() + stokes[..., 2:].square() + 1e-8).sqrt()


def _direction(stokes: Tensor, s0: Tensor) -> Tensor:
    """The doubled AoP as a unit vector, which shrinks where there is no angle to speak of."""
    return stokes[..., 1:] / (_polarized(stokes).square() + (ANGLELESS_DOLP * s0).square()).sqrt()


def stokes_loss(estimate: Tensor, truth: Tensor, emphasis: Emphasis) -> Tensor:
    """For (N, ..., 3) Stokes values."""
    error = estimate - truth
    s0 = truth[..., :1].relu() + S0_FLOOR
    level = s0.flatten(1).mean(dim=1).reshape(-1, *[1] * (s0.dim() - 1))
    # To first order, the error of (S1, S2) / S0: it also asks that S0 be right where light is polarized.
    polarization = (error[..., 1:] - truth[..., 1:] / s0 * error[..., :1]) / s0
    brightness = error[..., :1] / (level * (s0 + level)).pow(0.25)
    # Where the angle is uncertain, the mean (S1, S2) is shorter than the likely DoLP. This term corrects that.
    degree = (_polarized(estimate) - _polarized(truth) * (1 + error[..., :1] / s0)) / s0
    chord = ((_direction(estimate, s0) - _direction(truth, s0)).square().sum(dim=-1) + 4e-4).sqrt()
    return (
        emphasis.s0 * _log_mean_square(brightness, 0.004)
        + emphasis.polarization * _log_mean_square(polarization, 0.006)
        + emphasis.dolp * _log_mean_square(degree, 0.006)
        + emphasis.aop * (chord.flatten(1).mean(dim=1) + 0.05).log().mean()
    ) / 20


def shading_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    """S0 alone: a gain cannot mend polarization, whose error would only add noise to the gradient."""
    level = truth[..., 0].mean(dim=(1, 2, 3), keepdim=True) + S0_FLOOR
    return _log_mean_square((estimate - truth)[..., 0] / level.sqrt(), 0.004) / 20


def _end_point_error(error_px: Tensor, cell_px: int) -> Tensor:
    """Under a root, so that a cell on an edge takes one side's motion and occlusions do not outweigh precision."""
    return (error_px.square().sum(dim=1) + (0.02 * cell_px) ** 2).pow(0.35)


def with_importance(velocities: Tensor, s0: Tensor) -> Tensor:
    """True (N, 2, H, W) velocities at half size, and a weight that grows with the texture that they carry."""
    texture = blur(torch.hypot(*gradients(halve(s0))), passes=2) + 1e-4
    weight = (texture / texture.mean(dim=(2, 3), keepdim=True)).clamp(max=4)
    return torch.cat([velocities[..., ::BLOCK_PX, ::BLOCK_PX], 0.4 + 0.6 * weight], dim=1)


def in_either_frame(velocities: Tensor, time: Tensor) -> Tensor:
    """(N, H, W): whether a pixel with these true (N, 2, H, W) velocities lies within the first frame or the second."""
    places, steps = pixel_centres(velocities), velocities * velocities.new_tensor([2, -2])[:, None, None]
    before, after = (places + reach * steps / velocities.shape[3] for reach in (-time, 1 - time))
    return torch.minimum(before.abs().amax(dim=1), after.abs().amax(dim=1)) < 1


def flow_loss(estimate: Tensor, truth: Tensor, cell_px: int) -> Tensor:
    """Of velocities in cells per frame, against the weighted truth at four points of each cell."""
    points = truth[..., cell_px // 8 :: cell_px // 4, cell_px // 8 :: cell_px // 4]
    spread = functional.interpolate(estimate, scale_factor=2)[..., : points.shape[2], : points.shape[3]]
    return (_end_point_error(spread * cell_px - points[:, :2], cell_px) * points[:, 2]).mean()


def path_loss(steering: Tensor, truth: Tensor) -> Tensor:
    """The error of the paths, each as far as a block follows it."""
    errors = []
    for path in steering.permute(3, 0, 4, 1, 2):
        spread = functional.interpolate(path[:, VELOCITY], scale_factor=CELL_PX // BLOCK_PX)
        error = _end_point_error(spread - truth[:, :2], CELL_PX // 2) * truth[:, 2]
        errors.append((block_weights(path).sum(dim=1) * error).mean())
    return torch.stack(errors).sum()
