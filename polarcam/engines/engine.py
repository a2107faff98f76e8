"""The seam between raw frames and polarization frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from polarcam.models.steering import CELL_PX
from polarcam.polarimetry.frames import Layout, RawFrame, check_size
from polarcam.polarimetry.mosaic import TILE, Sensor, pad_tiles
from polarcam.polarimetry.resampling import check_scale, output_coordinates
from polarcam.polarimetry.stokes import Floats

SMALLEST_SIDE = 64  # the coarsest cell of the flow pyramid


@dataclass(frozen=True)
class Job:
    """The frames that an engine is opened for. Back ends compile for fixed sizes."""

    sensor: Sensor
    shape: tuple[int, int]
    phase: tuple[int, int] = (0, 0)
    scale: float = 1
    interpolating: bool = False

    def __post_init__(self) -> None:
        check_scale(self.scale)
        check_size(self.shape[1], self.shape[0], "The frame")

    @classmethod
    def of(cls, raw: RawFrame, scale: float, *, interpolating: bool) -> "Job":
        height, width = raw.mosaic.shape
        return cls(raw.layout.sensor, (height, width), raw.layout.phase, scale, interpolating)

    @property
    def padded_shape(self) -> tuple[int, int]:
        height, width = (max(SMALLEST_SIDE, sum(sizes)) for sizes in zip(self.shape, self.phase, strict=True))
        return height + -height % CELL_PX, width + -width % CELL_PX

    def padded(self, raw: RawFrame) -> NDArray[Any]:
        """The mosaic, grown to start on a whole tile and to suit the networks."""
        after = np.subtract(self.padded_shape, self.shape) - self.phase
        return pad_tiles(raw.mosaic, self.phase, (int(after[0]), int(after[1])))

    def coordinates(self, axis: int) -> Floats:
        """Where the output's rows (axis 0) or columns (axis 1) lie in the padded frame."""
        return output_coordinates(self.shape[axis], self.scale) + np.float32(self.phase[axis])


def normalized(mosaic: NDArray[Any], layout: Layout) -> Floats:
    """Float32, with black at 0 and white at 1."""
    span = layout.white_level - layout.black_level
    values: Floats = np.multiply(mosaic, np.float32(1 / span), dtype=np.float32)
    if layout.black_level:
        values -= np.float32(layout.black_level / span)
    return values


def tile_velocities(cells: Floats) -> Floats:
    """The cells' (rows, columns, 2) velocities in the form that `Engine.between` gives."""
    return np.moveaxis(cells, 2, 0).repeat(CELL_PX // TILE, axis=1).repeat(CELL_PX // TILE, axis=2)


class Engine(Protocol):
    """Used and closed by the thread that opened it. The arrays that it returns are the caller's to keep."""

    model: str
    backend: str
    job: Job

    def encode(self, raw: RawFrame) -> Any:
        """The work done once per captured frame, its calibration first, as a handle for the other methods."""

    def still(self, encoded: Any) -> Floats:
        """The captured frame's (H, W, colour, 3) Stokes values at the job's scale. At 1 the handle may share them."""

    def between(self, first: Any, second: Any, times: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        """For each time in (0, 1): the Stokes values, and each tile's (x, y) velocity as (2, rows, columns)."""

    def close(self) -> None: ...
