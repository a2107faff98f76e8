"""Each region's readings over time."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from polarcam.core.measurement import Reading
from polarcam.core.stokes import Floats
from polarcam.pipeline.exports.tables import Row, reading_row

QUANTITIES = ("aop_deg", "dolp", "intensity")
MOST_READINGS = 1_000_000
MOST_PLOTTED = 1500


class _Trace:
    def __init__(self) -> None:
        self.readings: dict[tuple[int, int], Reading] = {}
        self.values = array("d")
        self.kind: Any = None


class Traces:
    """A clip can be measured again, so its traces start anew when what is measured changes. A camera's go on."""

    def __init__(self, start_ns: int | None = None) -> None:
        self._repeatable, self.start_ns = start_ns is not None, start_ns
        self._traces: dict[str, _Trace] = {}
        self.changes = 0

    @property
    def count(self) -> int:
        return sum(len(trace.readings) for trace in self._traces.values())

    @property
    def full(self) -> bool:
        return self.count >= MOST_READINGS

    def add(self, name: str, reading: Reading) -> None:
        basis = reading.basis
        kind = reading.region, basis.model, basis.channel, basis.calibration
        if name not in self._traces or (self._repeatable and self._traces[name].kind != kind):
            self._traces[name] = _Trace()
        trace, when = self._traces[name], (basis.timestamp_ns, basis.frame_id)
        if when in trace.readings or self.full:
            return
        self.start_ns = basis.timestamp_ns if self.start_ns is None else self.start_ns
        trace.kind, trace.readings[when] = kind, reading
        trace.values.extend([(basis.timestamp_ns - self.start_ns) / 1e9, *(getattr(reading, q) for q in QUANTITIES)])
        self.changes += 1

    def keep_only(self, names: set[str]) -> None:
        self._traces = {name: trace for name, trace in self._traces.items() if name in names}
        self.start_ns = self.start_ns if self._repeatable or self._traces else None
        self.changes += 1

    def series(self, quantity: str) -> dict[str, tuple[Floats, Floats]]:
        """Seconds and values in the order of time, thinned to what a plot can show."""
        series = {}
        for name, trace in self._traces.items():
            stride = (1 + len(QUANTITIES)) * (1 + len(trace.readings) // MOST_PLOTTED)
            seconds, values = (np.array(trace.values[at::stride]) for at in (0, 1 + QUANTITIES.index(quantity)))
            order = np.argsort(seconds)
            series[name] = seconds[order], values[order]
        return series

    def rows(self) -> Iterator[Row]:
        """Of the readings so far, so that another thread may write them while more come."""
        readings = [(name, list(trace.readings.values())) for name, trace in self._traces.items()]
        start_ns = self.start_ns or 0
        return (reading_row(name, reading, start_ns) for name, trace in readings for reading in trace)
