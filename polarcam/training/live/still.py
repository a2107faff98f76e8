"""The stages `still` and `mono`, which train an encoder on single frames."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import downsample
from polarcam.models.live.encoder import Encoder
from polarcam.models.live.expansion import expand_half, to_interleaved
from polarcam.training.config import Config
from polarcam.training.data.stills import sample_stills
from polarcam.training.live.capture import augment, clip_angles, simulate_mosaics
from polarcam.training.live.losses import stokes_losses
from polarcam.training.stage import Batch, Stage, StepOutput


def still_stage(name: str, part: str, encoder: Encoder, config: Config) -> Stage:
    """Returns the stage `name`, which trains `encoder`: the network's child `part`."""
    settings = config.stages[name]
    if config.preview_only and encoder.preview:
        encoder.requires_grad_(False)
        encoder.preview.requires_grad_(True)

    def forward(examples: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        batch = augment(examples)
        truth = clip_angles(batch.get("target", batch["scene"]))
        packed = simulate_mosaics(batch["scene"], batch["gain_db"])
        # Without the constraint, so that the network learns true means itself and leaves it little to do.
        tiles, features = encoder.make_tiles(packed, constrained=False)
        losses = {}
        if encoder.preview:  # it learns beside the encoder, but must not change it
            decoded = (each.contiguous() for each in encoder.preview(packed, tiles.detach(), features.detach()))
            estimate, half_truth = expand_half(tiles.detach(), *decoded), downsample(truth)
            # Its result is moved and then shrunk, so only the means of 2 x 2 pixels count, at every offset.
            shrunk, shrunk_truth = (functional.avg_pool2d(each, 2, stride=1) for each in (estimate, half_truth))
            losses["preview"] = torch.stack([*stokes_losses(shrunk, shrunk_truth).values()]).sum()
            if config.preview_only:
                return losses, estimate.detach(), half_truth
        estimate = encoder.expand(packed, tiles, features)
        losses |= stokes_losses(estimate, truth, (batch["cover"][:, 0], batch["spots"]))
        return losses | {"spots": config.loss.spots * losses["spots"]}, estimate.detach(), truth

    # The steps after the trunk have few channels, and would be slow if the compiler moved those last.
    compiled = torch.compile(forward, dynamic=False, options={"layout_optimization": False}, disable=not config.compile)

    def compute_loss(batch: Batch, _: int) -> StepOutput:
        losses, estimate, truth = compiled(batch)
        return StepOutput(losses, to_interleaved(estimate), to_interleaved(truth))

    sample = partial(sample_stills, count=settings.batch, side=settings.crop, colors=encoder.colors, flaws=True)
    return Stage((part,), sample, compute_loss, cacheable=True)
