"""The one thread that touches the camera. It hands each frame on, and never waits for anyone."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Protocol

from polarcam.capture.frame_stream import FrameStream
from polarcam.capture.source import Source
from polarcam.core.errors import CameraError, NoCameraError, PolarcamError
from polarcam.polarimetry.frames import RawFrame

POLL_S = 0.1
RECONNECT_PERIOD_S = 1.0


class Listener(Protocol):
    """Called on the grabber's thread, so neither method may block."""

    def on_frame(self, frame: RawFrame | None, camera_lost: int) -> None:
        """`camera_lost` counts all frames lost so far. With no frame, only that count is news."""

    def on_camera_failure(self, message: str) -> None: ...


class Grabber:
    """Owns the source. With `reopen`, it keeps trying to reconnect after a failure."""

    def __init__(self, source: Source, listeners: list[Listener], reopen: Callable[[], Source] | None = None) -> None:
        self.info, self.listeners, self._reopen = source.info, listeners, reopen
        self.stream = FrameStream(source)
        self.failure: str | None = None
        self.newest: RawFrame | None = None
        self._requests: SimpleQueue[tuple[Callable[[Source], Any], Future[Any]]] = SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="polarcam grabber")

    def start(self) -> None:
        self._thread.start()

    def ask(self, action: Callable[[Source], Any]) -> Future[Any]:
        """Runs `action` on the camera between two frames."""
        future: Future[Any] = Future()
        self._requests.put((action, future))
        return future

    def _serve_requests(self) -> None:
        while not self._requests.empty():
            action, future = self._requests.get()
            try:
                result = action(self.stream.source)
            except Exception as error:  # whoever asked is waiting
                self.info = self.stream.source.info
                future.set_exception(error)
            else:
                self.info = self.stream.source.info
                future.set_result(result)

    def _grab_until_stopped(self) -> None:
        try:
            while not self._stopping.is_set():
                self._serve_requests()
                frame = self.stream.next(POLL_S)
                self.newest = frame or self.newest
                for listener in self.listeners:
                    listener.on_frame(frame, self.stream.lost)
        except Exception as error:
            self.failure = str(error) if isinstance(error, CameraError) else f"Capture failed: {error!r}"
            for listener in self.listeners:
                listener.on_camera_failure(self.failure)
        finally:
            self.stream.source.close()

    def _run(self) -> None:
        self._grab_until_stopped()
        while self._reopen and not self._stopping.wait(RECONNECT_PERIOD_S):
            try:
                source = self._reopen()
            except NoCameraError:
                continue
            except PolarcamError as error:
                self.failure = str(error)
                continue
            self.stream = FrameStream(source, self.stream.lost, self.stream.calibration)
            self.info, self.failure = source.info, None
            self._grab_until_stopped()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.ident is None:
            self.stream.source.close()
        else:
            self._thread.join()
