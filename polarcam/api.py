"""The Python interface. Each function imports what it needs, so that recording loads no runtime."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from polarcam.capture.clip import Clip, Hints
from polarcam.capture.frame_stream import FrameStream
from polarcam.capture.source import CameraInfo, CameraSettings, Region, Source
from polarcam.core.averaging import averaged
from polarcam.core.calibration import Calibration
from polarcam.core.errors import PolarcamError
from polarcam.core.frames import PolarFrame, RawFrame
from polarcam.core.keeping import KeptPerThread
from polarcam.core.mosaic import Sensor
from polarcam.core.shapes import Line, Rectangle
from polarcam.core.views import Display

if TYPE_CHECKING:
    from polarcam.pipeline.reconstruction import Options, Reconstructor

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]
AnyCalibration = Calibration | AnyPath | None


def _loaded(calibration: AnyCalibration) -> Calibration | None:
    return calibration if calibration is None or isinstance(calibration, Calibration) else Calibration.load(calibration)


def _calibrated(raw: RawFrame, calibration: Calibration | None) -> RawFrame:
    return replace(raw, calibration=calibration) if calibration else raw


def open(  # noqa: A001
    path: AnyPath,
    *,
    sensor: Sensor | None = None,
    bits: int | None = None,
    black_level: float | None = None,
    size: tuple[int, int] | None = None,
    origin: tuple[int, int] | None = None,
    fps: float | None = None,
    topic: str | None = None,
    calibration: AnyCalibration = "stored",
) -> Clip:
    """Opens a recording, an image, a folder, a pattern, a bag or a video. Most keywords describe bare files.

    A recording's frames carry the calibration that is stored in it, unless you give another, or None.
    """
    from polarcam.capture.inputs import open_clip

    with ExitStack() as on_failure:
        clip = on_failure.enter_context(
            open_clip(Path(path), Hints(sensor, bits, black_level, size, origin, fps, topic))
        )
        clip.use_calibration(clip.stored_calibration() if calibration == "stored" else _loaded(calibration))
        on_failure.pop_all()
    if clip.calibration:
        log.info("Calibration: %s.", clip.calibration.label)
    return clip


# So that repeated calls share a compiled engine.
_reconstructors: "KeptPerThread[Options, Reconstructor]" = KeptPerThread(most=1)


def reconstruct(
    raw: RawFrame | ArrayLike,
    *,
    model: AnyPath = "live",
    scale: float = 1,
    backend: str = "auto",
    calibration: AnyCalibration = None,
    sensor: Sensor | None = None,
    bits: int | None = None,
    black_level: float | None = None,
    origin: tuple[int, int] | None = None,
) -> PolarFrame:
    """One frame. A `calibration` replaces the frame's own. The last four keywords describe a bare array."""
    from polarcam.capture.files.bare import ArrayReader
    from polarcam.pipeline.reconstruction import Options, Reconstructor

    options = Options(os.fspath(model), backend, scale)
    raw = ArrayReader(Hints(sensor, bits, black_level, origin=origin)).frame(raw)
    reconstructor = _reconstructors.get(options, lambda: Reconstructor(options))
    (frame,) = reconstructor.push(_calibrated(raw, _loaded(calibration)))
    return frame


def stream(
    frames: Iterable[RawFrame | ArrayLike],
    *,
    model: AnyPath = "live",
    scale: float = 1,
    interpolate: int = 1,
    average: int = 1,
    backend: str = "auto",
    calibration: AnyCalibration = None,
    sensor: Sensor | None = None,
    bits: int | None = None,
    black_level: float | None = None,
    origin: tuple[int, int] | None = None,
) -> Iterator[PolarFrame]:
    """Reconstructs a clip, a camera or any other frames in order. N frames give (N - 1) * interpolate + 1."""
    from polarcam.capture.files.bare import ArrayReader
    from polarcam.pipeline.reconstruction import Options, Reconstructor

    with closing(Reconstructor(Options(os.fspath(model), backend, scale, interpolate))) as reconstructor:
        reader, given = ArrayReader(Hints(sensor, bits, black_level, origin=origin)), _loaded(calibration)
        for raw in averaged((_calibrated(reader.frame(frame), given) for frame in frames), average):
            yield from reconstructor.push(raw)


