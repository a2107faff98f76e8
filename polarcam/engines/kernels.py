"""The full-size steps on a CPU, each in one pass over memory.

They equal `assemble`, `render` and `magnify` in `models.live`, which a general runtime takes many passes for.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from polarcam.core.bands import in_bands
from polarcam.core.compiled import compiled
from polarcam.core.mosaic import TILE
from polarcam.core.resampling import SHADING_SCALE, area_taps, cubic_weights, shading_coordinates
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Job

F = np.float32
Lanes = tuple[float, ...]

_cubic_weights = compiled(cubic_weights)


@intrinsic  # type: ignore[untyped-decorator]
def _patch_sum(_: Any, image: Any, rows: Any, columns: Any, row_weights: Any, column_weights: Any, lanes: Any) -> Any:
    """The weighted sum of a patch of pixels of `len(lanes)` values each. Numba would not use vector loads for it."""
    result = types.UniTuple(types.float32, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        starts, offsets, down, across = (cgutils.unpack_tuple(builder, part) for part in arguments[1:5])
        lane = ir.IntType(32)

        def weighted(vectors: list[Any], weights: list[Any]) -> Any:
            vector = vectors[0].type
            total = vector(0)
            for values, weight in zip(vectors, weights, strict=True):
                single = builder.insert_element(vector(ir.Undefined), weight, lane(0))
                spread = builder.shuffle_vector(single, single, ir.VectorType(lane, vector.count)(None))
                total = builder.fadd(total, builder.fmul(values, spread, flags=["fast"]), flags=["fast"])
            return total

        def load(start: Any, offset: Any, first: int, count: int) -> Any:
            address = builder.gep(data, [builder.add(builder.add(start, offset), start.type(first))])
            return builder.load(builder.bitcast(address, ir.VectorType(ir.FloatType(), count).as_pointer()), align=4)

        values = []
        for first, count in ((0, len(lanes) - 1), (len(lanes) - 1, 1)):  # a whole register, and the value left over
            lines = [weighted([load(start, offset, first, count) for offset in offsets], across) for start in starts]
            total = weighted(lines, down)
            values += [builder.extract_element(total, lane(index)) for index in range(count)]
        return context.make_tuple(builder, result, values)

    return result(image, rows, columns, row_weights, column_weights, lanes), generate


@compiled
def _enlarge_row(steering: Floats, row: int, out: Floats) -> None:
    """One full-size row of the bilinearly enlarged steering map."""
    tiles = steering.shape[2]
    position = max((row + 0.5) / TILE - 0.5, 0.0)
    upper, lower, down = int(position), min(int(position) + 1, steering.shape[1] - 1), F(position % 1)
    for field in range(len(steering)):
        line = steering[field, upper] + down * (steering[field, lower] - steering[field, upper])
        for tile in range(tiles):
            left, centre, right = line[max(tile - 1, 0)], line[tile], line[min(tile + 1, tiles - 1)]
            out[field, TILE * tile] = centre + F(0.375) * (left - centre)
            out[field, TILE * tile + 1] = centre + F(0.125) * (left - centre)
            out[field, TILE * tile + 2] = centre + F(0.125) * (right - centre)
            out[field, TILE * tile + 3] = centre + F(0.375) * (right - centre)


@compiled
def _plan_reads(at: Floats, length: int, first: Any, weights: Floats) -> None:
    """A row's cubic taps, in a loop of their own so that it vectorizes."""
    for x in range(len(at)):
        position = min(max(at[x], F(-2)), F(length + 1))
        whole = np.floor(position)
        first[x] = np.int32(whole) - 1
        a, b, c, d = _cubic_weights(position - whole)
        weights[0, x], weights[1, x], weights[2, x], weights[3, x] = a, b, c, d


@compiled
def _offsets(first: int, length: int, stride: int) -> tuple[int, int, int, int]:
    last = length - 1
    if 0 <= first <= last - 3:
        return first * stride, (first + 1) * stride, (first + 2) * stride, (first + 3) * stride
    return (
        min(max(first, 0), last) * stride,
        min(max(first + 1, 0), last) * stride,
        min(max(first + 2, 0), last) * stride,
        min(max(first + 3, 0), last) * stride,
    )


