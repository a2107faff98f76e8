"""The `live` network: PolarVSR's stages, made cheap."""

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from polarcam.core.errors import InputError
from polarcam.models.files import ModelFiles, Widths
from polarcam.models.layers import Trunk
from polarcam.models.live.decoder import Decoder
from polarcam.models.live.encoder import Encoder, Guide
from polarcam.models.live.motion import Motion
from polarcam.models.live.upsampler import Upsampler


class LiveNetwork(nn.Module):
    def __init__(self, widths: Widths = Widths()) -> None:  # noqa: B008
        super().__init__()
        self.guide = Guide()
        self.encoder = Encoder(widths.encoder, widths.coarse)
        self.motion = Motion(widths.motion)
        self.decoder = Decoder(widths.decoder)
        self.upsampler = Upsampler(widths.upsampler)

    @classmethod
    def load(cls, model: ModelFiles) -> "LiveNetwork":
        network = cls(model.widths)
        try:
            network.load_state_dict(load_file(model.weights))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"{model.weights} is missing, damaged, or of another network. Restore it.") from error
        return network.eval()

    def with_half_trunks(self) -> "LiveNetwork":
        """Base estimates, sampling grids and Stokes sums stay in float32."""
        for module in self.modules():
            if isinstance(module, Trunk):
                module.half()
        return self
