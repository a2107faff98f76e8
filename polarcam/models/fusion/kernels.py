"""The CPU's forms of the graphs in `definitions.py`. Each makes one pass over memory, and finishes a row in the cache.

Inside the kernels a level is (H, W * values), where `values` is 3 for each colour.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.cpu.jit import F, Scalar, U, as_kernel_input, jit, jit_inline
from polarcam.cpu.memory import empty
from polarcam.cpu.parallel import parallel_rows
from polarcam.cpu.simd import LANES, broadcast, load, reduce_sum, store
from polarcam.models.fusion import rules
from polarcam.models.motion.rules import CELL, LUMA_OFFSET
from polarcam.models.motion.sampling_kernel import LINE, filter_columns, filter_vectors, find_cubic_taps, rotate_lines
from polarcam.polarimetry.mosaic import ANGLE_INDEX, COLOR_INDEX, TILE, Sensor
from polarcam.polarimetry.stokes import Floats

# For 1, 2 and 3 colours: the weights on a pixel's vector that give its luma.
_LUMA_SHARES = np.array([np.resize(rules.LUMA_SHARES, LANES) * (np.arange(LANES) < 3 * n) / n for n in (1, 2, 3)], F)
_GREY_SCALES = np.array(rules.GREY_SCALES, F)
_IS_S0 = (np.arange(LANES) % 3 == 0).astype(F)

_estimate_light, _shading_gain = jit_inline(rules.estimate_light), jit_inline(rules.shading_gain)


def _as_rows(level: Floats) -> Floats:
    return np.require(level, requirements=["C", "W"]).reshape(level.shape[1], -1)


def _as_plane(image: Floats) -> Floats:
    return np.require(image[0, 0], F, ["C", "W"])


@jit
def _filter_tiles(mosaic: NDArray[Any], top: int, filtering: Any, sites: Floats, tiles: Floats) -> None:
    """Fills the (planes, 2, columns) values of two rows of tiles, from `filters @ sites + offsets`."""
    (filters, offsets), columns = filtering, tiles.shape[2]
    for row in range(2):
        for y in range(TILE):
            line = mosaic[top + TILE * row + y]
            a, b, c, d = sites[TILE * y], sites[TILE * y + 1], sites[TILE * y + 2], sites[TILE * y + 3]
            for x in range(columns):
                a[x], b[x], c[x], d[x] = line[U(4 * x)], line[U(4 * x + 1)], line[U(4 * x + 2)], line[U(4 * x + 3)]
        for plane in range(len(tiles)):
            out, offset = tiles[plane, row], offsets[plane]
            for x in range(columns):
                out[x] = offset
            for site in range(TILE * TILE):
                weight, values = filters[plane, site], sites[site]
                if weight:
                    for x in range(columns):
                        out[x] += weight * values[x]


@jit
def _split_blocks(plane: Floats, top: int, means: Floats, details: Floats) -> None:
    """Writes the mean of each block's four tiles, and each of those less that mean, as (4, columns) details."""
    upper, lower, (a, b, c, d) = plane[top], plane[top + 1], (details[0], details[1], details[2], details[3])
    for x in range(len(means)):
        means[x] = (upper[U(2 * x)] + upper[U(2 * x + 1)] + lower[U(2 * x)] + lower[U(2 * x + 1)]) * F(0.25)
    for x in range(len(means)):
        a[x], b[x] = upper[U(2 * x)] - means[x], upper[U(2 * x + 1)] - means[x]
    for x in range(len(means)):
        c[x], d[x] = lower[U(2 * x)] - means[x], lower[U(2 * x + 1)] - means[x]


