"""A value of STEPS floats for Numba kernels, which LLVM keeps in three registers.

Loops that Numba vectorises itself keep their running sums in memory, and wait on each step of a polynomial.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, overload, register_model

from vocable.layers.linear import WIDE_VECTORS
from vocable.layers.tile_cpu import intrinsic

LANES = 16 if WIDE_VECTORS else 8
STEPS = 3 * LANES

_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), STEPS), ir.VectorType(ir.IntType(32), STEPS)
_FUSABLE = ["contract"]


class Vector(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _place(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(
        builder.bitcast(data, ir.FloatType().as_pointer()), [builder.mul(values[1], values[1].type(STEPS))]
    )


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """The vector with that `index` in a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _place(context, builder, signature, values)
        return builder.load(builder.bitcast(place, _FLOATS.as_pointer()), align=4)

    return Vector()(array, numba.int64), generate


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _place(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(place, _FLOATS.as_pointer()), align=4)

    return numba.void(array, numba.int64, vector), generate


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An operation on vectors, among which a number stands for a vector full of it."""

    @intrinsic
    def operation(context: Any, *types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def widened(value: Any, kind: Any) -> Any:
                if isinstance(kind, Vector):
                    return value
                number = context.cast(builder, value, kind, numba.float32)
                first = builder.insert_element(_FLOATS(None), number, cgutils.int32_t(0))
                return builder.shuffle_vector(first, first, _WORDS(None))

            return emit(builder, *map(widened, cgutils.unpack_tuple(builder, values[0]), types))

        return Vector()(numba.types.StarArgTuple(types)), generate

    return operation


def _builtin(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{STEPS}f32"), [x])

    return _lanewise(emit)


def _overload(symbol: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSABLE))

    @overload(symbol)
    def choose(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if Vector() in (a, b) else None


def _power_of_two(builder: Any, whole: Any) -> Any:
    """Beside 2 ** 23, a whole number lies in a float's lowest bits, from where it is moved to the exponent."""
    bits = builder.bitcast(builder.fadd(whole, _FLOATS([2.0**23 + 127] * STEPS)), _WORDS)
    return builder.bitcast(builder.shl(bits, _WORDS([23] * STEPS)), _FLOATS)


for _pair in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    _overload(*_pair)

full = _lanewise(lambda builder, x: x)
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
magnitude, rounded, root = _builtin("fabs"), _builtin("rint"), _builtin("sqrt")
power_of_two = _lanewise(_power_of_two)
