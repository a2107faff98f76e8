"""The training loop of one stage, in one process or in each of `torchrun`'s."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from tqdm import tqdm

from polarcam.models.layers import Trunk
from polarcam.training.board import Board
from polarcam.training.checkpoints import Checkpoint
from polarcam.training.config import Config
from polarcam.training.course import VALIDATING, Arrays, Batch, Course, Outcome, Stage
from polarcam.training.dormancy import kept_awake
from polarcam.training.optimizer import Optimizer

CHECKPOINT_PERIOD_S = 30
LOGGED_EVERY = 25
VALIDATION_BATCHES = 4


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def recipe_of(config: Config, stage: str) -> dict[str, Any]:
    return config.recipe(stage) | {"processes": distributed.get_world_size() if distributed.is_initialized() else 1}


def _ahead(draw: Callable[[int], Arrays], steps: Iterable[int], workers: int) -> Iterator[Arrays]:
    """In order, each made while the steps before it are taken."""
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Arrays]] = deque()
        for step in steps:
            waiting.append(pool.submit(draw, step))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _on_device(arrays: Arrays, device: str) -> Batch:
    return {name: torch.from_numpy(np.ascontiguousarray(each, np.float32)).to(device) for name, each in arrays.items()}


def _means(losses: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for each in losses for name in each)
    return {name: float(np.mean([each[name] for each in losses if name in each])) for name in names}


def _numbers(outcome: Outcome) -> dict[str, float]:
    return {name: loss.item() for name, loss in outcome.losses.items()}


def _validate(stage: Stage, batches: list[Batch], board: Board, step: int) -> None:
    with torch.no_grad():
        outcomes = [stage.judge(batch, VALIDATING) for batch in batches]
    board.add_losses("validation", _means([_numbers(outcome) for outcome in outcomes]), step)
    board.add_pictures(outcomes[0], step)


def _place(course: Course, config: Config) -> str:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False  # as in use: it would round the base estimate to 10 bits
    course.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    has_bfloat16 = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    for module in course.network.modules():
        if isinstance(module, Trunk):
            module.mixed_precision = has_bfloat16 if config.mixed_precision == "auto" else config.mixed_precision
    return device


def train_stage(course: Course, name: str, config: Config, data: tuple[Any, Any], folder: Path) -> None:
    stage = kept_awake(course.stages[name], course.network)
    settings, checkpoint = config.stages[name], Checkpoint(folder, name)
    device, leading, recipe = _place(course, config), rank() == 0, recipe_of(config, name)
    weights = course.network.named_parameters()
    trained = {key: weight for key, weight in weights if key.split(".")[0] in stage.parts and weight.requires_grad}
    optimizer = Optimizer(list(trained.values()), config.optimizer, settings.learning_rate, settings.steps)
    first_step, _ = checkpoint.progress()
    if first_step:
        optimizer.restore(checkpoint.load(course.network))

    def draw(step: int) -> Arrays:
        """Seeded by the step, so that a resumed run sees the same batches. Steps below 0 are for validation."""
        if step < 0:
            return stage.draw(data[1], np.random.default_rng([-step, 0, 0, 0, 1]))
        return stage.draw(data[0], np.random.default_rng([config.seed, list(config.stages).index(name), step, rank()]))

    with ExitStack() as resources:
        steps = range(-VALIDATION_BATCHES * leading, 0), range(first_step, settings.steps)
        batches = resources.enter_context(closing(_ahead(draw, (*steps[0], *steps[1]), config.workers)))  # type: ignore[type-var]
        held_out = [_on_device(next(batches), device) for _ in steps[0]]
        bar = resources.enter_context(
            tqdm(None, name, settings.steps, initial=first_step, mininterval=2, disable=not leading)
        )
        board = resources.enter_context(Board(folder, name, first_step)) if leading else None
        if board and not first_step:
            _validate(stage, held_out, board, 0)
        saved_at, losses = time.monotonic(), []
        for done, arrays in enumerate(batches, first_step + 1):
            outcome = stage.judge(_on_device(arrays, device), done - 1)
            losses.append(_numbers(outcome))
            optimizer.step(torch.stack(list(outcome.losses.values())).sum(), done - 1)
            bar.update()
            last = done == settings.steps
            if board and (last or not done % LOGGED_EVERY):
                board.add_losses("training", means := _means(losses), done)
                bar.set_postfix(loss=f"{sum(means.values()):.5f}", refresh=False)
            losses = losses if done % LOGGED_EVERY else []
            if board and (last or not done % config.validate_every):
                _validate(stage, held_out, board, done)
            if leading and (last or time.monotonic() - saved_at > CHECKPOINT_PERIOD_S):
                checkpoint.save(trained, optimizer.state(), done, recipe)
                saved_at = time.monotonic()