@jit
def _compare_row(pair: Any, top: int, shares: Floats, row: int, outputs: Any, scratch: Floats) -> None:
    """Equals `definitions.compare_tiles` for one row of blocks, whose tiles start at the row `top`.

    The scratch space is (8, 4, columns), with a row for each tile of a block. Every loop writes only a few arrays,
    because LLVM does not vectorize one whose arrays could overlap in many ways.
    """
    (tiles, history), (means, history_means, statistics), colors = pair, outputs, shares.shape[1]
    intensities, spreads, history_spreads = scratch[2], scratch[3], scratch[4]
    details, history_details, precisions, columns = scratch[5], scratch[6], scratch[7], means.shape[2]
    scratch[:5] = 0
    for color in range(colors):
        for component in range(3):
            plane, share, squares = component * colors + color, shares[component, color], scratch[min(component, 1)]
            mean, history_mean = means[plane, row], history_means[plane, row]
            _split_blocks(tiles[plane], top, mean, details)
            _split_blocks(history[plane], top, history_mean, history_details)
            for tile in range(4):
                new, old, precision, square = details[tile], history_details[tile], precisions[tile], squares[tile]
                if component == 0:
                    intensity, spread, history_spread = intensities[tile], spreads[tile], history_spreads[tile]
                    for x in range(columns):
                        light = _estimate_light(new[x] + mean[x], old[x] + history_mean[x])
                        precision[x] = F(1) / (light * F(0.5) + _estimate_light(mean[x], history_mean[x]) * F(0.25))
                    for x in range(columns):
                        intensity[x] += (new[x] - old[x]) * np.sqrt(precision[x]) * (F(0.5) / share)
                    for x in range(columns):
                        spread[x] += new[x]
                        history_spread[x] += old[x]
                for x in range(columns):
                    square[x] += (new[x] - old[x]) ** 2 * precision[x] * (F(1) / share)
    for index in range(2):
        values, target = scratch[index], statistics[index, row]
        for x in range(columns):
            target[x] = max(max(values[0, x], values[1, x]), max(values[2, x], values[3, x]))
    for index in range(2, 5):
        values, target, scale = scratch[index], statistics[index, row], F(0.25 / colors**2 if index > 2 else 0.25)
        for x in range(columns):
            target[x] = (values[0, x] ** 2 + values[1, x] ** 2 + values[2, x] ** 2 + values[3, x] ** 2) * scale


@jit
def _pool_colors(tiles: Floats, y: int, shares: Floats, scales: Floats, grey: Floats, row: int) -> None:
    """Writes a row of the (3, rows, columns) Stokes values of all colours together, times each tile's scale."""
    colors = shares.shape[1]
    for component in range(3):
        target = grey[component, row]
        target[:] = 0
        for color in range(colors):
            values = tiles[component * colors + color, y]
            share = _GREY_SCALES[component] * F(0.25) / shares[0, color]
            for x in range(len(target)):
                target[x] += share * scales[x] * values[x]


