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
_PARTS = 3  # Given one vector of their joint size, LLVM would carry it through a loop float by float.
STEPS = _PARTS * LANES

_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ["contract"]


class Vector(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(_FLOATS, _PARTS))


def _places(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    data, index = context.make_array(signature.args[0])(context, builder, values[0]).data, values[1]
    first = builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [builder.mul(index, index.type(_PARTS))])
    return [builder.gep(first, [index.type(part)]) for part in range(_PARTS)]


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """The vector with that `index` in a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _places(context, builder, signature, values)
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return Vector()(array, numba.int64), generate


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for part, place in enumerate(_places(context, builder, signature, values)):
            builder.store(builder.extract_value(values[2], part), place, align=4)

    return numba.void(array, numba.int64, vector), generate


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An operation on vectors, among which a number stands for a vector full of it."""

    @intrinsic
    def operation(context: Any, *types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def parts(value: Any, kind: Any) -> Any:
                if isinstance(kind, Vector):
                    return cgutils.unpack_tuple(builder, value)
                number = context.cast(builder, value, kind, numba.float32)
                first = builder.insert_element(_FLOATS(None), number, cgutils.int32_t(0))
                return [builder.shuffle_vector(first, first, _WORDS(None))] * _PARTS

            given = zip(*map(parts, cgutils.unpack_tuple(builder, values[0]), types), strict=True)
            return cgutils.pack_array(builder, [emit(builder, *own) for own in given])

        return Vector()(numba.types.StarArgTuple(types)), generate

    return operation


def _builtin(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [x])

    return _lanewise(emit)


def _overload(symbol: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSABLE))

    @overload(symbol)
    def choose(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if Vector() in (a, b) else None


def _power_of_two(builder: Any, whole: Any) -> Any:
    """Beside 2 ** 23, a whole number lies in a float's lowest bits, from where it is moved to the exponent."""
    bits = builder.bitcast(builder.fadd(whole, _FLOATS([2.0**23 + 127] * LANES)), _WORDS)
    return builder.bitcast(builder.shl(bits, _WORDS([23] * LANES)), _FLOATS)


for _pair in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    _overload(*_pair)

full = _lanewise(lambda builder, x: x)
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
magnitude, rounded, root = _builtin("fabs"), _builtin("rint"), _builtin("sqrt")
power_of_two = _lanewise(_power_of_two)
