"""The `live` network: PolarVSR's stages, made cheap."""

from torch import nn

from polarcam.models.architectures import Live
from polarcam.models.live.decoder import Decoder
from polarcam.models.live.encoder import Encoder, Guide
from polarcam.models.live.motion import Motion
from polarcam.models.live.upsampler import Upsampler


class LiveNetwork(nn.Module):
    def __init__(self, widths: Live) -> None:
        super().__init__()
        self.guide = Guide()
        self.encoder = Encoder(widths)
        self.motion = Motion(widths.motion)
        self.decoder = Decoder(widths)
        self.upsampler = Upsampler(widths.upsampler)
