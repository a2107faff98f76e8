"""Renders labelled scenes with Mitsuba 3's polarized path tracer: Stokes values and true normals.

The camera is on the z axis, with x to the right and y up, so normals come out in the frame that polarcam uses.
"""

import os
from functools import reduce
from pathlib import Path
from typing import Any
from zlib import crc32

import cv2
import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed
from tqdm import tqdm

from polarcam.extras import requires_extra
from polarcam.polarimetry.stokes import Floats
from polarcam.training.data.meshes import Mesh, ShapeGenerator, normalize, rotation, triangulate
from polarcam.training.data.textures import Textures, log_uniform

SCENE_SIDE = 192
SAMPLES_PER_PIXEL = 25
SCENES_PER_FILE = 25
TEXTURE_SIDE = 96
# Every scene has the same meshes and kinds of material, some of them empty, so that Mitsuba compiles one kernel.
PLASTICS, METALS = 5, 2

Plugin = dict[str, Any]


def import_mitsuba() -> Any:
    """Imports Mitsuba and selects its polarized variant.

    The LLVM variant is ten times faster than the scalar one, but aborts the process with the LLVM of some systems.
    So it is used only when `DRJIT_LIBLLVM_PATH` names a library.
    """
    with requires_extra("render", "Rendering scenes"):
        import drjit
        import mitsuba
    mitsuba.set_variant(("llvm_ad" if os.environ.get("DRJIT_LIBLLVM_PATH") else "scalar") + "_spectral_polarized")
    drjit.set_thread_count(1)  # scenes are rendered side by side, which also spreads the making of their meshes
    return mitsuba


def render(objects: Plugin, distance: float, side: int, samples: int = SAMPLES_PER_PIXEL, seed: int = 0) -> Floats:
    """Renders Mitsuba shapes and emitters, framing the square from -1 to 1 in the plane z = 0.

    Args:
        objects: The scene's entries, by name.
        distance: From the camera to the origin.
        side: Of the picture, in pixels.
        samples: Paths per pixel, a square number.
        seed: For the paths.

    Returns:
        (side, side, 4, 3): the Stokes values of red, green and blue, then the pixel's mean normal. That is shorter
        than 1 at edges, and zero where only the environment shows.
    """
    mi = import_mitsuba()
    sensor = {
        "type": "perspective",
        "fov": float(np.degrees(2 * np.arctan(1 / distance))),
        "to_world": mi.ScalarTransform4f().look_at([0, 0, distance], [0, 0, 0], [0, 1, 0]),
        "film": {"type": "hdrfilm", "width": side, "height": side, "rfilter": {"type": "box"}},
        "sampler": {"type": "multijitter"},
    }
    scene = mi.load_dict({"type": "scene", "sensor": sensor, **objects}, parallel=False, optimize=False)
    paths = mi.load_dict({"type": "stokes", "nested": {"type": "path", "max_depth": 3}})
    light = np.array(mi.render(scene, integrator=paths, spp=samples, seed=seed))[..., 3:12]
    normals = np.array(mi.render(scene, integrator=mi.load_dict({"type": "aov", "aovs": "n:sh_normal"}), spp=4))
    stokes = light.reshape(side, side, 3, 3).swapaxes(2, 3)
    return np.nan_to_num(np.concatenate([stokes, normals[:, :, None, -3:]], axis=2), posinf=0, neginf=0)


def _denoise(layers: Floats) -> Floats:
    """Averages Stokes values with those of neighbours that have nearly the same normal and brightness."""
    side, values = len(layers), layers.reshape(*layers.shape[:2], 12)
    brightness = np.log(np.abs(values[..., 0] + values[..., 3] + values[..., 6]) + 1e-3)
    padded = np.pad(np.dstack([values[..., :9], values[..., 9:] / 0.15, brightness / 0.3]), ((1, 1), (1, 1), (0, 0)))
    padded = np.ascontiguousarray(padded.transpose(2, 0, 1))
    sums, total = np.zeros((9, side, side), np.float32), np.zeros((side, side), np.float32)
    for row, column in np.ndindex(3, 3):
        other = padded[:, row : row + side, column : column + side]
        weight = np.exp(-np.square(other[9:] - padded[9:, 1:-1, 1:-1]).sum(axis=0))
        sums += weight * other[:9]
        total += weight
    return np.dstack([(sums / total).transpose(1, 2, 0), values[..., 9:]]).reshape(layers.shape)


