"""Reconstructs parts of frames, with engines that are kept for reuse."""

import logging
import math
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from polarcam.core.keeping import Kept
from polarcam.pipeline.estimating import Surroundings
from polarcam.pipeline.reconstruction import Options, Reconstructor
from polarcam.polarimetry.frames import PolarFrame, RawFrame
from polarcam.polarimetry.shapes import Box, Rectangle

MARGIN = 48  # what lies further off changes a Stokes value by about 0.0002 at most
ALIGNMENT = 16  # keeps the network's coarse cells where they are in the whole frame
# An engine is compiled for one size, so there are few.
SIDES = (128, 192, 256, 320, 384, 448, 512, 640, 768, 1024, 1280, 1536, 2048, 3072, 4096, 6144)
MOST_ENGINES, MOST_ENGINE_PIXELS = 8, 7_000_000


def _span(start: float, stop: float, length: int) -> tuple[int, int]:
    start, stop = min(max(start, 0), length), min(max(stop, 0), length)
    needed = stop - start + 2 * MARGIN + ALIGNMENT  # wherever it lies, so that panning keeps the size
    side = next((side for side in SIDES if side >= needed), length) + length % ALIGNMENT
    if side >= length:
        return 0, length
    return min(max(ALIGNMENT * math.floor((start - MARGIN) / ALIGNMENT), 0), length - side), side


@dataclass(frozen=True)
class Crop:
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def whole(cls, raw: RawFrame) -> "Crop":
        return cls(0, 0, raw.mosaic.shape[1], raw.mosaic.shape[0])

    @classmethod
    def around(cls, boxes: Iterable[Box], raw: RawFrame) -> "Crop":
        """Large enough that the boxes read as they would in the whole frame."""
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        x, width = _span(min(lefts), max(rights), raw.mosaic.shape[1])
        y, height = _span(min(tops), max(bottoms), raw.mosaic.shape[0])
        return cls(x, y, width, height)

    @property
    def pixels(self) -> int:
        return self.width * self.height

    def of(self, raw: RawFrame) -> RawFrame:
        origin = raw.layout.origin[0] + self.x, raw.layout.origin[1] + self.y
        mosaic = raw.mosaic[self.y : self.y + self.height, self.x : self.x + self.width]
        return replace(raw, mosaic=mosaic, layout=replace(raw.layout, origin=origin))

    def placed(self, frame: PolarFrame, whole: RawFrame) -> PolarFrame:
        if self == Crop.whole(whole):
            return frame
        assert frame.estimate
        height, width = whole.mosaic.shape
        part = self.x / width, self.y / height, (self.x + self.width) / width, (self.y + self.height) / height
        return replace(
            frame, corner=(self.x, self.y), estimate=partial(frame.estimate, within=Surroundings(whole, part))
        )


@dataclass(frozen=True, eq=False)
class Moment:
    """A captured frame, or the time `step / steps` of the way from it to the following one."""

    raw: RawFrame
    position: int = 0
    """Of the captured frame in its clip."""
    following: RawFrame | None = None
    step: int = 0
    steps: int = 1


def model_for(model: str, raw: RawFrame) -> str:
    return "linear" if raw.layout.sensor == "mono" else model


def _too_many(engines: Collection[tuple[Options, int, int]]) -> bool:
    network_pixels = sum(width * height for options, width, height in engines if options.model != "linear")
    return len(engines) > MOST_ENGINES or (len(engines) > 2 and network_pixels > MOST_ENGINE_PIXELS)


class Pool:
    """Belongs to one thread."""

    def __init__(self) -> None:
        self._kept: Kept[tuple[Options, int, int], Reconstructor] = Kept(_too_many)

    def holds(self, options: Options, crop: Crop) -> bool:
        return (options, crop.width, crop.height) in self._kept

    def reconstructor(self, options: Options, crop: Crop) -> Reconstructor:
        return self._kept.get((options, crop.width, crop.height), lambda: Reconstructor(options, logging.DEBUG))

    def frame(self, moment: Moment, options: Options, crop: Crop) -> PolarFrame:
        if moment.step and moment.following:
            reconstructor = self.reconstructor(replace(options, interpolate=moment.steps), crop)
            return crop.placed(
                reconstructor.between(crop.of(moment.raw), crop.of(moment.following), moment.step), moment.raw
            )
        reconstructor = self.reconstructor(options, crop)
        reconstructor.forget()
        (frame,) = reconstructor.push(crop.of(moment.raw))
        reconstructor.forget()
        return crop.placed(frame, moment.raw)

    def close(self) -> None:
        self._kept.close()


def reconstruct_once(moment: Moment, options: Options, region: Rectangle | None = None) -> PolarFrame:
    """As much of the frame as the region needs."""
    crop = Crop.around([region.box], moment.raw) if region and not moment.step else Crop.whole(moment.raw)
    with closing(Pool()) as pool:
        return pool.frame(moment, options, crop)
