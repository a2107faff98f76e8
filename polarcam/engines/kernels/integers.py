"""Matrix products in 16-bit integers, two of which take the place and nearly the time of one float.

Arrays of such pairs are int32. Value i of a vector is paired with value i + 8, which is the cheapest way to pack them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from polarcam.core.compiled import compiled
from polarcam.core.vectors import FLOATS, LANES, VECTOR, in_panels, load, load_spread, spread
from polarcam.polarimetry.stokes import Floats

Pairs = NDArray[np.int32]

PAIRS = LANES // 2
LARGEST_VALUE = 2**15 - 2
_LARGEST_SUM_OF_WEIGHTS = 2**16  # so that no sum of products passes 32 bits
_ROUNDER = 1.5 * 2**23  # a float's lowest bits hold it as an integer, once this is added

_SHORTS, _SUMS = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(ir.IntType(32), LANES)


def _picked(builder: Any, vector: Any, places: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(places))(list(places)))


@intrinsic  # type: ignore[untyped-decorator]
def _store_low_halves(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = [2 * lane + half for lane in range(PAIRS) for half in (0, LANES)]
        pairs = _picked(builder, builder.bitcast(arguments[2], _SHORTS), places)
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        builder.store(pairs, builder.bitcast(address, pairs.type.as_pointer()), align=4)

    return types.void(array, types.intp, VECTOR), generate


@intrinsic  # type: ignore[untyped-decorator]
def _plus_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """The vectors only carry the bits. LLVM knows this form as x86's `pmaddwd`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), 2 * LANES)
        products = builder.mul(*(builder.sext(builder.bitcast(each, _SHORTS), wide) for each in arguments[1:]))
        both = builder.add(*(_picked(builder, products, range(half, 2 * LANES, 2)) for half in (0, 1)))
        return builder.bitcast(builder.add(builder.bitcast(arguments[0], _SUMS), both), FLOATS)

    return VECTOR(VECTOR, VECTOR, VECTOR), generate


@intrinsic  # type: ignore[untyped-decorator]
def _as_floats(_: Any, sums: Any) -> Any:
    return VECTOR(VECTOR), lambda _, builder, __, bits: builder.sitofp(builder.bitcast(bits[0], _SUMS), FLOATS)


@compiled
def store_rounded(array: Pairs, start: int, values: Any) -> None:
    """None of the values may pass LARGEST_VALUE."""
    _store_low_halves(array, start, values + _ROUNDER)


@compiled
def rounded_product(
    left: Pairs, left_at: tuple[int, int], right: Pairs, right_at: int, depth: int, units: Any
) -> tuple[Any, ...]:
    """`vectors.product` for `depth` pairs, in the `units` of the right matrix's columns."""
    a = b = c = d = e = f = spread(0)
    start, step = left_at
    for index in range(depth):
        values, at = load(right, right_at + index * LANES), start + index
        a = _plus_products(a, values, load_spread(left, at))
        b = _plus_products(b, values, load_spread(left, at + step))
        c = _plus_products(c, values, load_spread(left, at + 2 * step))
        d = _plus_products(d, values, load_spread(left, at + 3 * step))
        e = _plus_products(e, values, load_spread(left, at + 4 * step))
        f = _plus_products(f, values, load_spread(left, at + 5 * step))
    first = units * _as_floats(a), units * _as_floats(b), units * _as_floats(c)
    return (*first, units * _as_floats(d), units * _as_floats(e), units * _as_floats(f))


def in_rounded_panels(matrix: Floats) -> tuple[Pairs, Floats]:
    """(..., depth, columns) as `rounded_product` takes it on the right, and each column's unit."""
    *stack, depth, columns = matrix.shape
    sizes = np.abs(matrix)
    units = np.maximum(sizes.sum(axis=-2) / (_LARGEST_SUM_OF_WEIGHTS - depth), sizes.max(axis=-2) / LARGEST_VALUE)
    whole = np.rint(matrix / np.maximum(units[..., None, :], 1e-30)).reshape(*stack, -1, 2, PAIRS, columns)
    pairs = np.moveaxis(whole, -3, -1).astype(np.int16, order="C").view(np.int32)
    return in_panels(pairs.reshape(*stack, depth // 2, columns)), units.astype(np.float32, order="C")
