"""The network cut into the graphs that back ends run. Parameter names are the graphs' input names."""

import inspect

from torch import Tensor, nn
from torch.nn import functional

from polarcam.core.mosaic import TILE
from polarcam.models.live.decoder import render
from polarcam.models.live.encoder import assemble
from polarcam.models.live.network import LiveNetwork
from polarcam.models.live.upsampler import magnify


class Graph(nn.Module):
    outputs: tuple[str, ...]

    def __init__(self, network: LiveNetwork) -> None:
        super().__init__()
        self.network = network
        self.inputs = tuple(inspect.signature(self.forward).parameters)


class Encode(Graph):
    outputs = ("stokes", "luma", "polarization", "base", "correction", "local")

    def forward(self, mosaic: Tensor) -> tuple[Tensor, ...]:
        packed = functional.pixel_unshuffle(mosaic, TILE)
        parts = self.network.encoder.parts(packed)
        return assemble(*parts), *self.network.guide(packed), *parts


class Motion(Graph):
    outputs = ("flow",)

    def forward(self, first_luma: Tensor, second_luma: Tensor) -> tuple[Tensor, ...]:
        return (self.network.motion(first_luma, second_luma)[-1][1],)


class Decode(Graph):
    outputs = ("stokes", "steering")

    def forward(
        self,
        first_stokes: Tensor,
        first_luma: Tensor,
        first_polarization: Tensor,
        second_stokes: Tensor,
        second_luma: Tensor,
        second_polarization: Tensor,
        flow: Tensor,
        time: Tensor,
    ) -> tuple[Tensor, ...]:
        polarizations = first_polarization, second_polarization
        steering, _ = self.network.decoder((first_luma, second_luma), polarizations, flow, time)
        return render((first_stokes, second_stokes), steering, time), steering


class Upsample(Graph):
    """The spatial half of decoding. Captured frames need only this half, and scale 1 only the other."""

    outputs = ("enlarged", "shading", "x_weights", "y_weights")

    def forward(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> tuple[Tensor, ...]:
        parts = self.network.upsampler(stokes, x, y, pixel_size)
        return magnify(stokes, x, y, *parts), *parts


def graphs(network: LiveNetwork) -> dict[str, Graph]:
    return {kind.__name__.lower(): kind(network).eval() for kind in (Encode, Motion, Decode, Upsample)}
