"""The three parts of `live` that train on their own, each with its batch and its loss."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from polarcam.core.errors import InputError
from polarcam.models import networks
from polarcam.models.architectures import Live
from polarcam.models.export import write_model
from polarcam.models.files import ModelFiles, copy_tasks, find_model
from polarcam.models.live.network import LiveNetwork
from polarcam.models.live.rendering import render
from polarcam.models.live.upsampler import magnify
from polarcam.models.steering import CELL_PX
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.resampling import LARGEST_SCALE, output_coordinates
from polarcam.polarimetry.stokes import Floats
from polarcam.training.config import Config, checked
from polarcam.training.course import Arrays, Batch, Outcome, Stage
from polarcam.training.data.clips import as_reconstructed
from polarcam.training.data.degradation import shrunk
from polarcam.training.data.footage import Footage, pick
from polarcam.training.data.splits import footage_splits
from polarcam.training.data.textures import log_uniform
from polarcam.training.live.losses import (
    STILL,
    Emphasis,
    flow_loss,
    in_either_frame,
    path_loss,
    shading_loss,
    stokes_loss,
    with_importance,
)


def packed(mosaics: Tensor) -> Tensor:
    return functional.pixel_unshuffle(mosaics[:, None], TILE)


def live_network(config: Config) -> tuple[LiveNetwork, Live]:
    if not config.start_from:
        return LiveNetwork(widths := checked(config.architecture, Live, "architecture")), widths
    model = find_model(config.start_from)
    if not isinstance(model.architecture, Live):
        raise InputError(f"{model.folder} is a {model.network} network, and this preset trains live ones.")
    return networks.load(model), model.architecture


def _stacked(pairs: Sequence[tuple[Floats, Floats]]) -> Arrays:
    return {"mosaic": np.stack([mosaic for mosaic, _ in pairs]), "truth": np.stack([truth for _, truth in pairs])}


class LiveCourse:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._live, self._widths = live_network(config)
        self.network: torch.nn.Module = self._live
        stage = partial(Stage, dormancy=0.3)
        self.stages = {
            "still": stage(("encoder",), self._draw_stills, self._judge_stills),
            "video": stage(("motion", "decoder"), self._draw_clips, self._judge_clips),
            "upsample": stage(("upsampler",), self._draw_shrunk, self._judge_enlarged, needs=("still",)),
        }

    def data(self) -> tuple[list[Footage], list[Footage]]:
        return footage_splits(self._config)

    def _sources(self, stage: str, sources: Sequence[Footage], random: np.random.Generator) -> list[Footage]:
        return [pick(sources, random) for _ in range(self._config.stages[stage].batch)]

    def _draw_stills(self, sources: Sequence[Footage], random: np.random.Generator) -> Arrays:
        side = self._config.stages["still"].crop
        scenes = [(each, each.still(side, random)) for each in self._sources("still", sources, random)]
        return _stacked([(each.sensed(scene, random), each.target(scene)) for each, scene in scenes])

    def _judge_stills(self, batch: Batch, _: int) -> Outcome:
        estimate, inner = self._live.encoder(packed(batch["mosaic"])), np.s_[:, 2:-2, 2:-2]
        return Outcome({"stokes": stokes_loss(estimate[inner], batch["truth"][inner], STILL)}, estimate, batch["truth"])

    def _draw_clips(self, sources: Sequence[Footage], random: np.random.Generator) -> Arrays:
        chosen = self._sources("video", sources, random)
        frames, velocities, times = zip(
            *(each.flowing(self._config.stages["video"].crop, random) for each in chosen), strict=True
        )
        exposures = np.exp(random.normal(0, 0.15, (len(chosen), 2, 1, 1, 1, 1)) * (random.random() < 0.15))
        tints = (exposures * random.uniform(0.6, 1.3, (len(chosen), 1, 1, 1, 3, 1))).astype(np.float32)
        mosaics = [each.sensed(clip[:2] * tint, random) for each, clip, tint in zip(chosen, frames, tints, strict=True)]
        for clip, strength in zip(frames, random.uniform(0, 2.5, len(frames)).tolist(), strict=True):
            clip[:2] = [as_reconstructed(frame, strength, random) for frame in clip[:2]]
        parts = {"mosaics": mosaics, "frames": frames, "velocities": velocities, "time": times}
        return {name: np.array(part, np.float32) for name, part in parts.items()}

    def _judge_clips(self, batch: Batch, _: int) -> Outcome:
        """Warps nearly true frames, so that this stage needs no trained encoder. Motion is read from noisy mosaics."""
        network, frames, time = self._live, batch["frames"], batch["time"].reshape(-1, 1, 1, 1)
        lumas, polarizations = zip(*(network.guide(packed(raw)) for raw in batch["mosaics"].unbind(1)), strict=True)
        estimates = network.motion(*lumas)
        steering, retimed = network.decoder(lumas, polarizations, estimates[-1][1], time)

        velocities = batch["velocities"].permute(1, 0, 4, 2, 3)
        *ends, between = (with_importance(velocities[index], frames[:, None, index, ..., 0, 0]) for index in range(3))
        flow = path_loss(steering, between)
        for estimate in retimed:
            flow = flow + flow_loss(estimate, between, CELL_PX) / 2
        for cell_px, estimate in estimates[:-1]:
            flow = flow + flow_loss(estimate, torch.cat(ends), cell_px) * CELL_PX / cell_px / 2
        picture = render((frames[:, 0], frames[:, 1]), steering, time)
        judged = torch.where(in_either_frame(velocities[2], time)[..., None, None], picture, frames[:, 2])
        stokes = stokes_loss(judged, frames[:, 2], Emphasis(s0=1, polarization=0.3, dolp=1, aop=0))
        return Outcome({"stokes": stokes, "flow": 0.02 * flow}, picture, frames[:, 2])

    def _draw_shrunk(self, sources: Sequence[Footage], random: np.random.Generator) -> Arrays:
        """The sensor is as large as the crop allows, since a small one is nearly all rim."""
        side, pairs = self._config.stages["upsample"].crop, []
        scale = log_uniform(random, 1.2, LARGEST_SCALE) if random.random() < 0.6 else 2
        size = (CELL_PX * math.ceil(side / scale / CELL_PX),) * 2
        for source in self._sources("upsample", sources, random):
            scene = source.still(side, random)
            pairs.append(
                (source.sensed(shrunk(scene, size, self._config.data.downsampling), random), source.target(scene))
            )
        return _stacked(pairs)

    def _judge_enlarged(self, batch: Batch, _: int) -> Outcome:
        """Starts from the trained encoder's output, so that it learns what that really lacks."""
        with torch.no_grad():
            grey = self._live.encoder(packed(batch["mosaic"])).mean(dim=3, keepdim=True)
        truth, inner = batch["truth"].mean(dim=3, keepdim=True), np.s_[:, 4:-4, 4:-4]
        scale = truth.shape[1] / grey.shape[1]
        at = grey.new_tensor(output_coordinates(grey.shape[1], scale))
        estimate = magnify(grey, at, at, *self._live.upsampler(grey, at, at, at.new_tensor([1 / scale])))
        return Outcome({"shading": shading_loss(estimate[inner], truth[inner])}, estimate, truth)

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        copy_tasks(self._config.start_from, folder)
        write_model(self._live, ModelFiles(folder, self._widths), training)
