"""Feeds a clip to the viewer: every frame, and never faster than it was captured."""

import threading
import time

from polarcam.capture.clip import Clip
from polarcam.core.errors import PolarcamError
from polarcam.core.frames import RawFrame
from polarcam.pipeline.viewing import LONGEST_STEP_S, Viewer

POLL_S = 0.002


class Player:
    def __init__(self, clip: Clip, viewer: Viewer) -> None:
        self.clip, self._viewer = clip, viewer
        self.playing = len(clip) > 1
        self.frames = 0
        self.unreadable: dict[int, str] = {}
        self._position, self._sought, self._reading_sought = 0, True, False
        self._changed, self._stopping = threading.Condition(), False
        self._due_s, self._timestamp_ns = 0.0, 0
        self._thread = threading.Thread(target=self._run, name="polarcam player")
        self._thread.start()

    @property
    def seeking(self) -> bool:
        return self._sought or self._reading_sought

    def seek(self, position: int) -> None:
        with self._changed:
            self._position, self._sought = position, True
            self._changed.notify()

    def play(self) -> None:
        with self._changed:
            if self._position >= len(self.clip) - 1:
                self.seek(0)
            self.playing = True
            self._changed.notify()

    def pause(self, position: int) -> None:
        """Reading runs ahead of the screen, so the caller says which frame to rest on."""
        with self._changed:
            self.playing = False
            self.seek(position)

    def _offer_when_due(self, frame: RawFrame, position: int, jump: bool) -> None:
        step_s = min(max((frame.timestamp_ns - self._timestamp_ns) / 1e9, 0), LONGEST_STEP_S)
        self._due_s = time.monotonic() if jump else max(self._due_s + step_s, time.monotonic())
        self._timestamp_ns = frame.timestamp_ns
        with self._changed:
            while not jump and (time.monotonic() < self._due_s or not self._viewer.has_room):
                if self._changed.wait_for(lambda: self._sought or self._stopping, POLL_S):
                    return
            self._viewer.offer(frame, position, jump=jump)
            self.frames += 1

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._sought or self.playing)
                if self._stopping:
                    return
                jump = self._reading_sought = self._sought
                self._sought = False
                if not jump and self._position + 1 >= len(self.clip):
                    self.playing = False
                    continue
                position = self._position = self._position + (not jump)
            try:
                self._offer_when_due(self.clip[position], position, jump)
            except (PolarcamError, OSError) as error:
                self.unreadable = self.unreadable | {position: str(error)}
            self._reading_sought = False

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
