"""PolarAPP's L_d and L_t. Stokes values are (N, H, W, colour, 3), results (N, H, W, 3), and `known` (N, H, W)."""

import torch
from torch import Tensor

from polarcam.models.layers import stokes_planes
from polarcam.models.polarvsr.initialization import to_polarization

QUIETEST_ERROR = 0.02  # of the light's mean, so that frames with no glass do not take all the attention


def _l1_with_gradients(error: Tensor, mask: Tensor) -> Tensor:
    error = error * mask
    return error.abs().mean() + error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


def demosaicking_loss(estimate: Tensor, truth: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns L_d: L1 on the Stokes values, the DoLP and their gradients, and on the AoP within an (N, 1, H, W) mask.

    The AoP's error is the chord between unit vectors, which needs no wrapping.
    """
    planes, true_planes = (stokes_planes(each).flatten(1, 2) for each in (estimate, truth))
    mask = torch.ones_like(planes[:, :1]) if mask is None else mask
    (cos, sin, dolp), (true_cos, true_sin, true_dolp) = to_polarization(planes), to_polarization(true_planes)
    chord = ((cos - true_cos).square() + (sin - true_sin).square() + 1e-6).sqrt()
    aop = (mask * chord * true_dolp.clamp(max=0.1)).mean()  # the angle is noise where the DoLP is near zero
    return _l1_with_gradients(planes - true_planes, mask) + _l1_with_gradients(dolp - true_dolp, mask) + aop


def _masked_mean(values: Tensor, known: Tensor) -> Tensor:
    return (values * known).sum(dim=(1, 2)) / (known.sum(dim=(1, 2)) + 1)


def normals_loss(estimate: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Returns the mean chord to the true normals, about their angle. Unlabelled ones should face the camera."""
    chord = ((estimate - truth).square().sum(dim=3) + 1e-4).sqrt()
    return (chord * known).sum() / (known.sum() + 1) + 0.01 * ((1 - known) * (1 - estimate[..., 2])).mean()


def flicker_loss(first: Tensor, second: Tensor) -> Tensor:
    """Returns the mean chord between the normals of two noisy frames of the same scenes."""
    return ((first - second).square().sum(dim=3) + 1e-5).sqrt().mean()


def transmission_loss(estimate: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Returns the mean logarithm of each frame's squared error. It mostly forgives a gain, which leaves no ghost."""
    level = _masked_mean(truth.mean(dim=3), known) + 1e-3
    fit = _masked_mean((estimate * truth).mean(dim=3), known) / (
        _masked_mean(estimate.square().mean(dim=3), known) + 1e-9
    )
    errors = [
        _masked_mean((each - truth).square().mean(dim=3), known)
        for each in (estimate, fit[:, None, None, None] * estimate)
    ]
    plain, scaled = ((1 + each / (QUIETEST_ERROR * level).square()).log().mean() for each in errors)
    return (0.35 * plain + 0.65 * scaled) / 20


TASK_LOSSES = {"normals": normals_loss, "transmission": transmission_loss}
