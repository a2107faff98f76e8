"""Stored frames, whatever holds them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from polarcam.core.errors import DamagedFrameError, InputError
from polarcam.core.frames import Losses, RawFrame
from polarcam.core.mosaic import Sensor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hints:
    """What a bare file cannot say about itself. None is worked out from the data."""

    sensor: Sensor | None = None
    bits: int | None = None
    black_level: float | None = None
    size: tuple[int, int] | None = None
    origin: tuple[int, int] | None = None
    fps: float | None = None
    topic: str | None = None

    def __post_init__(self) -> None:
        if self.sensor not in (None, "color", "mono"):
            raise InputError(f"The sensor must be color or mono, not '{self.sensor}'.")
        if self.bits is not None and not 8 <= self.bits <= 16:
            raise InputError(f"The bit depth must be from 8 to 16, not {self.bits}.")
        if self.fps is not None and not 1e-3 <= self.fps <= 1e6:
            raise InputError(f"The frame rate must be from 0.001 to a million, not {self.fps:g}.")


class Clip(ABC):
    """A sequence of raw frames. Indexing a damaged frame raises; iterating reports it and goes on."""

    path: Path
    fps: float
    losses = Losses()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, index: int) -> RawFrame: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """What `polarcam info` adds for this kind of file."""

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @property
    def has_checksums(self) -> bool:
        return True

    @overload
    def __getitem__(self, index: int) -> RawFrame: ...

    @overload
    def __getitem__(self, index: slice) -> list[RawFrame]: ...

    def __getitem__(self, index: int | slice) -> RawFrame | list[RawFrame]:
        if isinstance(index, slice):
            return [self._read(each) for each in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self.path} has {len(self)} frames, so there is no frame {index}.")
        return self._read(index % len(self))

    def readable(self, indices: Iterable[int], damaged: list[int] | None = None) -> Iterator[RawFrame]:
        """The frames at these indices. Damaged ones are reported, noted in `damaged`, and skipped."""
        for index in indices:
            try:
                frame = self[index]
            except DamagedFrameError as error:
                log.warning("%s It is skipped.", error)
                if damaged is not None:
                    damaged.append(index)
            else:
                yield frame

    def __iter__(self) -> Iterator[RawFrame]:
        return self.readable(range(len(self)))

    def __enter__(self) -> "Clip":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
