"""Eqs. 11 and 12: motion and polarization cues refine the warped features."""

import torch
from torch import Tensor, nn

from polarcam.models.layers import divergence_and_curl
from polarcam.models.polarvsr.blocks import regressor
from polarcam.models.polarvsr.queries import LATENT_PX
from polarcam.models.polarvsr.stinr import FLOW_UNIT

MOTION_CUES = 4


def motion_cues(flow: Tensor, pixel_size: Tensor) -> Tensor:
    """M' = [M, divergence, curl], from a flow in output pixels."""
    return torch.cat([flow * (pixel_size / LATENT_PX / FLOW_UNIT), *divergence_and_curl(flow)], dim=1)


class Mcfr(nn.Module):
    def __init__(self, conditions: int, width: int) -> None:
        super().__init__()
        self.transform = regressor(conditions, width, blocks=2, outputs=2 * width)

    def forward(self, features: Tensor, conditions: Tensor) -> Tensor:
        gamma, beta = self.transform(conditions).chunk(2, dim=1)
        refined: Tensor = (1 + gamma) * features + beta
        return refined
