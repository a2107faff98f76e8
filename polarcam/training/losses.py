"""Losses on Stokes values and on flow. None takes an angle, whose gradient explodes near zero."""

import torch
from torch import Tensor

DARKEST_S0 = 0.02


def _log_mean_square(error: Tensor, floor: float) -> Tensor:
    """Per sample, like decibels, so that noisy crops do not drown clean ones."""
    return (error.square().flatten(1).mean(dim=1) + floor**2).log().mean()


def _polarized(stokes: Tensor) -> Tensor:
    return (stokes[..., 1:2].square() + stokes[..., 2:].square() + 1e-8).sqrt()


def stokes_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    """For (N, ..., 3) Stokes values: the errors of S0, of (S1, S2) / S0, and of DoLP."""
    error = estimate - truth
    s0 = truth[..., :1].relu() + DARKEST_S0
    level = s0.flatten(1).mean(dim=1).reshape(-1, *[1] * (s0.dim() - 1))
    # To first order, the error of (S1, S2) / S0: it also asks that S0 be right where light is polarized.
    polarization = (error[..., 1:] - truth[..., 1:] / s0 * error[..., :1]) / s0
    brightness = error[..., :1] / (level * (s0 + level)).pow(0.25)
    # Where the angle is uncertain, the mean (S1, S2) is shorter than the likely DoLP. This term corrects that.
    degree = (_polarized(estimate) - _polarized(truth) * (1 + error[..., :1] / s0)) / s0
    terms = _log_mean_square(brightness, 0.004), _log_mean_square(polarization, 0.006), _log_mean_square(degree, 0.006)
    return (terms[0] + 0.3 * terms[1] + terms[2]) / 20


def shading_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    """S0 alone: a gain cannot mend polarization, whose error would only add noise to the gradient."""
    level = truth[..., 0].mean(dim=(1, 2, 3), keepdim=True) + DARKEST_S0
    return _log_mean_square((estimate - truth)[..., 0] / level.sqrt(), 0.004) / 20


def flow_loss(estimate: Tensor, truth: Tensor, cell_px: int) -> Tensor:
    """End-point error in pixels, under a root so that occluded cells do not outweigh precision."""
    cells = torch.nn.functional.avg_pool2d(truth, cell_px, ceil_mode=True)
    error = estimate[..., : cells.shape[2], : cells.shape[3]] * cell_px - cells
    return (error.square().sum(dim=1) + (0.02 * cell_px) ** 2).pow(0.35).mean()