@compiled
def _render(frames: tuple[Floats, Floats], steering: Floats, time: Any, lanes: Lanes, out: Floats, band: Any) -> None:
    height, width = out.shape[:2]
    fields, columns = np.empty((len(steering), width), F), np.arange(width).astype(F)
    lefts, tops = np.empty(width, np.int32), np.empty(width, np.int32)
    across, down = np.empty((4, width), F), np.empty((4, width), F)
    for row in range(band[0], band[1]):
        _enlarge_row(steering, row, fields)
        line = out[row].reshape(-1)
        line[:] = 0
        for side in range(2):
            image, reach = frames[side], F(side) - time
            _plan_reads(columns + reach * fields[0], width, lefts, across)
            _plan_reads(F(row) + reach * fields[1], height, tops, down)
            for x in range(width):
                read = _patch_sum(
                    image,
                    _offsets(tops[x], height, width * len(lanes)),
                    _offsets(lefts[x], width, len(lanes)),
                    (down[0, x], down[1, x], down[2, x], down[3, x]),
                    (across[0, x], across[1, x], across[2, x], across[3, x]),
                    lanes,
                )
                weight = fields[2, x] if side else F(1) - fields[2, x]
                cos, sin = weight * fields[3 + 2 * side, x], weight * fields[4 + 2 * side, x]
                for part in range(0, len(lanes), 3):
                    at = np.uint64(x * len(lanes) + part)
                    line[at] += weight * read[part]
                    line[at + np.uint64(1)] += cos * read[part + 1] - sin * read[part + 2]
                    line[at + np.uint64(2)] += sin * read[part + 1] + cos * read[part + 2]


