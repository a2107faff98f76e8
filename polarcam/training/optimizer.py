"""Muon for the hidden convolutions and AdamW for the rest, on one schedule."""

import torch
from torch import Tensor, nn

PEAK_RATE = 4e-3
WARM_UP_STEPS = 100


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, taken on the small Gram matrix."""
    matrix = matrix / (matrix.norm() + 1e-7)
    gram = (matrix @ matrix.T).double()
    total = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(5):
        step = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        total, gram = step @ total, step @ gram @ step
    return total.float() @ matrix


class Muon(torch.optim.Optimizer):
    """Jordan et al. (2024). PyTorch's own works in bfloat16, and on most CPUs takes longer than the rest of a step."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            direction = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.05), 0.95).flatten(1)
            size = 0.2 * max(direction.shape) ** 0.5  # that of AdamW's steps
            kernel -= group["lr"] * (0.02 * kernel + size * _orthogonalized(direction).reshape(kernel.shape))


class Optimizer:
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        kernels = [weight for weight in parameters if weight.dim() == 4 and weight.shape[-1] > 1]
        others = [weight for weight in parameters if all(weight is not kernel for kernel in kernels)]
        self._optimizers = Muon(kernels, {}), torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01)

    def step(self, loss: Tensor, step: int, steps: int) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, error_if_nonfinite=True)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = PEAK_RATE * min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
            optimizer.step()
        for weight in self._parameters:
            weight.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{which}.{index}.{name}": value.contiguous()
            for which, optimizer in enumerate(self._optimizers)
            for index, values in optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        saved = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, value in state.items():
            which, index, name = key.split(".")
            saved[int(which)]["state"].setdefault(int(index), {})[name] = value
        for optimizer, values in zip(self._optimizers, saved, strict=True):
            optimizer.load_state_dict(values)
