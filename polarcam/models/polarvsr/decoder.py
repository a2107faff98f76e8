"""D in Fig. 3: a per-pixel SIREN whose twelve planes correct the base estimate."""

import torch
from torch import Tensor, nn

from polarcam.models.architectures import PolarVsr
from polarcam.models.layers import blur
from polarcam.models.polarvsr.initialization import DARKEST_S0, PLANES, to_stokes
from polarcam.models.polarvsr.siren import Siren

CONTRASTS = 2
DETAIL_CUES = 9 + CONTRASTS
FAINTEST_CONTRAST = 1e-3


def detail_and_contrast(stokes: Tensor) -> Tensor:
    """Of nine planes: their fine detail, then its local size in S0 and in S1 and S2."""
    detail = stokes - blur(stokes)
    square = detail.square()
    powers = square[:, 0::3], (square[:, 1::3] + square[:, 2::3]) / 2
    contrast = blur(torch.cat([power.mean(dim=1, keepdim=True) for power in powers], dim=1)).sqrt()
    return torch.cat([detail, contrast], dim=1)


def per_plane(contrast: Tensor) -> Tensor:
    return torch.cat([contrast, contrast[:, 1:]], dim=1).repeat(1, 3, 1, 1)


def detail_cues(detail: Tensor, contrast: Tensor) -> Tensor:
    contrast = contrast + FAINTEST_CONTRAST
    return torch.cat([detail / per_plane(contrast), contrast.log() / 2 + 2.5], dim=1)


class Decoder(nn.Module):
    def __init__(self, inputs: int, architecture: PolarVsr) -> None:
        super().__init__()
        width = architecture.siren_width
        self.siren = Siren([inputs, width, width, width, 4 * width], PLANES + 1, architecture.siren_frequency)
        self._mixes = architecture.base == "live"

    def forward(self, features: Tensor, splatted: Tensor, interpolated: Tensor, contrast: Tensor) -> Tensor:
        """The correction is in units of the local contrast, so uniform light reads true whatever the weights.

        `live` has an interpolation of its own. Its errors are not those of splatting, so the two are mixed.
        """
        planes, mix = self.siren(features).split([PLANES, 1], dim=1)
        base = splatted + (4 * mix).sigmoid() * (interpolated - splatted) if self._mixes else splatted
        change = to_stokes(planes) * per_plane(contrast) / 2
        # A change of S0 takes S1 and S2 along, so that sharpening a picture leaves its DoLP alone.
        s0 = base[:, 0::3].detach().abs() + DARKEST_S0
        along = base.detach().unflatten(1, (3, 3))[:, :, 1:] * (change[:, 0::3] / s0)[:, :, None]
        return base + change + torch.cat([torch.zeros_like(along[:, :, :1]), along], dim=2).flatten(1, 2)
