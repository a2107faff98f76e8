"""The encode graph: one mosaic to Stokes values at the sensor's size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.core.mosaic import TILE, stokes_from_sites
from polarcam.core.site_filters import site_filters
from polarcam.models.layers import ResidualBlock, Trunk, ZeroSumConv, blur, conv, extend, silent

SITES = TILE * TILE
COMPONENTS = 9  # three colours of S0, S1 and S2
DARKEST_LEVEL = 0.01


class EncoderTrunk(Trunk):
    """A two-level U-Net on the detail. The local state only multiplies, so no detail gives no output."""

    def __init__(self, width: int, coarse_width: int) -> None:
        super().__init__()
        self.polarization = nn.Sequential(conv(SITES + 1, 32, 1, bias=True), nn.ReLU())
        self.gates = nn.ModuleList(silent(conv(32, width, 1, bias=True)) for _ in range(2))
        self.early = ResidualBlock(width)
        self.down = nn.Conv2d(width, coarse_width, 2, stride=2, bias=False)
        self.coarse = ResidualBlock(coarse_width)
        self.up = conv(coarse_width, width, 1)
        self.late = ResidualBlock(width)
        self.tail = silent(conv(width, SITES * (COMPONENTS + 1), 1))

    def run(self, *inputs: Tensor) -> Tensor:
        detail, state = inputs
        polarization = self.polarization(state)
        features = self.early(detail * (1 + self.gates[0](polarization)))
        coarse = self.up(self.coarse(self.down(features)))
        features = features + functional.interpolate(coarse, scale_factor=2)
        correction: Tensor = self.tail(self.late(features * (1 + self.gates[1](polarization))))
        return correction


def _packed_kernel(filters: Tensor) -> Tensor:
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
        self.register_buffer("kernel", _packed_kernel(filters), persistent=False)

    def forward(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        guide = functional.conv2d(extend(packed), self.kernel)
        # The root makes shot noise equal at all levels.
        return functional.pixel_shuffle((guide[:, :4].relu() + 1e-3).sqrt(), 2), guide[:, 4:]


class Encoder(nn.Module):
    base_kernel: Tensor
    exact_kernel: Tensor

    def __init__(self, width: int, coarse_width: int) -> None:
        super().__init__()
        base = _packed_kernel(torch.tensor(site_filters("color")).flatten(0, 2))
        self.register_buffer("base_kernel", base, persistent=False)
        exact = torch.tensor(stokes_from_sites("color"), dtype=torch.float32)[..., None, None]
        self.register_buffer("exact_kernel", exact, persistent=False)
        self.detail = ZeroSumConv(SITES, width)
        self.trunk = EncoderTrunk(width, coarse_width)

    def parts(self, packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per tile, channels last: the base estimate, the correction, and the local Stokes values and level."""
        packed = packed.contiguous(memory_format=torch.channels_last)
        sites = blur(packed)
        level = sites.mean(dim=1, keepdim=True).relu() + DARKEST_LEVEL
        state = torch.cat([sites / level - 1, level.log() / 2 + 1], dim=1)
        correction = self.trunk(self.detail(packed) * (4 / level), state)
        base = functional.conv2d(extend(packed), self.base_kernel)
        local = torch.cat([functional.conv2d(sites, self.exact_kernel), level], dim=1) / 16
        return base.permute(0, 2, 3, 1), correction.permute(0, 2, 3, 1), local.permute(0, 2, 3, 1)

    def forward(self, packed: Tensor) -> Tensor:
        """(N, 16, H / 4, W / 4) packed mosaics, with H and W multiples of 8, to (N, H, W, 3, 3)."""
        return assemble(*self.parts(packed))


def assemble(base: Tensor, correction: Tensor, local: Tensor) -> Tensor:
    """Shading scales all nine components alike, so each pixel has one correction for that and nine to add."""
    count, rows, columns = base.shape[:3]
    added = base + correction[..., SITES:] * local[..., COMPONENTS:]
    shaded = correction[..., :SITES, None] * local[..., None, :COMPONENTS]
    tiles = added + shaded.reshape(count, rows, columns, SITES * COMPONENTS)
    lines = tiles.reshape(count, rows, columns, TILE, TILE * COMPONENTS).transpose(2, 3)
    return lines.reshape(count, rows * TILE, columns * TILE, 3, 3)
