"""What `live`'s encoder and decoder share."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.layers import conv, zero_init
from polarcam.polarimetry.mosaic import TILE

SITES = TILE * TILE
CONTRAST_GAIN = 5  # brings usual contrasts near 1
LEVEL_SHARE, LEVEL_OFFSET = 0.1, 0.002  # keep a crossed polarizer and a black tile from dividing by zero


class GatedBlock(nn.Module):
    """A residual block that also scales its input, so that it can select between directions at an edge.

    Its two 2 x 2 convolutions see 3 x 3 tiles for under half the cost of two 3 x 3 ones. Zero input gives zero output.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.relu = nn.Conv2d(width, width, 2, padding=1, bias=False), nn.ReLU()
        self.second, self.gate = zero_init(nn.Conv2d(width, width, 2, bias=False)), conv(width, width, 1, bias=True)

    def forward(self, features: Tensor) -> Tensor:
        """Maps (N, width, rows, columns) features to the same shape."""
        change: Tensor = self.second(self.relu(self.first(features)))
        # Not addcmul: its ONNX form is float32, with which the trunk takes 50% longer.
        return torch.add(change, features * self.gate(change).sigmoid(), alpha=2)


class FixedConv(nn.Module):
    """A convolution that is not trained, from an (outputs, inputs) matrix or an (outputs, inputs, n, n) kernel."""

    kernel: Tensor

    def __init__(self, kernel: ArrayLike | Tensor) -> None:
        super().__init__()
        weights = torch.as_tensor(kernel, dtype=torch.float32)
        self.register_buffer("kernel", weights[..., None, None] if weights.dim() == 2 else weights, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """Convolves an (N, inputs, rows, columns) image, without padding."""
        return functional.conv2d(image, self.kernel)


class SiteContrast(nn.Module):
    """Compares each site with a smooth estimate of it. Shading then looks alike at all colours and polarizers."""

    def __init__(self) -> None:
        super().__init__()
        self.add_tile_mean = FixedConv(np.eye(SITES) + LEVEL_SHARE / SITES)

    def forward(self, packed: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scaled relative difference, and the positive level that it is relative to.

        Args:
            packed: (N, 16, rows, columns) mosaics, with a channel for each site of the tile.
            expected: What each site would read without fine detail, in the same shape.
        """
        level = self.add_tile_mean(expected).relu() + LEVEL_OFFSET
        return CONTRAST_GAIN * (packed - expected) / level, level


def reorder_planar(values: np.ndarray) -> np.ndarray:
    """Reorders an array's first axis from (colour, component) to (component, colour)."""
    return values.reshape(-1, 3, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)
