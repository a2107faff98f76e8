"""Smooths an estimate where its features say so, from coarse to fine.

The head alone would have to cancel the noise of the linear estimate by adding its opposite. Here one gate removes it.
"""

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.core.smoothing import DARKEST_S0, FAINTEST_DOLP, GATES
from polarcam.models.layers import blur, enlarge, halve
from polarcam.polarimetry.mosaic import TILE


def _ratios(planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    s0, s1, s2 = planes.unflatten(1, (3, 3)).unbind(2)
    light = s0.relu() + DARKEST_S0
    return light, s1 / light, s2 / light


def _of_all_colors(values: Tensor) -> Tensor:
    return values.sum(dim=1, keepdim=True)


def _drawn_towards(planes: Tensor, target: Tensor, gates: Tensor) -> Tensor:
    """Moves S0 and (S1, S2) / S0, each by its own colour's distance to the target and by that of all colours."""
    own_light, common_light, own, common, kept = gates.split(1, dim=1)
    (light, *ratios), (target_light, *target_ratios) = _ratios(planes), _ratios(target)
    share, brighter = light / _of_all_colors(light), target_light - light
    change = own_light * brighter + common_light * share * _of_all_colors(brighter)
    x, y = (
        ratio + own * (goal - ratio) + common * _of_all_colors(share * (goal - ratio))
        for ratio, goal in zip(ratios, target_ratios, strict=True)
    )
    # A mean of unlike angles is short, so the angle may be smoothed more than the degree.
    shortened = ((ratios[0] ** 2 + ratios[1] ** 2 + FAINTEST_DOLP**2) / (x * x + y * y + FAINTEST_DOLP**2)).sqrt()
    length = (light + change) * (1 + kept.sigmoid() * (shortened - 1))
    return torch.stack([planes[:, 0::3] + change, length * x, length * y], dim=2).flatten(1, 2)


def smoothed(stokes: Tensor, gates: Tensor) -> Tensor:
    """(N, H, W, 3, 3) Stokes values, by each tile's gates. Uniform light stays as it is, whatever the gates."""
    full = stokes.flatten(3).permute(0, 3, 1, 2)
    half = halve(full)
    quarter = blur(halve(half))
    result = blur(halve(quarter))
    for level, planes in reversed(list(enumerate((full, half, quarter)))):
        spread = functional.interpolate(gates[:, level * GATES : (level + 1) * GATES], scale_factor=TILE >> level)
        result = _drawn_towards(planes, enlarge(result, 2), spread)
    return result.permute(0, 2, 3, 1).reshape(stokes.shape)
