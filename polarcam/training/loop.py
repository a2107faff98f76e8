"""The resumable training loop. Each stage keeps its own checkpoint, so stages can run side by side."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from polarcam.core.errors import InputError
from polarcam.core.stokes import Floats
from polarcam.models.live.network import LiveNetwork
from polarcam.training.optimizer import Optimizer
from polarcam.training.stages import STAGES

CHECKPOINT_PERIOD_S = 30
OPTIMIZER_PREFIX = "optimizer."


@dataclass(frozen=True)
class Recipe:
    steps: int
    scenes: int
    seed: int
    photos: int


def checkpoint_path(folder: Path, stage: str) -> Path:
    return folder / "checkpoints" / f"{stage}.safetensors"


def progress(folder: Path, stage: str) -> tuple[int, Recipe | None]:
    """How many steps a stage has done, and of which recipe."""
    if not checkpoint_path(folder, stage).exists():
        return 0, None
    with safe_open(checkpoint_path(folder, stage), "pt") as checkpoint:
        notes = checkpoint.metadata()
    return int(notes["step"]), Recipe(**json.loads(notes["recipe"]))


def is_finished(folder: Path, stage: str) -> bool:
    step, recipe = progress(folder, stage)
    return recipe is not None and step == recipe.steps


def load_stage(network: LiveNetwork, folder: Path, stage: str) -> dict[str, torch.Tensor]:
    """Puts the stage's weights into the network, and returns its optimizer's state."""
    saved = load_file(checkpoint_path(folder, stage))
    network.load_state_dict(saved, strict=False)
    return {key.removeprefix(OPTIMIZER_PREFIX): saved[key] for key in saved if key.startswith(OPTIMIZER_PREFIX)}


def check_resumable(folder: Path, stage: str, recipe: Recipe) -> None:
    _, begun = progress(folder, stage)
    if begun not in (None, recipe):
        raise InputError(
            f"{folder} holds a '{stage}' run made with {begun}, not {recipe}. "
            "Give the same options to resume it, or another folder."
        )


def train_stage(folder: Path, name: str, recipe: Recipe, bank: Floats) -> None:
    stage, path = STAGES[name], checkpoint_path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(recipe.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = LiveNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    trained = {key: value for key, value in network.named_parameters() if key.split(".")[0] in stage.parts}
    optimizer = Optimizer(list(trained.values()))
    if stage.needs:
        load_stage(network, folder, stage.needs)
    first_step, _ = progress(folder, name)
    if first_step:
        optimizer.restore(load_stage(network, folder, name))

    saved_at, losses = time.monotonic(), []
    with tqdm(range(first_step, recipe.steps), name, recipe.steps, initial=first_step, mininterval=2) as steps:
        for step in steps:
            # Seeded by step, so that a resumed run sees the same batches.
            loss = stage.loss(network, bank, np.random.default_rng([recipe.seed, step]))
            optimizer.step(loss, step, recipe.steps)
            losses.append(loss.item())
            if step + 1 == recipe.steps or time.monotonic() - saved_at > CHECKPOINT_PERIOD_S:
                tensors = {key: value.detach().contiguous() for key, value in trained.items()}
                tensors |= {OPTIMIZER_PREFIX + key: value for key, value in optimizer.state().items()}
                partial = path.with_suffix(".partial")
                save_file(tensors, partial, {"step": str(step + 1), "recipe": json.dumps(asdict(recipe))})
                partial.replace(path)
                steps.set_postfix(loss=f"{np.mean(losses):.5f}")
                saved_at, losses = time.monotonic(), []
