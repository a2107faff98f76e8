"""The layer stacks that PolarVSR's modules are made of."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from polarcam.models.layers import PlainTrunk, ResidualBlock, conv, zero_init

LEAK = 0.1
SINE_COEFFICIENTS = 6.2831828, -41.341421, 81.596193, -76.580243, 41.206212, -12.272808  # of x, x^3 and so on


def sine(angles: Tensor) -> Tensor:
    """Returns the sine to within 1e-6, by a polynomial. OpenVINO takes ten times as long for its own."""
    turns = angles / math.tau
    turns = turns - turns.round()
    square = turns * turns
    total = square * SINE_COEFFICIENTS[-1]
    for coefficient in reversed(SINE_COEFFICIENTS[1:-1]):
        total = (total + coefficient) * square
    return (total + SINE_COEFFICIENTS[0]) * turns


def conv_relu(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """Returns a 3 x 3 convolution followed by a leaky ReLU."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.LeakyReLU(LEAK))


def residual_blocks(width: int, count: int) -> list[nn.Module]:
    """Returns `count` residual blocks of `width` channels."""
    return [ResidualBlock(width) for _ in range(count)]


def make_encoder(inputs: int, width: int, blocks: int) -> PlainTrunk:
    """Returns a convolution from `inputs` to `width` channels, followed by residual blocks."""
    return PlainTrunk(conv_relu(inputs, width), *residual_blocks(width, blocks))


def make_clif(inputs: int, width: int) -> PlainTrunk:
    """Returns Chen et al.'s convolutional local image function, without its normalization, which would show tiles."""
    return PlainTrunk(conv(inputs, width, bias=True), *residual_blocks(width, 2), conv(width, width, bias=True))


class Siren(nn.Module):
    """A per-pixel network of sines (Sitzmann et al., 2020). It stays in float32, because a sine magnifies rounding.

    Args:
        widths: Of the input, and of each hidden layer.
        outputs: The number of output channels.
        frequency: Multiplies each layer's result before its sine.
        starts_at_zero: Whether the untrained network gives zero.
    """

    def __init__(self, widths: Sequence[int], outputs: int, frequency: float, *, starts_at_zero: bool = True) -> None:
        super().__init__()
        self._frequency = frequency
        self.layers = nn.ModuleList()
        for inputs, width in pairwise(widths):
            layer, bound = conv(inputs, width, 1, bias=True), (6 / inputs) ** 0.5 / frequency
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, -bound, bound)
            self.layers.append(layer)
        self.output = conv(widths[-1], outputs, 1, bias=True)
        if starts_at_zero:
            zero_init(self.output)

    def forward(self, features: Tensor) -> Tensor:
        """Maps (N, widths[0], H, W) features to (N, outputs, H, W)."""
        features = features.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            features = sine(self._frequency * layer(features))
        output: Tensor = self.output(features)
        return output
