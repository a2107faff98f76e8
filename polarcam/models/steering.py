"""How a frame is made from the two around it.

Each cell of 8 x 8 pixels reads both frames along one or more straight paths. A steering map is
(rows, columns, paths, FIELDS). One velocity serves a whole cell: in the blend of the two frames, the errors of
position that this makes cancel.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.polarimetry.mosaic import ANGLE_INDEX

CELL_PX = 8
BLOCK_PX = 2
BLOCKS = (CELL_PX // BLOCK_PX) ** 2

VELOCITY = slice(0, 2)
"""(x, y) in pixels per frame."""
TURN = 2
"""Of (S1, S2), which is twice that of the AoP, in radians per frame."""
WEIGHTS = 3
"""From here on: each block's weight for the first frame, row by row, then for the second. All paths' sum to 1."""
FIELDS = WEIGHTS + 2 * BLOCKS

# Four signed sums over a tile. The first three measure S0, S1 and S2. The last, I0 + I90 - I45 - I135, is zero for any
# light, and has the same noise.
TILE_SUMS = np.array([[1, 1, 1, 1], [1, 0, -1, 0], [0, 1, 0, -1], [1, -1, 1, -1]])[:, ANGLE_INDEX.ravel()].astype(float)
TILE_SUMS /= np.linalg.norm(TILE_SUMS, axis=1, keepdims=True)
STILL_BELOW, MOVING_ABOVE = 2, 4  # the change's power over the noise's


def at_rest(paths: int) -> NDArray[np.float32]:
    """(2, paths, FIELDS): the steering that copies the first frame, and that which copies the second."""
    steering = np.zeros((2, paths, FIELDS), np.float32)
    steering[0, 0, WEIGHTS : WEIGHTS + BLOCKS] = steering[1, 0, WEIGHTS + BLOCKS :] = 1
    return steering


def held_where_still(steering: Any, rest: Any, powers: Any) -> Any:
    """Holds the nearer frame where the two differ by noise alone. A blend has less noise, so the picture would pulse.

    Takes arrays or tensors. `powers` are each cell's four local mean squares of the change in TILE_SUMS.
    """
    ratio = (powers[..., 0] + powers[..., 1] + powers[..., 2]) / (3 * powers[..., 3] + 1e-12)
    held = ((MOVING_ABOVE - ratio) / (MOVING_ABOVE - STILL_BELOW)).clip(0, 1)[..., None, None]
    return (1 - held) * steering + held * rest
