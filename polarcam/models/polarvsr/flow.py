"""Optical flow from intensity alone, as PolarVSR's frozen estimator and for training."""

import cv2
import numpy as np
from numpy.typing import NDArray

from polarcam.polarimetry.stokes import Floats

Picture = NDArray[np.uint8]
SAMPLING_STEP = 4
CONSISTENT_SHARE = 0.25  # of a vector's length, by which the flow back may miss its start


def to_flow_image(stokes: Floats, exposed_like: Floats) -> Picture:
    """Returns the intensity of (H, W, colour, 3) values in 8 bits, scaled by the highlights of `exposed_like`."""

    def grey(values: Floats) -> Floats:
        return sum((values[:, :, color, 0] for color in range(1, values.shape[2])), values[:, :, 0, 0]).clip(0)

    white = max(float(np.percentile(grey(exposed_like[::4, ::4]), 99.5)), 0.01)
    return np.asarray(255 * np.sqrt(grey(stokes) / white).clip(0, 1), np.uint8)


def compute_dis_flow(source: Picture, target: Picture) -> Floats:
    """Returns each pixel's (H, W, 2) displacement to the target, by Kroeger et al.'s dense inverse search."""
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(source, target, None)  # type: ignore[call-overload]


def sample_consistent_flows(flows: Floats) -> Floats:
    """Returns a sparse grid of two frames' (2, H, W, 2) flows, with zeros where the forward-backward check fails.

    That is mostly in plain areas and at the frame's edge, where the estimator has nothing to match.
    """
    sampled = flows[:, ::SAMPLING_STEP, ::SAMPLING_STEP]
    starts = SAMPLING_STEP * np.stack([*np.indices(sampled.shape[1:3], np.float32)[::-1]], axis=2)
    back = [
        cv2.remap(other, starts + own, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        for own, other in zip(sampled, flows[::-1], strict=True)
    ]
    missed, length = (np.linalg.norm(each, axis=3, keepdims=True) for each in (sampled + back, sampled))
    return np.asarray(sampled * (missed <= CONSISTENT_SHARE * length))
