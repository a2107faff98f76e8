"""Section III-D: the polarization features P."""

from torch import Tensor, nn

from polarcam.models.architectures import PolarVsr
from polarcam.models.polarvsr.blocks import encoder
from polarcam.models.polarvsr.initialization import polarization_planes


class PolarizationEncoder(nn.Module):
    def __init__(self, architecture: PolarVsr) -> None:
        super().__init__()
        self.blocks = encoder(9, architecture.features // 2, architecture.polarization_blocks)
        self._enabled = architecture.polarization_cues

    def forward(self, planes: Tensor) -> Tensor:
        features: Tensor = self.blocks(polarization_planes(planes) * float(self._enabled))
        return features
