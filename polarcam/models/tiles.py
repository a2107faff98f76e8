"""Cuts a frame into overlapping tiles or strips of one size, since back ends compile for one size."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from polarcam.cpu.memory import empty, parallel_copy
from polarcam.engines.runtime import Graph, Runtime, Tensors
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import Floats

CELL_PX = 8  # the sides of a model's mosaic are multiples of this


@dataclass(frozen=True)
class Span:
    """A tile along one axis."""

    sensor: slice
    """What it reads. It starts on a whole cell, so that all tiles agree on the networks' coarse grids."""
    coordinates: Floats
    """Of the pixels that it makes, within what it reads."""
    kept: slice
    """Those that are far enough from its edges."""
    output: slice
    """Where they go."""


def split_into_strips(height: int, count: int, margin: int) -> Iterator[tuple[slice, slice]]:
    """Splits a frame's rows into `count` strips that overlap by `margin` rows.

    Yields:
        The rows to read, which are equally many and of whole cells, and the rows that the strip is to give.
    """
    step = CELL_PX * math.ceil(height / count / CELL_PX)
    length = min(step + margin * min(count - 1, 2), height)
    for top in range(0, height, step):
        start = min(max(top - margin, 0), height - length)
        yield slice(start, start + length), slice(top, min(top + step, height))


def count_strips(runtime: Runtime, pixels: int, strip_pixels: int) -> int:
    """Returns how many strips of at most about this size a frame is run in. Only the CPU's runtime takes any."""
    return math.ceil(pixels / strip_pixels) if runtime.name == "cpu" else 1


def run_in_strips(
    runtime: Runtime, graph: Graph, inputs: Tensors, strip_pixels: int, reach_px: int, channels_last: Collection[str]
) -> Tensors:
    """Runs a graph on overlapping strips of a frame, since a compiled graph holds all its intermediate tensors.

    Args:
        runtime: A GPU's runs the whole frame at once.
        graph: Its inputs and outputs are images with a whole number of rows for each cell.
        inputs: They include the (1, 1, H, W) `mosaic`.
        strip_pixels: The size of a strip without its overlap, in sensor pixels.
        reach_px: How far a result depends on its surroundings, rounded up to whole cells.
        channels_last: The names of the tensors whose rows are on axis 1. Those of the others are on axis 2.
    """
    height, width = inputs["mosaic"].shape[2:]
    if (count := count_strips(runtime, height * width, strip_pixels)) == 1:
        return runtime.run(graph, **inputs)

    def select(name: str, image: Floats, rows: slice, total: int = height) -> Floats:
        axis = 1 if name in channels_last else 2
        step = total // image.shape[axis]
        return image[(slice(None),) * axis + (slice(rows.start // step, rows.stop // step),)]

    outputs: dict[str, Floats] = {}
    for read, own in split_into_strips(height, count, reach_px):
        length, kept = read.stop - read.start, slice(own.start - read.start, own.stop - read.start)
        for name, part in runtime.run(graph, **{key: select(key, each, read) for key, each in inputs.items()}).items():
            if name not in outputs:
                shape, axis = list(part.shape), 1 if name in channels_last else 2
                shape[axis] = shape[axis] * height // length
                outputs[name] = empty(shape)
            parallel_copy(select(name, part, kept, length)[0], select(name, outputs[name], own)[0])
    return outputs


def split_into_spans(coordinates: Floats, scale: float, length: int, side: int, margin: int) -> list[Span]:
    """Splits one axis into overlapping tiles.

    Args:
        coordinates: The sensor coordinate of each output pixel.
        scale: Output pixels for each sensor pixel.
        length: The axis's length in sensor pixels.
        side: A tile's length, in the same.
        margin: The sensor pixels at each end of a tile whose results are discarded.
    """
    total = len(coordinates) + -len(coordinates) % TILE
    coordinates = np.append(coordinates, coordinates[-1] + np.arange(1, TILE, dtype=np.float32) / np.float32(scale))
    count = TILE * int((side - 2 * CELL_PX) * scale / TILE)
    if side >= length or count >= total:
        side, count = length, total
    rim = TILE * math.ceil(margin * scale / TILE)
    found, done, wanted = [], 0, len(coordinates) - TILE + 1
    while done < wanted:
        start = min(max(done - rim, 0), total - count)
        stop = wanted if start + count == total else start + count - rim
        origin = min(max(CELL_PX * math.floor(coordinates[start] / CELL_PX), 0), length - side)
        own = coordinates[start : start + count] - np.float32(origin)
        found.append(Span(slice(origin, origin + side), own, slice(done - start, stop - start), slice(done, stop)))
        done = stop
    return found
