"""The Python interface. Each function imports what it needs, so that recording loads no runtime."""

import logging
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from polarcam.capture.clip import Clip, Hints
from polarcam.capture.frame_stream import FrameStream
from polarcam.capture.source import CameraInfo, CameraSettings, Region, Source
from polarcam.core.errors import PolarcamError
from polarcam.core.frames import PolarFrame, RawFrame
from polarcam.core.mosaic import Sensor

if TYPE_CHECKING:
    from polarcam.pipeline.reconstruction import Options

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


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
) -> Clip:
    """Opens a recording, an image, a folder, a pattern, a bag or a video. The keywords describe bare files."""
    from polarcam.capture.inputs import open_clip

    return open_clip(Path(path), Hints(sensor, bits, black_level, size, origin, fps, topic))


class _KeptEngine:
    """Lets repeated calls share a compiled engine. It is closed with its thread."""

    def __init__(self, options: "Options") -> None:
        from polarcam.pipeline.reconstruction import Reconstructor

        self.reconstructor = Reconstructor(options)
        weakref.finalize(self, self.reconstructor.close)


_per_thread = threading.local()


def reconstruct(
    raw: RawFrame | ArrayLike,
    *,
    model: AnyPath = "live",
    scale: float = 1,
    backend: str = "auto",
    sensor: Sensor | None = None,
    bits: int | None = None,
    black_level: float | None = None,
    origin: tuple[int, int] | None = None,
) -> PolarFrame:
    """One frame. The last four keywords describe a bare array."""
    from polarcam.capture.files.bare import ArrayReader
    from polarcam.pipeline.reconstruction import Options

    options = Options(os.fspath(model), backend, scale)
    raw = ArrayReader(Hints(sensor, bits, black_level, origin=origin)).frame(raw)
    if not hasattr(_per_thread, "kept") or _per_thread.kept.reconstructor.options != options:
        _per_thread.kept = _KeptEngine(options)
    frame: PolarFrame
    (frame,) = _per_thread.kept.reconstructor.push(raw)
    return frame


def stream(
    frames: Iterable[RawFrame | ArrayLike],
    *,
    model: AnyPath = "live",
    scale: float = 1,
    interpolate: int = 1,
    backend: str = "auto",
    sensor: Sensor | None = None,
    bits: int | None = None,
    black_level: float | None = None,
    origin: tuple[int, int] | None = None,
) -> Iterator[PolarFrame]:
    """Reconstructs a clip, a camera or any other frames in order. N frames give (N - 1) * interpolate + 1."""
    from polarcam.capture.files.bare import ArrayReader
    from polarcam.pipeline.reconstruction import Options, Reconstructor

    with closing(Reconstructor(Options(os.fspath(model), backend, scale, interpolate))) as reconstructor:
        reader = ArrayReader(Hints(sensor, bits, black_level, origin=origin))
        for frame in frames:
            yield from reconstructor.push(reader.frame(frame))


class Camera:
    """Iterating gives every frame in order. Frames lost because the loop is too slow are counted and logged."""

    def __init__(self, source: Source) -> None:
        self.source, self._stream = source, FrameStream(source)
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
) -> Camera:
    """Opens a camera. `source` is as for `--source`, and `auto` never gives the synthetic one."""
    from polarcam.capture.cameras import open_camera

    fixed_us = None if exposure_us == "auto" else exposure_us
    settings = CameraSettings(fps, fixed_us, gain_db, roi, int(bits), sensor, float(black_level), trigger)
    with ExitStack() as on_failure:
        opened = on_failure.enter_context(Camera(open_camera(source, settings)))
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

    recorder = Recorder(Path(path), camera.info, Extent(frames, seconds), force=force, camera_lost=camera.lost_frames)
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
