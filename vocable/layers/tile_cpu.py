"""The innermost step of our matrix products on a CPU: a tile of sums that stay in registers.

Numba would not keep so many there, so it is written for LLVM, which fits the vectors to the CPU that it runs on.
"""

from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils

intrinsic: Any = numba.extending.intrinsic  # Its own type hints count the context among a caller's arguments.

ROWS = 4  # With three vectors each, the sums take twelve of AVX2's sixteen registers.


def product(columns: int, lanes: int = 8, add: bool = False, transposed: bool = False) -> Any:
    """For a Numba kernel: c = a @ b, ROWS by `columns`, or with `add` c += a @ b.

    It takes the depth, and for each matrix an array, an offset and the rows' distance. `a` may lie `transposed`.
    One more array and offset give a bias for each row.
    """

    @intrinsic
    def tile(context: Any, *types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            depth, *given = cgutils.unpack_tuple(builder, values[0])
            vector, index = ir.VectorType(ir.FloatType(), lanes), depth.type
            starts = [
                context.make_array(types[1 + n])(context, builder, given[n]).data for n in range(0, len(given), 3)
            ]

            def at(matrix: int, row: Any, column: Any) -> Any:
                _, offset, distance = given[3 * matrix : 3 * matrix + 3]
                place = builder.add(builder.add(offset, column), builder.mul(row, distance))
                return builder.gep(starts[matrix], [place])

            def vector_at(matrix: int, row: Any, column: int) -> Any:
                return builder.bitcast(at(matrix, row, index(column)), vector.as_pointer())

            def spread(place: Any) -> Any:
                first = builder.insert_element(vector(None), builder.load(place), index(0))
                return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

            firsts = range(0, columns, lanes)
            sums: dict[tuple[int, int], Any] = {}
            for row in range(ROWS):
                bias = vector(None)
                if len(starts) > 3:
                    bias = spread(builder.gep(starts[3], [builder.add(given[10], index(row))]))
                sums |= {(row, c): cgutils.alloca_once_value(builder, bias) for c in firsts}
            with cgutils.for_range(builder, depth) as loop:
                right = {c: builder.load(vector_at(1, loop.index, c), align=4) for c in firsts}
                for row in range(ROWS):
                    left = spread(at(0, loop.index, index(row)) if transposed else at(0, index(row), loop.index))
                    for c in firsts:
                        term = builder.fmul(left, right[c], flags=["contract"])
                        builder.store(builder.fadd(builder.load(sums[row, c]), term, flags=["contract"]), sums[row, c])
            for (row, c), total in sums.items():
                own, place = builder.load(total), vector_at(2, index(row), c)
                builder.store(builder.fadd(own, builder.load(place, align=4)) if add else own, place, align=4)

        return numba.void(numba.types.StarArgTuple(types)), generate

    return tile


def fetch_line(builder: Any, place: Any) -> None:
    """Emit a request for the line of memory at `place`, which need not be valid."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(fetch, [builder.bitcast(place, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))])


@intrinsic
def prefetch(context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        fetch_line(builder, builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]]))

    return numba.void(array, numba.int64), generate
