"""Python's operators, on tiles and on the compile-time objects that kernels handle."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import libcst as cst

from kt._dtypes import DType, as_dtype, bool_
from kt._errors import TileTypeError, TileUnsupportedFeatureError
from kt.transpiler import language
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.constants import Constant

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": language.add,
    "Subtract": language.sub,
    "Multiply": language.mul,
    "Divide": language.truediv,
    "FloorDivide": language.floordiv,
    "Modulo": language.mod,
    "Power": language.pow,
    "LeftShift": language.bitwise_lshift,
    "RightShift": language.bitwise_rshift,
    "BitAnd": language.bitwise_and,
    "BitOr": language.bitwise_or,
    "BitXor": language.bitwise_xor,
    "LessThan": language.less,
    "LessThanEqual": language.less_equal,
    "GreaterThan": language.greater,
    "GreaterThanEqual": language.greater_equal,
}
_MOST_REPEATS = 1000


def binary(node: cst.CSTNode, left: Any, right: Any) -> Any:
    name = type(node).__name__.removesuffix("Assign")
    match name, left, right:
        case ("Add", tuple(), tuple()) | ("Add", str(), str()):
            return left + right
        case ("Multiply", tuple() as items, int() as count) | ("Multiply", int() as count, tuple() as items):
            if count <= _MOST_REPEATS:
                return items * count
        case "Equal", _, _:
            return equal(left, right)
        case "NotEqual", _, _:
            return language.not_equal(left, right) if _are_numeric(left, right) else negation(equal(left, right))
        case "Is" | "IsNot", _, _:
            return _identical(left, right) == (name == "Is")
        case "In", _, _:
            return _contains(right, left)
        case "NotIn", _, _:
            return negation(_contains(right, left))
    if name not in _BINARY:
        raise TileUnsupportedFeatureError("kt does not have this operator")
    return _BINARY[name](left, right)


def unary(node: cst.BaseUnaryOp, operand: Any) -> Any:
    match node:
        case cst.Minus():
            return language.negative(operand)
        case cst.BitInvert():
            return language.bitwise_not(operand)
        case cst.Not():
            return negation(operand)
    return arguments.operand(operand, "the operand of `+`")


def truth(item: Any) -> bool | Value:
    """Whether an object counts as true: a constant where that is known, else a bool scalar or tile."""
    if not isinstance(item, Value):
        if hasattr(item, "__dlpack__"):
            raise TileTypeError(f"{describe(item)} is neither true nor false")
        return bool(item)
    if isinstance(item.op, Constant) and not item.dtype.is_float:
        return bool(item.op.value)
    return cast(arguments.operand(item, "a condition"), bool_)


def condition(item: Any) -> bool | Value:
    """The truth of something that steers control flow, which a whole block follows together."""
    if is_tile(item) and item.shape:
        help = "use kt.where to choose element by element, and `&` and `|` to combine masks"
        raise TileTypeError(
            f"a condition must be a scalar, but this is {describe(item)}",
            help=help if item.is_spread else "`.item()` makes a scalar of it",
        )
    return truth(item)


def negation(item: Any) -> bool | Value:
    value = truth(item)
    return language.bitwise_not(value) if isinstance(value, Value) else not value  # type: ignore[no-any-return]


def _are_numeric(*items: Any) -> bool:
    return all(isinstance(item, Value | int | float) for item in items)


def equal(left: Any, right: Any) -> Any:
    if _are_numeric(left, right):
        return language.equal(left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        results = [condition(equal(a, b)) for a, b in zip(left, right, strict=False)]
        return len(left) == len(right) and _combined(results, language.bitwise_and, decisive=False)
    if isinstance(left, DType) or isinstance(right, DType):
        return as_dtype(left) is as_dtype(right)
    return not (isinstance(left, Value) or isinstance(right, Value)) and truth(left == right)


def _identical(left: Any, right: Any) -> bool:
    if isinstance(left, Value) or isinstance(right, Value):
        if _are_numeric(left, right):
            raise TileTypeError("`is` cannot compare run-time values", help="use `==`")
        return False
    left, right = plain(left), plain(right)
    return left is right or (type(left) is type(right) and isinstance(left, int | str) and left == right)


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if not isinstance(container, tuple | Keywords):
        raise TileTypeError(f"`in` needs a tuple on its right, but got {describe(container)}")
    return _combined([truth(equal(item, each)) for each in container], language.bitwise_or, decisive=True)


def _combined(results: list[bool | Value], combine: Callable[[Any, Any], Any], decisive: bool) -> Any:
    if any(result is decisive for result in results):
        return decisive
    unknown = [result for result in results if isinstance(result, Value)]
    return functools.reduce(combine, unknown) if unknown else not decisive


class Keywords(dict[str, Any]):
    """The `**kwargs` of a helper."""
