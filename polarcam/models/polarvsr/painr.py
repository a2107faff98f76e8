"""The polarization-aware implicit representation, f_pa in Eq. 6, with the imaging prior of Eqs. 7 to 9."""

import torch
from torch import Tensor, nn

from polarcam.models.architectures import PolarVsr
from polarcam.models.layers import PlainTrunk, conv
from polarcam.models.polarvsr.blocks import activated, residual_blocks
from polarcam.models.polarvsr.deformable import DeformableConv
from polarcam.models.polarvsr.imaging import imaging_residual
from polarcam.models.polarvsr.initialization import PLANES
from polarcam.models.polarvsr.siren import Siren

RESIDUAL_GAIN = 8  # the residuals are a few hundredths


def convolutional_function(inputs: int, width: int) -> PlainTrunk:
    """Chen et al.'s CLIF, without the normalization that would make tiles disagree."""
    return PlainTrunk(conv(inputs, width, bias=True), *residual_blocks(width, 2), conv(width, width, bias=True))


class ImagingPrior(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.projection = conv(width, PLANES, bias=True)
        self.guide = PlainTrunk(activated(2 * PLANES, width), activated(width, width))
        self.deform = DeformableConv(width, width, groups)

    def forward(self, features: Tensor, image_residual: Tensor) -> Tensor:
        feature_residual = imaging_residual(self.projection(features).sigmoid())  # Eqs. 7 and 8
        guide = self.guide(RESIDUAL_GAIN * torch.cat([feature_residual, image_residual], dim=1))
        restored: Tensor = features + self.deform(features, guide)  # Eq. 9
        return restored


class Painr(nn.Module):
    def __init__(self, inputs: int, architecture: PolarVsr) -> None:
        super().__init__()
        width, siren = architecture.features, architecture.siren_width
        self.function: nn.Module = (
            Siren([inputs, siren, siren, 4 * siren], width, architecture.siren_frequency, starts_silent=False)
            if architecture.spatial_function == "siren"
            else convolutional_function(inputs, width)
        )
        self.prior = ImagingPrior(width, architecture.deformable_groups) if architecture.imaging_operator else None

    def forward(self, queried: Tensor, image_residual: Tensor) -> Tensor:
        features: Tensor = self.function(queried)
        return self.prior(features, image_residual) if self.prior else features
