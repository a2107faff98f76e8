"""PolarAPP's phases: a warm-up of T alone, meta-learning and joint learning of D and T in turns, then refinement."""

import copy
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from polarcam.errors import InputError
from polarcam.models import networks
from polarcam.models.architectures import Architecture, Live, Restormer, TaskUnet
from polarcam.models.export import write_model
from polarcam.models.files import ModelFiles, copy_tasks, find_model, find_task
from polarcam.models.polarapp.task_network import apply_maps, fade_unmixing
from polarcam.training.config import Config, parse_section
from polarcam.training.data.labelled import LabelledDataset
from polarcam.training.data.splits import labelled_splits
from polarcam.training.polarapp.alignment import FeatureTransforms, Weights, meta_loss, record_outputs
from polarcam.training.polarapp.equivariance import equivariance_loss, sample_stokes
from polarcam.training.polarapp.losses import TASK_LOSSES, demosaicking_loss, flicker_loss
from polarcam.training.polarapp.samples import sample_examples
from polarcam.training.polarapp.simulation import Sample, simulate
from polarcam.training.stage import VALIDATING, Batch, Stage, StepOutput

REFINING_ZOOM = 2
MARGINS = {"normals": 1.2, "transmission": 1.5}  # examples are this much larger than the crop, which moves in them
# The sensor's gain. Without D, the noise is what remains after demosaicking and shrinking.
GAINS_DB = {"warm_up": (-35, 6), "upsample": (-30, 12), "joint": (-20, 18), "refine": (-20, 18)}
REPEATED_SHARE = 1 / 6  # of a batch, for the loss on flicker
DEMOSAICKED_SHARE = 0.6  # of a batch, in the stage `upsample`
PIXEL_NOISE = 0.012  # the most noise in S1 and S2, over the root of S0, that the full-size frame adds to the small copy

Features = tuple[list[Tensor], list[Tensor]]


class Cascade(nn.Module):
    """The demosaicker D, then the task network T."""

    def __init__(self, demosaicker: Any, task: Any) -> None:
        super().__init__()
        self.demosaicker, self.task = demosaicker, task

    def forward(self, packed: Tensor, zoom: int = 1) -> tuple[Tensor, Tensor, Features]:
        """Returns D's Stokes values, T's maps, and the features at each network's three levels.

        Args:
            packed: (N, 16, H / 4, W / 4) mosaics.
            zoom: T sees the Stokes values shrunk by this factor.
        """
        first, second = ([module for module, _ in each.levels] for each in (self.demosaicker, self.task))
        with record_outputs(first) as low, record_outputs(second) as high:
            stokes = self.demosaicker(packed)
            small = functional.avg_pool2d(stokes.flatten(3).permute(0, 3, 1, 2), zoom)
            return stokes, self.task(small.permute(0, 2, 3, 1).unflatten(3, (3, 3))), (low, high)


