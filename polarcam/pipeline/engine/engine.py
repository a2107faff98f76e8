"""Runs one model on one runtime, from a raw frame to the download of Stokes values or RGBA pictures.

    encode:   bytes -> counts -> calibrated mosaic -> the model's state
    fuse:     the same, with the counts and then one level blended with those of earlier frames
    render:   state -> level -> window of it, captured or warped between two frames -> the output's grid
    download: AoP zero, or flags and colouring -> host

A level is a whole frame of Stokes values with `side` = 1, 2 or 4 pixels along each 4 x 4 tile of the sensor.
On a GPU, every method but `reconstruct` and `interpolate` only queues work.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from polarcam.cpu.memory import parallel_copy
from polarcam.display.colormaps import Colors
from polarcam.display.painter import FlagGrid, Painter, device_views
from polarcam.engines.constants import Constants
from polarcam.engines.runtime import Runtime, Tensor, Tensors
from polarcam.models.fusion.binning import fuse_binned, should_bin
from polarcam.models.fusion.fuser import Fuser, LevelHistory, MosaicHistory
from polarcam.models.fusion.rules import COARSE_CELL_PX, FINE_CELL_PX
from polarcam.models.linear.model import LinearModel, RawMosaic
from polarcam.models.model import Grid, Model, VideoModel
from polarcam.models.motion.interpolator import Interpolator, PreparedFrame, WarpField
from polarcam.pipeline.engine.geometry import FrameGeometry, Viewport, plan_viewport
from polarcam.pipeline.engine.graphs import RESAMPLE, ROTATE, WINDOW
from polarcam.pipeline.engine.inputs import InputStage, compute_host_flags
from polarcam.pipeline.engine.measured import compute_measured_level
from polarcam.pipeline.engine.requests import Request
from polarcam.polarimetry.frames import Marks, RawFrame, check_size
from polarcam.polarimetry.mosaic import TILE, Sensor
from polarcam.polarimetry.resampling import MAX_SCALE
from polarcam.polarimetry.stokes import Floats, rotate_stokes


@dataclass(frozen=True, eq=False)
class FusionHistory:
    """What one fused frame hands on to the next. Its size does not depend on the number of frames.

    Attributes:
        mosaic: The running mean of the mosaics.
        level: The running mean of one level.
        side: That level's pixels along each tile.
        frames: The most captured frames that it holds.
    """

    mosaic: MosaicHistory
    level: LevelHistory
    side: int
    frames: int


@dataclass(eq=False)
class EncodedFrame:
    """A captured frame on the device. What only some requests need is added when it is first asked for.

    Attributes:
        raw: The frame.
        counts: Its padded (1, 1, H, W) mosaic, in the sensor's units.
        state: The state of the model that gives the levels.
        video_state: The state of a `VideoModel`, if that is the engine's model.
        mosaic: The calibrated mosaic that the model read, unless it read the counts directly.
        levels: The levels made so far, by side.
        guides: What interpolation has prepared so far, by side.
        flags: The (1, H / 4, W / 4, colour) quality flags.
        history: If the frame was fused, what the next one starts from.
    """

    raw: RawFrame
    counts: Tensor
    state: Any
    video_state: Any = None
    mosaic: Tensor | None = None
    levels: dict[int, Tensor] = field(default_factory=dict)
    guides: dict[int, PreparedFrame] = field(default_factory=dict)
    flags: Tensor | None = None
    history: FusionHistory | None = None

    @property
    def fused(self) -> int:
        """The most captured frames that its levels hold."""
        return self.history.frames if self.history else 1


class DeviceViewport:
    """A viewport's indices and weights as tensors, each uploaded when it is first used."""

    def __init__(self, plan: Viewport, runtime: Runtime) -> None:
        self.plan, self._runtime = plan, runtime

    def _upload(self, **arrays: Any) -> Tensors:
        return {name: self._runtime.upload(np.array(values, np.float32)) for name, values in arrays.items()}

    @cached_property
    def window(self) -> Tensors:
        """The rows and columns of the level that are read."""
        return self._upload(rows=self.plan.rows.window, columns=self.plan.columns.window)

    @cached_property
    def taps(self) -> Tensors:
        """The filters from the window to the output, or nothing if the window is the output."""
        rows, columns = self.plan.rows.taps, self.plan.columns.taps
        if not rows or not columns:
            return {}
        return self._upload(rows=rows[0], row_weights=rows[1], columns=columns[0], column_weights=columns[1])

    @cached_property
    def queries(self) -> Tensors:
        """The output's coordinates within the window, for a model's upsampler."""
        y, x = (axis.centres - np.float32(axis.window.start) for axis in (self.plan.rows, self.plan.columns))
        return self._upload(x=x, y=y, pixel_size=[1 / self.plan.scale])

    @cached_property
    def flag_grid(self) -> FlagGrid:
        """The tile under each of the output's pixels, for colouring the flags."""
        return FlagGrid.upload(self._runtime, self.plan.rows.tiles, self.plan.columns.tiles, self.plan.rows.count)


