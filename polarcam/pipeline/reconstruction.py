"""The one path from raw frames to results, for the window, `process` and the Python API."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple, TypeVar

from polarcam.display.rendering import render_views
from polarcam.pipeline.crops import MARGIN, VIEW_MARGIN, Crop
from polarcam.pipeline.engine.engine import DeviceViewport, EncodedFrame, Engine, FusionHistory, HostOutput, Output
from polarcam.pipeline.engine.factory import check_fusion, open_engine, resolve_model
from polarcam.pipeline.engine.measured import MEASURED
from polarcam.pipeline.engine.requests import Request, Result
from polarcam.pipeline.estimation import CropContext, ReconstructedFrame, TaskEstimators
from polarcam.polarimetry.continuity import is_continuous
from polarcam.polarimetry.frames import PolarFrame, RawFrame, check_size
from polarcam.polarimetry.shapes import Region

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 512 * 2**20  # of one submission's outputs on a GPU. The others start as these are taken.
STOKES_BYTES = 36  # of one colour pixel

Pending = Callable[[], Result]
Handle = TypeVar("Handle")


@dataclass(frozen=True)
class Options:
    """How a `Reconstructor` works.

    Attributes:
        model: A shipped model's name, or a trained one's folder.
        backend: `auto`, or one of `engines.runtime.BACKENDS`.
        scale: Output pixels for each pixel of the sensor, in the results of `Reconstructor.push`.
        interpolate: Its outputs for each captured frame.
        fuse: The most captured frames that each of its outputs combines.
    """

    model: str = "live"
    backend: str = "auto"
    scale: float = 1
    interpolate: int = 1
    fuse: int = 1

    def __post_init__(self) -> None:
        _ = self.request  # which checks the numbers

    @property
    def request(self) -> Request:
        """The request for whole frames of Stokes values."""
        return Request(self.scale, self.interpolate, fuse=self.fuse)


@dataclass(frozen=True, eq=False)
class FramePosition:
    """A captured frame, or the time `step / steps` of the way from it to the following one.

    Attributes:
        raw: The captured frame.
        position: Its index in its clip.
        following: The next captured frame, if `step` is above 0.
        step: The index of the interpolated frame, or 0 for the captured one.
        steps: The outputs for each captured frame.
        history: The frames before `raw`, oldest first. A request with `fuse` above 1 fuses the last of them into it.
    """

    raw: RawFrame
    position: int = 0
    following: RawFrame | None = None
    step: int = 0
    steps: int = 1
    history: tuple[RawFrame, ...] = ()


def overlap(handles: Iterable[Handle], enabled: Callable[[], bool]) -> Iterator[Handle]:
    """Yields the handles, and while `enabled` takes each one early, so that two frames are in flight.

    If a frame cannot be read or submitted, the one before it still comes out first.
    """
    waiting, handles = deque[Handle](), iter(handles)
    while True:
        try:
            waiting.append(next(handles))
        except StopIteration:
            break
        except Exception:
            yield from waiting
            raise
        while len(waiting) > enabled():
            yield waiting.popleft()
    yield from waiting


def _describe_frame(raw: RawFrame) -> tuple[object, ...]:
    """Returns what an engine is opened for."""
    return raw.mosaic.shape, raw.layout.sensor, raw.measured is None


def submit_all(
    raws: Iterable[RawFrame], submit: Callable[[RawFrame], Handle], read_ahead: Callable[[], bool]
) -> Iterator[Handle]:
    """Submits a stream through `overlap`, but not early across a change of size or sensor, which closes the engine."""
    for _, alike in groupby(raws, _describe_frame):
        yield from overlap(map(submit, alike), read_ahead)


def _start_ahead(pending: Iterator[Pending], ahead: int) -> Iterator[Result]:
    """Starts `ahead` outputs now, and one more each time that one is taken."""
    started = deque(islice(pending, ahead))

    def results() -> Iterator[Result]:
        while True:
            started.extend(islice(pending, 1))
            if not started:
                return
            yield started.popleft()()

    return results()


def _have_same_geometry(first: RawFrame, second: RawFrame) -> bool:
    return (first.mosaic.shape, first.layout.phase) == (second.mosaic.shape, second.layout.phase)


@dataclass(frozen=True)
class _Plan:
    """How one request is served."""

    engine: Engine
    request: Request
    crop: Crop
    viewport: DeviceViewport


class _FusedStream(NamedTuple):
    """The last frame that was fused, the crop that it was fused for, and what it hands on."""

    raw: RawFrame
    crop: Crop
    history: FusionHistory | None


@dataclass(eq=False)
class _Frame:
    """A captured frame, and its encoding for the crop that was last asked for."""

    raw: RawFrame
    crop: Crop | None = None
    encoded: EncodedFrame | None = None

    def encode(self, plan: _Plan) -> EncodedFrame:
        if self.encoded is None or plan.crop != self.crop:
            self.encoded = None  # frees it first
            self.crop, self.encoded = plan.crop, plan.engine.encode(plan.crop.of(self.raw))
        return self.encoded

    def fuse(self, plan: _Plan, stream: _FusedStream | None) -> _FusedStream:
        """Encodes the frame together with the stream's history, unless that does not lead up to it."""
        history = (
            stream.history if stream and stream.crop == plan.crop and is_continuous(stream.raw, self.raw) else None
        )
        self.crop = plan.crop
        limit, shown = plan.request.fuse, bool(plan.request.views and plan.request.pane)
        self.encoded = plan.engine.fuse(plan.crop.of(self.raw), history, limit, plan.viewport, shown=shown)
        return _FusedStream(self.raw, plan.crop, self.encoded.history)


