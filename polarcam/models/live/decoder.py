"""Predicts the detail inside each tile. It runs only when an output is larger than scale 0.25."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from polarcam.models.architectures import Live
from polarcam.models.layers import Trunk, conv, replicate_pad, zero_init
from polarcam.models.live.blocks import SITES, FixedConv, GatedBlock, SiteContrast, reorder_planar
from polarcam.models.live.constants import FINE_CHANNELS, PATTERNS, SLOPE_CHANNELS, SLOPES
from polarcam.polarimetry.mosaic import TILE, Sensor, color_count, sites_from_stokes

# These bound the result for inputs that are unlike any in training, such as hot pixels on black.
MAX_RESIDUAL, MAX_DETAIL, MAX_SLOPE = 15, 1, 0.5
DIM_LEVEL = 0.1  # below it, the conditions also tell how dark a tile is


def _make_sampling_kernel(sensor: Sensor) -> np.ndarray:
    """Returns the (16, 3 * colours, 3, 3) convolution from tiles to their sites, along the slopes between tiles."""
    offsets = 0.6 * (np.arange(TILE) - (TILE - 1) / 2) / TILE
    taps = np.stack([-offsets, np.ones(TILE), offsets], axis=1)
    spatial = np.einsum("ya,xb->yxab", taps, taps).reshape(SITES, 1, 3, 3)
    return spatial * reorder_planar(sites_from_stokes(sensor).T).T[..., None, None]


class DetailTrunk(Trunk):
    """The decoder's convolutions. Zero features and residuals give zero detail."""

    def __init__(self, sizes: Live, colors: int, preview: bool) -> None:
        super().__init__()
        sizes = replace(sizes, decoder=sizes.preview, gating=sizes.preview) if preview else sizes
        width, details = sizes.decoder, 3 * PATTERNS * colors + (0 if preview else FINE_CHANNELS)
        self.from_features, self.from_residual = conv(sizes.latent, width, 1), conv(SITES, width)
        self.blocks = nn.Sequential(*(GatedBlock(width) for _ in range(sizes.decoder_blocks)))
        self.hidden, self.hidden_bias = conv(width, sizes.gating, 1), conv(SITES, sizes.gating, 1, bias=True)
        self.detail = zero_init(conv(width, details, 1))
        self.detail_gates = zero_init(conv(sizes.gating, details, 1, bias=True))
        self.slopes = zero_init(conv(sizes.gating, SLOPES if preview else SLOPE_CHANNELS, 1, bias=True))

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """Maps the encoder's features, the residual of each site and the conditions to the detail and the slopes."""
        features = self.blocks(self.from_features(inputs[0]) + self.from_residual(inputs[1]))
        hidden = (self.hidden(features) + self.hidden_bias(inputs[2])).relu()
        detail, slopes = 0.2 * self.detail(features) * self.detail_gates(hidden).sigmoid(), 0.1 * self.slopes(hidden)
        return [detail.clamp(-MAX_DETAIL, MAX_DETAIL), slopes.clamp(-MAX_SLOPE, MAX_SLOPE)]


class Decoder(nn.Module):
    """Sees what the tiles leave unexplained in the raw sites, for one sensor.

    The `preview` head is a narrow one that gives only what `expand_half` takes.
    """

    def __init__(self, sizes: Live, sensor: Sensor, *, preview: bool = False) -> None:
        super().__init__()
        self.sample_sites, self.contrast = FixedConv(_make_sampling_kernel(sensor)), SiteContrast()
        self.tile_mean = FixedConv(np.full((SITES, SITES), 1 / SITES))
        self.trunk = DetailTrunk(sizes, color_count(sensor), preview)

    def forward(self, packed: Tensor, tiles: Tensor, features: Tensor) -> list[Tensor]:
        """Returns the `detail` and the `slopes` that `expand_half` and `expand_full` take.

        Args:
            packed: (N, 16, rows, columns) mosaics.
            tiles: (N, 3 * colours, rows, columns) planar Stokes values at scale 0.25.
            features: (N, latent, rows, columns), from the encoder.
        """
        padded = replicate_pad(tiles.contiguous(memory_format=torch.channels_last))
        residual, level = self.contrast(packed.relu(), self.sample_sites(padded))
        residual = residual.clamp(-MAX_RESIDUAL, MAX_RESIDUAL)
        conditions = level / (self.tile_mean(level) + DIM_LEVEL)
        return self.trunk(
            *(each.contiguous(memory_format=torch.channels_last) for each in (features, residual, conditions))
        )
