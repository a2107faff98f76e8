"""The network cut into the graphs that runtimes run."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from polarcam.engines.definition import Example
from polarcam.models.graph import NetworkGraph
from polarcam.models.layers import constant, upsample_bilinear
from polarcam.models.live.constants import FINE_CHANNELS, PATTERNS, SLOPE_CHANNELS
from polarcam.models.live.decoder import Decoder
from polarcam.models.live.encoder import Encoder
from polarcam.models.live.expansion import expand_full, expand_half, to_interleaved, to_planar
from polarcam.models.live.network import LiveNetwork
from polarcam.models.live.smoothing import GATES, constrain_means, smooth
from polarcam.models.motion import refinement
from polarcam.models.upsampling.graphs import UPSAMPLER_OUTPUTS
from polarcam.polarimetry.mosaic import TILE

EXAMPLE_ROWS, EXAMPLE_COLUMNS = 16, 18  # of tiles, in the examples
MOSAIC = Example((1, 1, TILE * EXAMPLE_ROWS, TILE * EXAMPLE_COLUMNS), (2, 3))
DECODED = {
    "detail": Example((1, EXAMPLE_ROWS, EXAMPLE_COLUMNS, 9 * PATTERNS + FINE_CHANNELS), (1, 2, 3)),
    "slopes": Example((1, EXAMPLE_ROWS, EXAMPLE_COLUMNS, SLOPE_CHANNELS), (1, 2, 3)),
}


def _pack(mosaic: Tensor) -> Tensor:
    """The same as `pixel_unshuffle`, but a convolution writes the memory layout that the next ones read."""
    return functional.conv2d(mosaic, constant(np.eye(TILE * TILE).reshape(-1, 1, TILE, TILE), mosaic), stride=TILE)


class Encode(NetworkGraph[Encoder]):
    """A colour mosaic to the fields of an `Encoding`. `features` has its channels last."""

    inputs = {"mosaic": MOSAIC}  # noqa: RUF012
    outputs = ("estimate", "gates", "means", "features")
    part = "encoder"

    def __init__(self, network: LiveNetwork) -> None:
        super().__init__(getattr(network, self.part))

    def forward(self, mosaic: Tensor) -> tuple[Tensor, ...]:
        """Runs the encoder."""
        *planes, features = self.network.encode(_pack(mosaic))
        return *planes, features.permute(0, 2, 3, 1)

    def sample_inputs(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Returns a smooth texture. No lens gives white noise of full contrast, and 16 bits round it far more."""
        coarse = torch.from_numpy(random.random((1, 1, EXAMPLE_ROWS, EXAMPLE_COLUMNS), np.float32))
        return {"mosaic": (0.1 + 0.8 * upsample_bilinear(coarse, TILE)).numpy()}


class EncodeMono(Encode):
    """The same for the mono sensor."""

    part = "mono_encoder"


class Smooth(NetworkGraph[LiveNetwork]):
    """An encoding to Stokes values at scale 0.25, with true area means."""

    inputs = {  # noqa: RUF012
        "estimate": Example((1, 9, EXAMPLE_ROWS, EXAMPLE_COLUMNS), (2, 3)),
        "gates": Example((1, GATES, EXAMPLE_ROWS, EXAMPLE_COLUMNS), (2, 3)),
        "means": Example((1, 9, EXAMPLE_ROWS, EXAMPLE_COLUMNS), (2, 3)),
    }
    outputs = ("stokes",)

    def forward(self, estimate: Tensor, gates: Tensor, means: Tensor) -> tuple[Tensor, ...]:
        """Smooths the estimate, and corrects its area means."""
        return (to_interleaved(constrain_means(smooth(estimate, gates), means)),)


class SmoothMono(Smooth):
    """The same for the mono sensor."""

    inputs = Smooth.inputs | {
        "estimate": Example((1, 3, EXAMPLE_ROWS, EXAMPLE_COLUMNS), (2, 3)),
        "means": Example((1, 3, EXAMPLE_ROWS, EXAMPLE_COLUMNS), (2, 3)),
    }


class Decode(NetworkGraph[Decoder]):
    """A colour mosaic, its tiles and the encoder's features to the detail and the slopes. Channels come last."""

    outputs = ("detail", "slopes")
    part, head = "encoder", "decoder"

    def __init__(self, network: LiveNetwork) -> None:
        encoder: Encoder = getattr(network, self.part)
        super().__init__(getattr(encoder, self.head))
        self.inputs = {
            "mosaic": MOSAIC,
            "tiles": Example((1, EXAMPLE_ROWS, EXAMPLE_COLUMNS, encoder.colors, 3), (1, 2)),
            "features": Example((1, EXAMPLE_ROWS, EXAMPLE_COLUMNS, encoder.trunk.latent.out_channels), (1, 2)),
        }

    def forward(self, mosaic: Tensor, tiles: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        """Runs the decoder."""
        decoded = self.network(_pack(mosaic), to_planar(tiles), features.permute(0, 3, 1, 2))
        return tuple(each.permute(0, 2, 3, 1) for each in decoded)

    def sample_inputs(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Returns weakly polarized tiles of about the mosaic's brightness."""
        inputs = super().sample_inputs(random)
        tiles = 0.1 * inputs["tiles"] + np.array([1, 0, 0], np.float32)
        return inputs | {"mosaic": 0.4 + 0.2 * inputs["mosaic"], "tiles": tiles}


class DecodeMono(Decode):
    """The same for the mono sensor."""

    part = "mono_encoder"


class Preview(Decode):
    """The same with the preview head, whose outputs serve only `ExpandHalf`."""

    head = "preview"


class PreviewMono(DecodeMono):
    """The same for the mono sensor."""

    head = "preview"


class ExpandHalf(NetworkGraph[LiveNetwork]):
    """Stokes values at scale 0.25 to those at 0.5, for either sensor."""

    inputs = {"coarse": Example((1, EXAMPLE_ROWS, EXAMPLE_COLUMNS, 3, 3), (1, 2, 3)), **DECODED}  # noqa: RUF012
    outputs = ("stokes",)
    expand = staticmethod(expand_half)

    def forward(self, coarse: Tensor, detail: Tensor, slopes: Tensor) -> tuple[Tensor, ...]:
        """Doubles the size."""
        fine = self.expand(to_planar(coarse), detail.permute(0, 3, 1, 2), slopes.permute(0, 3, 1, 2))
        return (to_interleaved(fine),)


class ExpandFull(ExpandHalf):
    """Stokes values at scale 0.5 to those at 1, for either sensor."""

    inputs = {"coarse": Example((1, 2 * EXAMPLE_ROWS, 2 * EXAMPLE_COLUMNS, 3, 3), (1, 2, 3)), **DECODED}  # noqa: RUF012
    expand = staticmethod(expand_full)


class Motion(refinement.MotionGraph):
    """Refines the optical flow between two frames, and shares each block between them."""

    def __init__(self, network: LiveNetwork) -> None:
        super().__init__(network.motion)


class Upsample(NetworkGraph[LiveNetwork]):
    """The shading that cubic interpolation misses above scale 1, for either sensor."""

    inputs = {  # noqa: RUF012
        "stokes": Example((1, 2 * EXAMPLE_ROWS, 40, 3, 3), (1, 2, 3)),
        "x": Example((60,), (0,)),
        "y": Example((44,), (0,)),
        "pixel_size": Example((1,)),
    }
    outputs = UPSAMPLER_OUTPUTS

    def forward(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> tuple[Tensor, ...]:
        """Runs the upsampler."""
        return self.network.upsampler(stokes, x, y, pixel_size)
