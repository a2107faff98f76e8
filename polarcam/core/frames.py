"""What flows through polarcam: raw mosaics in, polarization frames out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.core.errors import InputError
from polarcam.core.mosaic import TILE, Sensor
from polarcam.core.stokes import Floats

CLIPPED, DARK = 1, 2
Marks = NDArray[np.uint8]

BIT_DEPTHS = (8, 10, 12, 16)
MOST_PIXELS = 64_000_000


def check_size(width: int, height: int, what: object) -> None:
    if min(width, height) < TILE:
        raise InputError(f"{what} is {width} x {height} pixels. A mosaic needs at least {TILE} x {TILE}.")
    if width * height > MOST_PIXELS:
        raise InputError(f"{what} claims {width} x {height} pixels. The limit is {MOST_PIXELS // 10**6} million.")


def top_aligned_white(bits: int) -> int:
    """The largest value of `bits`-deep data as cameras store it: in a byte, or at the top of a 16-bit word."""
    return 255 if bits == 8 else (2**bits - 1) << (16 - bits)


@dataclass(frozen=True)
class Layout:
    """How to read a mosaic's numbers. Levels are in its own counts."""

    sensor: Sensor = "color"
    bits: int = 8
    white_level: float = 255
    black_level: float = 0
    origin: tuple[int, int] = (0, 0)
    """The sensor's (x, y) of the mosaic's first pixel."""

    def __post_init__(self) -> None:
        if not 0 <= self.black_level < self.white_level:
            raise InputError(f"The black level must be from 0 to below {self.white_level:g}, not {self.black_level:g}.")

    @property
    def phase(self) -> tuple[int, int]:
        """Rows and columns by which the mosaic starts inside its first tile."""
        return self.origin[1] % TILE, self.origin[0] % TILE


@dataclass(frozen=True, eq=False)
class RawFrame:
    mosaic: NDArray[Any]
    layout: Layout
    frame_id: int = 0
    timestamp_ns: int = 0
    """On the camera's clock."""
    host_time_ns: int = 0
    """Unix time of arrival, or 0 if unknown."""
    exposure_us: float | None = None
    gain_db: float | None = None


@dataclass(frozen=True)
class Losses:
    """Frames that never reached a recording: lost by the camera or its link, or because the disk lagged."""

    camera: int = 0
    recorder: int = 0

    @property
    def total(self) -> int:
        return self.camera + self.recorder


@dataclass(frozen=True, eq=False)
class PolarFrame:
    """One reconstructed frame. The derived planes are (H, W, colour), computed on first use."""

    stokes: Floats = field(repr=False)
    find_marks: Callable[[], Marks] = field(repr=False)
    model: str
    frame_id: int
    """Of the captured frame, or of the one before an interpolated frame."""
    timestamp_ns: int
    interpolated: bool = False

    @cached_property
    def intensity(self) -> Floats:
        return self.stokes[..., 0] / 2

    @cached_property
    def _polarization(self) -> tuple[Floats, Floats]:
        from polarcam.core.polarization import dolp_and_aop  # keeps Numba out of the recorder

        return dolp_and_aop(self.stokes)

    @property
    def dolp(self) -> Floats:
        return self._polarization[0]

    @property
    def aop(self) -> Floats:
        """Radians in [0, pi), counter-clockwise on screen from the horizontal."""
        return self._polarization[1]

    @cached_property
    def marks(self) -> Marks:
        """The bits CLIPPED and DARK."""
        return self.find_marks()

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        valid: NDArray[np.bool_] = self.marks == 0
        return valid