class PolarAppTraining:
    """A `TrainingMethod` for one task's network, on `live`'s demosaicker or on Restormer."""

    def __init__(self, config: Config) -> None:
        self._config, self._task = config, parse_section(config.architecture, TaskUnet, "architecture")
        start = find_model(config.start_from or "live")
        self._architecture: Architecture = start.architecture
        if not isinstance(self._architecture, Live | Restormer):
            raise InputError(f"{start.folder} has no single-frame demosaicker. Start from live, or a model of it.")
        if config.restormer is not None and not config.start_from:
            self._architecture = parse_section(config.restormer, Restormer, "restormer")
            self._model = networks.build(self._architecture)
        else:
            self._model = networks.load(start)
        if config.start_from:
            files = find_task(config.start_from, self._task.task)
            # A network that has no refiner yet gains one, which starts by changing nothing.
            refiner_widths = files.architecture.refiner_widths or self._task.refiner_widths
            self._task = replace(files.architecture, refiner_widths=refiner_widths)
            task = networks.build(self._task)
            task.load_state_dict(networks.load(files).state_dict(), strict=False)
        else:
            task = networks.build(self._task)

        demosaicker = self._model.encoder if isinstance(self._architecture, Live) else self._model
        trained = copy.deepcopy(demosaicker) if config.keep_demosaicker else demosaicker
        transforms = FeatureTransforms(*([width for _, width in each.levels] for each in (trained, task)))
        self.network: nn.Module = nn.ModuleDict(
            {"demosaicker": trained, "task": task, "transforms": transforms, "kept": demosaicker}
        )
        self._joint, self._final, self._transforms = Cascade(trained, task), Cascade(demosaicker, task), transforms
        alone = partial(Stage, ("task",), cacheable=True, dead_relu_weight=0.3 * config.loss.task)
        self.stages = {
            name: alone(self._sampler(name), partial(self._task_only_loss, name), needs)
            for name, needs in (("warm_up", ()), ("upsample", ("warm_up",)))
            if name in config.stages
        }
        parts, earlier = ("demosaicker", "task", "transforms"), tuple(self.stages)
        self.stages["joint"] = Stage(parts, self._sampler("joint"), self._joint_loss, earlier)
        self.stages["refine"] = Stage(
            ("task",), self._sampler("refine", REFINING_ZOOM), self._refine_loss, (*earlier, "joint")
        )

    def data(self, cache: Path) -> tuple[list[LabelledDataset], list[LabelledDataset]]:
        """Returns the training and the validation scenes. Rendered ones are kept in `cache`."""
        return labelled_splits(self._config, self._task, cache)

    def _sampler(self, stage: str, zoom: int = 1) -> Any:
        settings = self._config.stages[stage]
        side = round(MARGINS[self._task.task] * zoom * settings.crop)
        working_side = zoom * self._task.working_side * (1 if stage == "warm_up" else self._task.zoom)
        return partial(sample_examples, count=settings.batch, side=side, working_side=working_side)

    def _simulate(self, batch: Batch, stage: str, zoom: int = 1) -> Sample:
        side = zoom * self._config.stages[stage].crop
        return simulate(batch, self._task.task, side, GAINS_DB[stage])

    def _task_output(self, stokes: Tensor, maps: Tensor, sample: Sample, **losses: Tensor) -> StepOutput:
        task, weight = self._task.task, self._config.loss.task
        if task == "transmission" and self._task.refiner_widths:
            logits = maps[:, 3, 0, 0]
            losses["glass"] = weight / 20 * functional.binary_cross_entropy_with_logits(logits, sample.has_glass)
            # A scene without glass costs only as far as the network takes it for one with glass.
            amount = torch.maximum(sample.has_glass, logits.detach().sigmoid())
            maps = fade_unmixing(maps, amount[:, None, None, None])
        result = apply_maps(task, stokes, maps)
        losses["task"] = weight * TASK_LOSSES[task](result, sample.label, sample.known)
        shown = [((each.detach() + 1) / 2).square() if task == "normals" else each for each in (result, sample.label)]
        return StepOutput(losses, shown[0].detach(), shown[1])

    def _alignment_loss(self, features: Features) -> dict[str, Tensor]:
        """L_fa, with the transforms frozen."""
        frozen = {name: weight.detach() for name, weight in self._transforms.named_parameters()}
        weight = self._config.loss.alignment
        return {"alignment": weight * functional_call(self._transforms, frozen, features)} if weight else {}

    def _demosaic_some(self, stokes: Tensor) -> Tensor:
        """Passes the last samples through the sensor and D, as frames that are too small to be shrunk afterwards."""
        shrunk, small = stokes.tensor_split([round((1 - DEMOSAICKED_SHARE) * len(stokes))])
        with torch.no_grad():
            return torch.cat([shrunk, self._final.demosaicker(sample_stokes(small))])

    def _task_only_loss(self, stage: str, batch: Batch, _: int) -> StepOutput:
        sample, network, weights = self._simulate(batch, stage), self._joint.task, self._config.loss
        if self._task.task == "transmission":
            return self._task_output(sample.noisy, network(sample.noisy), sample)
        # Some samples are seen again with the opposite noise, and should give the same normals.
        count, again = len(sample.noisy), math.ceil(REPEATED_SHARE * len(sample.noisy)) if weights.flicker else 0
        repeated = 2 * sample.clean[count - again :] - sample.noisy[count - again :]
        stokes, losses = torch.cat([sample.noisy, repeated]), {}
        if stage == "upsample":
            stokes = self._demosaic_some(stokes)
            frozen = {name: each.detach() for name, each in network.unet.named_parameters("unet")}
            maps = functional_call(network, frozen, stokes)
        else:  # without the refiner, a step takes far less time
            maps = network.rough_normals(stokes)
        if again:
            pair = (apply_maps("normals", sample.clean[-again:], each) for each in maps[-2 * again :].chunk(2))
            losses["flicker"] = weights.task * weights.flicker * flicker_loss(*pair)
        # In use, the maps meet pixels that are noisier than the small copy. Leaning on those would cause flicker.
        stokes = stokes[:count]
        sigma = PIXEL_NOISE * torch.rand_like(stokes[:, :1, :1, :1, :1]) * stokes[..., :1].relu().sqrt()
        return self._task_output(stokes + sigma * torch.randn_like(stokes[..., :1, :]), maps[:count], sample, **losses)

    def _joint_loss(self, batch: Batch, step: int) -> StepOutput:
        meta, weights, sample = self._config.meta, self._config.loss, self._simulate(batch, "joint")
        if weights.alignment and step != VALIDATING and step % (meta.steps + meta.joint_steps) < meta.steps:
            return self._meta_loss(sample)
        stokes, maps, features = self._joint(sample_stokes(sample.noisy))
        losses = {"demosaicking": demosaicking_loss(stokes, sample.clean), **self._alignment_loss(features)}
        if weights.equivariance:
            losses["equivariance"] = weights.equivariance * equivariance_loss(self._joint.demosaicker, stokes)
        return self._task_output(stokes, maps, sample, **losses)

    def _meta_loss(self, sample: Sample) -> StepOutput:
        """One half of the batch takes the trial step, and the other half scores it."""
        trial, test = (Sample(*(values.chunk(2)[half] for values in vars(sample).values())) for half in (0, -1))

        def alignment(weights: Weights) -> Tensor:
            features = functional_call(self._joint, dict(weights), sample_stokes(trial.noisy))[2]
            return self._config.loss.alignment * self._transforms(*features)

        def goal(weights: Weights) -> Tensor:
            stokes, maps, _ = functional_call(self._joint, dict(weights), sample_stokes(test.noisy))
            return demosaicking_loss(stokes, test.clean) + self._task_output(stokes, maps, test).losses["task"]

        loss = meta_loss(dict(self._joint.named_parameters()), alignment, goal, self._config.meta.inner_rate)
        return StepOutput({"meta": loss}, test.label, test.label)

    def _refine_loss(self, batch: Batch, _: int) -> StepOutput:
        sample = self._simulate(batch, "refine", REFINING_ZOOM)
        frozen = {f"demosaicker.{name}": each.detach() for name, each in self._final.demosaicker.named_parameters()}
        stokes, maps, features = functional_call(self._final, frozen, (sample_stokes(sample.noisy), REFINING_ZOOM))
        return self._task_output(stokes, maps, sample, **self._alignment_loss(features))

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        """Writes D as the model, and T into its task's subfolder. The feature transforms are left out."""
        copy_tasks(self._config.start_from, folder)
        write_model(self._joint.task, ModelFiles(folder / self._task.task, self._task), training)
        write_model(self._model, ModelFiles(folder, self._architecture), training)
