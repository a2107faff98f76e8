"""Each model's rate from raw bytes to Stokes, DoLP and AoP, beside polanalyser's."""

import importlib.util
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from polarcam.capture.source import CameraSettings
from polarcam.capture.synthetic import SyntheticCamera
from polarcam.core.estimates import TASKS
from polarcam.core.extras import install_command
from polarcam.display.pictures import pictures
from polarcam.pipeline.reconstruction import Options, Reconstructor
from polarcam.polarimetry.frames import PolarFrame, RawFrame
from polarcam.polarimetry.stokes import ANGLES_DEG

log = logging.getLogger(__name__)

WARM_UP_ROUNDS, LEAST_ROUNDS, LEAST_SECONDS = 4, 7, 1.0
PATHS = (
    Options("linear", scale=0.5),
    Options("linear"),
    Options("live"),
    Options("live", interpolate=2),
    Options("live", scale=2),
)
FOR_THE_WINDOW = Options("live", scale=0.25, interpolate=2)

SingleCall = Callable[..., PolarFrame]


def _median_seconds(work: Callable[[], object]) -> float:
    for _ in range(WARM_UP_ROUNDS):
        work()
    times: list[float] = []
    while len(times) < LEAST_ROUNDS or sum(times) < LEAST_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _polanalyser(raw: RawFrame) -> None:
    import polanalyser

    planes = polanalyser.demosaicing(raw.mosaic, polanalyser.COLOR_PolarRGB)
    stokes = polanalyser.calcLinearStokes(planes, np.radians(ANGLES_DEG))
    polanalyser.cvtStokesToDoLP(stokes)
    polanalyser.cvtStokesToAoLP(stokes)


def _numbers(frame: PolarFrame) -> object:
    return frame.dolp, frame.aop


def _time_path(options: Options, frames: list[RawFrame], use: Callable[[PolarFrame], object]) -> tuple[str, float]:
    ids = count()

    def push() -> None:
        index = next(ids)
        for frame in reconstructor.push(replace(frames[index % 2], frame_id=index, timestamp_ns=index)):
            use(frame)

    with closing(Reconstructor(options)) as reconstructor:
        seconds = _median_seconds(push) / options.interpolate
        assert reconstructor.engine
        return reconstructor.engine.backend, seconds


def _time_calls(call: Callable[[], PolarFrame]) -> float:
    logging.disable(logging.INFO)  # each call says how it read its array
    try:
        return _median_seconds(lambda: _numbers(call()))
    finally:
        logging.disable(logging.NOTSET)


def benchmark_models(size: tuple[int, int], backend: str, reconstruct: SingleCall) -> Iterator[dict[str, Any]]:
    camera = SyntheticCamera(CameraSettings(fps=75), size)
    frames = [frame for _ in range(2) if (frame := camera.grab(1))]
    peer_s = _median_seconds(lambda: _polanalyser(frames[0])) if importlib.util.find_spec("polanalyser") else None

    def row(path: str, backend: str, seconds: float) -> dict[str, Any]:
        return {
            "path": path,
            "backend": backend,
            "ms": 1e3 * seconds,
            "fps": 1 / seconds,
            "x_polanalyser": peer_s and peer_s / seconds,
        }

    if peer_s:
        yield row("polanalyser", "cpu", peer_s)
    else:
        log.warning("To compare with polanalyser, run: %s", install_command("bench"))
    for options in (*PATHS, FOR_THE_WINDOW):
        name = f"{options.model}, scale {options.scale:g}"
        name += f", interpolate {options.interpolate}" * (options.interpolate > 1)
        use, ending = (pictures, ", coloured") if options is FOR_THE_WINDOW else (_numbers, "")
        used, seconds = _time_path(replace(options, backend=backend), frames, use)
        yield row(name + ending, used, seconds)
        if options.interpolate == 1 and options.scale <= 1:
            call = partial(reconstruct, frames[0].mosaic, model=options.model, scale=options.scale, backend=backend)
            yield row(f"{name}, single calls", used, _time_calls(call))
    still = reconstruct(frames[0], backend=backend)
    assert still.estimate
    for task in TASKS:
        yield row(f"{task}, added to live", used, _median_seconds(partial(still.estimate, task)))
