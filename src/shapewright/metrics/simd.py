"""Sixteen float32 values as one numba value, so that hot loops are SIMD whether or not LLVM would vectorise them.

LLVM maps the vector onto what the processor has: one AVX-512 register, two of AVX2, four of NEON or SSE.
`+`, `-`, `*` and `/` work lane by lane. Everything here can be called only from compiled functions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_LN2 = math.log(2)

Lanes = Any  # what annotations call the vector; it has no counterpart in Python


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_LANES = _LanesType()
_intrinsic: Any = intrinsic  # callers omit the first parameter, which numba's own annotations do not say


def _unary(emit: Callable[..., ir.Value], result: types.Type = _LANES) -> Any:
    """A function of one vector, from the function that writes its LLVM instructions."""
    return intrinsic(lambda _, a: (result(_LANES), lambda context, builder, signature, args: emit(builder, *args)))


def _binary(emit: Callable[..., ir.Value], result: types.Type = _LANES) -> Any:
    """A function of two vectors, likewise."""
    return intrinsic(
        lambda _, a, b: (result(_LANES, _LANES), lambda context, builder, signature, args: emit(builder, *args))
    )


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value, flags: tuple[str, ...] = ()) -> ir.Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, args, fastmath=flags)


def _power_of_two(builder: ir.IRBuilder, whole: ir.Value) -> ir.Value:
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _FLOATS)


def _less_bits(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))


def _reduction(name: str, *start: ir.Value) -> Any:
    flags = ("reassoc", "nnan", "nsz")
    return _unary(lambda builder, a: _call(builder, name, ir.FloatType(), *start, a, flags=flags), types.float32)


minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
positive_or = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, _FLOATS(None)), a, b))
less_bits = _binary(_less_bits, types.int64)  # bit k is set where a[k] < b[k]
first_bit: Any = trailing_zeros
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", _FLOATS, a))
total = _reduction("vector.reduce.fadd", ir.FloatType()(0))
smallest = _reduction("vector.reduce.fmin")
largest = _reduction("vector.reduce.fmax")
_rounded = _unary(lambda builder, a: _call(builder, "rint", _FLOATS, a))
_two_to_the = _unary(_power_of_two)


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        first = builder.insert_element(_FLOATS(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _LANES(types.float32), emit


def _address(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1], len(index_type))
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _FLOATS.as_pointer())


def _is_dense_float32(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The sixteen values that start at `array[index]`. Bounds are not checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.load(_address(context, builder, signature, args), align=4)

    return (_LANES(array, types.UniTuple(types.intp, array.ndim)), emit) if _is_dense_float32(array) else None


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write sixteen values from `array[index]` on. Bounds are not checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    signature = types.void(array, types.UniTuple(types.intp, array.ndim), _LANES)
    return (signature, emit) if _is_dense_float32(array) else None


@njit(cache=True, forceinline=True)
def squared_length(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x * x + y * y + z * z


@njit(cache=True, forceinline=True)
def exp2(power: Lanes) -> Lanes:
    """2 ** power to float32 accuracy. It stops at 2 ** -80, short of the denormal numbers that slow a processor."""
    power = maximum(power, splat(-80.0))
    whole = _rounded(power)
    rest = power - whole
    series = splat(_LN2**6 / 720)
    for term in (_LN2**5 / 120, _LN2**4 / 24, _LN2**3 / 6, _LN2**2 / 2, _LN2, 1.0):
        series = series * rest + splat(term)
    return series * _two_to_the(whole)
