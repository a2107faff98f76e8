"""One colour of a frame, or the mean of all."""

import numpy as np

from polarcam.core.errors import InputError
from polarcam.core.frames import Marks
from polarcam.core.stokes import Floats

CHANNELS = ("all", "red", "green", "blue")


def chosen_colors(channel: str, count: int) -> list[int]:
    """A mono frame has only its one colour, whatever is asked."""
    if channel not in CHANNELS:
        raise InputError(f"'{channel}' is not a channel. Use {', '.join(CHANNELS)}.")
    return list(range(count)) if channel == "all" or count == 1 else [CHANNELS.index(channel) - 1]


def channel_stokes(stokes: Floats, channel: str) -> Floats:
    """(..., colour, 3) to (..., 3)."""
    count = stokes.shape[-2]
    colors, weights = chosen_colors(channel, count), np.zeros((count, 3, 3), np.float32)
    weights[colors] = np.eye(3) / len(colors)
    flat = stokes.reshape(-1, 3 * count)
    return (flat @ weights.reshape(-1, 3)).reshape(*stokes.shape[:-2], 3)


def channel_marks(marks: Marks, channel: str) -> Marks:
    """(..., colour) to (...). The mean of the colours is dark only where they all are."""
    first, *others = chosen_colors(channel, marks.shape[-1])
    common = marks[..., first].copy()
    for color in others:
        common &= marks[..., color]
    return common
