"""Muon for the hidden convolutions and AdamW for the rest, on one schedule."""

import torch
from torch import Tensor, nn

PEAK_RATE = 4e-3
WARM_UP_STEPS = 100


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)


class Optimizer:
    """Built on untrained parameters in channels-last layout."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        self._kernels = [weight for weight in parameters if weight.dim() == 4 and weight.shape[-1] > 1]
        # Muon takes only matrices. These views share the kernels' memory.
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [weight for weight in parameters if all(weight is not kernel for kernel in self._kernels)]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Muon(self._matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01),
        ]

    def step(self, loss: Tensor, step: int, steps: int) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, error_if_nonfinite=True)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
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
