"""Random triangle meshes to render: assemblies of blobs, boxes, vases, cloth and limbs, with surface relief.

Every part is a grid of points, (rows, columns, 3), whose normals come from finite differences. The world's y is up.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.polarimetry.stokes import Floats
from polarcam.training.data.textures import Textures, log_uniform

RELIEF_SIDE = 64


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with smooth shading.

    Attributes:
        positions: (vertices, 3).
        normals: (vertices, 3) unit vectors.
        faces: (triangles, 3) vertex indices, counter-clockwise from outside.
    """

    positions: Floats
    normals: Floats
    faces: NDArray[np.uint32]


def normalize(vectors: Floats) -> Floats:
    """Scales (..., 3) vectors to unit length."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-24)[..., None]


def rotation(x: float, y: float, z: float) -> Floats:
    """Returns the 3 x 3 matrix of a rotation vector in radians."""
    return np.asarray(cv2.Rodrigues(np.array([x, y, z], float))[0])


def _grid_normals(grid: Floats) -> Floats:
    return normalize(np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1)))


def triangulate(grids: list[Floats]) -> Mesh:
    """Joins (rows, columns, 3) grids of points into one mesh."""
    faces, start = [], 0
    for grid in grids:
        rows, columns = grid.shape[:2]
        index = start + np.arange(rows * columns).reshape(rows, columns)
        a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
        faces.append(np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3))
        start += rows * columns
    positions, normals = (
        np.concatenate([each.reshape(-1, 3) for each in parts], dtype=np.float32)
        for parts in (grids, map(_grid_normals, grids))
    )
    return Mesh(positions, normals, np.concatenate(faces).astype(np.uint32))


def _outline(angles: Floats, squareness: float) -> tuple[Floats, Floats]:
    """Points of a superellipse, which is a circle at a squareness of 2 and tends to a square above that."""
    cos, sin = np.cos(angles), np.sin(angles)
    radius = (np.abs(cos) ** squareness + np.abs(sin) ** squareness) ** (-1 / squareness)
    return radius * cos, radius * sin


class ShapeGenerator:
    """Draws random objects.

    Args:
        textures: The source of surface relief.
        random: The source of all other choices.
    """

    def __init__(self, textures: Textures, random: np.random.Generator) -> None:
        self._textures, self._random = textures, random

    def _wave(self, along: Floats, highest: float) -> Floats:
        """A smooth random function with a spread near 1."""
        frequencies, phases = self._random.uniform(0.5, highest, (3, 1)), self._random.uniform(0, 7, (3, 1))
        return np.sin(frequencies * along + phases).sum(axis=0) / 1.2

    def add_relief(self, grid: Floats, steepness: float) -> Floats:
        """Displaces a grid along its normals by lumps, folds, grain or embossed patterns of about this slope."""
        random, textures, height = self._random, self._textures, np.zeros(grid.shape[:2])
        spacing = max(float(np.median(np.linalg.norm(np.diff(grid[::2], axis=axis), axis=2))) for axis in (0, 1)) / 1.5
        kinds = (textures.rough, (3, 9), 0.6), (textures.rough, (0.5, 1.6), 0.7), (textures.pattern, (0.6, 1.5), 0.3)
        for draw, blurs, chance in kinds:
            if random.random() < chance:
                field = cv2.GaussianBlur(draw((RELIEF_SIDE, RELIEF_SIDE)), (0, 0), log_uniform(random, *blurs))
                field = field - field.mean()
                field = np.abs(field) * (1 if random.random() < 0.7 else -1) if random.random() < 0.45 else field
                slope = np.hypot(*np.gradient(field)).mean() + 0.02 * field.std() + 1e-6
                field = ((field - field.mean()) * steepness * random.uniform(0.4, 1.2) / slope).astype(np.float32)
                # Projected from two sides, the field has no seam and does not crowd together at a solid's poles.
                places = (grid @ rotation(*random.normal(0, 2, 3)) / spacing + RELIEF_SIDE / 2).astype(np.float32)
                for axes in ([0, 1], [2, 0]):
                    at = np.ascontiguousarray(places[..., axes])
                    height += cv2.remap(field, at[..., 0], at[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        deepest = min(6 * spacing, float(np.ptp(grid, axis=(0, 1)).mean()) / 10)  # or small parts turn inside out
        return grid + _grid_normals(grid) * (deepest * np.tanh(height * spacing / deepest))[..., None]

    def _solid(self, count: int, *, manufactured: bool) -> Floats:
        """A solid around the y axis, within about the unit cube: a blob, box, cylinder, cone, vase or bowl."""
        random = self._random
        upright, around = (
            log_uniform(random, 4, 40)
            if random.random() < (0.6 if manufactured else 0.15)
            else random.uniform(1.7, 2.6)
            for _ in range(2)
        )
        radius, height = _outline(np.linspace(-1.565, 1.565, count), upright)
        if random.random() < 0.5:
            radius = radius * np.exp(random.uniform(0, 0.3) * self._wave(height, 6) + random.normal(0, 0.25) * height)
        if manufactured and random.random() < 0.25:  # hollow
            hollow = 1 / (1 + (radius / radius[3 * count // 4] / 0.8) ** log_uniform(random, 3, 16))
            height = height - random.uniform(0.3, 1.5) * hollow * height.clip(0)
        x, z = _outline(np.linspace(0, 2 * np.pi, count * 3 // 2), around)
        return np.stack(np.broadcast_arrays(np.outer(radius, x), height[:, None], np.outer(radius, z)), axis=2)

    def _limb(self, length: float, thickness: float) -> Floats:
        """A bent tube or strap that starts at the origin, along y: an arm, horn, handle or ring."""
        random, along = self._random, np.linspace(0, 1, 48)
        bend = random.normal(0, 2.2) * along + random.uniform(0, 0.4) * self._wave(along, 8)
        heading, outward = (np.stack([np.sin(each), np.cos(each), 0 * bend], 1) for each in (bend, bend + np.pi / 2))
        radius = thickness * np.exp(random.uniform(0, 0.25) * self._wave(along, 16) - random.uniform(0, 1) * along)
        radius = np.minimum(radius, 0.8 * length / (np.abs(np.gradient(bend, along)).max() + 1e-6))  # or it folds over
        radius *= np.sqrt(np.minimum(1, 12 * np.minimum(along, 1 - along)) + 1e-4)
        x, z = _outline(np.linspace(0, 2 * np.pi, 24), 2 if random.random() < 0.7 else 6)
        section = outward[:, None] * x[:, None] * min(1, log_uniform(random, 0.2, 3)) + np.outer(z, [0, 0, 1])
        return (heading.cumsum(axis=0) * length / len(along))[:, None] + radius[:, None, None] * section

    def _deform(self, grid: Floats, amount: float) -> Floats:
        random = self._random
        waves = np.sin(grid @ random.normal(0, 1.3, (3, 4)) + random.uniform(0, 7, 4))
        return grid + waves @ random.normal(0, amount, (4, 3))

    def make_object(self, detail: float = 1) -> list[Floats]:
        """Returns the grids of one object, largest first, centred on the origin and reaching about 1 from it.

        Args:
            detail: Scales the number of points along each side of a grid.
        """
        random = self._random
        manufactured = random.random() < 0.4
        steepness = log_uniform(random, 0.02, 0.25) if manufactured else log_uniform(random, 0.1, 0.8)
        count = int(log_uniform(random, 1, 10 if manufactured else 30))
        grids: list[Floats] = []

        def attachment() -> Floats:
            points = grids[int(len(grids) * random.random() ** 2)].reshape(-1, 3)
            return points[random.integers(len(points))]

        for index in range(count):
            size = log_uniform(random, 0.12, 0.75) if index else 1
            grid = self._solid(int(detail * (18 + 90 * size)), manufactured=manufactured)
            if not index and count > 3 and random.random() < 0.4:  # a slim body, which hides few of its parts
                grid = grid * [log_uniform(random, 0.25, 0.7), 1.4, log_uniform(random, 0.25, 0.7)]
            grid = self._deform(grid, log_uniform(random, 0.002, 0.08) if manufactured else random.uniform(0.02, 0.14))
            grid = grid * size * np.exp(random.normal(0, 0.35, 3)).clip(0.25, 1.7)
            flattening = np.ones(3)  # applied after the relief, which would turn a thin part inside out
            if index and random.random() < 0.2:  # a plate, fin or lid
                flattening[random.integers(3)] *= log_uniform(random, 0.06, 0.3)
            is_upright = random.random() < (0.7 if manufactured else 0.3)
            pose = rotation(0, random.uniform(0, 7), 0) if is_upright else rotation(*random.normal(0, 2, 3))
            grids.append((self.add_relief(grid, steepness) * flattening) @ pose.T + (attachment() if index else 0))
        for _ in range(random.choice([0, 0, 1, 2, 4, 6])):
            start, limb = attachment(), self._limb(random.uniform(0.8, 2.6), log_uniform(random, 0.05, 0.4))
            outward = normalize(normalize(start) + random.normal(0, 0.5, 3))
            across = normalize(np.cross(outward, random.normal(size=3)))
            pose = np.stack([across, outward, np.cross(across, outward)])
            grids.append(limb @ pose + 0.85 * start)
        points = np.concatenate([grid[::3, ::3].reshape(-1, 3) for grid in grids])
        low, high = points.min(axis=0), points.max(axis=0)
        return [(grid - (low + high) / 2) * 2 / (high - low).max() for grid in grids]

    def make_stand(self, radius: float) -> Floats:
        """Returns a flat disc or plinth, whose top is in the plane y = 0."""
        grid = self._solid(48, manufactured=True)
        grid = grid * [radius, radius * log_uniform(self._random, 0.03, 0.25), radius]
        return (grid - [0, grid[..., 1].max(), 0]) @ rotation(0, self._random.uniform(0, 7), 0).T

    def make_sheet(self, half_side: float) -> Floats:
        """Returns a square in the plane y = 0 that faces up. Some are rough or folded, like ground or cloth."""
        random = self._random
        is_flat = random.random() < 0.6
        axis = half_side * np.sinh(np.linspace(-2, 2, 24 if is_flat else 96)) / np.sinh(2)  # finest in the middle
        grid = np.stack(np.broadcast_arrays(axis, 0, axis[:, None]), axis=2)
        return grid if is_flat else self.add_relief(grid, log_uniform(random, 0.02, 0.35))
