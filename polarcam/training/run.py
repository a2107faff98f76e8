"""`polarcam train`: the stages in order, then a model that `--model` takes."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save

from polarcam.core.errors import InputError
from polarcam.engines.export import export_graphs
from polarcam.models.files import ModelFiles, Widths
from polarcam.models.live.network import LiveNetwork
from polarcam.training.loop import Recipe, check_resumable, is_finished, load_stage, progress, train_stage
from polarcam.training.scenes import scene_bank
from polarcam.training.stages import STAGES
from polarcam.training.textures import load_photos

log = logging.getLogger(__name__)


def assemble_model(folder: Path) -> None:
    network, model = LiveNetwork(), ModelFiles(folder, Widths())
    for stage in STAGES:
        load_stage(network, folder, stage)
    model.weights.write_bytes(save({name: weight.contiguous() for name, weight in network.state_dict().items()}))
    export_graphs(model)
    model.describe({stage: asdict(recipe) for stage in STAGES if (recipe := progress(folder, stage)[1])})


def train(
    folder: Path, stages: Sequence[str], *, textures: Path | None, steps: int | None, scenes: int, seed: int
) -> None:
    """Resumes whatever `folder` already holds."""
    if ModelFiles(folder, Widths()).description.exists() and not all(is_finished(folder, stage) for stage in STAGES):
        raise InputError(f"{folder} already holds a model that this run did not make. Choose another folder.")
    photos = load_photos(textures) if textures else []
    recipes = {
        name: Recipe(steps or stage.steps, scenes, seed, len(photos))
        for name, stage in STAGES.items()
        if name in stages
    }
    for name, recipe in recipes.items():
        check_resumable(folder, name, recipe)
        if (needs := STAGES[name].needs) and needs not in recipes and not is_finished(folder, needs):
            raise InputError(f"The stage '{name}' builds on '{needs}'. Train that first.")
    if unfinished := [name for name in recipes if not is_finished(folder, name)]:
        folder.mkdir(parents=True, exist_ok=True)
        bank = scene_bank(scenes, photos, seed)
        for name in unfinished:
            train_stage(folder, name, recipes[name], bank)
    if left := [name for name in STAGES if not is_finished(folder, name)]:
        log.info("Still to train: %s.", ", ".join(left))
    else:
        assemble_model(folder)
        log.info("Done. Use it with --model %s", folder)
