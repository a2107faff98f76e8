"""Carries out a plan: from raw frames to coloured pictures. A `Drawer` belongs to one thread."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from polarcam.display.colormaps import Colors
from polarcam.display.pictures import pictures
from polarcam.pipeline.crops import Moment, Pool
from polarcam.pipeline.viewing.planning import HOPELESS, Plan, Wish
from polarcam.polarimetry.frames import PolarFrame, RawFrame
from polarcam.polarimetry.shapes import Box

WARM_UPS, TIMED_ROUNDS = 2, 4


@dataclass(frozen=True, eq=False)
class Layer:
    """One model's pictures."""

    pictures: dict[str, Colors]
    model: str
    backend: str


@dataclass(frozen=True, eq=False)
class Shown:
    layers: list[Layer]
    """The chosen model's or its stand-in's, then the compared model's."""
    box: Box
    """The part of the frame that the pictures cover."""
    scale: float
    moment: Moment
    timestamp_ns: int
    wish: Wish
    held: bool = False
    standing_in: str = ""
    """Why this is not what was wished for: `preparing` or `slow`."""
    due_s: float = 0.0

    @property
    def pictures(self) -> dict[str, Colors]:
        return self.layers[0].pictures

    @property
    def frame_id(self) -> int:
        return self.moment.raw.frame_id

    @property
    def interpolated(self) -> bool:
        return self.moment.step > 0


class Drawer:
    def __init__(self) -> None:
        self.pool = Pool()
        self._last: tuple[Plan, Moment] | None = None
        self._held: tuple[Plan, Moment, list[PolarFrame]] | None = None

    def _shown(self, frames: list[PolarFrame], moment: Moment, plan: Plan, wish: Wish) -> Shown:
        layers = []
        for frame, options in zip(frames, plan.all_options, strict=True):
            engine = self.pool.reconstructor(replace(options, interpolate=moment.steps), plan.crop).engine
            layers.append(
                Layer(pictures(frame, wish.views, wish.display), frame.model, engine.backend if engine else "")
            )
        (left, top), (height, width), scale = frame.corner, frame.stokes.shape[:2], frame.scale
        box = left, top, left + width / scale, top + height / scale
        return Shown(layers, box, scale, moment, frame.timestamp_ns, wish)

    def has_drawn(self, moment: Moment, plan: Plan) -> bool:
        held = self._held
        return bool(held and (replace(held[0], estimates=plan.estimates), held[1]) == (plan, moment))

    def still(self, moment: Moment, plan: Plan, wish: Wish) -> Shown:
        """Keeps its Stokes values, so that a change of colours needs no model."""
        self._last = None
        if not self.has_drawn(moment, plan):
            self._held = None
            self._held = plan, moment, [self.pool.frame(moment, options, plan.crop) for options in plan.all_options]
        assert self._held
        counted = moment if moment.step else replace(moment, steps=plan.options.interpolate)
        return replace(self._shown(self._held[2], counted, plan, wish), moment=moment, held=True)

    def stream(self, moment: Moment, plan: Plan, wish: Wish, *, jump: bool) -> Iterator[Shown]:
        """The frames since the last moment, then this one."""
        last, self._last, self._held = self._last, (plan, moment), None
        reconstructors = [self.pool.reconstructor(options, plan.crop) for options in plan.all_options]
        if jump or not last or last[0] != plan:
            for reconstructor in reconstructors:
                reconstructor.forget()
        part, steps = plan.crop.of(moment.raw), plan.options.interpolate
        for step, frames in enumerate(zip(*(each.push(part) for each in reconstructors), strict=True), 1):
            when = replace(moment, steps=steps)
            if last and frames[0].interpolated:
                when = Moment(last[1].raw, last[1].position, moment.raw, step, steps)
            yield self._shown([plan.crop.placed(frame, moment.raw) for frame in frames], when, plan, wish)

    def time_trial(self, raw: RawFrame, plan: Plan, wish: Wish, budget_s: float) -> float:
        """Compiles every graph, and returns the best time for a frame: the stand-in is using the CPU meanwhile."""
        costs_s = []
        for index in range(WARM_UPS + TIMED_ROUNDS):
            started_s = time.perf_counter()
            for _ in self.stream(Moment(replace(raw, timestamp_ns=index)), plan, wish, jump=not index):
                pass
            costs_s.append(time.perf_counter() - started_s)
            if index >= WARM_UPS and min(costs_s[WARM_UPS:]) > HOPELESS**2 * budget_s:
                break
        self._last = None
        return min(costs_s[WARM_UPS:])

    def close(self) -> None:
        self._last = self._held = None
        self.pool.close()
