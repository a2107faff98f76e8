"""Chooses what to reconstruct for the screen, and learns from measured times whether this machine keeps up."""

import math
import statistics
import time
from collections import deque
from dataclasses import dataclass, field, replace

from polarcam.core.estimates import TASKS
from polarcam.display.views import USUAL_VIEWS, Display
from polarcam.pipeline.crops import Crop, model_for
from polarcam.pipeline.reconstruction import Options
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.shapes import Box

LEAST_FPS = 24
SMALL_FRAME_PIXELS = 200_000
SCALES = (0.25, 0.5, 1, 2, 4)
SHARP_ENOUGH = 0.75  # picture pixels for each pixel of the screen
SAMPLE_BOX = (0, 0, 256, 256)
HOPELESS = 2  # times the budget
REMEMBERED = 21
FIRST_RETRY_S, LAST_RETRY_S = 2.0, 60.0

Size = tuple[Options, int, int, str | None, frozenset[str]]


@dataclass(frozen=True)
class Wish:
    """What the window asks for."""

    options: Options
    views: tuple[str, ...] = USUAL_VIEWS
    display: Display = field(default_factory=Display)
    box: Box | None = None
    """The part of the frame that is on screen."""
    magnification: float = math.inf
    """Pixels of the screen for each of the sensor."""
    compared: str | None = None
    """A second model, to draw the same frames."""
    keep_rate: bool = True
    """Whether `linear` may stand in for what is too slow."""


@dataclass(frozen=True)
class Plan:
    options: Options
    crop: Crop
    compared: str | None = None
    estimates: frozenset[str] = frozenset()
    """The views that each run a network of their own, whatever the model."""

    @property
    def size(self) -> Size:
        """All that its cost depends on."""
        return self.options, self.crop.width, self.crop.height, self.compared, self.estimates

    @property
    def all_options(self) -> list[Options]:
        return [self.options] + ([replace(self.options, model=self.compared)] if self.compared else [])

    def budget_s(self, period_s: float) -> float:
        """For a captured frame and those before it. A stand-in is no smoother than the source, so that rate will do."""
        return self.options.interpolate * max(1 / LEAST_FPS, period_s)

    def sample(self, raw: RawFrame) -> "Plan":
        return replace(self, crop=Crop.around([SAMPLE_BOX], raw))


def plans(wish: Wish, raw: RawFrame) -> tuple[Plan, Plan]:
    """What was wished for, with no more pixels than the screen shows; and a quick stand-in for it."""
    options, crop = replace(wish.options, model=model_for(wish.options.model, raw)), Crop.whole(raw)
    if crop.pixels > SMALL_FRAME_PIXELS:
        crop = Crop.around([wish.box], raw) if wish.box else crop
        enough = next((scale for scale in SCALES if scale >= SHARP_ENOUGH * wish.magnification), math.inf)
        options = replace(options, scale=min(options.scale, enough))
    compared = wish.compared and model_for(wish.compared, raw)
    if compared == options.model:  # as for a mono sensor. One engine cannot follow two streams.
        compared = None
    if options.model == "linear" and not compared:
        options = replace(options, backend="cpu")
    estimates = frozenset(TASKS.keys() & wish.views)
    stand_in = Plan(Options("linear", "cpu", min(options.scale, 1)), crop, None, estimates)
    return Plan(options, crop, compared, estimates), stand_in


@dataclass
class _Record:
    costs_s: deque[float]
    retry_after_s: float
    measured_s: float = field(default_factory=time.perf_counter)


class Speeds:
    def __init__(self) -> None:
        self._records: dict[Size, _Record] = {}

    def note_trial(self, plan: Plan, cost_s: float) -> None:
        """Each new trial of a size doubles the wait for the next, so a borderline one does not flicker."""
        earlier = self._records.get(plan.size)
        wait_s = min(2 * earlier.retry_after_s, LAST_RETRY_S) if earlier else FIRST_RETRY_S
        self._records[plan.size] = _Record(deque([cost_s] * (REMEMBERED // 3), REMEMBERED), wait_s)

    def note(self, plan: Plan, cost_s: float) -> None:
        if record := self._records.get(plan.size):
            record.costs_s.append(cost_s)
            record.measured_s = time.perf_counter()

    def cost_s(self, plan: Plan) -> float | None:
        record = self._records.get(plan.size)
        return statistics.median(record.costs_s) if record else None

    def _by_area(self, plan: Plan) -> float | None:
        """On a CPU the time grows with the area, whatever the scale below 1."""

        def kind(options: Options) -> Options:
            return replace(options, scale=max(options.scale, 1))

        costs_s = [
            statistics.median(record.costs_s) * plan.crop.pixels / (width * height)
            for (options, width, height, compared, estimates), record in self._records.items()
            if (kind(options), compared, estimates) == (kind(plan.options), plan.compared, plan.estimates)
            and time.perf_counter() < record.measured_s + LAST_RETRY_S
        ]
        return min(costs_s, default=None)

    def is_too_slow(self, plan: Plan, budget_s: float, *, on_cpu: bool) -> bool:
        if (cost_s := self.cost_s(plan)) is not None:
            return cost_s > budget_s
        return on_cpu and (self._by_area(plan) or 0) > HOPELESS * budget_s

    def next_trial(self, plan: Plan, raw: RawFrame, budget_s: float, *, on_cpu: bool) -> Plan | None:
        """What to time now, if anything. A large trial would take the CPU from the display, so a sample goes first."""
        record, sample = self._records.get(plan.size), plan.sample(raw)
        if record and self.is_too_slow(plan, budget_s, on_cpu=on_cpu):
            if time.perf_counter() < record.measured_s + record.retry_after_s:
                return None
        elif record:
            return plan  # its engine was closed meanwhile
        if not on_cpu or plan.options.model == "linear" or plan.crop.pixels <= 2 * sample.crop.pixels:
            return plan
        if (estimate_s := self._by_area(plan)) is None:
            return sample
        return plan if estimate_s <= HOPELESS * budget_s else None
