"""Four pictures of one scene through a polarizer at 0, 45, 90 and 135 degrees, as datasets hold them."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.capture.clip import Hints
from polarcam.capture.files.images import named_failures, open_pages
from polarcam.capture.files.levels import Levels
from polarcam.core.errors import InputError
from polarcam.core.mosaic import ANGLE_INDEX, COLOR_INDEX, TILE, Sensor
from polarcam.core.stokes import ANGLES_DEG

log = logging.getLogger(__name__)

ANGLE_IN_NAME = re.compile(r"(?<!\d)(0{1,3}|0?45|0?90|135)(?!\d)")


def find_angle_sets(images: list[Path], root: Path) -> list[list[Path]]:
    """Groups of four whose paths differ only in the angle. None if they are just part of a numbered run."""
    groups: defaultdict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
    names = [path.relative_to(root).as_posix() for path in images]
    for path, name in zip(images, names, strict=True):
        for match in ANGLE_IN_NAME.finditer(name):
            groups[name[: match.start()], name[match.end() :]][int(match[0])] = path
    sets = {key: group for key, group in groups.items() if len(group) == len(ANGLES_DEG)}
    if sets:
        before, after = next(iter(sets))
        numbered = re.compile(rf"{re.escape(before)}\d+{re.escape(after)}")
        if sum(bool(numbered.fullmatch(name)) for name in names) > len(ANGLES_DEG):
            return []
    return [[group[angle] for angle in ANGLES_DEG] for group in sets.values()]


class AngleSets:
    """Each set becomes the mosaic that the sensor would have taken of its scene."""

    kind = "four-angle sets"
    levels: Levels | None = None

    def __init__(self, sets: list[list[Path]], hints: Hints) -> None:
        self._sets, self._hints, self.lossy = sets, hints, False
        self.files = [path for paths in sets for path in paths]
        planes = self.planes(0)
        self.sensor: Sensor = "color" if np.ptp(planes, axis=3).any() else "mono"
        log.info(
            "These are four-angle sets, such as %s. Each is sampled into the mosaic that the camera would give.",
            sets[0][0],
        )

    def planes(self, index: int) -> NDArray[Any]:
        """(4, H, W, 3) in the files' own type. Grey is repeated."""
        planes = []
        for path in self._sets[index]:
            with open_pages(path, self._hints) as pages, named_failures(path):
                plane, self.lossy = np.atleast_3d(pages.read(0)), self.lossy or pages.lossy
            planes.append(plane[..., :3] if plane.shape[2] >= 3 else plane[..., :1].repeat(3, axis=2))
            if (planes[-1].shape, planes[-1].dtype) != (planes[0].shape, planes[0].dtype):
                raise InputError(f"{path} differs in size or depth from {self._sets[index][0].name}, of the same set.")
        return np.stack(planes)

    def pixels(self, index: int) -> NDArray[Any]:
        planes = self.planes(index)
        mosaic = np.empty(planes.shape[1:3], planes.dtype)
        for (row, column), color in np.ndenumerate(COLOR_INDEX["color"]):
            mosaic[row::TILE, column::TILE] = planes[ANGLE_INDEX[row, column], row::TILE, column::TILE, color]
        return mosaic

    def __len__(self) -> int:
        return len(self._sets)

    def name(self, index: int) -> str:
        return str(self._sets[index][0])

    def timestamp_ns(self, index: int) -> None:
        return None

    def close(self) -> None:
        pass
