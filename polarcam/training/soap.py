"""SOAP (Vyas et al., 2024): Adam in the eigenvectors of each weight's gradient covariances."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM, MEMORY, DECAY = 0.95, 0.99, 0.02
REFRESHED_EVERY = 20


def _transformed(tensor: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """By one square matrix along each axis."""
    for matrix in matrices:
        tensor = tensor.reshape(len(matrix), -1).T @ matrix
    return tensor.reshape([len(matrix) for matrix in matrices])


def _eigenvectors(covariance: Tensor) -> Tensor:
    scaled = covariance.double() / (covariance.trace().double() + 1e-30)
    vectors: Tensor = torch.linalg.eigh(scaled + 1e-9 * torch.eye(len(scaled), device=scaled.device))[1]
    return vectors.float().contiguous()


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
        for axis, length in enumerate(gradient.shape):
            state[f"covariance_{axis}"] = gradient.new_zeros(length, length)
            state[f"basis_{axis}"] = torch.eye(length, device=gradient.device)
    step = int(state["step"].add_(1))
    covariances, bases = (
        [state[f"{name}_{axis}"] for axis in range(gradient.dim())] for name in ("covariance", "basis")
    )
    for axis, covariance in enumerate(covariances):
        rows = gradient.movedim(axis, 0).reshape(len(covariance), -1)
        covariance.addmm_(rows, rows.T, beta=MEMORY, alpha=1 - MEMORY)
    if step % REFRESHED_EVERY == 1 or step < REFRESHED_EVERY / 2:
        old_bases, bases = bases, [_eigenvectors(covariance) for covariance in covariances]
        overlaps = [(old.T @ new).square() for old, new in zip(old_bases, bases, strict=True)]
        state["power"] = _transformed(state["power"], overlaps)
        state.update({f"basis_{axis}": basis for axis, basis in enumerate(bases)})
    momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
    power = state["power"].lerp_(_transformed(gradient, bases).square(), 1 - MEMORY)
    direction = _transformed(_transformed(momentum, bases) / (power.sqrt() + 1e-9), [basis.T for basis in bases])
    return direction * (math.sqrt(1 - MEMORY**step) / (1 - MOMENTUM**step))


class Soap(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            # A kernel's taps share one axis.
            gradient = weight.grad.flatten(2).squeeze(2) if weight.dim() > 2 else weight.grad
            direction = _direction(gradient.contiguous(), self.state[weight])
            weight -= group["lr"] * (DECAY * weight + direction.reshape(weight.shape))
