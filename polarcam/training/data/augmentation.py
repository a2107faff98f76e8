"""Flips and quarter turns that take the polarization, and any vectors, along with the pixels."""

from dataclasses import dataclass

import numpy as np

from polarcam.polarimetry.stokes import Floats


@dataclass(frozen=True)
class Symmetry:
    """One of the square's eight. The transposition comes first."""

    transposed: bool = False
    flipped_x: bool = False
    flipped_y: bool = False

    @classmethod
    def random(cls, random: np.random.Generator) -> "Symmetry":
        return cls(*(random.random(3) < 0.5).tolist())

    def pixels(self, image: np.ndarray, rows: int = 0) -> np.ndarray:
        """`rows` is the image's first spatial axis."""
        image = image.swapaxes(rows, rows + 1) if self.transposed else image
        return np.flip(image, (rows,) * self.flipped_y + (rows + 1,) * self.flipped_x)

    def stokes(self, stokes: Floats) -> Floats:
        """(..., H, W, colour, 3). A flip swaps 45 with 135 degrees, and a transposition 0 with 90."""
        moved = self.pixels(stokes, stokes.ndim - 4).copy()
        for part, negated in ((1, self.transposed), (2, self.flipped_x != self.flipped_y)):
            if negated:
                moved.reshape(-1)[part::3] *= -1
        return moved

    def normals(self, normals: Floats) -> Floats:
        """(H, W, 3), with y up."""
        x, y, z = np.moveaxis(self.pixels(normals), 2, 0)
        x, y = (-y, -x) if self.transposed else (x, y)
        return np.stack([-x if self.flipped_x else x, -y if self.flipped_y else y, z], axis=2)


def random_window(shape: tuple[int, ...], side: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a square crop. An image that is too small is continued by its mirror image."""

    def along(length: int) -> np.ndarray:
        if length >= side:
            return random.integers(length - side + 1) + np.arange(side)
        return np.pad(np.arange(length), (0, side - length), "symmetric")

    return along(shape[0])[:, None], along(shape[1])


def cropped_stokes(stokes: Floats, window: tuple[np.ndarray, np.ndarray]) -> Floats:
    """In a mirror image, 45 and 135 degrees change places."""
    crop, (down, across) = stokes[window], (np.where(np.gradient(each.ravel()) < 0, -1, 1) for each in window)
    crop[..., 2] *= np.outer(down, across)[..., None]
    return crop
