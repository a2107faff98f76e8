"""Linear Stokes maths. The last axis of a Stokes array holds S0, S1, S2."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]

ANGLES_DEG = (0, 45, 90, 135)
# Malus's law: what an ideal polarizer at each angle passes of S0, S1 and S2.
ANGLES_FROM_STOKES = np.array([[1, 1, 0], [1, 0, 1], [1, -1, 0], [1, 0, -1]], np.float32) / 2
STOKES_FROM_ANGLES = np.array([[0.5, 0.5, 0.5, 0.5], [1, 0, -1, 0], [0, 1, 0, -1]], np.float32)


def from_angles(angles: Floats) -> Floats:
    """(..., 4) readings behind the four polarizers to (..., 3) Stokes values."""
    return (angles.reshape(-1, 4) @ STOKES_FROM_ANGLES.T).reshape(*angles.shape[:-1], 3)


def to_angles(stokes: Floats) -> Floats:
    """(..., 3) Stokes values to the (..., 4) readings behind the four polarizers."""
    return (stokes.reshape(-1, 3) @ ANGLES_FROM_STOKES.T).reshape(*stokes.shape[:-1], 4)


def from_polarization(intensity: ArrayLike, dolp: ArrayLike, aop: ArrayLike) -> Floats:
    """Stokes values of light with this I, DoLP and AoP (radians). The arguments broadcast."""
    s0, doubled = 2 * np.asarray(intensity), 2 * np.asarray(aop)
    polarized = s0 * np.asarray(dolp)
    parts = np.broadcast_arrays(s0, polarized * np.cos(doubled), polarized * np.sin(doubled))
    return np.stack(parts, axis=-1).astype(np.float32)


def turned(stokes: Floats, radians: ArrayLike) -> Floats:
    """The same light with its AoP turned counter-clockwise."""
    doubled = 2 * np.asarray(radians, np.float32)
    cos, sin = np.cos(doubled), np.sin(doubled)
    s0, s1, s2 = np.moveaxis(stokes, -1, 0)
    return np.stack([s0, cos * s1 - sin * s2, sin * s1 + cos * s2], axis=-1)
