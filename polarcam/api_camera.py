"""The Python interface to cameras. Like `api`, it imports a driver or the recorder only when called."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from polarcam.api import AnyCalibration, AnyPath, loaded
from polarcam.calibration.file import Calibration
from polarcam.capture.frame_stream import FrameStream
from polarcam.capture.source import CameraInfo, CameraSettings, Region, Source
from polarcam.core.errors import PolarcamError
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.mosaic import Sensor

log = logging.getLogger(__name__)

LONG_PAUSE_S = 1.0


class Camera:
    """Iterating gives every frame in order. Frames lost because the loop is too slow are counted and logged."""

    def __init__(self, source: Source, calibration: Calibration | None = None) -> None:
        self.source, self.calibration, self._stream = source, calibration, FrameStream(source, 0, calibration)
        self.adjust, self.trigger = source.adjust, source.trigger
        self._read_at_s: float | None = None
        self._told_of_pause = False

    @property
    def info(self) -> CameraInfo:
        return self.source.info

    @property
    def lost_frames(self) -> int:
        return self._stream.lost

    def __iter__(self) -> Iterator[RawFrame]:
        return self

    def _read(self, timeout_s: float) -> RawFrame | None:
        try:
            return self._stream.next(timeout_s)
        finally:
            self._read_at_s = time.monotonic()

    def __next__(self) -> RawFrame:
        paused_s = 0 if self._read_at_s is None else time.monotonic() - self._read_at_s
        if self.info.trigger == "off" and paused_s > LONG_PAUSE_S + self.info.period_s and not self._told_of_pause:
            self._told_of_pause = True
            log.warning("The next frames have waited %.1f s. For a new one, call the camera's flush() first.", paused_s)
        lost_before = self._stream.lost
        while (frame := self._read(0.2)) is None:
            pass
        if self._stream.lost > lost_before:
            log.warning("%d frames were lost before frame %d.", self._stream.lost - lost_before, frame.frame_id)
        return frame

    def flush(self) -> None:
        """Drops the frames that wait in the driver, so that the next one is taken after this call. They are no loss."""
        self.source.flush()
        self._stream, self._read_at_s = FrameStream(self.source, self.lost_frames, self.calibration), None

    def meter(self) -> None:
        """Sets the exposure so that the brightest angle sits just under clipping."""
        from polarcam.capture.exposure import Meter

        meter = Meter(self.source.info)
        self.flush()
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
        given = loaded(calibration)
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
    """Records from now until the frames or seconds, or Ctrl-C. Returns the count, or raises if a frame was lost."""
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
            if camera.info.trigger == "off":  # a frame that was triggered earlier was asked for
                camera.flush()
            while recorder.accepting:
                recorder.on_frame(camera._read(0.1), camera.lost_frames)
        except KeyboardInterrupt:
            pass
        except PolarcamError as error:
            recorder.stop(str(error))
            raise
    recorder.check()
    return recorder.frames
