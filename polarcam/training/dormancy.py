"""Keeps ReLUs alive. In noisy training whole blocks fall silent, and a silent ReLU gets no gradient to wake it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from polarcam.training.course import Batch, Outcome, Stage

DORMANT_ABOVE = 0.75


def _negativity(values: Tensor) -> Tensor:
    values = values[..., ::2, ::2].float()
    size = values.detach().abs().mean(dim=(0, 2, 3))  # detached, or a dead channel's ratio would have no gradient
    return -values.mean(dim=(0, 2, 3)) / (size + 1e-6)


@contextmanager
def watching_relus(*networks: nn.Module) -> Iterator[list[Tensor]]:
    """For each ReLU that runs: how negative each channel is, up to 1 for one that it never lets through."""
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for relu in (each for each in nn.ModuleList(networks).modules() if isinstance(each, nn.ReLU)):
            hooks.enter_context(relu.register_forward_pre_hook(lambda _, inputs: seen.append(_negativity(*inputs))))
        yield seen


def kept_awake(stage: Stage, network: nn.Module) -> Stage:
    """The same stage with a loss on dormant channels of the parts that it trains."""

    def judge(batch: Batch, step: int) -> Outcome:
        with watching_relus(*map(network.get_submodule, stage.parts)) as negativities:
            outcome = stage.judge(batch, step)
        dormancy = torch.stack([(each - DORMANT_ABOVE).relu().square().mean() for each in negativities]).sum()
        return replace(outcome, losses=outcome.losses | {"dormancy": stage.dormancy * dormancy})

    return replace(stage, judge=judge) if stage.dormancy else stage
