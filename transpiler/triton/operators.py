"""Python's operators on tensors of numbers. Those between constexprs are Python's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kt._core.dtypes import bool_, float32, int32
from kt._core.errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.enums import RoundingMode
from kt.transpiler.ops.truncating import FLOORING, TRUNCATED_DIV, TRUNCATED_MOD
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import compared, converted, folded, meeting, tensor, with_sign
from kt.transpiler.triton.releases import NEGATIVE_ZERO, follows


def _arithmetic(on_numbers: Callable[..., Any], on_bits: Callable[..., Any], x: Any, y: Any) -> Value:
    """A bool is an integer of one bit, which wraps."""
    x, y = meeting(x, y)
    return folded((on_bits if x.dtype.is_bool else on_numbers)(x, y))


@provides()
def add(x: Any, y: Any, sanitize_overflow: Any = True) -> Value:
    return _arithmetic(language.add, language.bitwise_xor, x, y)


@provides()
def sub(x: Any, y: Any, sanitize_overflow: Any = True) -> Value:
    return _arithmetic(language.sub, language.bitwise_xor, x, y)


def _product(x: Value, y: Value) -> Any:
    """A stride of 1 is a constexpr, and leaves no trace."""
    kept = [a for a, b in ((x, y), (y, x)) if constant_of(b) == 1 and b.dtype.is_integer]
    return kept[0] if kept else language.mul(x, y)


@provides()
def mul(x: Any, y: Any, sanitize_overflow: Any = True) -> Value:
    return _arithmetic(_product, language.bitwise_and, x, y)


def divide(x: Any, y: Any) -> Value:
    """In float32 it is the GPU's quick division, which is within 2 ulps."""
    x, y = (each if each.dtype.is_float else converted(each, float32) for each in meeting(x, y, divides=True))
    return tensor(language.truediv(x, y, rounding_mode=RoundingMode.FULL))


def _truncated(x: Value, y: Value, *, is_remainder: bool) -> Value:
    function = TRUNCATED_MOD if is_remainder else TRUNCATED_DIV
    dtype = int32 if x.dtype.is_bool else x.dtype
    result = apply(function if dtype.signed else FLOORING[function], dtype, converted(x, dtype), converted(y, dtype))
    return converted(folded(result), x.dtype)


def quotient(x: Any, y: Any) -> Value:
    x, y = meeting(x, y, divides=True)
    if x.dtype.is_float:
        raise TileTypeError(f"`//` needs integers, but got {x.dtype}", help="write `tl.floor(x / y)`")
    return x if constant_of(y) == 1 else _truncated(x, y, is_remainder=False)


def remainder(x: Any, y: Any) -> Value:
    x, y = meeting(x, y, divides=True)
    return tensor(language.fmod(x, y)) if x.dtype.is_float else _truncated(x, y, is_remainder=True)


def _shift_right(x: Any, y: Any) -> Value:
    """The first tensor's own dtype says whether the sign is shifted in."""
    is_signed = (x if isinstance(x, Value) else y).dtype.signed
    x, y = meeting(x, y)
    dtype = with_sign(x.dtype, is_signed)
    return converted(folded(language.bitwise_rshift(converted(x, dtype), converted(y, dtype))), x.dtype)


def _on_meeting(function: Callable[..., Any]) -> Callable[[Any, Any], Value]:
    return lambda x, y: folded(function(*meeting(x, y)))


def _comparison(function: Callable[..., Any]) -> Callable[[Any, Any], Value]:
    return lambda x, y: folded(function(*compared(x, y)))


@provides()
def logical_and(x: Any, y: Any) -> Value:
    return folded(language.bitwise_and(converted(x, bool_), converted(y, bool_)))


@provides()
def logical_or(x: Any, y: Any) -> Value:
    return folded(language.bitwise_or(converted(x, bool_), converted(y, bool_)))


def _negative(x: Value) -> Value:
    if x.dtype.is_float and not follows(NEGATIVE_ZERO):
        return sub(0, x)
    return x if x.dtype.is_bool else folded(language.negative(tensor(x)))


# By libcst's names.
OPERATORS: dict[str, Callable[..., Value]] = {
    "Add": add,
    "Subtract": sub,
    "Multiply": mul,
    "Divide": divide,
    "FloorDivide": quotient,
    "Modulo": remainder,
    "LeftShift": _on_meeting(language.bitwise_lshift),
    "RightShift": _shift_right,
    "BitAnd": _on_meeting(language.bitwise_and),
    "BitOr": _on_meeting(language.bitwise_or),
    "BitXor": _on_meeting(language.bitwise_xor),
    "LessThan": _comparison(language.less),
    "LessThanEqual": _comparison(language.less_equal),
    "GreaterThan": _comparison(language.greater),
    "GreaterThanEqual": _comparison(language.greater_equal),
    "Equal": _comparison(language.equal),
    "NotEqual": _comparison(language.not_equal),
    "Minus": _negative,
}
