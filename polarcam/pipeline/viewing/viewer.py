"""From the newest raw frame to coloured pictures, each with its moment to be shown.

One thread draws what the window wishes for. Another stands in with `linear` while that compiles, or is too slow.
Frames that neither has time for are skipped and counted, never queued.
"""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from polarcam.engines.selection import has_nvidia_driver
from polarcam.pipeline.crops import Moment
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.viewing.drawing import Drawer, Shown
from polarcam.pipeline.viewing.planning import Plan, Speeds, Wish, plans
from polarcam.pipeline.workers import Worker, sentence

log = logging.getLogger(__name__)

QUEUE_BYTES = 512 * 2**20
CATCH_UP = 0.96  # frames follow each other this much early, so that a delay drains away unseen
LONGEST_STEP_S = 2.0
SETTLING_S = 0.2  # of the zoom or the timeline, before a slow model starts on what will be gone at once
INSTANT_S = 0.06
SILENCE_S = 0.5  # after which a source's last frame is drawn as if it were paused
# Frames that are cheap may come as fast as a screen shows them. Others leave time for the recorder.
SHORTEST_PERIOD_S, UNHURRIED_PERIOD_S, CHEAP_SHARE = 1 / 64, 1 / 32, 0.25


@dataclass(frozen=True, eq=False)
class _Job:
    kind: Literal["stream", "still", "trial"]
    moment: Moment
    plan: Plan
    wish: Wish
    serial: int
    epoch: int
    """Frames of different epochs do not follow each other."""
    standing_in: str = ""


@dataclass
class _Lane:
    drawer: Drawer
    epoch: int = -1
    occupied: bool = False
    """With work that may take seconds, so that no stream may wait for it."""
    options: tuple[Options, str | None] | None = None


