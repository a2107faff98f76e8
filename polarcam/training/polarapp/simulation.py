"""Turns a batch of stored scenes into new training samples: other views, light, panes of glass and sensor noise.

All of it runs on the training device without waiting for it, so a CUDA graph can hold it. Stokes values are
(N, colour, 3, H, W) here. The user's own pictures are only shifted, turned and flipped.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import blur, constant, frame_mean, pixel_centres, stokes_planes
from polarcam.polarimetry.fresnel import GLASS_INDEX, pane_reflectances
from polarcam.polarimetry.noise import FULL_WELL_ELECTRONS, READ_NOISE_ELECTRONS
from polarcam.training.data.task_scenes import INCIDENCE_DEG, diattenuate
from polarcam.training.polarapp.transforms import Similarity
from polarcam.training.stage import Batch

GLASS_SHARE = 0.6
DARK_BACKDROP_SHARE = 0.25
MONO_SHARE = {"normals": 0.3, "transmission": 0.15}
WEAKEST_POLARIZATION = {"normals": 0.5, "transmission": 0.12}  # as a share of the stored scene's
UPRIGHT_SHARE = 0.75  # floors are mostly below
_REFLECTANCES = np.array(pane_reflectances(np.linspace(0, 1, 257), GLASS_INDEX))  # by the cosine of incidence


@dataclass(frozen=True)
class Sample:
    """A batch for one step.

    Attributes:
        clean: (N, H, W, 3, 3) Stokes values without noise, clipped as the sensor clips.
        noisy: The same with noise.
        label: (N, H, W, 3) normals or transmitted intensity.
        known: (N, H, W): 1 where the label holds.
        has_glass: (N,): 1 where a pane reflects something.
    """

    clean: Tensor
    noisy: Tensor
    label: Tensor
    known: Tensor
    has_glass: Tensor


def _uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """(N, channels, 1, 1) random numbers."""
    return low + (high - low) * torch.rand(len(like), channels, 1, 1, device=like.device)


def _log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return _uniform(like, math.log(low), math.log(high)).exp()


def _chance(like: Tensor, probability: float) -> Tensor:
    return (_uniform(like, 0, 1) < probability).float()


def _select(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(condition.reshape(-1, *[1] * (first.dim() - 1)) > 0, first, second)


def _blur(stokes: Tensor, passes: int) -> Tensor:
    return blur(stokes.flatten(1, 2).contiguous(), passes).unflatten(1, (3, -1))


def _random_view(like: Tensor, upright_share: float) -> Similarity:
    extent = _uniform(like, 0.55, 1.05).clamp(max=1)
    x, y = ((1 - extent) * _uniform(like, -1, 1) for _ in range(2))
    turn = _uniform(like, -0.12, 0.12) + (1 - _chance(like, upright_share)) * _uniform(like, 0, 4).floor() * math.pi / 2
    return Similarity(*(each.flatten() for each in (x, y, turn, 2 * _chance(like, 0.5) - 1, extent)))


def _mix_colors(stokes: Tensor, matrices: Tensor) -> Tensor:
    return sum((matrices[:, :, color, None, None, None] * stokes[:, None, color] for color in range(3)), start=0)  # type: ignore[return-value]


def _recolor(stokes: Tensor) -> Tensor:
    """Shuffles the colours, and adds crosstalk and a tint. Some tints are those of raw data without white balance."""
    shuffled = constant(np.eye(3), stokes)[_uniform(stokes, 0, 1, 3).flatten(1).argsort(dim=1)]
    unbalanced = _chance(stokes, 0.25) * _uniform(stokes, 0, 0.65, 3) * constant([[[1]], [[0]], [[1]]], stokes)
    tint, crosstalk = _uniform(stokes, -0.2, 0.2, 3).exp() * (1 - unbalanced), _uniform(stokes, -0.4, 0.6).relu()
    return _mix_colors(stokes, tint[..., 0] * (shuffled + crosstalk[..., 0] * (1 / 3 - shuffled)))


def _vary_surfaces(stokes: Tensor, weakest: float) -> Tensor:
    """Weakens some scenes' polarization, as rough surfaces do, and prints another scene's picture on some."""
    s0, s1, s2 = stokes.unbind(2)
    weakening = _log_uniform(s0, weakest, 1) ** _chance(s0, 0.5)
    other = s0.roll(1, 0).transpose(2, 3).relu()
    texture = (other / (frame_mean(other) + 1e-6)).clamp(0.1, 2.5) ** (_chance(s0, 0.3) * _uniform(s0, 0, 0.8))
    gloss = torch.minimum(s0, (s1 * s1 + s2 * s2).sqrt() * _uniform(s0, 1, 2))  # print lies under the surface
    return torch.stack([gloss + (s0 - gloss) * texture, weakening * s1, weakening * s2], dim=2)


def _polarize(stokes: Tensor) -> Tensor:
    """Gives some scenes the polarization that is mistaken for a reflection: sheen, highlights, screens and skies."""
    s0, s1, s2 = stokes.unbind(2)
    grey = s0.mean(dim=1, keepdim=True).relu() / (frame_mean(s0) + 1e-6) + 0.02
    is_screen, angle = _chance(s0, 0.14), _uniform(s0, 0, 2 * math.pi)
    # Sheen is strongest on dark things, by Umov's law. Highlights are the opposite.
    sheen = _chance(s0, 0.3) * _log_uniform(s0, 0.02, 0.3) * grey ** _uniform(s0, -1, 1)
    region = grey.log() * _uniform(s0, -1, 3) + (pixel_centres(s0) * _uniform(s0, -2, 2, 2)).sum(1, keepdim=True)
    screen = (
        _uniform(s0, 0.3, 1.1).clamp(max=0.98) * (_log_uniform(s0, 1, 10) * (region + _uniform(s0, -1, 2))).sigmoid()
    )
    degree = torch.lerp(sheen.clamp(max=0.7), screen, is_screen)
    # Stressed plastic in front of a screen turns each colour differently.
    angle = angle + _chance(s0, 0.5) * _uniform(s0, -1, 1, 3) * (blur(grey, 2).log() * is_screen + 0.2)
    added = degree * s0
    return torch.stack([s0, (1 - degree) * s1 + added * angle.cos(), (1 - degree) * s2 + added * angle.sin()], dim=2)


def pass_through_pane(behind: Tensor, before: Tensor, incidence: Tensor, azimuth: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the Stokes values that a pane of glass passes of one scene, and that it reflects of another.

    Args:
        behind: The (N, colour, 3, H, W) scene behind the pane.
        before: The scene that it mirrors.
        incidence: Each ray's angle from the pane's normal, in radians. It broadcasts to (N, 1, H, W).
        azimuth: The direction in the picture towards which that normal leans, counter-clockwise from the right.
    """
    table, place = constant(_REFLECTANCES, behind), incidence.cos().clamp(0, 0.9999) * (_REFLECTANCES.shape[1] - 1)
    across, along = torch.lerp(table[:, place.long()], table[:, place.long() + 1], place.frac())
    axis = (2 * azimuth).cos(), (2 * azimuth).sin()
    passed = diattenuate(behind.unbind(2), 1 - across, 1 - along, axis)
    return torch.stack(passed, dim=2), torch.stack(diattenuate(before.unbind(2), across, along, axis), dim=2)


