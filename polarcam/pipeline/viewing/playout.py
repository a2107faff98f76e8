"""A jitter buffer: it gives each drawn frame the time at which to paint it."""

import time
from collections import deque

from polarcam.pipeline.viewing.rendering import DisplayFrame

MAX_BYTES = 512 * 2**20
MAX_DELAY_S = 0.06  # that is added to even out the times at which frames are ready
MIN_SLACK_S = 0.004
SLACK_FRAMES = 90
MAX_ADJUSTMENT = 0.03  # of the step between two frames, which is too little to see
LONGEST_STEP_S = 2.0


class Playout:
    """Frames are painted one step apart. A late frame delays those after it, and a needless delay drains away.

    Not thread-safe: the viewer calls it under its lock.
    """

    def __init__(self) -> None:
        self.dropped = 0
        """Frames that were drawn but never painted."""
        self._queue: deque[tuple[float, DisplayFrame]] = deque()
        self._due_s: float | None = None
        self._delay_s = 0.0
        self._needed_s: deque[float] = deque(maxlen=SLACK_FRAMES)
        """For each recent frame, the least `_delay_s` with which it would have been on time."""

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def next_due_s(self) -> float | None:
        """On the clock of `time.perf_counter`."""
        return self._queue[0][0] if self._queue else None

    def clear(self) -> None:
        """The next frame is painted at once."""
        self._queue.clear()
        self._needed_s.clear()
        self._due_s = None

    def _schedule(self, step_s: float, ahead: int) -> float:
        now_s = time.perf_counter()
        if self._due_s is None:
            return now_s
        planned_s = self._due_s + step_s
        self._needed_s.append(self._delay_s + now_s - planned_s)
        limit_s = MAX_ADJUSTMENT * step_s
        adjustment_s = min(max(max(self._needed_s) + MIN_SLACK_S - self._delay_s, -limit_s), limit_s)
        due_s = max(planned_s + adjustment_s, now_s)
        if due_s > (latest_s := now_s + ahead * step_s + MAX_DELAY_S):  # as after a stall, which is best forgotten
            self._needed_s.clear()
            due_s = max(latest_s - MAX_DELAY_S / 2, self._due_s)
        self._delay_s += due_s - planned_s
        return due_s

    def push(self, frame: DisplayFrame, step_s: float = 0) -> None:
        """`step_s` is the time from the frame before."""
        moment = frame.moment
        # A captured frame is ready together with those interpolated before it, and so waits for them.
        ahead = (moment.step or moment.steps) - 1
        self._due_s = self._schedule(min(step_s, LONGEST_STEP_S), ahead)
        self._queue.append((self._due_s, frame))
        while len(self._queue) > min(2 * moment.steps + 8, max(2, MAX_BYTES // frame.nbytes)):
            self._queue.popleft()
            self._queue[0] = 0, self._queue[0][1]  # due at once, or a source that outruns its timestamps shows nothing
            self.dropped += 1

    def pop(self) -> DisplayFrame | None:
        """The newest frame that is due, if any."""
        now_s, frame = time.perf_counter(), None
        while self._queue and self._queue[0][0] <= now_s:
            self.dropped += frame is not None and not frame.held
            frame = self._queue.popleft()[1]
        return frame
