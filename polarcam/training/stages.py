"""The three parts of `live` that train on their own, each with its batch and its loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from polarcam.core.mosaic import TILE
from polarcam.core.resampling import LARGEST_SCALE, output_coordinates
from polarcam.core.steering import CELL_PX
from polarcam.core.stokes import Floats
from polarcam.models.live.network import LiveNetwork
from polarcam.models.live.rendering import render
from polarcam.models.live.upsampler import magnify
from polarcam.training.clips import random_clip
from polarcam.training.losses import Emphasis, flow_loss, path_loss, shading_loss, stokes_loss, with_importance
from polarcam.training.samples import capture, clipped, random_view


def _tensor(arrays: Sequence[Floats] | Floats, network: LiveNetwork) -> Tensor:
    return torch.from_numpy(np.asarray(arrays, np.float32)).to(network.guide.kernel.device)


def _packed(mosaics: Tensor) -> Tensor:
    return functional.pixel_unshuffle(mosaics[:, None], TILE)


def still_loss(network: LiveNetwork, bank: Floats, random: np.random.Generator) -> Tensor:
    scenes = [random_view(bank, 96, random) for _ in range(8)]
    estimate = network.encoder(_packed(_tensor([capture(scene, random) for scene in scenes], network)))
    truth = _tensor([clipped(scene) for scene in scenes], network)
    inner = np.s_[:, 2:-2, 2:-2]
    return stokes_loss(estimate[inner], truth[inner], Emphasis(s0=1.6, polarization=0.3, dolp=1.3, aop=2.5))


def video_loss(network: LiveNetwork, bank: Floats, random: np.random.Generator) -> Tensor:
    """Warps true frames, so that this stage needs no trained encoder. Motion is read from noisy mosaics."""
    times = random.uniform(0.05, 0.95, 4)
    clips = [random_clip(bank, 192, time, random) for time in times]
    exposures = np.exp(random.normal(0, 0.15, (len(clips), 2, 1, 1, 1, 1)) * (random.random() < 0.15))
    tints = (exposures * random.uniform(0.6, 1.3, (len(clips), 1, 1, 1, 3, 1))).astype(np.float32)
    raws = [capture(clip[0][:2, :, :, None] * tint, random) for clip, tint in zip(clips, tints, strict=True)]
    frames = _tensor([frames for frames, _ in clips], network)[..., None, :]
    velocities = _tensor([velocities for _, velocities in clips], network).permute(1, 0, 4, 2, 3)
    time = _tensor(times, network).reshape(-1, 1, 1, 1)

    lumas, polarizations = zip(*(network.guide(_packed(raw)) for raw in _tensor(raws, network).unbind(1)), strict=True)
    estimates = network.motion(*lumas)
    steering, retimed = network.decoder(lumas, polarizations, estimates[-1][1], time)

    *ends, between = (with_importance(velocities[index], frames[:, None, index, ..., 0, 0]) for index in range(3))
    flow = path_loss(steering, between)
    for estimate in retimed:
        flow = flow + flow_loss(estimate, between, CELL_PX) / 2
    for cell_px, estimate in estimates[:-1]:
        flow = flow + flow_loss(estimate, torch.cat(ends), cell_px) * CELL_PX / cell_px / 2
    # The picture is judged on the middle of the crop, which is cheaper and mostly has both frames to draw on.
    inner = np.s_[:, 16:-16, 16:-16]
    picture = render((frames[:, 0], frames[:, 1]), steering, time)
    return (
        stokes_loss(picture[inner], frames[:, 2][inner], Emphasis(s0=1, polarization=0.3, dolp=1, aop=0)) + 0.05 * flow
    )


def upsample_loss(network: LiveNetwork, bank: Floats, random: np.random.Generator) -> Tensor:
    """Starts from the trained encoder's output, so that it learns what that really lacks."""
    sensor_side = 48
    side = int(random.integers(int(1.2 * sensor_side), int(LARGEST_SCALE * sensor_side), endpoint=True))
    side = side if random.random() < 0.6 else 2 * sensor_side
    scenes = [random_view(bank, side, random) for _ in range(8)]
    size = sensor_side, sensor_side
    shrunk = [
        np.stack([cv2.resize(scene[:, :, color], size, interpolation=cv2.INTER_AREA) for color in range(3)], axis=2)
        for scene in scenes
    ]
    with torch.no_grad():
        raws = [capture(np.asarray(scene, np.float32), random) for scene in shrunk]
        grey = network.encoder(_packed(_tensor(raws, network))).mean(dim=3, keepdim=True)
    at = _tensor(output_coordinates(sensor_side, side / sensor_side), network)
    parts = network.upsampler(grey, at, at, at.new_tensor([sensor_side / side]))
    truth = _tensor([clipped(scene) for scene in scenes], network).mean(dim=3, keepdim=True)
    inner = np.s_[:, 4:-4, 4:-4]
    return shading_loss(magnify(grey, at, at, *parts)[inner], truth[inner])


@dataclass(frozen=True)
class Stage:
    parts: tuple[str, ...]
    loss: Callable[[LiveNetwork, Floats, np.random.Generator], Tensor]
    steps: int
    needs: str | None = None


STAGES = {
    "still": Stage(("encoder",), still_loss, 26_000),
    "video": Stage(("motion", "decoder"), video_loss, 8_000),
    "upsample": Stage(("upsampler",), upsample_loss, 8_000, needs="still"),
}
