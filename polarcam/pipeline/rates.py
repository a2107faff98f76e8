"""Rates of running counts."""

import time
from collections import deque

WINDOW_S = 2.0


class Rate:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def per_second(self, count: int) -> float:
        """Over the last two seconds of calls."""
        now_s = time.monotonic()
        self._samples.append((now_s, count))
        while len(self._samples) > 2 and self._samples[1][0] < now_s - WINDOW_S:
            self._samples.popleft()
        then_s, earlier = self._samples[0]
        return max(count - earlier, 0) / (now_s - then_s) if now_s > then_s else 0.0
