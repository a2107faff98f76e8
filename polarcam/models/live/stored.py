"""Runs earlier `live` networks from their own ONNX graphs. They have no PyTorch definition here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from polarcam.engines.runtime import Graph, Runtime, Tensor, Tensors
from polarcam.models.files import ModelFiles
from polarcam.models.live.model import LiveModel, State
from polarcam.models.model import Grid
from polarcam.models.tiles import CELL_PX, count_strips, run_in_strips, split_into_strips
from polarcam.models.upsampling.graphs import UPSAMPLER_OUTPUTS, upsample
from polarcam.polarimetry.stokes import Floats

GUIDES = ("luma", "polarization", "sums")
# On the CPU the full-size graphs run in strips of about this many pixels. Whole frames would take gigabytes.
STRIP_PIXELS = 700_000
ENCODER_REACH_PX = 112
MOTION_STEP_PX = 32  # strips grow with the motion in such steps, so that few sizes are compiled


class StoredCompactModel(LiveModel):
    """Runs a folder of format 5 that has no decoder. Its encoder gives the detail, and today's kernels do not apply."""

    def encode(self, mosaic: Tensor) -> State:
        """Returns the tiles and the detail of a (1, 1, H, W) mosaic."""
        graph = replace(self._encode, outputs=("estimate", "gates", "means", "detail"))
        encoding = dict(self._runtime.run(graph, mosaic=mosaic))
        detail = {"detail": encoding.pop("detail")}
        return State(self._runtime.run(replace(self._smooth, kernel=None), **encoding)["stokes"], {}, detail)

    def stokes(self, state: State, side: int) -> Tensor:
        """Returns the frame with `side` pixels along each tile."""
        stokes = state.tiles
        for graph in self._expansions[: side // 2]:
            stokes = self._runtime.run(replace(graph, kernel=None), coarse=stokes, **state.detail)["stokes"]
        return stokes


class StoredLiveModel:
    """The `VideoModel` of formats 1 to 4, for colour. Its state holds the frame at scale 1, and guides for motion."""

    def __init__(self, files: ModelFiles, runtime: Runtime) -> None:
        self._runtime = runtime
        self._encode = Graph(files.graph("encode"), ("stokes", *GUIDES))
        self._motion = Graph(files.graph("motion"), ("flow",))
        self._decode = Graph(files.graph("decode"), ("steering", "velocity"))
        self._render = Graph(files.graph("render"), ("stokes",))
        self._upsample = Graph(files.graph("upsample"), UPSAMPLER_OUTPUTS)

    def _upload(self, values: object) -> Tensor:
        return self._runtime.upload(np.array(values, np.float32))

    def encode(self, mosaic: Tensor) -> Tensors:
        """Demosaicks a (1, 1, H, W) mosaic, and returns the frame with the guides for its motion."""
        return run_in_strips(
            self._runtime, self._encode, {"mosaic": mosaic}, STRIP_PIXELS, ENCODER_REACH_PX, ["stokes"]
        )

    def reconstruct(self, state: Tensors, grid: Grid | None) -> Tensor:
        """Returns the captured frame, on `grid` if one is given."""
        return self._enlarge(state["stokes"], grid)

    def interpolate(
        self, first: Tensors, second: Tensors, times: Sequence[float], grid: Grid | None
    ) -> Iterator[Tensor]:
        """Yields the frame at each time in (0, 1), on `grid` if one is given."""
        for time, decoded in zip(times, self._decode_motion(first, second, times), strict=True):
            yield self._enlarge(self._blend(first["stokes"], second["stokes"], decoded["steering"], time), grid)

    def velocities(self, first: Tensors, second: Tensors, times: Sequence[float]) -> list[Floats]:
        """Returns for each time the (H / 8, W / 8, 2) velocities, as (x, y) in pixels per frame."""
        return [self._runtime.download(each["velocity"])()[0] for each in self._decode_motion(first, second, times)]

    def _decode_motion(self, first: Tensors, second: Tensors, times: Sequence[float]) -> Iterator[Tensors]:
        guides = {f"first_{name}": first[name] for name in GUIDES} | {f"second_{name}": second[name] for name in GUIDES}
        flow = self._runtime.run(self._motion, first_luma=first["luma"], second_luma=second["luma"])["flow"]
        for time in times:
            yield self._runtime.run(self._decode, **guides, flow=flow, time=self._upload([[[[time]]]]))

    def _blend(self, first: Tensor, second: Tensor, warp_field: Tensor, time: float) -> Tensor:
        def render(first: Tensor, second: Tensor, warp_field: Tensor) -> Tensor:
            frames, when = {"first_stokes": first, "second_stokes": second}, self._upload([[[[time]]]])
            return self._runtime.run(self._render, **frames, steering=warp_field, time=when)["stokes"]

        if (count := count_strips(self._runtime, math.prod(first.shape[1:3]), STRIP_PIXELS)) == 1:
            return render(first, second, warp_field)
        reach_px = max(time, 1 - time) * float(np.abs(warp_field[..., 1]).max()) + 3  # the vertical velocity, and taps
        blended = np.empty_like(first)
        for read, own in split_into_strips(
            first.shape[1], count, MOTION_STEP_PX * math.ceil(reach_px / MOTION_STEP_PX)
        ):
            part = render(first[:, read], second[:, read], warp_field[:, read.start // CELL_PX : read.stop // CELL_PX])
            blended[:, own] = part[:, own.start - read.start : own.stop - read.start]
        return blended

    def _enlarge(self, stokes: Tensor, grid: Grid | None) -> Tensor:
        if grid is None:
            return stokes
        queries = map(self._upload, (grid.x, grid.y, [1 / grid.scale]))
        return upsample(self._runtime, self._upsample, stokes, *queries)
