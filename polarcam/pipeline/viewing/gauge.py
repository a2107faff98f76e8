"""The window's numbers. They have their own reconstruction, at the sensor's resolution, whatever is on screen."""

import time
from collections import deque
from dataclasses import dataclass, field

from polarcam.pipeline.crops import Crop, Moment, Pool, model_for
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.workers import Worker, sentence
from polarcam.polarimetry.frames import PolarFrame
from polarcam.polarimetry.measurement import Histogram, Profile, Reading, histogram, measure, profile
from polarcam.polarimetry.shapes import Line, Rectangle, Shape

BUSY_SHARE = 0.15  # of the time, while frames are streaming: the display and the recorder need the rest


@dataclass(frozen=True)
class Order:
    moment: Moment
    model: str
    channel: str = "all"
    regions: dict[str, Rectangle] = field(default_factory=dict)
    probe: Rectangle | None = None
    line: Line | None = None
    wants_histogram: bool = False
    streaming: bool = False
    asked_s: float = field(default_factory=time.perf_counter, compare=False)


@dataclass(frozen=True, eq=False)
class Numbers:
    order: Order
    readings: dict[str, Reading]
    probe: Reading | None
    profile: Profile | None
    histogram: Histogram | None


def measuring_options(model: str, moment: Moment) -> Options:
    """On the CPU, since TensorRT would take minutes to build an engine for each size of region."""
    return Options(model_for(model, moment.raw), "cpu")


class Gauge:
    def __init__(self) -> None:
        self.failure, self._cost_s = "", 0.0
        self._results: deque[Numbers] = deque()
        self._pool, self._frames = Pool(), dict[Crop, PolarFrame]()
        self._frames_of: tuple[Moment, str] | None = None
        self._worker: Worker[tuple[Order, deque[Numbers]]] = Worker("gauge", self._work, self._pool.close)

    def ask(self, order: Order) -> None:
        """The rest that a slow model has earned is not imposed on the next one."""
        same_model = (last := self._frames_of) and last[1] == order.model
        self._worker.put((order, self._results), urgent=not (order.streaming and same_model))

    def forget(self) -> None:
        """No result comes of anything asked so far."""
        self._worker.put(None)
        self._results, self.failure = deque(), ""

    def poll(self) -> list[Numbers]:
        return [self._results.popleft() for _ in range(len(self._results))]

    def _measure(self, order: Order) -> Numbers:
        moment, channel, raw = order.moment, order.channel, order.moment.raw
        if self._frames_of and self._frames_of[1] != order.model:
            self._pool.close()  # or a network's engines would be held for as long as the window is open
        kept = self._frames if self._frames_of == (moment, order.model) else {}
        self._frames, self._frames_of, whole = {}, (moment, order.model), Crop.whole(raw)
        shapes: list[Shape] = [*order.regions.values(), *filter(None, [order.probe, order.line])]
        apart = sum(crop.pixels for crop in {Crop.around([shape.box], raw) for shape in shapes})

        def frame(shape: Shape) -> PolarFrame:
            # Motion can come from anywhere, so an interpolated frame is never cropped.
            crop = whole if whole.pixels <= apart or moment.step else Crop.around([shape.box], raw)
            if crop not in self._frames:
                options = measuring_options(order.model, moment)
                self._frames[crop] = kept.get(crop) or self._pool.frame(moment, options, crop)
            return self._frames[crop]

        return Numbers(
            order,
            {name: measure(frame(region), region, channel) for name, region in order.regions.items()},
            measure(frame(order.probe), order.probe, channel) if order.probe else None,
            profile(frame(order.line), order.line, channel) if order.line else None,
            histogram(raw) if order.wants_histogram else None,
        )

    def _work(self, asked: tuple[Order, deque[Numbers]]) -> float:
        (order, results), started_s = asked, time.perf_counter()
        try:
            results.append(self._measure(order))
            self.failure = ""
        except Exception as error:
            self.failure = sentence(error)
        # The lesser of the last two, because a new size of region also pays for compiling.
        earlier_s, self._cost_s = self._cost_s, time.perf_counter() - started_s
        return min(earlier_s, self._cost_s) * (1 / BUSY_SHARE - 1)

    def stop(self) -> None:
        self._worker.stop()
