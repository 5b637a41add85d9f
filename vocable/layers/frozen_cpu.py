"""A few rows times a weight in fp32, bf16 or int8, as one Numba kernel that reads the weight once, where it lies.

Each output is summed in the same order however many rows there are, so a row never depends on its neighbours.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from vocable.layers.linear import WIDE_VECTORS
from vocable.layers.numba_threads import OPTIONS, share
from vocable.layers.tile_cpu import fetch_line

# A tile's sums stay in registers: 16 of AVX-512's 32, or 12 of AVX2's 16. A lone row takes twice the outputs.
_LANES, _ROWS, _OUTPUTS = (16, 4, 4) if WIDE_VECTORS else (8, 4, 3)
_LINE, _AHEAD = 64, 8192  # bytes of a line of the cache, and by which fetching runs ahead of the sums
_SHARED_PRODUCT = 1 << 17  # multiplications. Fewer do not repay waking a thread.


class Product:
    def __init__(self, weight: Tensor, scales: Tensor | None, bias: Tensor | None) -> None:
        ones = torch.ones(len(weight), dtype=torch.float32, device="cpu")
        weight = weight.view(torch.int16) if weight.dtype == torch.bfloat16 else weight  # NumPy has no bf16.
        tensors = weight, ones if scales is None else scales, 0 * ones if bias is None else bias
        self._arrays = tuple(each.numpy() for each in tensors)

    def __call__(self, x: Tensor) -> Tensor:
        outputs, inputs = self._arrays[0].shape
        rows = np.ascontiguousarray(x.float().numpy()).reshape(-1, inputs)
        result = np.empty((len(rows), outputs), np.float32)
        worth = rows.size * outputs >= _SHARED_PRODUCT
        share(_multiply, _multiply_in_parallel, (rows, *self._arrays, result), worth)
        return torch.from_numpy(result.reshape(*x.shape[:-1], outputs))


def _tile(rows: int, outputs: int) -> Any:
    @intrinsic
    def tile(context: Any, x: Any, weight: Any, result: Any, row: Any, output: Any) -> Any:
        """Fill `rows` by `outputs` of the result. Numba would not keep so many sums in registers."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            arrays = [context.make_array(signature.args[n])(context, builder, values[n]) for n in range(3)]
            _generate_tile(builder, arrays, values[3], values[4], rows, outputs, weight.dtype.bitwidth // 8)

        return numba.void(x, weight, result, numba.int64, numba.int64), generate

    return tile


def _generate_tile(
    builder: Any, arrays: list[Any], row: Any, output: Any, rows: int, outputs: int, weight_bytes: int
) -> None:
    (x, weight, result), index, floats = arrays, row.type, ir.VectorType(ir.FloatType(), _LANES)

    def at(array: Any, first: Any, later: int, column: Any, lanes: int) -> Any:
        start = builder.mul(builder.add(first, index(later)), builder.extract_value(array.shape, 1))
        pointer = builder.gep(array.data, [builder.add(start, column)])
        return builder.bitcast(pointer, ir.VectorType(array.data.type.pointee, lanes).as_pointer())

    def widened(values: Any) -> Any:
        words = ir.VectorType(ir.IntType(32), _LANES)
        if weight_bytes == 2:
            return builder.bitcast(builder.shl(builder.zext(values, words), words([16] * _LANES)), floats)
        return builder.sitofp(builder.sext(values, words), floats) if weight_bytes == 1 else values

    def pick(first: Any, second: Any, lanes: range) -> Any:
        return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))

    first_byte = builder.bitcast(at(weight, output, 0, index(0), 1), cgutils.voidptr_t)
    stride = outputs * _LANES * weight_bytes  # bytes that one turn of the loop uses up
    sums = [cgutils.alloca_once_value(builder, floats(None)) for _ in range(rows * outputs)]
    with cgutils.for_range(builder, builder.udiv(builder.extract_value(x.shape, 1), index(_LANES))) as loop:
        column = builder.mul(loop.index, index(_LANES))
        for line in range(0, stride, _LINE):
            offset = builder.add(builder.mul(loop.index, index(stride)), index(_AHEAD + line))
            fetch_line(builder, builder.gep(first_byte, [offset]))
        weights = [widened(builder.load(at(weight, output, o, column, _LANES), align=1)) for o in range(outputs)]
        for r in range(rows):
            given = builder.load(at(x, row, r, column, _LANES), align=4)
            for total, own in zip(sums[r * outputs :], weights, strict=False):
                term = builder.fmul(given, own, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    # Adding neighbouring lanes across pairs of vectors leaves the sums in order, in one or two vectors.
    totals = [builder.load(total) for total in sums]
    for _ in range(_LANES.bit_length() - 1):
        pairs = zip(totals[::2], [*totals[1::2], totals[-1]], strict=False)
        totals = [builder.fadd(*(pick(*pair, range(odd, 2 * _LANES, 2)) for odd in (0, 1))) for pair in pairs]
    for r in range(rows):
        own = pick(totals[0], totals[-1], range(r * outputs, (r + 1) * outputs))
        builder.store(own, at(result, row, r, output, outputs), align=4)


_one_row, _some_rows = _tile(1, 2 * _OUTPUTS), _tile(_ROWS, _OUTPUTS)


@numba.njit(nogil=True, **OPTIONS)
def _multiply(arguments: Any, part: int, parts: int) -> None:
    """A part has whole tiles, and the last one also what is left. A last tile overlaps the one before."""
    x, weight, scales, bias, result = arguments
    size, whole = 2 * _OUTPUTS, len(x) - len(x) % _ROWS
    first = len(weight) // size * part // parts * size
    last = len(weight) if part == parts - 1 else len(weight) // size * (part + 1) // parts * size
    for start in range(first, last, size):
        output = min(start, last - size)
        for row in range(0, whole, _ROWS):
            _some_rows(x, weight, result, row, output)
            _some_rows(x, weight, result, row, output + _OUTPUTS)
        for row in range(whole, len(x)):
            _one_row(x, weight, result, row, output)
    for row in range(len(x)):
        for output in range(np.uint64(first), np.uint64(last)):  # Unsigned, an index needs no check for wrapping.
            result[row, output] = result[row, output] * scales[output] + bias[output]


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _multiply_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _multiply(arguments, np.int64(part), parts)
