"""The network cut into the graphs that back ends run."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.graph import Graph
from polarcam.models.layers import blur, constant, halve
from polarcam.models.linear.filters import WINDOW
from polarcam.models.live.network import LiveNetwork
from polarcam.models.live.rendering import render
from polarcam.models.live.upsampler import magnify
from polarcam.models.steering import TILE_SUMS, VELOCITY, at_rest, held_where_still
from polarcam.polarimetry.mosaic import TILE


class Unpack(Graph[LiveNetwork]):
    """Takes the sensor's bytes, so that no more than those travel to a GPU."""

    outputs = ("mosaic",)

    def forward(self, octets: Tensor, worth: Tensor, black: Tensor) -> tuple[Tensor, ...]:
        return ((octets.float() * worth).sum(dim=4) - black,)


class Encode(Graph[LiveNetwork]):
    def __init__(self, network: LiveNetwork) -> None:
        super().__init__(network)
        self.outputs = "stokes", "luma", "polarization", "sums", "base_filters", "head", "head_biases", "local"
        self.outputs += ("features", "gates") if network.encoder.head.smoothing else ("features",)

    def forward(self, mosaic: Tensor) -> tuple[Tensor, ...]:
        packed, head = functional.pixel_unshuffle(mosaic, TILE), self.network.encoder.head
        local, base, *learned = self.network.encoder.parts(packed)
        weights = torch.cat([layer.weight for layer in head.children() if isinstance(layer, nn.Conv2d)])
        filters = functional.pixel_shuffle(self.network.encoder.base_kernel, TILE).reshape(
            TILE, TILE, -1, WINDOW, WINDOW
        )
        sums = functional.conv2d(packed, constant(TILE_SUMS[..., None, None], packed))
        assert head.amounts.bias is not None
        parts = weights.flatten(1), head.amounts.bias.clone(), *(each.permute(0, 2, 3, 1) for each in (local, *learned))
        return head(local, base, *learned), *self.network.guide(packed), sums, filters, *parts


class Motion(Graph[LiveNetwork]):
    outputs = ("flow",)

    def forward(self, first_luma: Tensor, second_luma: Tensor) -> tuple[Tensor, ...]:
        return (self.network.motion(first_luma, second_luma)[-1][1],)


class Decode(Graph[LiveNetwork]):
    outputs = ("steering", "velocity")

    def forward(
        self,
        first_luma: Tensor,
        first_polarization: Tensor,
        first_sums: Tensor,
        second_luma: Tensor,
        second_polarization: Tensor,
        second_sums: Tensor,
        flow: Tensor,
        time: Tensor,
    ) -> tuple[Tensor, ...]:
        polarizations = first_polarization, second_polarization
        steering, _ = self.network.decoder((first_luma, second_luma), polarizations, flow, time)
        first, second = constant(at_rest(paths=2), time)
        powers = blur(halve((second_sums - first_sums).square()), passes=2).permute(0, 2, 3, 1)
        steering = held_where_still(steering, torch.where(time[0, 0] > 0.5, second, first), powers)
        return steering, steering[..., 0, VELOCITY]


class Render(Graph[LiveNetwork]):
    outputs = ("stokes",)

    def forward(
        self, first_stokes: Tensor, second_stokes: Tensor, steering: Tensor, time: Tensor
    ) -> tuple[Tensor, ...]:
        return (render((first_stokes, second_stokes), steering, time),)


class Shrink(Graph[LiveNetwork]):
    """Area means, so that no more than the window can show travels back from a GPU."""

    outputs = ("resized",)

    def forward(
        self, stokes: Tensor, x_taps: Tensor, x_shares: Tensor, y_taps: Tensor, y_shares: Tensor
    ) -> tuple[Tensor, ...]:
        stokes = (stokes[:, y_taps.long()] * y_shares[..., None, None, None]).sum(dim=2)
        return ((stokes[:, :, x_taps.long()] * x_shares[..., None, None]).sum(dim=3),)


class Upsample(Graph[LiveNetwork]):
    """The spatial half of decoding. Captured frames need only this half, and scale 1 only the other."""

    outputs = ("resized", "shading", "x_weights", "y_weights")

    def forward(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> tuple[Tensor, ...]:
        parts = self.network.upsampler(stokes, x, y, pixel_size)
        return magnify(stokes, x, y, *parts), *parts
