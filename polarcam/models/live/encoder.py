"""The encode graph: one mosaic to Stokes values at the sensor's size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.core.smoothing import GATES, LEVELS
from polarcam.models.architectures import Live
from polarcam.models.layers import ResidualBlock, Trunk, ZeroSumConv, blur, conv, extend, silent
from polarcam.models.linear.filters import site_filters
from polarcam.models.live.smoothing import smoothed
from polarcam.polarimetry.mosaic import TILE, stokes_from_sites
from polarcam.polarimetry.stokes import COMPONENTS

SITES = TILE * TILE
PATTERNS = 4
STATES = 32
DARKEST_LEVEL = 0.01


class Context(nn.Module):
    """What the surroundings are like, whatever their contrast: how sharp, how noisy, how colours go together."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.responses = conv(inputs, width, 1)
        self.summary = nn.Sequential(conv(width + 1, width, 1, bias=True), nn.ReLU(), silent(conv(width, STATES, 1)))

    def forward(self, features: Tensor) -> Tensor:
        strengths = blur(self.responses(features).abs(), passes=3)
        level = strengths.mean(dim=1, keepdim=True) + 0.02
        summary: Tensor = self.summary(torch.cat([strengths / level - 1, level.log() / 2], dim=1))
        return summary


class EncoderTrunk(Trunk):
    """A two-level U-Net on the detail. The local state only multiplies, so no detail gives no output."""

    def __init__(self, widths: Live) -> None:
        super().__init__()
        width = widths.encoder
        self.polarization = nn.Sequential(conv(SITES + 2, STATES, 1, bias=True), nn.ReLU())
        self.gates = nn.ModuleList(silent(conv(STATES, width, 1, bias=True)) for _ in range(2))
        self.early = ResidualBlock(width)
        self.middle = nn.Sequential(*(ResidualBlock(width) for _ in range(widths.middle_blocks)))
        self.down = nn.Conv2d(width, widths.coarse, 2, stride=2, bias=False)
        self.coarse = ResidualBlock(widths.coarse)
        self.up = silent(conv(widths.coarse, 4 * width, 1))
        self.context = Context(widths.coarse, widths.context) if widths.context else None
        self.late = ResidualBlock(width)
        self.smoothing = silent(conv(STATES, LEVELS * GATES, 1, bias=True)) if widths.smoothing else None

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """The features, and the state's part of the smoothing's gates if there is one."""
        detail, relative_detail, state = inputs
        state = self.polarization(state)
        features = self.middle(self.early(detail * (1 + self.gates[0](state)) + relative_detail))
        coarse = self.coarse(self.down(features))
        features = features + functional.pixel_shuffle(self.up(coarse), 2)
        if self.context:
            state = state + functional.interpolate(self.context(coarse), scale_factor=2)
        features = self.late(features * (1 + self.gates[1](state)))
        return [features, self.smoothing(state)] if self.smoothing else [features]


class Head(nn.Module):
    """Turns a tile's features into its correction.

    At an edge, every Stokes component follows the same pattern over the tile's pixels, each by its own amount. So
    beside a part to add, there is a shading of the local Stokes values, and patterns with learned amounts.
    """

    def __init__(self, width: int, *, smoothing: bool) -> None:
        super().__init__()
        self.added = silent(conv(width, COMPONENTS * SITES, 1))
        self.shading = silent(conv(width, SITES, 1))
        self.patterns = conv(width, PATTERNS * SITES, 1)
        self.amounts = silent(conv(width, PATTERNS * COMPONENTS, 1, bias=True))
        self.smoothing = silent(conv(width, LEVELS * GATES, 1)) if smoothing else None

    def forward(self, local: Tensor, base: Tensor, features: Tensor, gates: Tensor | None = None) -> Tensor:
        """`local` holds each tile's Stokes values and level, and `base` its pixels' components."""
        count, _, rows, columns = features.shape

        def per_tile(values: Tensor, *sizes: int) -> Tensor:
            return values.permute(0, 2, 3, 1).reshape(count, rows, columns, *sizes)

        shape = features / (features.square().mean(dim=1, keepdim=True) + 1e-3).sqrt()  # whatever its contrast
        amounts = per_tile(self.amounts(shape), PATTERNS, 1, COMPONENTS)
        patterns = per_tile(self.patterns(features), PATTERNS, SITES, 1)
        added = per_tile(self.added(features), COMPONENTS, SITES).transpose(3, 4)
        for index in range(PATTERNS):
            added = added + patterns[:, :, :, index] * amounts[:, :, :, index]
        stokes, level = per_tile(local, 1, COMPONENTS + 1).split(COMPONENTS, dim=4)
        tiles = per_tile(base, SITES, COMPONENTS) + added * level + per_tile(self.shading(features), SITES, 1) * stokes
        lines = tiles.reshape(count, rows, columns, TILE, TILE * COMPONENTS).transpose(2, 3)
        stokes = lines.reshape(count, rows * TILE, columns * TILE, 3, 3)
        return smoothed(stokes, gates + self.smoothing(shape)) if self.smoothing else stokes


