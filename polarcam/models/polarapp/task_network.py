"""The task network T: from a small copy of a frame to the maps that `polarimetry.estimates` applies at full size."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.engines.definition import Example
from polarcam.models.architectures import TaskUnet
from polarcam.models.graph import NetworkGraph
from polarcam.models.layers import (
    ResidualBlock,
    Trunk,
    constant,
    conv,
    downsample,
    stokes_planes,
    unit_vectors,
    upsample_bilinear,
    zero_init,
)
from polarcam.models.polarapp.cues import CUES, EDGE_CUES, LAYER_CUES, edge_cues, layer_cues, main_axis, pixel_cues
from polarcam.models.polarapp.unmixing import UNMIXING_INPUTS, Unmixer
from polarcam.polarimetry.estimates import TASKS
from polarcam.polarimetry.stokes import rotate_s1_s2

CORRECTION_CELL = 8  # pixels. Finer corrections could paint detail that was never measured.
GLASS_LOGITS = (0.5, 1.5)  # below the first a frame is left unchanged, and above the second it is fully unmixed


class ContextBlock(nn.Module):
    """A residual block that also sees the mean of the whole frame, which holds its light or its pane's tilt."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.first, self.second = conv(width, width, bias=True, dilation=dilation), zero_init(conv(width, width))
        self.context, self.relu = conv(width, width, 1), nn.ReLU()

    def forward(self, features: Tensor) -> Tensor:
        """Maps (N, width, H, W) features to the same shape."""
        context = self.context(features.relu().mean(dim=(2, 3), keepdim=True))
        change: Tensor = self.second(self.relu(self.first(features) + context))
        return features + change


