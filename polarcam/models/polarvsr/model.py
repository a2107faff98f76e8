"""Runs PolarVSR in tiles. The base model and the flow see whole frames, so tiles differ only in a small correction."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from polarcam.cpu.memory import empty, parallel_copy
from polarcam.engines.runtime import Runtime, Tensor, Tensors
from polarcam.models.architectures import PolarVsr
from polarcam.models.files import ModelFiles
from polarcam.models.model import Grid, declare_model_graph
from polarcam.models.polarvsr.base import BaseFrame, BaseModel
from polarcam.models.polarvsr.flow import sample_consistent_flows
from polarcam.models.polarvsr.splatting_kernel import splat
from polarcam.models.tiles import CELL_PX, Span, split_into_spans
from polarcam.polarimetry.stokes import Floats

TILE_OUTPUT_SIDE, MAX_TILE_SIDE = 896, 640
MAX_MOTION_PX = 64  # a tile sees no further
USUAL_MOTION_PX = 16
STRAY_SHARE = 0.002  # of the pixels, which may seem faster than that through mistakes of the flow
MAX_WAITING_BYTES = 1_000_000_000
OUTPUTS = {
    "embed": ("latent", "middle", "motion"),
    "lift": ("lifted", "pictures"),
    "move": ("carried", "shifts"),
    "refine": ("refined",),
    "compact_embed": ("latent", "motion"),
    "compact_move": ("carried", "shifts"),
    "compact_decode": ("refined",),
}

Pair = tuple[BaseFrame, BaseFrame]


def _sensor_grid(frame: BaseFrame) -> Grid:
    y, x = (np.arange(length, dtype=np.float32) for length in frame.mosaic.shape)
    return Grid(x, y, 1)


class PolarVsrModel:
    """A `VideoModel` for the colour sensor. It assembles its tiles on the host, so it waits for the device.

    Args:
        files: A model whose architecture is `PolarVsr`.
        runtime: Runs its graphs.
        base: The model that it corrects.
    """

    def __init__(self, files: ModelFiles, runtime: Runtime, base: BaseModel) -> None:
        architecture = files.architecture
        assert isinstance(architecture, PolarVsr)
        self._runtime, self._base, self._architecture = runtime, base, architecture
        self._graphs = {name: declare_model_graph(files, name, OUTPUTS[name]) for name in architecture.graphs}
        # Pixels further away than this have a negligible effect, although the receptive field is larger.
        deep_blocks = architecture.decoder_blocks if architecture.compact else architecture.trunk_blocks
        self._reach_px = 24 + architecture.front_blocks + deep_blocks

    def encode(self, mosaic: Tensor) -> BaseFrame:
        """Runs the base model on a (1, 1, H, W) mosaic."""
        return self._base.encode(self._runtime.download(mosaic)()[0, 0], self._architecture)

    def reconstruct(self, state: BaseFrame, grid: Grid | None) -> Tensor:
        """Returns the captured frame. The network pairs it with itself, so that it reads the same in any clip."""
        if self._architecture.compact:
            # On a CPU, the caller may change the very array that it is given.
            return self._enlarge(state.stokes if grid else parallel_copy(state.stokes), grid)
        at_rest = self._base.estimate_flows("none", state, state)
        (frame,) = self._run_tiles((state, state), at_rest, {0: state.stokes}, grid or _sensor_grid(state))
        return self._enlarge(frame, None)

    def interpolate(
        self, first: BaseFrame, second: BaseFrame, times: Sequence[float], grid: Grid | None
    ) -> Iterator[Tensor]:
        """Yields the frame at each time in (0, 1). Motion that is too fast for a tile is left to the base model."""
        flows = self._base.estimate_flows(self._architecture.flow, first, second)
        interpolated = self._base.interpolate(first, second, times)
        if np.mean(2 * np.abs(flows) > MAX_MOTION_PX) > STRAY_SHARE:
            yield from (self._enlarge(stokes, grid) for stokes in interpolated)
            return
        flows = flows.clip(-MAX_MOTION_PX / 2, MAX_MOTION_PX / 2)
        own_grid, base_grid = (None, grid) if self._architecture.compact else (grid, None)
        own_grid = own_grid or _sensor_grid(first)
        # Several times share a tile's features, but then their frames all wait in memory.
        together = max(1, int(MAX_WAITING_BYTES / first.stokes.nbytes / (1 + own_grid.scale**2)))
        for start in range(0, len(times), together):
            bases = {time: next(interpolated) for time in times[start : start + together]}
            frames = self._run_tiles((first, second), flows, bases, own_grid)
            bases.clear()
            while frames:
                yield self._enlarge(frames.pop(0), base_grid)

    def _enlarge(self, stokes: Floats, grid: Grid | None) -> Tensor:
        """Uploads a frame, which the base model first enlarges if there is a grid."""
        return self._runtime.upload((self._base.enlarge(stokes, grid) if grid else stokes)[None])

    def _tile_side(self, length: int, scale: float) -> int:
        """In sensor pixels, along an axis of this length. It ignores the motion, since each size must be compiled."""
        side = min(TILE_OUTPUT_SIDE / scale, MAX_TILE_SIDE)
        if self._architecture.compact:  # sized so that under usual motion no tile is mostly overlap
            count = math.ceil(length / side)
            side = (length + 2 * (count - 1) * (self._reach_px + USUAL_MOTION_PX)) / count + 3 * CELL_PX
        return CELL_PX * int(max(side, 2 * (self._reach_px + MAX_MOTION_PX) + 8 * CELL_PX) / CELL_PX)

    def _run_tiles(self, pair: Pair, flows: Floats, bases: dict[float, Floats], grid: Grid) -> list[Floats]:
        """Corrects the base model's frame at each time."""
        margin = self._reach_px + int(2 * np.abs(flows).max())
        if self._architecture.compact:  # a few stray vectors would widen every margin
            margin = self._reach_px + int(2 * np.quantile(np.abs(sample_consistent_flows(flows)), 1 - STRAY_SHARE))
        axes = [
            split_into_spans(coordinates, grid.scale, length, self._tile_side(length, grid.scale), margin)
            for coordinates, length in zip((grid.y, grid.x), pair[0].mosaic.shape, strict=True)
        ]
        frames = [empty((len(grid.y), len(grid.x), 3, 3)) for _ in bases]
        for rows, columns in product(*axes):
            tiles = self._run_tile(pair, flows, bases, rows, columns, grid.scale)
            for frame, tile in zip(frames, tiles, strict=True):
                frame[rows.output, columns.output] = tile[rows.kept, columns.kept]
        return frames

    def _run(self, graph: str, **inputs: Tensor) -> Tensors:
        return self._runtime.run(self._graphs[graph], **inputs)

    def _upload(self, **arrays: Any) -> dict[str, Tensor]:
        return {name: self._runtime.upload(np.ascontiguousarray(array, np.float32)) for name, array in arrays.items()}

    def _splat(self, moved: Tensors) -> dict[str, Tensor]:
        carried, shifts = (self._runtime.download(moved[name])() for name in ("carried", "shifts"))
        return {"carried": moved["carried"], **self._upload(splatted=splat(carried, shifts))}

    def _run_tile(
        self, pair: Pair, flows: Floats, bases: dict[float, Floats], rows: Span, columns: Span, scale: float
    ) -> Iterator[Floats]:
        window, is_compact = (rows.sensor, columns.sensor), self._architecture.compact
        half = [slice(each.start // 2, each.stop // 2) for each in window]
        mosaics, own_flows = [each.mosaic[window][None] for each in pair], flows[:, half[0], half[1]]
        inputs = self._upload(mosaics=mosaics, flows=np.moveaxis(own_flows, 3, 1))
        embedded = self._run("compact_embed" if is_compact else "embed", **inputs)
        ends = self._upload(bases=[each.stokes[window] for each in pair])
        if not is_compact:
            queries = self._upload(x=columns.coordinates, y=rows.coordinates, pixel_size=[1 / scale])
            lifted = self._run("lift", latent=embedded["latent"], **ends, **queries)
        for time, base in bases.items():
            when, between = self._upload(time=[[[[time]]]]), self._upload(between=base[window][None])
            if is_compact:
                splatted = self._splat(self._run("compact_move", **embedded, **when))
                made = self._run("compact_decode", **splatted, **ends, **between, **when)
            else:
                moved = self._run("move", lifted=lifted["lifted"], motion=embedded["motion"], **queries, **when)
                inputs = {"pictures": lifted["pictures"], "middle": embedded["middle"], **between, **queries, **when}
                made = self._run("refine", **self._splat(moved), **inputs)
            tile = self._runtime.download(made["refined"])()[0]
            # The compact network gives every pixel that it reads, and not only those of the span.
            yield tile[int(rows.coordinates[0]) :, int(columns.coordinates[0]) :] if is_compact else tile
