"""Layers that the networks share."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.polarimetry.mosaic import TILE


def conv(inputs: int, outputs: int, size: int = 3, *, bias: bool = False, dilation: int = 1) -> nn.Conv2d:
    """Returns a convolution that keeps the image size. It has no bias by default, so zero input gives zero output."""
    return nn.Conv2d(inputs, outputs, size, padding=size // 2 * dilation, dilation=dilation, bias=bias)


def zero_init(layer: nn.Conv2d) -> nn.Conv2d:
    """Sets the weights of a layer to zero and returns it, so that it adds nothing before training."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


@cache
def _on_device(values: bytes, shape: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(np.frombuffer(values, np.float32).reshape(shape), device=device)


def constant(values: Any, like: Tensor) -> Tensor:
    """Returns numbers as a tensor on the device of `like`. They are copied once, as a CUDA graph can hold no copy."""
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    array = np.asarray(values, np.float32)
    exporting = torch.onnx.is_in_onnx_export()  # a traced tensor must not be kept
    make = _on_device.__wrapped__ if exporting else _on_device
    made = make(array.tobytes(), array.shape, like.device)
    return made.to(like.dtype) if like.dtype in (torch.float16, torch.float64) else made


def replicate_pad(image: Tensor, by: int = 1) -> Tensor:
    """Repeats the edge pixels of an (N, C, H, W) image `by` times on each side."""
    if not torch.compiler.is_compiling():
        return functional.pad(image, (by, by, by, by), mode="replicate")
    # torch.compile misjudges the strides of that operator's gradient when the channels are last.
    for axis in (2, 3):
        image = torch.cat([*[image.narrow(axis, 0, 1)] * by, image, *[image.narrow(axis, -1, 1)] * by], dim=axis)
    return image


def blur(image: Tensor, passes: int = 1) -> Tensor:
    """Applies a [1, 2, 1] / 4 filter `passes` times along both axes of an (N, C, H, W) image."""
    channels, taps = int(image.shape[1]), [math.comb(2 * passes, tap) / 4**passes for tap in range(2 * passes + 1)]
    kernel = constant([[[[row * column for column in taps] for row in taps]]] * channels, image)
    return functional.conv2d(replicate_pad(image, passes), kernel, groups=channels)


def pack_kernel(filters: Tensor) -> Tensor:
    """Rearranges (outputs, 4 n, 4 n) filters on the mosaic as an n x n convolution on the grid of tiles."""
    return functional.pixel_unshuffle(filters[:, None], TILE)


def frame_mean(image: Tensor) -> Tensor:
    """Returns the (N, 1, 1, 1) mean of each (N, C, H, W) image."""
    return image.mean(dim=(1, 2, 3), keepdim=True)


def unit_vectors(image: Tensor) -> Tensor:
    """Scales each pixel of an (N, C, H, W) image to length 1, many times faster than `normalize` does on a CPU."""
    return image / (image.square().sum(dim=1, keepdim=True) + 1e-12).sqrt()


def downsample(image: Tensor) -> Tensor:
    """Returns the means of 2 x 2 pixels of an (N, C, H, W) image."""
    return functional.avg_pool2d(image, 2)


def blur_and_downsample(image: Tensor) -> Tensor:
    """Computes `downsample(blur(image))` in one convolution."""
    channels, taps = int(image.shape[1]), np.array([1, 3, 3, 1]) / 8
    kernel = constant([[np.outer(taps, taps)]] * channels, image)
    return functional.conv2d(replicate_pad(image), kernel, stride=2, groups=channels)


def gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the central differences of an (N, C, H, W) image along x and along y."""
    padded = replicate_pad(image)
    return (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2


def divergence_and_curl(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Computes PolarVSR's Eq. 11 for an (N, 2, H, W) flow (u, v): div = du/dx + dv/dy, curl = dv/dx - du/dy.

    As y points down, a positive curl turns clockwise on screen.
    """
    along_x, along_y = gradients(flow)
    return along_x[:, :1] + along_y[:, 1:], along_x[:, 1:] - along_y[:, :1]


def compress_range(offset: Tensor) -> Tensor:
    """Returns about the signed square root of each value, with a finite slope at zero."""
    return offset / (offset.abs() + 0.05).sqrt()


def upsample_bilinear(image: Tensor, factor: int) -> Tensor:
    """Enlarges an (N, C, H, W) image by a whole factor."""
    return functional.interpolate(image, scale_factor=factor, mode="bilinear")


def warp(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Samples `image` at each pixel plus its (x, y) `flow`, in pixels."""
    height, width = image.shape[-2:]
    x = torch.arange(width, dtype=flow.dtype, device=flow.device) + flow[:, 0]
    y = torch.arange(height, dtype=flow.dtype, device=flow.device)[:, None] + flow[:, 1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return functional.grid_sample(image, grid, mode=mode, padding_mode="border", align_corners=False)


def stokes_planes(stokes: Tensor) -> Tensor:
    """Rearranges (N, H, W, colour, 3) Stokes values as (N, colour, 3, H, W)."""
    return stokes.permute(0, 3, 4, 1, 2)


def pixel_centres(image: Tensor) -> Tensor:
    """Returns the (N, 2, H, W) coordinates of an image: x to the right and y upwards, each from -1 to 1."""
    ones = torch.ones_like(image[:, :1])
    x, y = (2 * (ones.cumsum(axis) - 0.5) / ones.sum(axis, keepdim=True) - 1 for axis in (3, 2))
    return torch.cat([x, -y], dim=1)


class ZeroSumConv(nn.Conv2d):
    """A 3 x 3 convolution whose output is zero wherever each input channel is uniform."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        """Maps (N, inputs, H, W) to (N, outputs, H, W)."""
        return functional.conv2d(replicate_pad(image), self.weight - self.weight.mean(dim=(2, 3), keepdim=True))


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions without biases. The second starts at zero, or training would kill the ReLUs."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.first, self.second = conv(width, width, dilation=dilation), zero_init(conv(width, width))
        self.relu = nn.ReLU()

    def forward(self, features: Tensor) -> Tensor:
        """Maps (N, width, H, W) features to the same shape."""
        change: Tensor = self.second(self.relu(self.first(features)))
        return features + change


class Trunk(nn.Module):
    """The part of a network that may run in 16 bits. It takes and gives float32."""

    mixed_precision = False
    """Training sets this, and keeps the weights in float32."""

    def forward(self, *inputs: Tensor) -> Any:
        """Calls `run` in the precision of the weights."""
        precision = next(self.parameters()).dtype
        wide = torch.promote_types(precision, torch.float32)
        with torch.autocast("cuda" if inputs[0].is_cuda else "cpu", torch.bfloat16, enabled=self.mixed_precision):
            outputs = self.run(*(tensor.to(precision) for tensor in inputs))
        return outputs.to(wide) if isinstance(outputs, Tensor) else [each.to(wide) for each in outputs]

    def run(self, *inputs: Tensor) -> Tensor | list[Tensor]:
        """Computes the outputs. Subclasses define this in place of `forward`."""
        raise NotImplementedError


class PlainTrunk(Trunk):
    """A `Trunk` that runs its layers in sequence."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def run(self, *inputs: Tensor) -> Tensor:
        """Applies the layers to the one (N, C, H, W) input."""
        output: Tensor = self.layers(inputs[0].contiguous(memory_format=torch.channels_last))
        return output
