"""The parts of `live` that train on their own."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from polarcam.errors import InputError
from polarcam.models import networks
from polarcam.models.architectures import Live
from polarcam.models.export import write_model
from polarcam.models.files import ModelFiles, copy_tasks, find_model
from polarcam.models.live.network import LiveNetwork
from polarcam.training.config import PROCEDURAL, Config, parse_section
from polarcam.training.data.datasets import VideoDataset
from polarcam.training.data.splits import open_recorded_scenes, open_video_splits
from polarcam.training.live.still import still_stage
from polarcam.training.live.upsample import upsample_stage
from polarcam.training.live.video import video_stage

log = logging.getLogger(__name__)


def make_live_network(config: Config) -> tuple[LiveNetwork, Live]:
    """Returns a new network of the config's sizes, or the one to start from, and its sizes."""
    sizes = parse_section(config.architecture, Live, "architecture")
    if config.preview_only and not (config.start_from and sizes.preview):
        raise InputError("preview_only trains the preview heads of a trained network. Give --from, and their width.")
    if not config.start_from:
        return LiveNetwork(sizes), sizes
    model = find_model(config.start_from)
    if not isinstance(model.architecture, Live):
        raise InputError(f"{model.folder} is a {model.network} network, and this preset trains live ones.")
    if model.architecture.preview or not config.preview_only:
        return networks.load(model), model.architecture
    network = LiveNetwork(sizes := replace(model.architecture, preview=sizes.preview))
    network.load_state_dict(networks.load(model).state_dict(), strict=False)
    return network, sizes


def _skip_stages_without_data(config: Config) -> None:
    """Mono data cannot teach the colour encoder. Fine-tuning on colour data leaves the mono one as it is."""
    if PROCEDURAL in config.data.train:
        return
    colors = {scene.colors for name in config.data.train for scene in open_recorded_scenes(name, config.data)}
    skipped = "still" if 3 not in colors else "mono" if 1 not in colors and config.start_from else None
    if skipped and config.stages[skipped].steps:
        log.info("The data are from the other sensor, so the stage '%s' is left out.", skipped)
        config.stages[skipped].steps = 0


class LiveTraining:
    """The `TrainingMethod` of `live`. Each stage trains one part."""

    def __init__(self, config: Config) -> None:
        self._config = config
        _skip_stages_without_data(config)
        live, self._sizes = make_live_network(config)
        self.network: torch.nn.Module = live
        self.stages = {
            "still": still_stage("still", "encoder", live.encoder, config),
            "mono": still_stage("mono", "mono_encoder", live.mono_encoder, config),
            "video": video_stage(live.motion, config),
            "upsample": upsample_stage(live, config),
        }

    def data(self, cache: Path) -> tuple[list[VideoDataset], list[VideoDataset]]:
        """Returns the training and the validation datasets."""
        return open_video_splits(self._config, cache)

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        """Writes the model, with the task networks of the model that it started from."""
        copy_tasks(self._config.start_from, folder)
        write_model(self.network, ModelFiles(folder, self._sizes), training)