class SceneRenderer:
    """Renders random objects of plastic, paint and metal, alone or in a room, under environment light.

    Args:
        photos: Linear RGB photographs for textures and surroundings. There may be none.
        random: The source of all choices.
    """

    def __init__(self, photos: list[Floats], random: np.random.Generator) -> None:
        self._mi, self._random, self._textures = import_mitsuba(), random, Textures(photos, random)
        self._shapes = ShapeGenerator(self._textures, random)

    def _tint(self, spread: float) -> Floats:
        tint = np.exp(self._random.normal(0, spread, 3))
        return (tint / tint.max()).astype(np.float32)

    def _picture(self, rows: int, columns: int) -> Floats:
        """A positive RGB pattern with a mean near 1."""
        random, textures, shape = self._random, self._textures, (2 * rows, 2 * columns)
        if textures.photos and random.random() < 0.6:
            picture = 0.02 + 2 * textures.photo(shape)[..., random.permutation(3)]
        else:
            grey = np.exp(log_uniform(random, 0.05, 0.6) * textures.rough(shape))[..., None]
            marks = textures.pattern(shape)[..., None] * (random.random() < 0.5)
            picture = grey * (1 + marks * (random.uniform(0.1, 1) * self._tint(0.6) - 1))
        return np.asarray(cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA))

    def _texture(self, color: Floats, contrast: float) -> Plugin:
        pixels = color * self._picture(TEXTURE_SIDE, TEXTURE_SIDE) ** contrast
        bitmap = self._mi.Bitmap(pixels.clip(0.002, 0.95).astype(np.float32))
        return {"type": "bitmap", "bitmap": bitmap, "wrap_mode": "mirror"}

    def _plastic(self) -> Plugin:
        """A dielectric with polarized surface and body reflection, from polished to matte."""
        random = self._random
        color = log_uniform(random, 0.02, 1) ** 0.8 * self._tint(random.uniform(0.1, 1))
        return {
            "type": "pplastic",
            "diffuse_reflectance": self._texture(color, max(random.uniform(-0.5, 1.4), 0)),
            "distribution": "ggx",
            "alpha": log_uniform(random, 0.02, 0.6),
            "int_ior": random.uniform(1.35, 1.75),
        }

    def _metal(self) -> Plugin:
        random = self._random
        color = random.uniform(0.4, 1) * self._tint(random.uniform(0, 0.4))
        return {
            "type": "roughconductor",
            "specular_reflectance": self._texture(color, max(random.uniform(-0.4, 0.6), 0)),
            "distribution": "ggx",
            "alpha": log_uniform(random, 0.008, 0.5),
            "eta": {"type": "uniform", "value": log_uniform(random, 0.3, 3)},
            "k": {"type": "uniform", "value": random.uniform(1.5, 5)},
        }

    def _environment(self, world: Floats) -> Plugin:
        """Surroundings with a brighter sky or ceiling, and up to five windows, lamps or suns."""
        random, rows = self._random, 64
        down, around = np.meshgrid(np.linspace(0, np.pi, rows), np.linspace(0, 2 * np.pi, 2 * rows), indexing="ij")
        directions = np.dstack([np.sin(down) * np.sin(around), np.cos(down), -np.sin(down) * np.cos(around)])
        glow = random.uniform(0, 2.2) * np.tanh(log_uniform(random, 1, 20) * (np.cos(down) + random.normal(0, 0.15)))
        glow += np.sin(directions @ random.normal(0, 2, (3, 4)) + random.uniform(0, 7, 4)) @ random.normal(0, 0.35, 4)
        light = self._picture(rows, 2 * rows) ** random.uniform(0.2, 1.2) * np.exp(glow)[..., None] * self._tint(0.15)
        light /= light.mean()
        count = random.integers(0, 6)
        for _ in range(count):
            towards, radius = normalize(random.normal([0, 0.5, 0.15], 0.7)), log_uniform(random, 0.05, 0.5)
            lamp = directions @ towards > np.cos(radius)
            light[lamp] += log_uniform(random, 0.1, 12) / count * 4 / radius**2 * self._tint(0.15)
        return {
            "type": "envmap",
            "bitmap": self._mi.Bitmap((light / light.mean()).astype(np.float32)),
            "to_world": self._mi.ScalarTransform4f(np.pad(world, (0, 1)) + np.diag([0, 0, 0, 1])),
        }

    def _shape(self, mesh: Mesh, material: Plugin) -> Any:
        mi = self._mi
        properties = mi.Properties()
        properties["bsdf"] = mi.load_dict(material, parallel=False)
        shape = mi.Mesh("mesh", len(mesh.positions), len(mesh.faces), properties, True, True)
        buffers = mi.traverse(shape)
        buffers["vertex_positions"], buffers["faces"] = mesh.positions.ravel(), mesh.faces.ravel()
        projection = rotation(*self._random.normal(0, 0.5, 3))[:, :2] * log_uniform(self._random, 0.35, 1.2)
        buffers["vertex_texcoords"] = (mesh.positions @ projection).astype(np.float32).ravel()
        buffers.update()
        buffers["vertex_normals"] = mesh.normals.ravel()  # after the update, which computes normals of its own
        buffers.update()
        return shape

    def _layout(self) -> list[list[Floats]]:
        """For each material, its grids in the world. The first two materials are the floor's and the walls'."""
        random = self._random
        groups: list[list[Floats]] = [[] for _ in range(PLASTICS + METALS)]
        count, floor = int(random.choice([1, 1, 1, 1, 2, 2, 3, 5])), 0.0
        odds = np.array([0, 0, *[0.72 / (PLASTICS - 2)] * (PLASTICS - 2), *[0.28 / METALS] * METALS])
        for index in range(count):
            reach = log_uniform(random, 0.65, 1.4) / count**0.4
            grids = [grid * reach for grid in self._shapes.make_object(detail=count**-0.3)]
            bottom = min(grid[..., 1].min() for grid in grids)
            floor = floor if index else bottom
            x, z = random.normal(0, 0.12 if count == 1 else 0.45, 2)
            material, mixed = random.choice(len(odds), p=odds), max(random.uniform(-0.6, 0.7), 0)
            for grid in grids:
                own = random.choice(len(odds), p=odds) if random.random() < mixed else material
                groups[own].append(grid + np.array([x, floor - bottom, z]))
        if random.random() < 0.25:
            stand = self._shapes.make_stand(random.uniform(0.5, 1.1)) + np.array([0, floor, 0])
            groups[random.choice(len(odds), p=odds)].append(stand)
            floor = stand[..., 1].min()
        if random.random() < 0.5:
            groups[0].append(self._shapes.make_sheet(log_uniform(random, 1.3, 6)) + np.array([0, floor, 0]))
            facing = random.uniform(-0.8, 0.8)
            for turn in (facing, facing - np.sign(facing) * np.pi / 2)[: random.choice([0, 0, 0, 1, 1, 2])]:
                wall = self._shapes.make_sheet(3) @ rotation(np.pi / 2, 0, 0).T - [0, 0, random.uniform(1.2, 2)]
                groups[1].append(wall @ rotation(0, turn, 0).T)
        return groups

    def _add_backdrop(self, layers: Floats, is_open: Floats) -> None:
        """Textures the environment where it shows, since so narrow a view holds only a few of its pixels."""
        side, nearby = len(layers), cv2.blur(is_open, (5, 5))[..., None]
        environment = cv2.blur(layers[:, :, :3, 0] * is_open[..., None], (5, 5)) / (nearby + 1e-6)
        uncovered = 1 - np.linalg.norm(layers[:, :, 3], axis=2, keepdims=True)
        picture = cv2.GaussianBlur(self._picture(side, side), (0, 0), side * log_uniform(self._random, 0.002, 0.03))
        changed = layers[:, :, :3, 0] + uncovered * environment * (picture - 1)
        layers[:, :, :3, 0] = np.maximum(changed, layers[:, :, :3, 0] * np.minimum(picture, 1))

    def render(self, side: int) -> Floats:
        """Returns the next scene, as `render` does, with the 97th percentile of S0 at 1."""
        random, groups = self._random, self._layout()
        pitch = random.uniform(0.1, 1.2) if groups[0] else random.normal(0.3, 0.5)
        world = rotation(0, 0, random.normal(0, 0.08)) @ rotation(pitch, 0, 0)
        speck = np.dstack([*np.indices((2, 2)), np.zeros((2, 2))]) * 1e-3 - 50
        objects: Plugin = {"light": self._environment(world)}
        for index, grids in enumerate(groups):
            mesh = triangulate([grid @ world.T for grid in grids] or [speck])
            objects[f"mesh_{index}"] = self._shape(mesh, self._plastic() if index < PLASTICS else self._metal())
        layers = _denoise(render(objects, log_uniform(random, 3.5, 16), side, seed=int(random.integers(2**31))))

        is_open = ~layers[:, :, 3].any(axis=2)
        self._add_backdrop(layers, np.asarray(is_open, np.float32))
        level = np.percentile(layers[~is_open, :3, 0], 97) if not is_open.all() else 1
        layers[:, :, :3] = (layers[:, :, :3] / (level + 1e-6)).clip(-1e3, 1e3)
        return layers