@jit
def _compare_mosaics(mosaics: Any, filtering: Any, greys: Floats, shares: Floats, outputs: Any, band: Any) -> None:
    counts, history = mosaics
    columns, planes = counts.shape[1] // TILE, len(filtering[0])
    sites, tiles = np.empty((TILE * TILE, columns), F), np.empty((2, planes, 2, columns), F)
    scratch, light, roots = np.empty((8, 4, columns // 2), F), np.empty(columns, F), np.empty((2, columns), F)
    for row in range(band[0], band[1]):
        _filter_tiles(counts, 2 * TILE * row, filtering, sites, tiles[0])
        _filter_tiles(history, 2 * TILE * row, filtering, sites, tiles[1])
        _compare_row((tiles[0], tiles[1]), 0, shares, row, outputs, scratch)
        for y in range(2):
            light[:] = 0
            for color in range(shares.shape[1]):
                new, old, share = tiles[0, color, y], tiles[1, color, y], F(0.25) / shares[0, color]
                for x in range(columns):
                    light[x] += share * _estimate_light(new[x], old[x])
            new, old, target = tiles[0, planes - 1, y], tiles[1, planes - 1, y], roots[y]
            for x in range(columns):
                target[x] = np.sqrt(np.sqrt((new[x] - old[x]) ** 2 / light[x]))
            for x in range(columns):
                light[x] = F(1) / np.sqrt(light[x])
            for frame in range(2):
                _pool_colors(tiles[frame], y, shares, light, greys[frame], 2 * row + y)
        _split_blocks(roots, 0, outputs[2][5, row], scratch[0])


@jit
def _compare_levels(pair: Any, shares: Floats, outputs: Any, band: Any) -> None:
    scratch = np.empty((8, 4, outputs[0].shape[2]), F)
    for row in range(band[0], band[1]):
        _compare_row(pair, 2 * row, shares, row, outputs, scratch)


def _compare(sensor: Sensor, tiles: Any, kernel: Any, *arguments: Any) -> tuple[Floats, ...]:
    """Runs a comparing kernel on a frame with these rows and columns of tiles."""
    shares, blocks = rules.compute_noise_shares(sensor), (tiles[0] // 2, tiles[1] // 2)
    outputs = tuple(empty((planes, *blocks)) for planes in (shares.size, shares.size, len(rules.STATISTICS) + 1))
    parallel_rows(lambda *band: kernel(*arguments, shares, outputs, band), blocks[0], 8 * outputs[0].size)
    return outputs[0][None], outputs[1][None], outputs[2][None, :2], *outputs[2][2:, None, None]


def compare_mosaics(sensor: Sensor, counts: NDArray[Any], history: NDArray[Any], levels: Floats) -> tuple[Floats, ...]:
    """Equals `definitions.CompareMosaics(sensor)`, and also takes integer counts."""
    filters, mosaic = rules.make_tile_filters(sensor) / (levels[1] - levels[0]), as_kernel_input(counts[0, 0])
    filtering, tiles = (filters, -levels[0] * filters.sum(axis=1)), np.floor_divide(mosaic.shape, TILE)
    greys = empty((2, 3, *tiles))
    return *_compare(sensor, tiles, _compare_mosaics, (mosaic, _as_plane(history)), filtering, greys), *greys[:, None]


def compare_levels(sensor: Sensor, tiles: Floats, history_tiles: Floats) -> tuple[Floats, ...]:
    """Equals `definitions.CompareLevels(sensor)`."""
    pair = np.ascontiguousarray(tiles[0]), np.ascontiguousarray(history_tiles[0])
    return _compare(sensor, tiles.shape[2:], _compare_levels, pair)[:-1]


@jit_inline
def _repeat_weights(weight: Floats, row: int, times: int, line: Floats) -> None:
    """Spreads one row of (planes, rows, columns) weights over `times` values each, with room for a vector after them.

    Every third value, which in a level is S0, takes the first plane. The others take the last.
    """
    first, last, is_s0 = weight[0, row], weight[len(weight) - 1, row], load(_IS_S0, 0)
    for x in range(len(first)):
        for at in range(x * times, (x + 1) * times, LANES - LANES % 3):
            store(line, at, last[x] + is_s0 * (first[x] - last[x]))


@jit
def _blend_rows(new: NDArray[Any], history: Floats, weight: Floats, relight: Any, out: Floats, band: Any) -> None:
    """Blends rows that have the same number of values in each block. `relight` is the history's gain and offset."""
    (gain, offset), side, length = relight, len(out) // weight.shape[1], out.shape[1]
    weights = np.empty(length + LANES, F)
    for row in range(band[0], band[1]):
        _repeat_weights(weight, row, length // weight.shape[2], weights)
        for y in range(side * row, side * (row + 1)):
            current, earlier, target = new[y], history[y], out[y]
            for x in range(length):
                target[x] = F(current[x]) + weights[x] * (gain * earlier[x] + offset - F(current[x]))


def _blend(new: NDArray[Any], history: Floats, weight: Floats, relight: tuple[Scalar, Scalar]) -> Floats:
    out, weight = empty(new.shape), np.ascontiguousarray(weight[0])
    parallel_rows(lambda *band: _blend_rows(new, history, weight, relight, out, band), weight.shape[1], out.size)
    return out


def blend_mosaics(
    counts: NDArray[Any], history: NDArray[Any], weight: Floats, gain: Floats, levels: Floats
) -> tuple[Floats]:
    """Equals `definitions.BlendMosaics`, and also takes integer counts."""
    new, earlier = as_kernel_input(counts[0, 0]), _as_plane(history)
    return (_blend(new, earlier, weight, (gain[0], levels[0] * (F(1) - gain[0])))[None, None],)


def blend_levels(stokes: Floats, history: Floats, weight: Floats, gain: Scalar) -> Floats:
    """Blends a level with `gain` times an earlier one, by each block's weights on that."""
    return _blend(_as_rows(stokes), _as_rows(history), weight, (gain, F(0))).reshape(stokes.shape)


def merge(_side: int, stokes: Floats, aligned: Floats, weight: Floats) -> tuple[Floats]:
    """Equals `definitions.Merge(side)`."""
    return (blend_levels(stokes, aligned, weight, F(1)),)


@jit_inline
def _summarize_row(level: Floats, top: int, row: int, geometry: Any, summary: Any, scratch: Floats) -> None:
    """Summarizes one row of tiles, which starts at the level's row `top`.

    `geometry` is the level's pixels along a tile, the luma's, and the values of a pixel. As constants, they let the
    loops unroll. The scratch space has three of the level's rows, each with a vector to spare.
    """
    (side, luma_side, values), (tiles, luma) = geometry, summary
    step, colors, columns, stride = side // luma_side, values // 3, tiles.shape[2], scratch.shape[1]
    weights, sums = load(_LUMA_SHARES, (colors - 1) * LANES) * F(1 / step**2), scratch[luma_side]
    for y in range(luma_side):
        line, upper, lower = scratch[y], level[top + y * step], level[top + y * step + step - 1]
        for x in range(columns * side * values):
            line[x] = upper[x] + lower[x] if step > 1 else upper[x]
    for column in range(columns):
        total = broadcast(0)
        for y in range(luma_side):
            for x in range(column * luma_side, (column + 1) * luma_side):
                at = y * stride + x * step * values
                pixel = load(scratch, at) + load(scratch, at + values) if step > 1 else load(scratch, at)
                luma[U(row * luma_side + y), U(x)], total = reduce_sum(pixel * weights), total + pixel
        store(sums, column * values, total * F(1 / side**2))
    for value in range(values):
        target = tiles[value % 3 * colors + value // 3, row]
        for column in range(columns):
            target[column] = sums[U(column * values + value)]
    for y in range(row * luma_side, (row + 1) * luma_side):
        target = luma[y]
        for x in range(len(target)):
            target[x] = np.sqrt(max(target[x], F(0)) + F(LUMA_OFFSET))


def _allocate_summary(level: Floats, side: int, cell_px: int) -> tuple[Floats, Floats]:
    rows, columns, luma_side = level.shape[1] // side, level.shape[2] // side, TILE * CELL // cell_px
    return empty((3 * level.shape[3], rows, columns)), empty((rows * luma_side, columns * luma_side))


@cache
def _compile_summarize(side: int, cell_px: int, values: int) -> Any:
    """Returns the kernel for one geometry."""
    geometry = side, TILE * CELL // cell_px, values

    @jit
    def summarize_rows(level: Floats, tiles: Floats, luma: Floats, band: Any) -> None:
        scratch = np.zeros((3, level.shape[1] + LANES), F)
        for row in range(band[0], band[1]):
            _summarize_row(level, side * row, row, geometry, (tiles, luma), scratch)

    return summarize_rows


def summarize(side: int, cell_px: int, stokes: Floats) -> tuple[Floats, Floats]:
    """Equals `definitions.Summarize(side, cell_px)`."""
    (tiles, luma), level = _allocate_summary(stokes, side, cell_px), _as_rows(stokes)
    kernel = _compile_summarize(side, cell_px, len(tiles))
    parallel_rows(lambda *band: kernel(level, tiles, luma, band), tiles.shape[1], level.size)
    return tiles[None], luma[None, None]


@jit_inline
def _subtract_sites(line: Floats, colors: Any, angles: Any, values: int, mosaic: Floats, residual: Floats) -> None:
    """Subtracts from a row of the mosaic what its sites would read of a row of Stokes values."""
    # Malus's law: 0 and 90 degrees read S1, and 45 and 135 degrees read S2. Neighbouring sites share a colour.
    even, odd = U(1 + angles[0] % 2), U(values + 1 + angles[1] % 2)
    even_sign, odd_sign = F(1 - angles[0] // 2 * 2), F(1 - angles[1] // 2 * 2)
    starts = U(3 * colors[0]), U(2 * values + 3 * colors[2])
    for tile in range(len(mosaic) // TILE):
        for half in range(2):
            x, at = U(TILE * tile + 2 * half), U(TILE * values * tile) + starts[half]
            residual[x] = mosaic[x] - F(0.5) * (line[at] + even_sign * line[at + even])
            residual[x + U(1)] = mosaic[x + U(1)] - F(0.5) * (line[at + U(values)] + odd_sign * line[at + odd])


@cache
def _compile_align(side: int, cell_px: int, values: int, sensor: Sensor | None) -> Any:
    """Returns the kernel for one geometry. With a sensor, it also writes the residual."""
    size, per_px, geometry = cell_px * side // TILE, F(side / TILE), (side, TILE * CELL // cell_px, values)
    span, has_residual, colors = size + 3, sensor is not None, COLOR_INDEX[sensor or "mono"]

    @jit
    def align_cells(history: Floats, motion: Any, mosaic: Floats, outputs: Any, band: Any) -> None:
        (paths, gain), (aligned, tiles, luma, residual), (height, width, _) = motion, outputs, history.shape
        patch, lines = np.zeros((span, LINE), F), np.zeros((2, size, LINE), F)
        strip = np.empty((size, paths.shape[2] * size * values + LANES), F)
        scratch = np.zeros((3, strip.shape[1]), F)
        for row in range(band[0], band[1]):
            across = F(0), F(0), F(0), F(0)
            # A cell is filtered along its rows one turn later, as loading across fresh stores is slow.
            for column in range(paths.shape[2] + 1):
                earlier_taps, ready = across, lines[(column + 1) & 1]
                if column < paths.shape[2]:
                    left, across = find_cubic_taps(F(size * column) - per_px * paths[0, U(row), U(column)], width)
                    top, (a, b, c, d) = find_cubic_taps(F(size * row) - per_px * paths[1, U(row), U(column)], height)
                    down, target = (gain * a, gain * b, gain * c, gain * d), lines[column & 1]
                    filter_columns(history, (left, top), down, (size, 1, span), values, patch, target)
                    if paths[2, U(row), U(column)]:
                        rotate_lines(target, span * values, paths[2, U(row), U(column)])
                if column:
                    for line in range(size):
                        for at in range(0, size * values, LANES):
                            moved = filter_vectors(ready, line * LINE + at, values, earlier_taps)
                            store(strip, line * strip.shape[1] + (column - 1) * size * values + at, moved)
            for line in range(min(size, height - row * size)):
                y, made = row * size + line, strip[line]
                target_row = aligned[y]
                for x in range(len(target_row)):
                    target_row[x] = made[x]
                if has_residual:
                    _subtract_sites(made, colors[y % TILE], ANGLE_INDEX[y % TILE], values, mosaic[y], residual[y])
                if line % side == 0:
                    _summarize_row(strip, line, y // side, geometry, (tiles, luma), scratch)

    return align_cells


def _align(grid: tuple[int, int], sensor: Sensor | None, history: Floats, motion: Any, mosaic: Floats) -> Any:
    (tiles, luma), level = _allocate_summary(history, *grid), _as_rows(history)
    paths, gain = np.ascontiguousarray(motion[0][0]), motion[1][0]
    outputs, kernel = (empty(level.shape), tiles, luma, empty(mosaic.shape)), _compile_align(*grid, len(tiles), sensor)
    pixels = level.reshape(len(level), -1, len(tiles))
    parallel_rows(lambda *band: kernel(pixels, (paths, gain), mosaic, outputs, band), paths.shape[1], 2 * level.size)
    return outputs[0].reshape(history.shape), tiles[None], luma[None, None], outputs[3][None, None]


def align(side: int, cell_px: int, history: Floats, paths: Floats, gain: Floats) -> tuple[Floats, ...]:
    """Equals `definitions.Align(side, cell_px)`."""
    return _align((side, cell_px), None, history, (paths, gain), np.empty((0, 0), F))[:3]


def align_full(sensor: Sensor, history: Floats, paths: Floats, gain: Floats, mosaic: Floats) -> tuple[Floats, ...]:
    """Equals `definitions.AlignFull(sensor)`."""
    return _align((TILE, rules.FINE_CELL_PX), sensor, history, (paths, gain), _as_plane(mosaic))


@jit_inline
def _smooth_row(image: Floats, row: int, line: Floats, out: Floats) -> None:
    """Filters one row of an image with `RESIDUAL_TAPS` along both axes."""
    outer, inner, width = F(rules.RESIDUAL_TAPS[0]), F(rules.RESIDUAL_TAPS[1]), len(out)
    above, own, below = image[max(row - 1, 0)], image[row], image[min(row + 1, len(image) - 1)]
    for x in range(width):
        line[U(x + 1)] = outer * (above[x] + below[x]) + inner * own[x]
    line[0], line[width + 1] = line[1], line[width]
    for x in range(width):
        out[x] = outer * (line[x] + line[U(x + 2)]) + inner * line[U(x + 1)]


@jit_inline
def _widen_correction(maps: Any, row: int, values: int, scaled: Floats, out: Floats) -> None:
    """Scales one row of the residual's tiles by their strengths, and interpolates it linearly to the pixels."""
    weight, detail, tiles = maps
    row, columns = min(max(row, 0), len(tiles) - 1), 2 * weight.shape[2]
    for column in range(-1, columns + 1):
        x = U(min(max(column, 0), columns - 1))
        y, share = U(row // 2), detail[U(row // 2), U(x // U(2))]
        for component in range(3):
            kept = weight[min(component, 1), y, U(x // U(2))]
            plain = F(rules.PLAIN_SHARES[component])
            factor = kept * (F(1) - kept) * F(rules.TILE_STRENGTHS[component]) * (plain + (F(1) - plain) * share)
            for value in range(component, values, 3):
                scaled[U((column + 1) * values + value)] = factor * tiles[row, U(x * U(values) + U(value))]
    for column in range(columns):
        left, own, right = (
            load(scaled, column * values),
            load(scaled, (column + 1) * values),
            load(scaled, (column + 2) * values),
        )
        for pixel, (other, share) in enumerate(((left, 0.375), (left, 0.125), (right, 0.125), (right, 0.375))):
            store(out, (TILE * column + pixel) * values, own + F(share) * (other - own))


@cache
def _compile_merge_full(values: int) -> Any:
    @jit
    def merge_rows(levels: Any, maps: Any, mosaics: Any, band: Any) -> None:
        (stokes, aligned), (weight, detail, _), (mosaic, residual) = levels, maps, mosaics
        width, length = mosaic.shape[1], stokes.shape[1]
        scratch, corrections = np.zeros((5, length + LANES), F), np.empty((3, length + LANES), F)
        weights, gains, scaled, line, strengths = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
        light, shading = np.empty(width, F), np.empty(width, F)
        for row in range(band[0] - 2, band[1]):
            _widen_correction(maps, row + 1, values, scaled, corrections[(row + 1) % 3])
            if row < band[0]:
                continue
            _repeat_weights(weight, row // 2, rules.BLOCK_PX * values, weights)
            for x, kept in enumerate(weight[0, row // 2]):
                store(strengths, x * rules.BLOCK_PX, broadcast(kept * (F(1) - kept) * detail[row // 2, x]))
            for y in range(TILE * row, TILE * (row + 1)):
                _smooth_row(mosaic, y, line, light)
                _smooth_row(residual, y, line, shading)
                for x in range(width):
                    shading[x] = _shading_gain(shading[x], light[x], strengths[x])
                for x in range(width):
                    store(gains, x * values, broadcast(shading[x]))
                offset = F((y % TILE + 0.5) / TILE - 0.5)
                own, other, share = corrections[row % 3], corrections[(row + (1 if offset > 0 else 2)) % 3], abs(offset)
                current, earlier = stokes[y], aligned[y]
                for x in range(0, length - LANES + 1, LANES):
                    new, near = load(current, x), load(own, x)
                    blend = new + load(weights, x) * (load(earlier, x) - new)
                    fused = blend * load(gains, x) + near + share * (load(other, x) - near)
                    store(current, x, fused)
                    store(earlier, x, fused)
                for x in range(length - length % LANES, length):
                    rest = (current[x] + weights[x] * (earlier[x] - current[x])) * gains[x]
                    current[x] = earlier[x] = rest + own[x] + share * (other[x] - own[x])

    return merge_rows


def merge_full(
    stokes: Floats,
    aligned: Floats,
    weight: Floats,
    detail: Floats,
    mosaic: Floats,
    residual: Floats,
    residual_tiles: Floats,
) -> tuple[Floats, Floats]:
    """Equals `definitions.MergeFull`, and overwrites `stokes` and `aligned`."""
    levels, mosaics = (_as_rows(stokes), _as_rows(aligned)), (_as_plane(mosaic), _as_plane(residual))
    maps = np.ascontiguousarray(weight[0]), _as_plane(detail), _as_rows(residual_tiles)
    kernel = _compile_merge_full(3 * stokes.shape[3])
    parallel_rows(lambda *band: kernel(levels, maps, mosaics, band), residual_tiles.shape[1], stokes.size)
    return levels[0].reshape(stokes.shape), levels[1].reshape(stokes.shape)


@jit
def _halve_rows(level: Floats, values: int, out: Floats, band: Any) -> None:
    sums, means = np.zeros(level.shape[1] + LANES, F), np.empty(out.shape[1] + LANES, F)
    for row in range(band[0], band[1]):
        upper, lower, target = level[2 * row], level[2 * row + 1], out[row]
        for x in range(len(upper)):
            sums[x] = upper[x] + lower[x]
        for at in range(0, len(target), values):
            store(means, at, F(0.25) * (load(sums, 2 * at) + load(sums, 2 * at + values)))
        for x in range(len(target)):
            target[x] = means[x]


def halve(stokes: Floats) -> tuple[Floats]:
    """Equals `definitions.Halve`."""
    level, (_, height, width, colors, _) = _as_rows(stokes), stokes.shape
    out = empty((height // 2, level.shape[1] // 2))
    parallel_rows(lambda *band: _halve_rows(level, 3 * colors, out, band), len(out), level.size)
    return (out.reshape(1, height // 2, width // 2, colors, 3),)
