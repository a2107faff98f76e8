"""From the newest raw frame to coloured pictures, each with its moment to be shown."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from polarcam.core.colormaps import Colors
from polarcam.core.errors import PolarcamError
from polarcam.core.frames import RawFrame
from polarcam.core.pictures import pictures
from polarcam.pipeline.reconstruction import Options, Reconstructor

log = logging.getLogger(__name__)

QUEUE_BYTES = 512 * 2**20
CATCH_UP = 0.96  # frames follow each other this much early, so that a delay drains away unseen
LONGEST_STEP_S = 2.0


@dataclass(frozen=True)
class Shown:
    pictures: dict[str, Colors]
    sensor_shape: tuple[int, ...]
    position: int
    """Of the captured frame in its clip, or of the next one if interpolated."""
    frame_id: int
    interpolated: bool
    due_s: float


class Viewer:
    """Has a thread for the engine. Frames that it has no time for are skipped and counted, never queued."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.engine_name = ""
        """Empty while an engine is being opened."""
        self.failure: str | None = None
        self.skipped = self.unshown = 0
        self._changed = threading.Condition()
        self._newest: tuple[RawFrame, int, bool] | None = None
        self._last_offered: tuple[RawFrame, int, bool] | None = None
        self._ready: deque[Shown] = deque()
        self._generation, self._stopping = 0, False
        self._due_s, self._timestamp_ns, self._work_s, self._last_work_s = 0.0, 0, 0.0, 0.0
        # A daemon, so that a hung GPU cannot keep the program from ending.
        self._thread = threading.Thread(target=self._run, name="polarcam engine", daemon=True)
        self._thread.start()

    def offer(self, frame: RawFrame, position: int = 0, *, jump: bool = False) -> None:
        """After a `jump`, nothing older is shown and nothing is interpolated."""
        with self._changed:
            self.skipped += bool(self._newest and self.engine_name and not jump)
            if jump:
                self._generation += 1
                self._ready.clear()
            self._last_offered = frame, position, True
            self._newest = frame, position, jump or bool(self._newest and self._newest[2])
            self._changed.notify_all()

    def on_frame(self, frame: RawFrame | None, camera_lost: int) -> None:
        if frame:
            self.offer(frame)

    def on_camera_failure(self, message: str) -> None:
        pass

    @property
    def has_room(self) -> bool:
        return self._newest is None and len(self._ready) < self.options.interpolate

    def configure(self, options: Options) -> None:
        with self._changed:
            self.options, self.failure, self.engine_name = options, None, ""
            self._newest = self._last_offered
            self._generation += 1
            self._changed.notify_all()

    def poll(self) -> Shown | None:
        """The newest frame that is due, if any."""
        now_s, shown = time.monotonic(), None
        with self._changed:
            while self._ready and self._ready[0].due_s <= now_s:
                self.unshown += shown is not None
                shown = self._ready.popleft()
        return shown

    def _schedule(self, timestamp_ns: int, *, jump: bool) -> float:
        """Spaced as they were captured, or as fast as they can be made if that is slower."""
        step_s = min(max((timestamp_ns - self._timestamp_ns) / 1e9, self._work_s), LONGEST_STEP_S)
        now_s = time.monotonic()
        latest_s = now_s if jump else now_s + step_s * self.options.interpolate
        self._due_s = min(max(now_s, self._due_s + CATCH_UP * step_s), latest_s)
        self._timestamp_ns = timestamp_ns
        return self._due_s

    def _process(self, reconstructor: Reconstructor, raw: RawFrame, position: int, jump: bool, generation: int) -> None:
        if reconstructor.engine is None and reconstructor.options.interpolate > 1:
            # Compiles every graph now, or the first picture would freeze for seconds.
            for step in (0, 1):
                deque(reconstructor.push(replace(raw, timestamp_ns=step)), maxlen=0)
            jump = True
        if jump:
            reconstructor.forget()
        started_s, count = time.monotonic(), reconstructor.options.interpolate
        for frame in reconstructor.push(raw):
            colored = pictures(frame)
            with self._changed:
                if generation != self._generation or self._stopping:
                    return
                assert reconstructor.engine
                self.engine_name = f"{frame.model} on {reconstructor.engine.backend}"
                due_s = self._schedule(frame.timestamp_ns, jump=jump)
                self._ready.append(
                    Shown(colored, raw.mosaic.shape, position, frame.frame_id, frame.interpolated, due_s)
                )
                most = min(2 * count + 1, max(2, QUEUE_BYTES // sum(picture.nbytes for picture in colored.values())))
                while len(self._ready) > most:
                    self._ready.popleft()
                    self.unshown += 1
        # The lesser of the last two, because the first frames also pay for compiling.
        work_s = (time.monotonic() - started_s) / count
        self._work_s, self._last_work_s = min(work_s, self._last_work_s), work_s

    def _run(self) -> None:
        reconstructor = Reconstructor(self.options)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or (self._newest and not self.failure))
                if self._stopping or not self._newest:
                    break
                (raw, position, jump), self._newest = self._newest, None
                options, generation = self.options, self._generation
            try:
                if options != reconstructor.options:
                    reconstructor.close()
                    reconstructor, self._work_s, self._last_work_s = Reconstructor(options), 0, 0
                self._process(reconstructor, raw, position, jump, generation)
            except Exception as error:
                log.debug("Reconstruction failed.", exc_info=True)
                if options == self.options:
                    self.failure = (
                        str(error) if isinstance(error, PolarcamError) else f"Reconstruction failed: {error!r}"
                    )
        reconstructor.close()

    def stop(self, patience_s: float = 20) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._thread.join(patience_s)
