"""The learned half of demosaicking: a small U-Net on the grid of 4 x 4 tiles.

Here Stokes values are planar, as (N, 3 * colours, rows, columns): every colour's S0, then S1, then S2.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.architectures import Live
from polarcam.models.layers import Trunk, blur, conv, downsample, pack_kernel, replicate_pad, zero_init
from polarcam.models.linear.filters import WINDOW, site_filters
from polarcam.models.live.blocks import SITES, FixedConv, GatedBlock, SiteContrast, reorder_planar
from polarcam.models.live.decoder import Decoder
from polarcam.models.live.expansion import expand_full, expand_half, to_interleaved
from polarcam.models.live.smoothing import GATES, bilinear_filters, constrain_means, smooth
from polarcam.polarimetry.mosaic import Sensor, color_count, stokes_from_sites

ENERGY_EPSILON = 0.005
MAX_GATE = 8  # bounds the result for inputs that are unlike any in training


class Encoding(NamedTuple):
    """What the encoder makes of a mosaic, with one pixel for each tile."""

    estimate: Tensor
    """The Stokes values before smoothing."""
    gates: Tensor
    """For `smooth`."""
    means: Tensor
    """Stokes values from the raw sites alone, for `constrain_means`."""
    features: Tensor
    """For the `Decoder`."""


def _upsample(image: Tensor) -> Tensor:
    return functional.interpolate(image, scale_factor=2)


class UNet(Trunk):
    """The features have no biases and the conditions only multiply them, so uniform light gives no correction.

    The conditions are each site's level and the energy of some learned filters, which tell noise from texture.
    """

    def __init__(self, sizes: Live) -> None:
        super().__init__()
        width, coarse, gating = sizes.encoder, sizes.coarse, sizes.gating
        self.energy = conv(SITES, SITES, 1)
        self.from_energy, self.from_level = conv(SITES, gating, 1, bias=True), conv(SITES, gating, 1)
        self.stem = conv(SITES, width)
        self.early, self.coarse, self.late = (
            nn.Sequential(*(GatedBlock(each) for _ in range(count)))
            for each, count in zip((width, coarse, width), sizes.blocks, strict=True)
        )
        self.down = nn.Conv2d(width, coarse, 2, stride=2, bias=False)
        self.down_gain = zero_init(conv(gating, coarse, 1, bias=True))
        self.up, self.up_gain = zero_init(conv(coarse, width, 1)), zero_init(conv(coarse, width, 1))
        self.condition_gain = zero_init(conv(gating, width, 1, bias=True))
        self.hidden, self.hidden_bias = conv(width, gating, 1), conv(gating, gating, 1, bias=True)
        self.correction, self.gates = zero_init(conv(width, SITES, 1)), zero_init(conv(gating, GATES, 1, bias=True))
        self.latent = conv(width, sizes.latent, 1)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """Maps the sites' contrasts and log levels to their relative corrections, the gates and the features."""
        contrast, log_level = inputs
        log_energy = (blur(downsample(self.energy(contrast).abs())) + ENERGY_EPSILON).log() / 2 + 1
        conditions = (self.from_energy(log_energy) + self.from_level(log_level)).relu()
        features = self.early(self.stem(contrast))
        coarse = self.coarse(self.down(features) * (1 + self.down_gain(conditions)))
        gain = 1 + self.up_gain(coarse) + self.condition_gain(conditions)
        features = self.late(features * _upsample(gain) + _upsample(self.up(coarse)))
        hidden = (self.hidden(features) + _upsample(self.hidden_bias(conditions))).relu()
        return [0.1 * self.correction(features), self.gates(hidden).clamp(-MAX_GATE, MAX_GATE), self.latent(features)]


class Encoder(nn.Module):
    """Demosaicks for one sensor. It holds that sensor's decoder and preview head."""

    base_kernel: Tensor

    def __init__(self, sizes: Live, sensor: Sensor) -> None:
        super().__init__()
        self.colors, self._sizes = color_count(sensor), sizes
        # Saved, so that a trained model outlives a change of `linear`'s filters.
        base = reorder_planar(site_filters(sensor).reshape(SITES, -1, WINDOW, WINDOW).mean(axis=0))
        self.register_buffer("base_kernel", pack_kernel(torch.tensor(base, dtype=torch.float32)))
        self.bilinear = FixedConv(pack_kernel(torch.tensor(reorder_planar(bilinear_filters(sensor)))))
        self.to_stokes, self.contrast = FixedConv(reorder_planar(stokes_from_sites(sensor))), SiteContrast()
        self.trunk, self.decoder = UNet(sizes), Decoder(sizes, sensor)
        self.preview = Decoder(sizes, sensor, preview=True) if sizes.preview else None

    @property
    def levels(self) -> list[tuple[nn.Module, int]]:
        """The three levels whose features PolarAPP aligns with a task's, and their widths."""
        trunk, sizes = self.trunk, self._sizes
        return [(trunk.late, sizes.encoder), (trunk.early, sizes.encoder), (trunk.coarse, sizes.coarse)]

    def encode(self, packed: Tensor) -> Encoding:
        """Runs the U-Net on (N, 16, H / 4, W / 4) packed mosaics, with H and W multiples of 8."""
        packed = packed.contiguous(memory_format=torch.channels_last)
        # Noise below the black level has no relative contrast. The linear estimate still takes it, and so has no bias.
        light = packed.relu()
        contrast, level = self.contrast(light, blur(light))
        inputs = contrast, downsample(level).log() / 2 + 1
        correction, gates, features = self.trunk(
            *(each.contiguous(memory_format=torch.channels_last) for each in inputs)
        )
        padded = replicate_pad(packed)
        estimate = functional.conv2d(padded, self.base_kernel) + self.to_stokes(correction * level)
        return Encoding(estimate, gates, self.bilinear(padded), features)

    def make_tiles(self, packed: Tensor, *, constrained: bool = True) -> tuple[Tensor, Tensor]:
        """Returns planar Stokes values at scale 0.25, and the features. `constrained` applies `constrain_means`."""
        estimate, gates, means, features = self.encode(packed)
        tiles = smooth(estimate.contiguous(), gates.contiguous())
        return constrain_means(tiles, means.contiguous()) if constrained else tiles, features

    def expand(self, packed: Tensor, tiles: Tensor, features: Tensor) -> Tensor:
        """Returns planar Stokes values at the sensor's size, from the results of `make_tiles`."""
        detail, slopes = (each.contiguous() for each in self.decoder(packed, tiles, features))
        return expand_full(expand_half(tiles, detail, slopes), detail, slopes)

    def forward(self, packed: Tensor) -> Tensor:
        """Maps (N, 16, H / 4, W / 4) packed mosaics to (N, H, W, colour, 3) Stokes values."""
        return to_interleaved(self.expand(packed, *self.make_tiles(packed)))