def _add_glass(scenes: Tensor, has_glass: Tensor) -> tuple[Tensor, Tensor]:
    """Returns what is seen, and what of it was transmitted. Each pane reflects another scene of the batch."""
    places, heading = pixel_centres(scenes[:, 0]), _uniform(scenes, 0, 2 * math.pi)
    tilt = _uniform(scenes, *INCIDENCE_DEG).deg2rad() * torch.cat([heading.cos(), heading.sin()], dim=1)
    x, y = (tilt + places * _uniform(scenes, -0.15, 0.25).relu()).chunk(2, dim=1)  # perspective
    passed, reflected = pass_through_pane(scenes, scenes.roll(1, 0), x.hypot(y).clamp(max=1.4), y.atan2(x))
    reflected = _select(_chance(scenes, 0.25), _blur(reflected, 3), reflected)  # out of focus
    reflected = reflected + 0.8 * _chance(scenes, 0.1)[..., None] * reflected.roll((1, 2), (3, 4))  # the second face
    strength = _log_uniform(scenes, 0.1, 1.5) * frame_mean(passed[:, :, 0]) / (frame_mean(reflected[:, :, 0]) + 1e-6)
    edge = (places * _uniform(scenes, -1, 1, 2)).sum(dim=1, keepdim=True) < _uniform(scenes, 0, 0.4)
    cover = (has_glass * torch.maximum(edge.float(), _chance(scenes, 0.9)))[:, None]  # some panes end in the frame
    passed = torch.lerp(scenes, passed, cover)
    return passed + cover * strength[:, None] * reflected, passed