@dataclass(frozen=True, eq=False)
class Output:
    """One output on the device, with its AoP from the screen's horizontal.

    Attributes:
        stokes: (1, rows, columns, colour, 3) values on the viewport's grid.
        viewport: That grid.
        source: The captured frame that it shows, or None if it is a blend of two.
        fused: The most captured frames that were fused into what it shows.
        warp_flags: For a blend, computes its flags.
    """

    stokes: Tensor
    viewport: DeviceViewport
    source: EncodedFrame | None
    fused: int
    warp_flags: Callable[[], Tensor] | None = None


@dataclass(frozen=True, eq=False)
class HostStokes:
    """Stokes values on the host, and what any thread can work out about them later.

    Attributes:
        values: (H, W, colour, 3).
        on_screen: Returns the values from before the AoP zero was applied.
        find_marks: Returns the (H, W, colour) quality flags.
    """

    values: Floats
    on_screen: Callable[[], Floats]
    find_marks: Callable[[], Marks]


@dataclass(frozen=True, eq=False)
class HostOutput:
    """One output on the host. It has Stokes values unless all the views that were asked for are among its pictures."""

    pictures: dict[str, Colors]
    stokes: HostStokes | None


def _spread_flags(flags: Callable[[], Marks], plan: Viewport) -> Marks:
    """Gives each output pixel the flags of the tile under its centre."""
    tiles, (rows, columns) = flags(), (axis.tiles[: axis.count] for axis in (plan.rows, plan.columns))
    if not tiles.any():
        return np.zeros((len(rows), len(columns), tiles.shape[2]), np.uint8)
    return tiles.take(columns, axis=1).take(rows, axis=0)


def _make_grid(plan: Viewport) -> Grid | None:
    return Grid(plan.columns.centres, plan.rows.centres, plan.scale) if plan.scale > 1 else None