class Viewer:
    def __init__(self, options: Options) -> None:
        self.wish = Wish(options)
        self.failure: str | None = None
        """Of the wished-for model. The stand-in goes on."""
        self.period_s, self.speed = 0.0, 1.0
        """Of the source: the time between its frames as they are offered, and its pace beside real time."""
        self.yielding = False
        """To a recorder that is behind: nothing is compiled, timed or redrawn unasked."""
        self.skipped = self.unshown = 0
        self.lock = threading.RLock()
        self._moment: Moment | None = None
        self._holding = self._streaming_fine = False
        self._serial = self._epoch = self._published = self._first_serial = 0
        self._published_fine, self._settled_s, self._offered_s = False, 0.0, 0.0
        self._ready: deque[Shown] = deque()
        self._due_s, self._timestamp_ns = 0.0, 0
        self._speeds, self._warm = Speeds(), set[Plan]()
        self._has_gpu, self._announced = has_nvidia_driver(), set[tuple[str, str]]()
        self._fine_lane, self._quick_lane = _Lane(Drawer()), _Lane(Drawer())
        self._fine: Worker[_Job | Wish] = self._worker("engine", self._fine_lane)
        self._quick: Worker[_Job | Wish] = self._worker("stand-in", self._quick_lane)

    def _worker(self, name: str, lane: _Lane) -> Worker[_Job | Wish]:
        return Worker(name, partial(self._work, lane), lane.drawer.close)

    @property
    def options(self) -> Options:
        return self.wish.options

    def offer(self, moment: Moment, *, jump: bool = False) -> None:
        """One of a stream of captured frames. After a `jump`, nothing is interpolated."""
        with self.lock:
            self._epoch += jump or self._holding
            self._moment, self._holding, self._offered_s = moment, False, time.perf_counter()
            self._route()

    def hold(self, moment: Moment) -> None:
        """Rests on one frame, which the wished-for model draws however long that takes."""
        with self.lock:
            if not self._holding:
                self._first_serial = self._serial + 1
                self._ready.clear()
            self._moment, self._holding, self._settled_s = moment, True, time.perf_counter() + SETTLING_S
            self._route()

    def clear(self) -> None:
        """Before another source: nothing of this one is shown from now on."""
        with self.lock:
            self._moment, self._holding, self._first_serial = None, True, self._serial + 1
            self.failure, self.period_s, self.speed, self.skipped, self.unshown = None, 0.0, 1.0, 0, 0
            self.yielding = False
            self._ready.clear()

    def configure(self, wish: Wish) -> None:
        with self.lock:
            if wish == self.wish:
                return
            if (wish.box, wish.magnification) != (self.wish.box, self.wish.magnification):
                self._settled_s = time.perf_counter() + SETTLING_S
            if (wish.options, wish.compared) != (self.wish.options, self.wish.compared):
                self.failure, self._first_serial = None, self._serial + 1
                self._warm.clear()
                self._fine.put(wish)  # which frees its engines, even if it has no more to draw
            if wish.views != self.wish.views:
                self.failure = None  # it may have been one view's
            self.wish = wish
            self._epoch += self.period_s > SETTLING_S
            if self._moment and (self._holding or self.period_s > SETTLING_S):
                self._route()

    @property
    def has_room(self) -> bool:
        lane = self._fine if self._streaming_fine else self._quick
        return lane.waiting is None and len(self._ready) < self.options.interpolate

    @property
    def drained(self) -> bool:
        return (self._fine if self._streaming_fine else self._quick).idle and not self._ready

    def _is_warm(self, plan: Plan) -> bool:
        return not self._fine_lane.occupied and any(plan.size == other.size for other in self._warm)

    def _route(self) -> None:
        assert self._moment
        self._serial += 1
        fine, quick = plans(self.wish, self._moment.raw)
        job = _Job("still" if self._holding else "stream", self._moment, fine, self.wish, self._serial, self._epoch)
        if self._holding:
            self._route_still(job, quick)
        else:
            self._route_stream(job, quick)

    def _route_still(self, job: _Job, quick: Plan) -> None:
        if job.plan == quick and not job.moment.step:
            self._quick.put(job)
            return
        cost_s = (self._speeds.cost_s(job.plan) or 0) / job.plan.options.interpolate
        instant = self._is_warm(job.plan) and cost_s < INSTANT_S
        instant = instant or (self._fine_lane.drawer.has_drawn(job.moment, job.plan) and not self._fine_lane.occupied)
        if not job.moment.step and (self.failure or not instant):
            self._quick.put(replace(job, plan=quick, standing_in="preparing"))
        if not self.failure:
            self._fine.put(job, 0 if instant or job.moment.step else self._settled_s - time.perf_counter())

    def _route_stream(self, job: _Job, quick: Plan) -> None:
        fine, budget_s = job.plan, job.plan.budget_s(self.period_s)
        on_cpu, forced = fine.options.backend == "cpu" or not self._has_gpu, not job.wish.keep_rate or fine.compared
        slow = not forced and self._speeds.is_too_slow(fine, budget_s, on_cpu=on_cpu)
        was_fine, self._streaming_fine = self._streaming_fine, not (self.failure or slow) and self._is_warm(fine)
        if was_fine != self._streaming_fine:
            self._epoch += 1
            job = replace(job, epoch=self._epoch)
        if self._streaming_fine:
            displaced = self._fine.put(job)
        else:
            reason = "" if fine == quick else "slow" if slow else "preparing"
            displaced = self._quick.put(replace(job, plan=quick, standing_in=reason))
            free = self._fine.idle and not self.yielding and time.perf_counter() > self._settled_s
            # Numba compiles one kernel at a time, so a trial would hold up the stand-in's first picture.
            if reason and free and self._published and not self.failure:
                raw = job.moment.raw
                if trial := fine if forced else self._speeds.next_trial(fine, raw, budget_s, on_cpu=on_cpu):
                    self._fine.put(replace(job, kind="trial", plan=trial))
        self.skipped += isinstance(displaced, _Job) and displaced.kind == "stream"

    def poll(self) -> Shown | None:
        """The newest frame that is due, if any."""
        now_s, shown = time.perf_counter(), None
        with self.lock:
            while self._ready and self._ready[0].due_s <= now_s:
                self.unshown += shown is not None and not shown.held
                shown = self._ready.popleft()
            silence_s = SILENCE_S + 3 * self.period_s * self._streaming_fine
            silent = not (self._holding or self.yielding) and now_s > self._offered_s + silence_s
            if self._moment and silent and self.drained:
                self.hold(self._moment)
        return shown

    def _schedule(self, timestamp_ns: int, plan: Plan, *, jump: bool) -> float:
        """Spaced as they were captured, or as fast as they can be made if that is slower."""
        count, now_s = plan.options.interpolate, time.perf_counter()
        work_s = (self._speeds.cost_s(plan) or 0) / count
        step_s = min(max((timestamp_ns - self._timestamp_ns) / 1e9 / self.speed, work_s), LONGEST_STEP_S)
        latest_s = now_s if jump or count == 1 else now_s + step_s * count
        self._due_s = min(max(now_s, self._due_s + CATCH_UP * step_s), latest_s)
        self._timestamp_ns = timestamp_ns
        return self._due_s

    def _publish(self, shown: Shown, job: _Job, *, jump: bool) -> bool:
        """False if something newer or better is already on its way to the screen."""
        with self.lock:
            fine = not job.standing_in
            if job.serial < self._first_serial or (job.serial, fine) < (self._published, self._published_fine):
                return False
            self._published, self._published_fine = job.serial, fine
            if jump:
                self._ready.clear()
            due_s = self._schedule(shown.timestamp_ns, job.plan, jump=jump)
            self._ready.append(replace(shown, due_s=due_s, standing_in=job.standing_in))
            size = sum(picture.nbytes for layer in shown.layers for picture in layer.pictures.values())
            while len(self._ready) > min(2 * job.plan.options.interpolate + 1, max(2, QUEUE_BYTES // size)):
                self._ready.popleft()
                self.unshown += 1
        if fine and (engine := (shown.layers[0].model, shown.layers[0].backend)) not in self._announced:
            self._announced.add(engine)
            log.info("Model %s on the %s back end.", *engine)
        return True

    def _carry_out(self, lane: _Lane, job: _Job) -> float:
        started_s, drawer = time.perf_counter(), lane.drawer
        compiled = all(drawer.pool.holds(options, job.plan.crop) for options in job.plan.all_options)
        lane.occupied = job.kind == "trial" or not compiled
        if job.kind == "trial":
            cost_s = drawer.time_trial(job.moment.raw, job.plan, job.wish, job.plan.budget_s(self.period_s))
            with self.lock:
                self._speeds.note_trial(job.plan, cost_s)
                if lane.options == (self.wish.options, self.wish.compared):
                    self._warm.add(job.plan)
            return 0
        if job.kind == "still":
            self._publish(drawer.still(job.moment, job.plan, job.wish), job, jump=True)
            return 0
        jump, lane.epoch = lane.epoch != job.epoch, job.epoch
        for shown in drawer.stream(job.moment, job.plan, job.wish, jump=jump):
            if not self._publish(shown, job, jump=jump):
                return 0
        cost_s = time.perf_counter() - started_s
        if lane is self._fine_lane and not (jump and job.plan.options.interpolate > 1):
            with self.lock:
                self._speeds.note(job.plan, cost_s)
        return min(max(cost_s / CHEAP_SHARE, SHORTEST_PERIOD_S), UNHURRIED_PERIOD_S) - cost_s

    def _work(self, lane: _Lane, job: _Job | Wish) -> float:
        wish = job if isinstance(job, Wish) else job.wish
        try:
            if lane.options != (wish.options, wish.compared):
                lane.drawer.close()
                lane.options = wish.options, wish.compared
            return 0 if isinstance(job, Wish) else self._carry_out(lane, job)
        except Exception as error:
            with self.lock:
                if lane.options == (self.wish.options, self.wish.compared):
                    self.failure = sentence(error)
                    if lane is self._fine_lane and self._holding and self._moment:
                        self._route()
            return 0
        finally:
            lane.occupied = False
            if lane is self._fine_lane:
                with self.lock:
                    holds = lane.drawer.pool.holds
                    self._warm = {plan for plan in self._warm if all(holds(o, plan.crop) for o in plan.all_options)}

    def stop(self) -> None:
        self._quick.stop()
        self._fine.stop()