def _render_file(path: Path, count: int, photos: list[Floats], seed: list[int], side: int) -> Path:
    with FileLock(path.with_suffix(".lock")):  # several processes may train on the same scenes
        if not path.exists():
            renderer = SceneRenderer(photos, np.random.default_rng(seed))
            scenes = np.array([renderer.render(side) for _ in range(count)], np.float16)
            np.save(partial := path.with_suffix(".partial.npy"), scenes)
            partial.replace(path)
    return path


def render_scenes(
    count: int, photos: list[Floats], seed: int, folder: Path, side: int = SCENE_SIDE, workers: int = -1
) -> list[Floats]:
    """Renders random scenes into a folder, or finds them there from an earlier, perhaps interrupted, call.

    Args:
        count: How many scenes.
        photos: Linear RGB photographs for textures and surroundings. There may be none.
        seed: The same seed gives the same scenes, for any number of workers.
        folder: Where to keep the files.
        side: Of each picture, in pixels.
        workers: How many processes to use, or -1 for one on each core.

    Returns:
        Memory-mapped float16 arrays in the form that `render` gives.
    """
    folder.mkdir(parents=True, exist_ok=True)
    key = f"rendered-{side}-{seed}-{reduce(lambda crc, photo: crc32(photo.tobytes(), crc), photos, 0):08x}"
    sizes = {start: min(SCENES_PER_FILE, count - start) for start in range(0, count, SCENES_PER_FILE)}
    paths = {start: folder / f"{key}-{start}-{size}.npy" for start, size in sizes.items()}
    missing = [start for start, path in paths.items() if not path.exists()]
    jobs = (delayed(_render_file)(paths[start], sizes[start], photos, [seed, start], side) for start in missing)
    done = Parallel(workers if len(missing) > 1 else 1, return_as="generator")(jobs)
    for _ in tqdm(done, "Rendering scenes", len(missing), unit_scale=SCENES_PER_FILE, disable=None):
        pass
    return [scene for path in paths.values() for scene in np.load(path, mmap_mode="r")]
