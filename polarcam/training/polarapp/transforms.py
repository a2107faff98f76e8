"""Shifts, turns, flips and zooms of square pictures that take the polarization and the normals along."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from polarcam.models.layers import unit_vectors
from polarcam.polarimetry.stokes import rotate_s1_s2


@dataclass(frozen=True)
class Similarity:
    """One transform for each picture of a batch. Every attribute is (N,).

    Attributes:
        x: Where the result's centre lies in the source, from -1 at the left to 1.
        y: The same, from -1 at the top.
        turn: Counter-clockwise, in radians.
        mirror: -1 to swap left and right before turning, or else 1.
        extent: The result's side as a share of the source's.
    """

    x: Tensor
    y: Tensor
    turn: Tensor
    mirror: Tensor
    extent: Tensor

    def grid(self, side: int) -> Tensor:
        """Returns the (N, side, side, 2) place in the source of each of the result's pixels."""
        axis = (2 * torch.arange(side, device=self.x.device) + 1) / side - 1
        x, y, turn, mirror, extent = (each[:, None, None] for each in vars(self).values())
        cos, sin, down = extent * turn.cos(), extent * turn.sin(), axis[:, None]
        return torch.stack([x + mirror * (cos * axis - sin * down), y + sin * axis + cos * down], dim=3)

    def pixels(self, image: Tensor, side: int, mode: str = "bilinear") -> Tensor:
        """Resamples an (N, channels, H, W) image whose values have no direction."""
        return functional.grid_sample(image, self.grid(side).to(image.dtype), mode, "reflection", False)

    def _turn_vectors(self, x: Tensor, y: Tensor, multiple: int) -> tuple[Tensor, Tensor]:
        angle = multiple * self.turn[:, None, None, None]
        return rotate_s1_s2(x, y, angle.cos(), angle.sin())

    def stokes(self, stokes: Tensor, side: int, mode: str = "bilinear") -> Tensor:
        """Transforms (N, colour, 3, H, W) Stokes values."""
        s0, s1, s2 = self.pixels(stokes.flatten(1, 2), side, mode).unflatten(1, (-1, 3)).unbind(2)
        return torch.stack([s0, *self._turn_vectors(s1, self.mirror[:, None, None, None] * s2, 2)], dim=2)

    def normals(self, normals: Tensor, side: int) -> Tensor:
        """Transforms (N, 3, H, W) normals, whose y is up, and restores their length."""
        x, y, z = self.pixels(normals, side).chunk(3, dim=1)
        turned = self._turn_vectors(self.mirror[:, None, None, None] * x, y, 1)
        return unit_vectors(torch.cat([*turned, z], dim=1))

    def inside(self, side: int, rim: float = 0) -> Tensor:
        """Returns the (N, 1, side, side) mask of pixels that come from over `rim` within the source, of side 2."""
        return (self.grid(side).abs().amax(dim=3) < 1 - rim)[:, None].float()