class Reconstructor:
    """Serves one model for frames of any size and any request. It belongs to one thread.

    It opens an engine on the first frame, and another if the size or the sensor changes, since what is compiled for
    one size holds much memory.

    Args:
        options: The model and the back end.
        log_level: The level at which it reports which of them are in use.
    """

    def __init__(self, options: Options, log_level: int = logging.INFO) -> None:
        self.options, self._log_level = options, log_level
        self.engine: Engine | None = None
        self._opened_for: tuple[object, ...] | None = None
        self._is_fusion_checked = False
        self._estimating = TaskEstimators(options.model, options.backend)
        self._compiled = set[object]()
        # What `submit` keeps of a stream.
        self._previous: _Frame | None = None
        self._fused: _FusedStream | None = None
        # What `render` keeps for its next call, each with all that it depends on.
        self._held_frames: tuple[object, list[_Frame]] = None, []
        self._held_output: tuple[object, Output, RawFrame] | None = None

    @property
    def backend(self) -> str:
        """The back end in use, or an empty string before the first frame."""
        return self.engine.backend if self.engine else ""

    @property
    def on_gpu(self) -> bool:
        """Whether `submit` only queues its work. It is False before the first frame."""
        return bool(self.engine and self.engine.on_gpu)

    def _open(self, raw: RawFrame, request: Request) -> Engine:
        (height, width), sensor = raw.mosaic.shape, raw.layout.sensor
        shape = max(height, 64), max(width, 64)
        if self.engine is None or self._opened_for not in (None, _describe_frame(raw)):
            self.close()
            # A measured frame needs no model, but is interpolated as `linear`'s are.
            model, backend = "linear" if raw.measured else self.options.model, self.options.backend
            if backend == "auto" and not request.views and resolve_model(model, sensor) == "linear":
                backend = "cpu"  # the filter takes less time than the download of its result would
            self.engine, self._opened_for = open_engine(model, backend, sensor, shape), _describe_frame(raw)
            if not raw.measured:
                log.log(self._log_level, "Model %s on the %s back end.", self.engine.model, self.engine.backend)
        if request.fuse > 1 and self._opened_for and not self._is_fusion_checked:
            check_fusion(self.engine, shape)
            self._is_fusion_checked = True
        return self.engine

    def _choose_crop(self, raw: RawFrame, request: Request) -> Crop:
        if not request.box or (self.engine and self.engine.fixed_sizes):
            return Crop.whole(raw)
        return Crop.around(request.box, raw, VIEW_MARGIN if request.views else MARGIN)

    def _make_signature(self, raw: RawFrame, request: Request) -> object:
        """Returns all that decides which graphs run, and at which sizes."""
        crop, zooms = self._choose_crop(raw, request), self.engine and self.engine.fixed_sizes and request.pane
        sizes = self.engine.viewport(raw, request).plan.tensor_shape if self.engine and zooms else request.scale
        frame = raw.layout.sensor, raw.mosaic.shape, raw.mosaic.dtype, raw.calibration is None, crop.width, crop.height
        steps = request.interpolate > 1, request.fuse > 1, frozenset(request.views), request.display.marks == "none"
        return frame, sizes, steps

    def is_ready(self, raw: RawFrame, request: Request) -> bool:
        """Returns False if this request may have to compile something, which takes seconds."""
        return self._make_signature(raw, request) in self._compiled

    def _plan(self, raw: RawFrame, request: Request) -> _Plan:
        check_size(raw.mosaic.shape[1], raw.mosaic.shape[0], "The frame")
        engine, crop = self._open(raw, request), self._choose_crop(raw, request)
        if (signature := self._make_signature(raw, request)) not in self._compiled:
            if engine.fixed_sizes and request.pane:
                engine.warm_up(raw, request)
            self._compiled.add(signature)
        # All of a crop is drawn, since graphs are compiled for its size.
        viewport = engine.viewport(crop.of(raw), request if engine.fixed_sizes else replace(request, box=None))
        return _Plan(engine, request, crop, viewport)

    def submit(self, raw: RawFrame, request: Request) -> Iterator[Result]:
        """Takes the next frame of a stream. The result gives the frames interpolated since the last, then this one.

        The frame is encoded and fused by this call. On a GPU its outputs are queued too, and iterating waits for them.
        On the CPU, iterating makes each output. The request may change from frame to frame. If it has views, the
        caller must leave the mosaic as it is.
        """
        # Flags are found, and the next pair is blended, when the caller may have reused the mosaic.
        current = _Frame(raw if request.views else replace(raw, mosaic=raw.mosaic.copy()))
        plan, interpolating, fusing = self._plan(current.raw, request), request.interpolate > 1, request.fuse > 1
        previous, self._previous = self._previous, current if interpolating else _Frame(current.raw)
        self._held_frames, self._held_output = (None, []), None
        self._fused = current.fuse(plan, self._fused) if fusing else None
        encoded, blends = current.encode(plan), iter(list[Pending]())
        if interpolating and previous and _have_same_geometry(previous.raw, raw):
            steps = range(1, request.interpolate)
            outputs = self._render_between(plan, previous, current, steps)
            blends = map(partial(self._start_between, plan, (previous.raw, current.raw)), steps, outputs)

        def start_captured(raw: RawFrame) -> Pending:
            output = plan.engine.render_captured(encoded, plan.viewport)
            return self._start(plan, output, raw, 0, raw.timestamp_ns, reused=interpolating)

        output_bytes = STOKES_BYTES * math.prod(plan.viewport.plan.tensor_shape)
        ahead = MAX_QUEUED_BYTES // output_bytes if plan.engine.fixed_sizes else 0
        return _start_ahead(chain(blends, map(start_captured, [current.raw])), ahead)

    def push(self, raw: RawFrame) -> Iterator[PolarFrame]:
        """Like `submit`, for whole frames of Stokes values as the options describe them."""
        return map(to_polar_frame, self.submit(raw, self.options.request))

    def _hold_frames(self, plan: _Plan, raws: Sequence[RawFrame], history: Sequence[RawFrame]) -> list[_Frame]:
        """Returns the frames for `render`, with the encodings from its last call if those still apply."""
        limit = plan.request.fuse
        history = history[max(len(history) - limit + 1, 0) :]
        key = (*history, *raws, limit, plan.crop, plan.viewport.plan.side) if limit > 1 else None
        held = {frame.raw: frame for frame in self._held_frames[1] if frame.raw in raws and key == self._held_frames[0]}
        frames, self._held_frames = [held.get(raw) or _Frame(raw) for raw in raws], (None, [])
        if limit > 1 and not held:
            stream = None
            for frame in chain((_Frame(raw) for raw in history if _have_same_geometry(raw, raws[0])), frames):
                stream = frame.fuse(plan, stream)
        self._held_frames = key, frames
        return frames

    def render(self, position: FramePosition, request: Request) -> Result:
        """Returns one frame on its own, captured or interpolated. A next call for the same frames encodes nothing."""
        raws, step = [position.raw], 0
        if position.step and position.following:
            raws, step = [position.raw, position.following], position.step
        plan = self._plan(position.raw, replace(request, interpolate=position.steps if step else 1))
        is_blend = step and _have_same_geometry(*raws)
        frames = self._hold_frames(plan, raws if is_blend else raws[:1], position.history)
        key = (*frames, step, plan.request.interpolate, plan.crop, plan.viewport)
        if self._held_output and self._held_output[0] == key:
            _, output, settings = self._held_output
        else:
            self._held_output = None
            if is_blend:
                output, settings = next(self._render_between(plan, frames[0], frames[1], [step]))
            else:
                output, settings = plan.engine.render_captured(frames[0].encode(plan), plan.viewport), position.raw
        self._held_output = (key, output, settings) if request.views else None  # Stokes values become the caller's
        return self._start_between(plan, (raws[0], raws[-1]), step, (output, settings))()

    def _render_between(
        self, plan: _Plan, first: _Frame, second: _Frame, steps: Sequence[int]
    ) -> Iterator[tuple[Output, RawFrame]]:
        """Yields each step's output, and the frame whose settings it has. Across a break, the nearer frame repeats."""
        engine, times = plan.engine, [step / plan.request.interpolate for step in steps]
        before, after, raws = first.encode(plan), second.encode(plan), (first.raw, second.raw)
        if is_continuous(*raws):
            blends = engine.render_interpolated(before, after, times, plan.viewport)
            return ((next(blends), raws[0]) for _ in times)  # a loop variable would keep the last output alive
        return (
            (engine.render_captured(after if time > 0.5 else before, plan.viewport), raws[time > 0.5]) for time in times
        )

    def _start_between(
        self, plan: _Plan, pair: tuple[RawFrame, RawFrame], step: int, made: tuple[Output, RawFrame]
    ) -> Pending:
        (first, second), (output, settings) = pair, made
        elapsed_ns = (second.timestamp_ns - first.timestamp_ns) * step // plan.request.interpolate
        if settings is not first:
            first = replace(
                first, calibration=settings.calibration, exposure_us=settings.exposure_us, gain_db=settings.gain_db
            )
        return self._start(plan, output, first, step, first.timestamp_ns + elapsed_ns, reused=True)

    def _start(self, plan: _Plan, output: Output, raw: RawFrame, step: int, timestamp_ns: int, reused: bool) -> Pending:
        aop_zero_deg, fused = raw.calibration.aop_zero_deg if raw.calibration else 0, output.fused
        wait = plan.engine.download(output, plan.request, aop_zero_deg, reused=reused)
        return lambda: self._make_result(plan, wait(), raw, step, timestamp_ns, fused)

    def _make_result(
        self, plan: _Plan, made: HostOutput, raw: RawFrame, step: int, timestamp_ns: int, fused: int
    ) -> Result:
        engine, request, scale, frame = plan.engine, plan.request, plan.viewport.plan.scale, None
        left, top, right, bottom = plan.viewport.plan.box
        part, painted = Crop(plan.crop.x + left, plan.crop.y + top, right - left, bottom - top), made.pictures
        model = MEASURED if raw.measured else engine.model
        if made.stokes:
            frame = ReconstructedFrame(
                made.stokes.values,
                part.of(raw),
                model,
                timestamp_ns,
                interpolated=step > 0,
                scale=scale,
                corner=(part.x, part.y),
                fused=fused,
                download=made.stokes,
                context=CropContext(raw, part),
                estimators=self._estimating,
            )
            if on_host := [name for name in request.views if name not in painted]:
                painted = painted | render_views(frame, on_host, request.display)
        height, width = plan.viewport.plan.rows.count, plan.viewport.plan.columns.count
        box = part.x, part.y, part.x + width / scale, part.y + height / scale
        painted, frame = {name: painted[name] for name in request.views}, None if request.views else frame
        return Result(frame, painted, box, scale, raw, step, timestamp_ns, model, engine.backend, fused)

    def reset(self) -> None:
        """Forgets the frames so far, so that the next one starts a new stream."""
        self._previous = self._fused = None

    def close(self) -> None:
        """Releases the engine. A later frame opens another."""
        self.reset()
        self._held_frames, self._held_output, self._compiled = (None, []), None, set()
        engine, self.engine, self._opened_for, self._is_fusion_checked = self.engine, None, None, False
        if engine:
            engine.close()


def to_polar_frame(result: Result) -> PolarFrame:
    """Returns the frame of a request that had no views."""
    assert result.frame
    return result.frame


def reconstruct_once(position: FramePosition, options: Options, region: Region | None = None) -> PolarFrame:
    """Reconstructs as much of one frame as the region needs, on an engine that is opened for this call alone."""
    request = Request(options.scale, box=region.box if region and not position.step else None, fuse=options.fuse)
    with closing(Reconstructor(options, logging.DEBUG)) as reconstructor:
        return to_polar_frame(reconstructor.render(position, request))
