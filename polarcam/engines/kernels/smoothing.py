"""`models.live.smoothing` in place, a row at a time."""

from typing import Any

import cv2
import numpy as np

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.memory import empty
from polarcam.core.smoothing import DARKEST_S0, FAINTEST_DOLP, GATES, LEVELS
from polarcam.core.vectors import LANES, larger, load, load_six, root, spread, store, store_six
from polarcam.polarimetry.stokes import COMPONENTS, Floats

U = np.uint64  # unsigned indices spare Numba the test for negative ones


@compiled
def _halve(image: Floats, out: Floats, band: Any) -> None:
    for row in range(band[0], band[1]):
        upper, lower, line = image[2 * row], image[2 * row + 1], out[row]
        for column in range(len(line)):
            for part in range(COMPONENTS):
                left, right = U(2 * column), U(2 * column + 1)
                total = upper[left, part] + upper[right, part] + lower[left, part] + lower[right, part]
                line[column, part] = total * np.float32(0.25)


@compiled
def _ratios(lines: Floats, color: int, at: int) -> tuple[Any, Any, Any]:
    start, step = 3 * color * lines.shape[1] + at, lines.shape[1]
    light = larger(load(lines, start), spread(0)) + DARKEST_S0
    inverse = 1 / light
    return light, load(lines, start + step) * inverse, load(lines, start + 2 * step) * inverse


@compiled
def _draw_towards(lines: Floats, targets: Floats, gates: Floats, scratch: Floats, at: int) -> None:
    """For one vector of pixels. The first loop sums over the colours, and the second applies the gates."""
    all_light = all_brighter = all_x = all_y = spread(0)
    for color in range(3):
        (light, x, y), (goal_light, goal_x, goal_y) = _ratios(lines, color, at), _ratios(targets, color, at)
        store_six(scratch, 6 * color * LANES, LANES, (light, x, y, goal_light - light, goal_x - x, goal_y - y))
        all_light, all_brighter = all_light + light, all_brighter + goal_light - light
        all_x, all_y = all_x + light * (goal_x - x), all_y + light * (goal_y - y)
    step = lines.shape[1]
    own_light, own, kept = load(gates, at), load(gates, 2 * step + at), load(gates, 4 * step + at)
    inverse = 1 / all_light
    common_light, common = load(gates, step + at) * inverse, load(gates, 3 * step + at) * inverse
    for color in range(3):
        light, x, y, brighter, to_x, to_y = load_six(scratch, 6 * color * LANES, LANES)
        change, before = own_light * brighter + common_light * light * all_brighter, x * x + y * y + FAINTEST_DOLP**2
        x, y = x + own * to_x + common * all_x, y + own * to_y + common * all_y
        length = (light + change) * (1 + kept * (root(before / (x * x + y * y + FAINTEST_DOLP**2)) - 1))
        start = 3 * color * step + at
        store(lines, start, load(lines, start) + change)
        store(lines, start + step, length * x)
        store(lines, start + 2 * step, length * y)


@compiled
def _widen(row: Floats, lines: Floats) -> None:
    """A row of pixels as a line for each component, enlarged twice."""
    last = len(row) - 1
    for column in range(last + 1):
        before, after = U(max(column - 1, 0)), U(min(column + 1, last))
        for part in range(COMPONENTS):
            own = np.float32(0.75) * row[column, part]
            lines[part, U(2 * column)] = own + np.float32(0.25) * row[before, part]
            lines[part, U(2 * column + 1)] = own + np.float32(0.25) * row[after, part]


@compiled
def _smooth(image: Floats, coarser: Floats, gates: Floats, level: int, band: Any) -> None:
    """The band's rows are those of `coarser`."""
    width, side = image.shape[1], image.shape[1] // gates.shape[1]
    step = (width // LANES + 1 | 1) * LANES  # an odd count of vectors keeps the lines out of each other's cache sets
    widened, lines = np.zeros((3, COMPONENTS, step), np.float32), np.zeros((COMPONENTS, step), np.float32)
    targets, spread_gates = np.zeros_like(lines), np.zeros((GATES, step), np.float32)
    scratch = np.empty(18 * LANES, np.float32)
    for coarse_row in range(band[0] - 2, band[1]):
        _widen(coarser[min(max(coarse_row + 1, 0), len(coarser) - 1)], widened[(coarse_row + 1) % 3])
        if coarse_row < band[0]:
            continue
        for row in range(2 * coarse_row, 2 * coarse_row + 2):
            if row % side == 0 or row == 2 * band[0]:
                for tile in range(gates.shape[1]):
                    own = gates[row // side, tile, level * GATES : (level + 1) * GATES]
                    kept = np.float32(1) / (np.float32(1) + np.exp(-own[GATES - 1]))
                    for column in range(tile * side, (tile + 1) * side):
                        for gate in range(GATES):
                            spread_gates[gate, U(column)] = kept if gate == GATES - 1 else own[gate]
            near, far, pixels = widened[coarse_row % 3], widened[(coarse_row + 2 * (row % 2) - 1) % 3], image[row]
            for at in range(0, lines.size, LANES):
                store(targets, at, 0.75 * load(near, at) + 0.25 * load(far, at))
            for column in range(width):
                for part in range(COMPONENTS):
                    lines[part, column] = pixels[column, part]
            for at in range(0, width, LANES):
                _draw_towards(lines, targets, spread_gates, scratch, at)
            for column in range(width):
                for part in range(COMPONENTS):
                    pixels[column, part] = lines[part, column]


def _halved(image: Floats, memory: Floats) -> Floats:
    out = memory[: image.size // 4].reshape(len(image) // 2, image.shape[1] // 2, COMPONENTS)
    in_bands(lambda *band: _halve(image, out, band), len(out), image.size)
    return out


def _blurred(image: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (3, 3), 0, borderType=cv2.BORDER_REPLICATE), np.float32)


def smooth(stokes: Floats, gates: Floats) -> None:
    """Changes (H, W, 3, 3) Stokes values of whole cells by their tiles' (H / 4, W / 4, gates)."""
    full = stokes.reshape(*stokes.shape[:2], COMPONENTS)
    first, second = empty(full.shape).reshape(2, -1)  # the memory of a whole frame is usually spare
    half = _halved(full, first)
    quarter = _blurred(_halved(half, second))
    pyramid = full, half, quarter, _blurred(_halved(quarter, second))

    def draw(level: int) -> None:
        image, coarser = pyramid[level : level + 2]
        in_bands(lambda *band: _smooth(image, coarser, gates, level, band), len(coarser), 4 * image.size)

    for level in reversed(range(LEVELS)):
        draw(level)