def _expose(s0: Tensor) -> Tensor:
    """Returns a gain that puts the highlights near the white level, or for some frames far below it."""
    highlights = functional.avg_pool2d(s0.amax(dim=1, keepdim=True), 8).amax(dim=(2, 3), keepdim=True)
    level = torch.minimum(highlights, 5 * frame_mean(s0)) + 1e-6  # small glints may clip
    return _log_uniform(s0, 0.5, 2.2) * _log_uniform(s0, 0.1, 1) ** _chance(s0, 0.25) / level


def _sense(stokes: Tensor, gain_db: Tensor | None) -> Tensor:
    """Clips the four angles, after adding the sensor's noise at this gain if there is one."""
    s0, s1, s2 = stokes.unbind(2)
    angles = torch.stack([s0 + s1, s0 + s2, s0 - s1, s0 - s2]).div_(2)
    if gain_db is not None:
        white = FULL_WELL_ELECTRONS / 10 ** (gain_db / 20)
        variance = torch.addcmul((READ_NOISE_ELECTRONS / white) ** 2, angles.relu(), 1 / white)
        angles.addcmul_(variance.sqrt_(), torch.randn_like(angles))
    i0, i45, i90, i135 = angles.clamp_(0, 1)
    return torch.stack([(i0 + i45 + i90 + i135) / 2, i0 - i90, i45 - i135], dim=2)


def _soften(stokes: Tensor) -> Tensor:
    """Blurs as a lens and demosaicking do. S1 and S2 lose more than S0."""
    share = _uniform(stokes, -0.3, 1).relu()[..., None]
    return torch.lerp(stokes, _blur(stokes, 1), share * constant([[[0.4]], [[1]], [[1]]], stokes))


def _darken_backdrop(stokes: Tensor, cover: Tensor) -> Tensor:
    """Puts some scenes before a dark cloth, as in a laboratory. `cover` is the (N, 1, H, W) share of surfaces."""
    dimming = _log_uniform(cover, 0.003, 0.3) ** _chance(cover, DARK_BACKDROP_SHARE)
    return stokes * torch.lerp(dimming, torch.ones_like(cover), cover.clamp(max=1))[:, None]


@torch.no_grad()
def simulate(batch: Batch, task: str, side: int, gains_db: tuple[float, float], glass: float = GLASS_SHARE) -> Sample:
    """Makes one step's samples with PyTorch's random generator.

    Args:
        batch: From `sample_examples`.
        task: `normals` or `transmission`.
        side: Of the samples, in pixels.
        gains_db: The range of the sensor's gain. A negative gain stands for a frame that was shrunk.
        glass: For `transmission`, the share of built-in scenes that get a pane.
    """
    synthetic, label = batch["synthetic"][:, None, None, None], batch["label"].permute(0, 3, 1, 2)
    view = _random_view(label, UPRIGHT_SHARE if task == "normals" else 0)
    own = view.stokes(stokes_planes(batch["stokes"]), side)
    known = (view.pixels(batch["known"][:, None], side) > 0.99) * view.inside(side)
    scene = _recolor(_vary_surfaces(own, WEAKEST_POLARIZATION[task]))
    if task == "transmission":
        scene = _polarize(scene)
    scene = _select(_chance(scene, MONO_SHARE[task]), scene[:, 1:2].expand_as(scene), scene)

    if task == "normals":
        scene = _darken_backdrop(scene, view.pixels(label.square().sum(dim=1, keepdim=True).sqrt(), side))
        label, has_glass = view.normals(label, side), torch.zeros_like(synthetic)
        scene = _soften(scene) * _expose(scene[:, :, 0])[..., None]
    else:
        label, has_glass = view.pixels(label, side), _chance(scene, glass)
        scene, passed = _add_glass(scene, has_glass)
        exposure = _expose(scene[:, :, 0])
        scene = scene * exposure[..., None]
        differs = frame_mean((own[:, :, 0] / 2 - label).abs() * known) > 0.03 * frame_mean(label * known)
        has_glass = _select(synthetic, has_glass, differs.float())
        label = _select(synthetic, exposure / 2 * passed[:, :, 0], label)
        known = _select(synthetic, (scene[:, :, 0].amax(dim=1, keepdim=True) < 1.5).float(), known)

    clean, noisy = _sense(scene, None), _sense(scene, _uniform(scene, *gains_db))
    is_grey = (scene[:, 0] == scene[:, 1]).flatten(1).all(dim=1)  # the mono sensor has one noise for all colours
    clean, noisy = (
        _select(synthetic, each, own).permute(0, 3, 4, 1, 2)
        for each in (clean, _select(is_grey, noisy[:, 1:2].expand_as(noisy), noisy))
    )
    return Sample(clean, noisy, label.permute(0, 2, 3, 1), known[:, 0], has_glass.flatten())