def packed_kernel(filters: Tensor) -> Tensor:
    """(outputs, 12, 12) filters on the mosaic as a 3 x 3 convolution on the packed grid."""
    return functional.pixel_unshuffle(filters[:, None], TILE)


class Guide(nn.Module):
    """What motion is read from: luma at half size, and mean S1 and S2 at a quarter. Has no weights."""

    kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        grey = torch.tensor(site_filters("color")).unflatten(2, (3, 3)).mean(dim=2) / 2
        luma = grey[:, :, 0].unflatten(0, (2, 2)).unflatten(2, (2, 2)).mean(dim=(1, 3)).flatten(0, 1)
        filters = torch.cat([luma, grey[:, :, 1:].mean(dim=(0, 1))])
        self.register_buffer("kernel", packed_kernel(filters))

    def forward(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        guide = functional.conv2d(extend(packed), self.kernel)
        # The root makes shot noise equal at all levels.
        return functional.pixel_shuffle((guide[:, :4].relu() + 1e-3).sqrt(), 2), guide[:, 4:]


class Encoder(nn.Module):
    base_kernel: Tensor
    exact_kernel: Tensor

    def __init__(self, widths: Live) -> None:
        super().__init__()
        width = widths.encoder
        base = packed_kernel(torch.tensor(site_filters("color")).flatten(0, 2))
        self.register_buffer("base_kernel", base)  # saved, so that a trained model outlives a change of the filters
        exact = torch.tensor(stokes_from_sites("color"), dtype=torch.float32)[..., None, None]
        self.register_buffer("exact_kernel", exact, persistent=False)
        self.detail = ZeroSumConv(SITES, width)
        self.relative_detail = silent(ZeroSumConv(SITES, width))
        self.trunk = EncoderTrunk(widths)
        self.head = Head(width, smoothing=widths.smoothing)

    @property
    def levels(self) -> list[tuple[nn.Module, int]]:
        """The three levels whose features PolarAPP aligns with a task's, and their widths."""
        return [(block, block.first.in_channels) for block in (self.trunk.late, self.trunk.early, self.trunk.coarse)]

    def parts(self, packed: Tensor) -> tuple[Tensor, ...]:
        """The head's inputs."""
        packed = packed.contiguous(memory_format=torch.channels_last)
        sites = blur(packed)
        level = sites.mean(dim=1, keepdim=True).relu() + DARKEST_LEVEL
        contrast = blur((packed - sites).square().mean(dim=1, keepdim=True) / level.square())
        state = torch.cat([sites / level - 1, level.log() / 2 + 1, (contrast + 1e-5).log() / 4 + 1.5], dim=1)
        # In the logarithm, shading looks alike at every site, whatever the colour and polarization.
        relative_detail = self.relative_detail(4 * (packed.relu() + 2 * DARKEST_LEVEL).log())
        learned = self.trunk(self.detail(packed) * (4 / level), relative_detail, state)
        local = torch.cat([functional.conv2d(sites, self.exact_kernel), level], dim=1) / 16
        return local, functional.conv2d(extend(packed), self.base_kernel), *learned

    def forward(self, packed: Tensor) -> Tensor:
        """(N, 16, H / 4, W / 4) packed mosaics, with H and W multiples of 8, to (N, H, W, 3, 3)."""
        stokes: Tensor = self.head(*self.parts(packed))
        return stokes