class Engine:
    """Serves one sensor's frames of any size. The thread that opened it uses it, and closes it with its runtime.

    Attributes:
        model: The model's name.
        backend: The runtime's name.
        sensor: The sensor that the model was opened for.
        on_gpu: Whether work is only queued.
        fixed_sizes: Whether it is best given whole frames, with the box as a run-time input. If not, crop them first.
    """

    def __init__(self, name: str, model: Model | VideoModel, runtime: Runtime, sensor: Sensor) -> None:
        self.model, self.backend, self.sensor, self.on_gpu = name, runtime.name, sensor, runtime.on_gpu
        self._runtime, self._constants = runtime, Constants(runtime)
        # A model that blends frames by itself still has its cuts found and its flags moved, on `linear`'s level.
        self._video = model if isinstance(model, VideoModel) else None
        self._levels: Model = LinearModel(runtime, sensor) if isinstance(model, VideoModel) else model
        self._is_linear = isinstance(self._levels, LinearModel)
        self.fixed_sizes = runtime.on_gpu and not self._video
        self._inputs, self._painter, self._fuser = InputStage(runtime), Painter(runtime), Fuser(runtime, sensor)
        self._interpolator = Interpolator(runtime, self._levels.motion_graph)
        plan = partial(plan_viewport, has_levels=not self._video, fixed_sizes=self.fixed_sizes)
        self._viewports = lru_cache(maxsize=4)(lambda *wanted: DeviceViewport(plan(*wanted), runtime))

    def viewport(self, raw: RawFrame, request: Request) -> DeviceViewport:
        """Plans which pixels a request reads. The result is the same object for as long as only the colours change."""
        shape = Request(request.scale, box=request.box, views=("intensity",) * bool(request.views), pane=request.pane)
        return self._viewports(FrameGeometry.of(raw), shape)

    def _upload(self, raw: RawFrame) -> Tensor:
        check_size(raw.mosaic.shape[1], raw.mosaic.shape[0], "The frame")
        return self._inputs.upload_counts(raw)

    def _encode_counts(self, raw: RawFrame, counts: Tensor, *, keep_mosaic: bool = False) -> EncodedFrame:
        reads_counts = self._inputs.has_kernels and self._is_linear
        mosaic = self._inputs.calibrate(raw, counts) if keep_mosaic or self._video or not reads_counts else None
        if reads_counts:
            state = RawMosaic(counts[0, 0], raw.layout, self._inputs.get_operands(raw))
        else:
            state = self._levels.encode(mosaic)
        return EncodedFrame(
            raw, counts, state, self._video and self._video.encode(mosaic), mosaic if keep_mosaic else None
        )

    def encode(self, raw: RawFrame) -> EncodedFrame:
        """Does the work that all outputs of a captured frame share. Its mosaic must not change while that is in use."""
        return self._encode_counts(raw, self._upload(raw))

    def fuse(
        self, raw: RawFrame, history: FusionHistory | None, limit: int, viewport: DeviceViewport, *, shown: bool = False
    ) -> EncodedFrame:
        """Like `encode`, but combines the frame with those before it.

        Args:
            raw: The new frame.
            history: The `history` of the previous frame's result, or None to start anew. That frame must have had the
                same size, place and settings.
            limit: The most frames to fuse.
            viewport: What will be rendered, which decides the level that is fused.
            shown: Whether it is only for the window's pictures, which may be fused more coarsely.
        """
        # The smallest level is aliased, which spoils its alignment. Only `linear` needs the speed of using it.
        side = viewport.plan.side if self._is_linear else max(viewport.plan.side, 2)
        cell_px = COARSE_CELL_PX if self._is_linear and side < TILE else FINE_CELL_PX
        counts = self._upload(raw)
        flags, faulty = self._inputs.find_flags(raw, counts), self._inputs.get_faulty_tiles(raw)
        is_binned = shown and side == 1 and self._inputs.has_kernels and not raw.measured and should_bin(counts)
        if history and is_binned != (history.mosaic.picture is not None):
            history = None
        earlier_mean = history.mosaic if history else None
        earlier = history.level if history and history.side == side else None
        if is_binned:
            frame = self._encode_counts(raw, counts)
            stokes, inputs = self._get_level(frame, side), (counts, raw, flags, faulty)
            stokes, mean, level = fuse_binned(self._fuser, stokes, inputs, (earlier_mean, earlier), limit)
        else:
            # A measured frame's mosaic is only simulated, so its result gains nothing from a mean of mosaics.
            mean = self._fuser.fuse_mosaic(counts, raw, flags, faulty, earlier_mean, 1 if raw.measured else limit)
            frame = self._encode_counts(raw, mean.counts, keep_mosaic=side == TILE and not raw.measured)
            if self._video:
                stokes = self._video.reconstruct(frame.video_state, None)
            else:
                stokes = self._get_source_level(frame, side, viewport.plan.side)
            stokes, level = self._fuser.fuse_level(stokes, mean, earlier, limit, cell_px, frame.mosaic)
        history = FusionHistory(mean, level, side, min(history.frames + 1, limit) if history else 1)
        return replace(frame, counts=counts, mosaic=None, levels={side: stokes}, flags=flags, history=history)

    def _get_level(self, frame: EncodedFrame, side: int) -> Tensor:
        if side not in frame.levels:
            if frame.history and side < frame.history.side:
                level = self._fuser.halve(self._get_level(frame, 2 * side))
            elif frame.raw.measured:
                level = self._runtime.upload(
                    compute_measured_level(frame.raw.measured, FrameGeometry.of(frame.raw), side)
                )
            else:
                level = self._levels.stokes(frame.state, side)
            frame.levels[side] = level
        return frame.levels[side]

    def _get_source_level(self, frame: EncodedFrame, side: int, output_side: int) -> Tensor:
        """Returns the level that fusion or interpolation moves, for outputs at the same level or the next smaller."""
        if side == 2 and output_side == 1 and not frame.history and not frame.raw.measured:
            return self._levels.preview(frame.state)
        return self._get_level(frame, side)

    def _get_flags(self, frame: EncodedFrame) -> Tensor:
        if frame.flags is None:
            frame.flags = self._inputs.find_flags(frame.raw, frame.counts)
        return frame.flags

    def _get_guide(self, frame: EncodedFrame, side: int, *, shrink: bool) -> PreparedFrame:
        source_side, layout = 2 * side if shrink else side, frame.raw.layout
        if side not in frame.guides or frame.guides[side].source_side != source_side:
            level = self._get_source_level(frame, source_side, side)
            frame.guides[side] = self._interpolator.prepare(
                frame.counts, level, layout.black_level, layout.white_level, shrink=shrink
            )
        return frame.guides[side]

    def _cut_window(self, level: Tensor, viewport: DeviceViewport) -> Tensor:
        if viewport.plan.is_whole_level:
            return level
        return self._runtime.run(WINDOW, stokes=level, **viewport.window)["window"]

    def _resample(self, window: Tensor, viewport: DeviceViewport) -> Tensor:
        if viewport.plan.scale > 1 and (enlarged := self._levels.upsample(window, **viewport.queries)) is not None:
            return enlarged
        return self._runtime.run(RESAMPLE, stokes=window, **viewport.taps)["resampled"] if viewport.taps else window

    def _resample_video_frame(self, frame: Tensor, viewport: DeviceViewport) -> Tensor:
        return frame if viewport.plan.scale > 1 else self._resample(self._cut_window(frame, viewport), viewport)

    def render_captured(self, frame: EncodedFrame, viewport: DeviceViewport) -> Output:
        """Returns the captured frame on the viewport's grid."""
        # A `VideoModel` cannot enlarge or interpolate fused Stokes values, so the engine does.
        if self._video and (not frame.history or (frame.fused == 1 and viewport.plan.scale > 1)):
            whole = self._video.reconstruct(frame.video_state, _make_grid(viewport.plan))
            stokes = self._resample_video_frame(whole, viewport)
        else:
            stokes = self._resample(self._cut_window(self._get_level(frame, viewport.plan.side), viewport), viewport)
        return Output(stokes, viewport, frame, frame.fused)

    def render_interpolated(
        self, first: EncodedFrame, second: EncodedFrame, times: Sequence[float], viewport: DeviceViewport
    ) -> Iterator[Output]:
        """Yields the frames at these times in (0, 1). Across a cut, and where nothing moves, the nearer one is held."""
        video = None if first.history and second.history else self._video
        interpolator, side, blends = self._interpolator, 1 if video else viewport.plan.side, None
        # Warping a small level aliases, so networks warp the next larger one and shrink that. `linear` has no time to.
        largest_side = second.history.side if second.history else TILE
        shrink = side < largest_side and not self._is_linear
        motion = interpolator.estimate(*(self._get_guide(frame, side, shrink=shrink) for frame in (first, second)))
        if video:
            if self._runtime.download(interpolator.field(motion, 0.5).cut)().item():
                return (self.render_captured(first if time <= 0.5 else second, viewport) for time in times)
            blends = video.interpolate(first.video_state, second.video_state, times, _make_grid(viewport.plan))

        def warp_flags(warp_field: WarpField) -> Tensor:
            return interpolator.warp_flags(warp_field, self._get_flags(first), self._get_flags(second))

        def render(time: float) -> Output:
            warp_field = interpolator.field(motion, time)
            if blends is None:
                stokes = self._resample(interpolator.warp(warp_field, **viewport.window), viewport)
            else:
                stokes = self._resample_video_frame(next(blends), viewport)
            return Output(stokes, viewport, None, max(first.fused, second.fused), partial(warp_flags, warp_field))

        return map(render, times)

    def download(
        self, output: Output, request: Request, aop_zero_deg: float = 0, *, reused: bool = True
    ) -> Callable[[], HostOutput]:
        """Colours the output or applies its AoP zero, and starts the copy to the host.

        Args:
            output: What to download.
            request: The views and their colouring. Without views, Stokes values are downloaded.
            aop_zero_deg: The direction on screen that is to read as an AoP of 0.
            reused: Whether the captured frame is read again later. If not, the caller may get the very array it holds.

        Returns:
            A function that waits for the copy.
        """
        runtime, plan, source = self._runtime, output.viewport.plan, output.source
        kept = 0, slice(plan.rows.count), slice(plan.columns.count)
        views = device_views(request.views, request.display)
        needs_stokes = len(views) < len(request.views) or not views
        flags = None
        if (views and request.display.marks != "none") or (needs_stokes and not source):
            flags = output.warp_flags() if output.warp_flags else source and self._get_flags(source)
        painted = {}
        if views:
            grid = output.viewport.flag_grid
            painted = self._painter.paint(output.stokes, views, request.display, flags, grid, aop_zero_deg)
        pictures = {name: runtime.download(picture) for name, picture in painted.items()}
        if not needs_stokes:
            return lambda: HostOutput({name: picture()[kept] for name, picture in pictures.items()}, None)
        stokes = self._download_stokes(output, aop_zero_deg, reused and not request.views)
        raw, warped, fused = source and source.raw, None if source else runtime.download(flags), output.fused
        # The task networks need the values before the AoP zero. From a GPU, rotating back is cheaper than a download.
        unrotated = runtime.download(output.stokes) if aop_zero_deg and not self.on_gpu else None

        def wait() -> HostOutput:
            values = np.ascontiguousarray(stokes()[kept])
            on_screen: Callable[[], Floats] = unrotated()[kept].view if unrotated else values.view
            if aop_zero_deg and not unrotated:
                on_screen = partial(rotate_stokes, values, math.radians(aop_zero_deg))
            tiles = warped()[0].view if warped else partial(compute_host_flags, cast(RawFrame, raw))
            find_marks: Callable[[], Marks] = partial(_spread_flags, tiles, plan)
            if raw and raw.measured and plan.scale == 1 and fused == 1:
                left, top, right, bottom = plan.box
                find_marks = raw.measured.marks[top:bottom, left:right].copy
            host_pictures = {name: picture()[kept] for name, picture in pictures.items()}
            return HostOutput(host_pictures, HostStokes(values, on_screen, find_marks))

        return wait

    def _download_stokes(self, output: Output, aop_zero_deg: float, reused: bool) -> Callable[[], Floats]:
        if aop_zero_deg:
            # This comes after the model, which needs each site to be what its place in the tile says.
            doubled = -2 * math.radians(aop_zero_deg)
            turn = self._constants(math.cos(doubled), math.sin(doubled))
            return self._runtime.download(self._runtime.run(ROTATE, stokes=output.stokes, turn=turn)["rotated"])
        pending = self._runtime.download(output.stokes)
        # On the host a download is no copy, and what the caller changes must not reach later frames.
        is_level = output.source and output.viewport.plan.is_whole_level and not output.viewport.taps
        history = output.source and output.source.history
        shared = is_level and (reused or (history and history.level.stokes is output.stokes)) and not self.on_gpu
        return (lambda: parallel_copy(pending()[0])[None]) if shared else pending

    def warm_up(self, raw: RawFrame, request: Request) -> None:
        """Runs each variant that zooming in the request's pane can ask for, so that all are compiled."""
        frame = self.encode(raw)
        for scale in (1 / TILE, 2 / TILE, 1, MAX_SCALE):
            viewport = self.viewport(raw, replace(request, scale=scale, box=(0, 0, TILE, TILE)))
            for _ in range(2 if request.fuse > 1 else 0):
                frame = self.fuse(raw, frame.history, request.fuse, viewport)
            blends = self.render_interpolated(frame, frame, [0.5], viewport) if request.interpolate > 1 else ()
            for output in (self.render_captured(frame, viewport), *blends):
                self.download(output, request)()

    def _wait_for_stokes(self, output: Output) -> Floats:
        stokes = self.download(output, Request())().stokes
        assert stokes
        return stokes.values

    def reconstruct(self, frame: EncodedFrame, scale: float = 1) -> Floats:
        """Waits for a captured frame's (H, W, colour, 3) Stokes values, with no AoP zero applied."""
        return self._wait_for_stokes(self.render_captured(frame, self.viewport(frame.raw, Request(scale))))

    def interpolate(
        self, first: EncodedFrame, second: EncodedFrame, times: Sequence[float], scale: float = 1
    ) -> Iterator[Floats]:
        """Like `reconstruct`, for each time in (0, 1) between two frames."""
        outputs = self.render_interpolated(first, second, times, self.viewport(first.raw, Request(scale)))
        return map(self._wait_for_stokes, outputs)

    def close(self) -> None:
        """Closes the runtime."""
        self._viewports.cache_clear()
        self._runtime.close()
