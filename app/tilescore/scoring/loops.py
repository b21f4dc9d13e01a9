"""Loops for the CPU that are not functions of one pixel: filtering and counting."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tilescore.scoring.arrays import Array
from tilescore.scoring.cpu import cached

_LANES = 16


@cached
def keep_between(
    values: Array, centre: np.float32, low: np.float32, high: np.float32, kept: Array
) -> tuple[int, int]:
    """Copy the values from `low` to `high` to the front of `kept`, which is as long as `values`.

    Returns how many lie below, and how many were kept. Unless `centre` is NaN, each value's
    distance from it stands for the value.
    """
    below, count, whole = 0, 0, len(values) - len(values) % _LANES
    for start in range(0, whole, _LANES):
        lower, inside = _keep_lanes(values, start, centre, low, high, kept, count)
        below, count = below + lower, count + inside
    for value in values[whole:]:
        kept[count] = value = value if np.isnan(centre) else abs(value - centre)
        below, count = below + (value < low), count + (low <= value <= high)
    return below, count


@intrinsic  # type: ignore[untyped-decorator]
def _keep_lanes(
    _: Any, values: Any, start: Any, centre: Any, low: Any, high: Any, kept: Any, count: Any
) -> Any:
    """`keep_between` for one vector. LLVM vectorises no loop whose stores depend on a test."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), _LANES)

        def call(name: str, *arguments: Any) -> Any:
            kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, name), arguments
            )

        def address(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, given[index])
            return builder.bitcast(builder.gep(array.data, [given[index + 1]]), vector.as_pointer())

        def spread(number: Any) -> Any:
            first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))

        def tally(mask: Any) -> Any:
            bits = builder.ctpop(builder.bitcast(mask, ir.IntType(_LANES)))
            return builder.zext(bits, context.get_value_type(types.intp))

        own, (centre, low, high) = builder.load(address(0), align=4), map(spread, given[2:5])
        distance = call(f"llvm.fabs.v{_LANES}f32", builder.fsub(own, centre))
        own = builder.select(builder.fcmp_ordered("==", centre, centre), distance, own)
        lower = builder.fcmp_ordered("<", own, low)
        inside = builder.and_(builder.not_(lower), builder.fcmp_ordered("<=", own, high))
        compress = f"llvm.experimental.vector.compress.v{_LANES}f32"
        builder.store(call(compress, own, inside, vector(ir.Undefined)), address(5), align=4)
        return context.make_tuple(builder, signature.return_type, [tally(lower), tally(inside)])

    counts = types.UniTuple(types.intp, 2)
    return counts(values, types.intp, centre, low, high, kept, types.intp), generate


@cached
def tally(bins: Array, counts: Array) -> None:
    """`numpy.bincount` of each row, three times as fast."""
    for tile in range(len(bins)):
        own, found, quarter = bins[tile], counts[tile], bins.shape[1] // 4
        # Neighbours share a bin and would wait for each other, so four distant places take turns.
        for step in range(quarter):
            for place in range(4):
                found[own[np.uint64(place * quarter + step)]] += 1
        for rest in own[4 * quarter :]:
            found[rest] += 1
