"""Optical flow from intensity alone, for `linear` and as PolarVSR's frozen estimator."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.engines.engine import Engine
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import Floats

Picture = NDArray[np.uint8]


def flow_picture(stokes: Floats, exposed_like: Floats) -> Picture:
    """Intensity in 8 bits, stretched so that dim scenes keep their texture."""

    def grey(values: Floats) -> Floats:
        return sum((values[:, :, color, 0] for color in range(1, values.shape[2])), values[:, :, 0, 0]).clip(0)

    white = max(float(np.percentile(grey(exposed_like[::4, ::4]), 99.5)), 0.01)
    return np.asarray(255 * np.sqrt(grey(stokes) / white).clip(0, 1), np.uint8)


def dis_flow(source: Picture, target: Picture) -> Floats:
    """(H, W, 2): each pixel's (x, y) way to the target, by Kroeger et al.'s dense inverse search."""
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(source, target, None)  # type: ignore[call-overload]


def _by_dis(_: Engine, __: Sequence[Any], stokes: Sequence[Floats]) -> list[Floats]:
    first, second = (flow_picture(each, stokes[0]) for each in stokes)
    return [dis_flow(first, second), dis_flow(second, first)]


def _by_base(engine: Engine, encoded: Sequence[Any], stokes: Sequence[Floats]) -> list[Floats]:
    """The base model's own velocities, next to each frame and without the engine's padding."""
    rows, columns = (length // TILE for length in stokes[0].shape[:2])
    between = engine.between(encoded[0], encoded[1], [0.01, 0.99])
    forward, backward = (np.moveaxis(velocity[:, :rows, :columns], 0, 2) for _, velocity in between)
    return [np.ascontiguousarray(forward), -np.ascontiguousarray(backward)]


# Each gives both directions in sensor pixels, on a grid of any fineness.
ESTIMATORS: dict[str, Callable[[Engine, Sequence[Any], Any], list[Floats]]] = {
    "dis": _by_dis,
    "base": _by_base,
    "none": lambda *_: [np.zeros((1, 1, 2), np.float32)] * 2,
}


def pair_flows(estimator: str, base: Engine, encoded: Sequence[Any], stokes: Sequence[Floats] | Floats) -> Floats:
    """(2, H / 2, W / 2, 2): from each frame to the other, on the half-size grid and in its pixels."""
    height, width = stokes[0].shape[:2]
    flows = ESTIMATORS[estimator](base, encoded, stokes)
    return np.stack([cv2.resize(flow, (width // 2, height // 2)) / 2 for flow in flows])