def process(
    clip: Clip,
    out: AnyPath,
    *,
    format: str | None = None,  # noqa: A002
    outputs: Sequence[str] = (),
    frames: slice = slice(None),
    model: AnyPath = "live",
    backend: str = "auto",
    scale: float = 1,
    interpolate: int = 1,
    average: int = 1,
    slow: float = 1,
    display: Display | None = None,
    compare: str | None = None,
    regions: Sequence[Rectangle] | Mapping[str, Rectangle] = (),
    line: Line | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    force: bool = False,
) -> int:
    """Does what `polarcam process` does, and returns the number of frames written."""
    from polarcam.pipeline import offline
    from polarcam.pipeline.exports.recipe import Recipe
    from polarcam.pipeline.reconstruction import Options

    path, form = offline.destination(Path(out), format)
    named = dict(regions) if isinstance(regions, Mapping) else {f"R{n}": each for n, each in enumerate(regions, 1)}
    options = Options(os.fspath(model), backend, scale, interpolate)
    recipe = Recipe(
        form, tuple(outputs), options, display or Display(), average, slow, compare, regions=named, line=line
    )
    return offline.process(clip, path, recipe, frames, progress, force=force)


class Camera:
    """Iterating gives every frame in order. Frames lost because the loop is too slow are counted and logged."""

    def __init__(self, source: Source, calibration: Calibration | None = None) -> None:
        self.source, self.calibration, self._stream = source, calibration, FrameStream(source, 0, calibration)
        self.adjust, self.trigger = source.adjust, source.trigger

    @property
    def info(self) -> CameraInfo:
        return self.source.info

    @property
    def lost_frames(self) -> int:
        return self._stream.lost

    def __iter__(self) -> Iterator[RawFrame]:
        return self

    def __next__(self) -> RawFrame:
        lost_before = self._stream.lost
        while (frame := self._stream.next(0.2)) is None:
            pass
        if self._stream.lost > lost_before:
            log.warning("%d frames were lost before frame %d.", self._stream.lost - lost_before, frame.frame_id)
        return frame

    def meter(self) -> None:
        """Sets the exposure so that the brightest angle sits just under clipping."""
        from polarcam.capture.exposure import Meter

        meter = Meter(self.source.info)
        while not meter.done:
            meter.step(self.source, next(self))

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def camera(
    source: str = "auto",
    *,
    fps: float | None = None,
    exposure_us: float | Literal["auto"] | None = None,
    gain_db: float | None = None,
    roi: Region | None = None,
    bits: int = 8,
    sensor: Sensor | None = None,
    black_level: float = 0,
    trigger: str = "off",
    calibration: AnyCalibration = None,
) -> Camera:
    """Opens a camera. `source` is as for `--source`, and `auto` never gives the synthetic one."""
    from polarcam.capture.cameras import open_camera

    fixed_us = None if exposure_us == "auto" else exposure_us
    settings = CameraSettings(fps, fixed_us, gain_db, roi, int(bits), sensor, float(black_level), trigger)
    with ExitStack() as on_failure:
        given = _loaded(calibration)
        opened = on_failure.enter_context(Camera(open_camera(source, settings), given))
        opened.info.check(given)
        if exposure_us == "auto":
            opened.meter()
            log.info("Metered an exposure of %.0f us.", opened.info.exposure_us)
        on_failure.pop_all()
    return opened


def record(
    camera: Camera, path: AnyPath, *, frames: int | None = None, seconds: float | None = None, force: bool = False
) -> int:
    """Records until the frames or seconds are reached, or Ctrl-C. Returns the count, or raises if a frame was lost."""
    from polarcam.pipeline.recorder import Extent, Recorder

    recorder = Recorder(
        Path(path),
        camera.info,
        Extent(frames, seconds),
        force=force,
        camera_lost=camera.lost_frames,
        calibration=camera.calibration,
    )
    with closing(recorder):
        try:
            while recorder.accepting:
                recorder.on_frame(camera._stream.next(0.1), camera.lost_frames)
        except KeyboardInterrupt:
            pass
        except PolarcamError as error:
            recorder.stop(str(error))
            raise
    recorder.check()
    return recorder.frames