@compiled
def _gain_row(shading: Any, row: int, summed: Floats, gain: Floats) -> None:
    values, (columns, across), (rows, down) = shading
    side = TILE * SHADING_SCALE
    summed[:] = 0
    for tap in range(4):
        source, start = values[rows[row, tap] // side], rows[row, tap] % side * side
        weight = down[row, tap]
        for tile in range(len(source)):
            for at in range(side):
                summed[np.uint64(tile * side + at)] += weight * source[tile, np.uint64(start + at)]
    for x in range(len(gain)):
        total = F(1)
        for tap in range(4):
            total += across[x, tap] * summed[np.uint64(columns[x, tap])]
        gain[x] = total


@compiled
def _magnify(stokes: Floats, x: Floats, y: Floats, shading: Any, lanes: Lanes, out: Floats, band: Any) -> None:
    height, width = stokes.shape[:2]
    lefts, tops = np.empty(len(x), np.int32), np.empty(len(y), np.int32)
    across, down = np.empty((4, len(x)), F), np.empty((4, len(y)), F)
    _plan_reads(x, width, lefts, across)
    _plan_reads(y, height, tops, down)
    between_rows = np.empty(width * len(lanes), F)
    gain, summed = np.ones(len(x), F), np.empty(SHADING_SCALE * width, F)
    for row in range(band[0], band[1]):
        if shading is not None:
            _gain_row(shading, row, summed, gain)
        a, b, c, d = [stokes[source].reshape(-1) for source in _offsets(tops[row], height, 1)]
        weights, line = (down[0, row], down[1, row], down[2, row], down[3, row]), out[row].reshape(-1)
        for at in range(len(between_rows)):
            between_rows[at] = weights[0] * a[at] + weights[1] * b[at] + weights[2] * c[at] + weights[3] * d[at]
        for at in range(len(x)):
            columns = _offsets(lefts[at], width, len(lanes))
            weights = across[0, at], across[1, at], across[2, at], across[3, at]
            read = _patch_sum(between_rows, (0,), columns, (F(1),), weights, lanes)
            for part in range(len(lanes)):
                line[np.uint64(at * len(lanes) + part)] = read[part] * gain[at]


@compiled
def _shrink(stokes: Floats, rows: Any, columns: Any, lanes: Lanes, out: Floats, band: Any) -> None:
    summed = np.empty(stokes[0].size, F)
    for row in range(band[0], band[1]):
        summed[:] = 0
        for tap in range(rows[0].shape[1]):
            source, weight = stokes[rows[0][row, tap]].reshape(-1), rows[1][row, tap]
            for at in range(len(summed)):
                summed[at] += weight * source[at]
        line = out[row].reshape(-1)
        line[:] = 0
        for x in range(out.shape[1]):
            for tap in range(columns[0].shape[1]):
                for part in range(len(lanes)):
                    line[x * len(lanes) + part] += columns[1][x, tap] * summed[columns[0][x, tap] * len(lanes) + part]


@compiled
def _assemble(base: Floats, correction: Floats, local: Floats, band: Any) -> None:
    tiles, sites, values = base.shape[1], TILE * TILE, 9
    lines = np.empty((TILE, tiles, TILE * values), F)
    shading = np.empty(sites * values, F)
    for row in range(band[0], band[1]):
        for tile in range(tiles):
            estimate, change, state = base[row, tile], correction[row, tile], local[row, tile]
            for site in range(sites):
                for part in range(values):
                    shading[site * values + part] = change[site] * state[part]
            for at in range(sites * values):
                shading[at] += estimate[at] + change[sites + at] * state[values]
            for line in range(TILE):
                for at in range(TILE * values):
                    lines[line, tile, at] = shading[line * TILE * values + at]
        target, source = base[row].reshape(-1), lines.reshape(-1)
        for at in range(len(target)):
            target[at] = source[at]


def assemble(base: Floats, correction: Floats, local: Floats) -> Floats:
    """The encoder's (H, W, 3, 3) result. A row of tiles fills just its own memory, so this overwrites `base`."""
    in_bands(lambda *band: _assemble(base, correction, local, band), len(base), base.size)
    return base.reshape(TILE * len(base), -1, 3, 3)


def _fill(kernel: Any, shape: tuple[int, ...], colors: int, *arguments: Any) -> Floats:
    # A tuple's length is part of its type, so each kernel is compiled for its count of values per pixel.
    lanes, out = (0.0,) * (3 * colors), np.empty((*shape, colors, 3), F)
    in_bands(lambda *band: kernel(*arguments, lanes, out, band), len(out), out.size)
    return out


def render(first: Floats, second: Floats, steering: Floats, time: float) -> Floats:
    """Two (H, W, colour, 3) frames, warped, turned and blended by a (7, H / 4, W / 4) steering map."""
    frames = np.ascontiguousarray(first), np.ascontiguousarray(second)
    return _fill(_render, first.shape[:2], first.shape[2], frames, np.ascontiguousarray(steering), F(time))


def magnify(stokes: Floats, x: Floats, y: Floats, shading: Floats, x_weights: Floats, y_weights: Floats) -> Floats:
    side = TILE * SHADING_SCALE
    rows, columns = (
        (np.floor(shading_coordinates(at)).astype(np.int64)[:, None] + np.arange(-1, 3)).clip(0, side * length - 1)
        for at, length in zip((y, x), shading.shape[:2], strict=True)
    )
    plan = shading, (columns, x_weights), (rows, y_weights)
    return _fill(_magnify, (len(y), len(x)), stokes.shape[2], np.ascontiguousarray(stokes), x, y, plan)


def to_output(stokes: Floats, job: Job) -> Floats:
    """A padded, sensor-size frame at the job's size, with no network: cubic to enlarge, area means to shrink."""
    y, x = job.coordinates(0), job.coordinates(1)
    if job.scale > 1:
        return _fill(_magnify, (len(y), len(x)), stokes.shape[2], np.ascontiguousarray(stokes), x, y, None)
    if job.scale < 1:
        rows, columns = area_taps(y, job.scale, len(stokes)), area_taps(x, job.scale, stokes.shape[1])
        return _fill(_shrink, (len(y), len(x)), stokes.shape[2], np.ascontiguousarray(stokes), rows, columns)
    top, left = job.phase
    return np.ascontiguousarray(stokes[top : top + len(y), left : left + len(x)])