class Unet(Trunk):
    """A U-Net with levels at 1/2, 1/4, 1/8 and 1/16 of the input's size. Its output starts at zero.

    Args:
        inputs: The number of input channels.
        widths: Of the four levels.
        outputs: The number of output channels, at the input's size.
    """

    def __init__(self, inputs: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(inputs, widths[0], 2, stride=2)
        self.descent = nn.ModuleList(ContextBlock(width) for width in widths[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.bottom = nn.Sequential(ContextBlock(widths[-1]), ContextBlock(widths[-1], dilation=2))
        self.ups = nn.ModuleList(conv(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.ascent = nn.ModuleList(ResidualBlock(width) for width in widths[:-1])
        self.head = zero_init(conv(widths[0], 4 * outputs, 1, bias=True))

    def run(self, *inputs: Tensor) -> Tensor:
        """Maps one (N, inputs, H, W) image to (N, outputs, H, W). H and W are multiples of 16."""
        features, skips = self.stem(inputs[0].contiguous(memory_format=torch.channels_last)), []
        for block, down in zip(self.descent, self.downs, strict=True):
            skips.append(block(features))
            features = down(skips[-1])
        features = self.bottom(features)
        for skip, up, block in reversed(list(zip(skips, self.ups, self.ascent, strict=True))):
            features = block(skip + upsample_bilinear(up(features), 2).to(skip.dtype))
        # Both tasks ignore the outputs' magnitude, so without this the features would grow until the sigmoids saturate.
        wide = features.to(torch.promote_types(features.dtype, torch.float32))
        features = (wide / (wide.square().mean(dim=1, keepdim=True) + 1e-3).sqrt()).to(features.dtype)
        return functional.pixel_shuffle(self.head(features), 2)


def _normal_maps(outputs: Tensor) -> Tensor:
    slope, upright, diffuse, steepening = outputs.split([2, 1, 1, 1], dim=1)
    rough = unit_vectors(torch.cat([slope, functional.softplus(upright + 1) + 0.02], dim=1))
    return torch.cat([rough, diffuse / (1 + diffuse * diffuse).sqrt(), functional.softplus(steepening)], dim=1)


class TaskNetwork(nn.Module):
    """T, for normals or for transmission."""

    def __init__(self, architecture: TaskUnet) -> None:
        super().__init__()
        self.task = architecture.task
        self.unmixer = Unmixer() if self.task == "transmission" else None
        sizes = (CUES + EDGE_CUES, UNMIXING_INPUTS) if self.unmixer else (CUES, len(TASKS[self.task].mirrored))
        self.unet = Unet(sizes[0], architecture.widths, sizes[1])
        self.refiner = None
        if self.unmixer and architecture.refiner_widths:
            self.refiner = Unet(CUES + EDGE_CUES + LAYER_CUES + 3 + UNMIXING_INPUTS, architecture.refiner_widths, 5)
            self.trust = nn.Parameter(torch.tensor([0.7]))  # in the first pass's opinion on glass
        elif architecture.refiner_widths:
            self.refiner = Unet(CUES + sizes[1] + 3, architecture.refiner_widths, sizes[1])

    @property
    def levels(self) -> list[tuple[nn.Module, int]]:
        """The three levels whose features are aligned with the demosaicker's, and their widths."""
        return [(block, block.first.in_channels) for block in self.unet.descent if isinstance(block, ContextBlock)]

    def forward(self, small: Tensor) -> Tensor:
        """Maps (N, H, W, 3, 3) Stokes values, with H and W from `working_shape`, to (N, maps, H, W).

        For normals, the maps are a rough normal, how diffuse the polarization is (-1 to 1), and how much DoLP steepens
        the normal. For transmission, they are the weights of S0, S1 and S2, and with a refiner also the logit that
        the frame was taken through glass.
        """
        if self.task == "transmission":
            return self._unmix(*stokes_planes(small).unbind(2))
        return self.rough_normals(small) if self.refiner is None else self._refined_normals(small)

    def rough_normals(self, small: Tensor) -> Tensor:
        """Returns the maps of the first U-Net alone, from Stokes values of its own size."""
        return _normal_maps(self.unet(pixel_cues(*stokes_planes(small).unbind(2))))

    def _refined_normals(self, small: Tensor) -> Tensor:
        assert self.refiner
        # The first U-Net must see whole objects, so it works at half the size.
        planes = [plane.contiguous() for plane in stokes_planes(small).unbind(2)]
        outputs = self.unet(pixel_cues(*map(downsample, planes))).contiguous()
        outputs = functional.interpolate(outputs, small.shape[1:3], mode="bilinear")
        maps = _normal_maps(outputs.detach())
        normals = torch.stack(list(TASKS["normals"].planes(small, maps.unbind(1))), dim=1)
        return _normal_maps(outputs + self.refiner(torch.cat([pixel_cues(*planes), maps, normals], dim=1)).contiguous())

    def _unmix(self, s0: Tensor, s1: Tensor, s2: Tensor) -> Tensor:
        assert self.unmixer
        # A pane may lean any way, so the networks see every frame with its polarization turned to one direction.
        cos, sin = main_axis(s0, s1, s2)
        turned = s0, *rotate_s1_s2(s1, s2, cos, -sin)
        cues = torch.cat([pixel_cues(*turned), edge_cues(*turned)], dim=1)
        hints = self.unet(cues)
        weights, first_logits = self.unmixer(s0, s1, s2, hints)
        if not self.refiner:
            return weights

        # The refiner sees the two layers that these weights give, where a wrong weight shows as a ghost.
        w0, (w1, w2) = weights[:, :1], rotate_s1_s2(weights[:, 1:2], weights[:, 2:], cos, -sin)
        passed = (w0 * s0 + w1 * turned[1] + w2 * turned[2]).detach()
        first_pass = [layer_cues(passed, s0 - passed), torch.cat([4 * (w0 - 1), w1, w2], dim=1).detach(), hints.tanh()]
        changes, glass = self.refiner(torch.cat([cues, *first_pass], dim=1)).split([4, 1], dim=1)
        changes = functional.interpolate(functional.avg_pool2d(changes, CORRECTION_CELL), w0.shape[2:], mode="bilinear")
        gain, strength, along, across = (changes / 8).chunk(4, dim=1)
        w1, w2 = rotate_s1_s2(w1 * strength.exp() + along, w2 * strength.exp() + across / 2, cos, sin)
        glass = (glass + self.trust * first_logits).mean(dim=(2, 3), keepdim=True).expand_as(w0)
        return torch.cat([torch.cat([w0, w1, w2], dim=1) * (gain / 2).exp(), glass], dim=1)


def fade_unmixing(maps: Tensor, amount: Tensor) -> Tensor:
    """Blends the first three (N, maps, H, W) maps with the weights that change nothing, which an amount of 0 gives."""
    unchanged = constant([[[1]], [[0]], [[0]]], maps)
    return unchanged + amount * (maps[:, :3] - unchanged)


def apply_maps(task: str, stokes: Tensor, maps: Tensor) -> Tensor:
    """Returns the task's (N, H, W, 3) result from (N, H, W, 3, 3) Stokes values and (N, maps, ...) maps of any size."""
    if maps.shape[2:] != stokes.shape[1:3]:
        maps = functional.interpolate(maps, stokes.shape[1:3], mode="bilinear")
    return torch.stack(list(TASKS[task].planes(stokes, maps.contiguous().unbind(1))), dim=-1)


class Estimate(NetworkGraph[TaskNetwork]):
    """The mean of the frame's maps and its mirror image's, which is more accurate than either."""

    inputs = {"small": Example((1, 64, 96, 3, 3), (1, 2))}  # noqa: RUF012
    outputs = ("maps",)

    def forward(self, small: Tensor) -> tuple[Tensor, ...]:
        """Maps (1, H, W, 3, 3) Stokes values to the (1, maps, H, W) maps that `apply_maps` takes."""
        network, both = self.network, torch.cat([small, small.flip(2) * constant([1, 1, -1], small)])
        own, mirrored = network(both).chunk(2)
        finds_glass = bool(network.refiner) and network.task == "transmission"
        signs = TASKS[network.task].mirrored + (1,) * finds_glass
        maps = (own + constant(signs, small)[:, None, None] * mirrored.flip(3)) / 2
        if finds_glass:
            doubtful, certain = GLASS_LOGITS
            maps = fade_unmixing(maps, ((maps[:, 3:] - doubtful) / (certain - doubtful)).clamp(0, 1))
        return (maps,)
