"""Triton's rules for numbers. Every tensor has a width, and a constexpr gets one when it meets a tensor.

| Operands | The operation runs in |
|---|---|
| A tensor, and a constexpr of no higher kind | The tensor's dtype |
| float64, float32 or float16, and anything else | The first of those three that either has |
| bfloat16, and anything else | float32 |
| Two integers | The wider; the unsigned one if that is at least as wide |

Before Triton 3.9, comparisons, `maximum` and `fma` make a tensor of a constexpr first, and so skip the first row.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from kt._core.dtypes import (
    BY_NAME,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int16,
    int32,
    int64,
    uint32,
    uint64,
)
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ir.sizing import SIZED
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import cast, check_fits
from kt.transpiler.ops.constants import constant, constant_of, held_as
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.triton.releases import UNIFORM_TYPES, follows

_FLOAT32_RANGE = 2.0**-126, (2 - 2.0**-23) * 2.0**127


def literal_dtype(number: Number) -> DType:
    if isinstance(number, bool):
        return bool_
    if isinstance(number, float):
        least, most = _FLOAT32_RANGE
        return float32 if number == 0 or not math.isfinite(number) or least <= abs(number) <= most else float64
    for dtype in (int32, uint32, int64, uint64):
        if Interval(number, number).fits(dtype):
            return dtype
    raise TileValueError(f"the integer {number} does not fit in 64 bits")


def tensor(item: Any, what: str = "the operand") -> Value:
    """Check for a tensor of numbers, and make one of a constexpr."""
    if isinstance(item, int | float):
        return constant(item, literal_dtype(item))
    value = arguments.tile(item, what)
    value.sizing = SIZED
    return value


def own_dtype(item: Any) -> DType:
    return literal_dtype(item) if isinstance(item, int | float) else tensor(item).dtype


def converted(item: Any, dtype: DType, what: str = "the operand") -> Value:
    """Cast a tensor. A constant stays one, for the passes that look for constants."""
    value = tensor(item, what)
    number = constant_of(value)
    if number is not None and value.dtype is not dtype and (held := held_as(number, value.dtype)) is not None:
        return constant(number if held == number or dtype.bitwidth <= value.dtype.bitwidth else held, dtype)
    if value.dtype.is_float and dtype.is_integer and dtype.bitwidth == 8:  # Triton saturates at 16 bits, and wraps
        value = cast(value, with_sign(int16, dtype.signed))
    return tensor(cast(value, dtype))


def folded(value: Value) -> Value:
    """A constant in place of an integer that is computed from constants alone."""
    number = None if value.dtype.is_float or constant_of(value) is not None else known_number(value)
    return tensor(value) if number is None else constant(number, value.dtype)


def with_sign(dtype: DType, signed: bool) -> DType:
    return BY_NAME[f"{'int' if signed else 'uint'}{dtype.bitwidth}"] if dtype.is_integer else dtype


def promoted(a: DType, b: DType) -> DType:
    if a is b:
        return a
    for dtype in (float64, float32, float16):
        if dtype in (a, b):
            return dtype
    if bfloat16 in (a, b):
        return float32
    if a.is_float and b.is_float:
        return float16
    if a.is_float or b.is_float:
        raise TileTypeError(f"{a} and {b} have no common dtype", help="cast one of them with `.to`")
    return max(a, b, key=lambda dtype: (dtype.kind, dtype.bitwidth, not dtype.signed))


def together(*items: Any) -> list[Value]:
    """Tensors of one dtype. Each constexpr counts as a tensor."""
    dtype = functools.reduce(promoted, map(own_dtype, items))
    return [converted(item, dtype) for item in items]


def meeting(*items: Any, divides: bool = False) -> list[Value]:
    """The operands of arithmetic, in one dtype. 16-bit floats are divided as float32."""
    fixed = [own_dtype(each) for each in items if isinstance(each, Value)]
    dtype = functools.reduce(promoted, fixed) if fixed else None
    if dtype is None or any(own_dtype(each).kind > dtype.kind for each in items):
        dtype = functools.reduce(promoted, map(own_dtype, items))
    if dtype.is_float and dtype.bitwidth < 32 and divides:
        dtype = float32
    for each in items:
        if not isinstance(each, Value):
            check_fits(each, dtype)
    return [converted(each, dtype) if isinstance(each, Value) else constant(each, dtype) for each in items]


def compared(*items: Any) -> list[Value]:
    """The operands of a comparison or of a function, in one dtype."""
    return (meeting if follows(UNIFORM_TYPES) else together)(*items)


def widened(item: Any) -> Any:
    """The operand of a function that made bfloat16 float32 before Triton 3.9."""
    is_widened = isinstance(item, Value) and item.dtype is bfloat16 and not follows(UNIFORM_TYPES)
    return converted(item, float32) if is_widened else item
