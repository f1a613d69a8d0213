"""Python's operators, on tiles and on the compile-time objects that kernels handle."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from kt._dtypes import DType, as_dtype, bool_
from kt._errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.frontend import limits
from kt.transpiler.frontend.records import Record
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.constants import Constant
from kt.transpiler.ops.printing import Text, joined
from kt.transpiler.simt import complexes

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
_EXACT: dict[str, Callable[[int, int], int]] = {
    **{"Add": operator.add, "Subtract": operator.sub, "Multiply": operator.mul, "Power": operator.pow},
    **{"FloorDivide": operator.floordiv, "Modulo": operator.mod, "BitAnd": operator.and_},
    **{"LeftShift": operator.lshift, "RightShift": operator.rshift},
}
_WIDEST_BITS = 128
SPECIAL_NAMES = {
    **{"Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv"},
    **{"Modulo": "mod", "Power": "pow", "MatrixMultiply": "matmul", "LeftShift": "lshift", "RightShift": "rshift"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Minus": "neg", "Plus": "pos", "BitInvert": "invert"},
    **{"LessThan": "lt", "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge"},
    **{"Equal": "eq", "NotEqual": "ne"},
}


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply the operator that libcst calls `name`."""
    if name not in ("Is", "IsNot", "In", "NotIn") and (complexes.is_complex(left) or complexes.is_complex(right)):
        return complexes.operate(name, left, right)
    if isinstance(left, int) and isinstance(right, int) and (wide := _wide(name, left, right)) is not None:
        return wide
    match name, left, right:
        case "Add", tuple(), tuple():
            return left + right
        case "Add", str() | Text(), str() | Text():
            return joined([left, right])
        case ("Multiply", tuple() as items, int() as count) | ("Multiply", int() as count, tuple() as items):
            limits.check_count(len(items) * count)
            return items * max(count, 0) if items else ()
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
        case "MatrixMultiply", _, _:
            return language.matmul(left, right)
        case _, tuple(), tuple() if name.startswith(("Less", "Greater")):
            return _ordered(name, left, right)
    return _BINARY[name](left, right)


def _wide(name: str, left: int, right: int) -> int | None:
    """Compute with integers that no dtype holds, on the way to one that fits, as in `(1 << 64) - 1`."""
    is_undefined = right == 0 and name in ("FloorDivide", "Modulo")
    is_unbounded = name in ("Power", "LeftShift", "RightShift") and not 0 <= right <= _WIDEST_BITS
    if name not in _EXACT or is_undefined or is_unbounded or max(abs(left), abs(right)) > 1 << _WIDEST_BITS:
        return None
    result = _EXACT[name](left, right)
    all_fit = all(-(1 << 63) <= number < 1 << 64 for number in (left, right, result))
    return None if all_fit or abs(result) > 1 << _WIDEST_BITS else result


def _ordered(name: str, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """Compare tuples by the first items that differ."""
    if not (left and right):
        return _BINARY[name](len(left), len(right))
    decides = condition(binary(name.removesuffix("Equal"), left[0], right[0]))
    ties = [condition(equal(left[0], right[0])), _ordered(name, left[1:], right[1:])]
    return any_of([decides, all_of(ties)])


def unary(name: str, operand: Any) -> Any:
    match name:
        case "Minus" | "Plus" if complexes.is_complex(operand):
            return complexes.negative(operand) if name == "Minus" else operand
        case "Minus":
            return language.negative(operand)
        case "BitInvert":
            return language.bitwise_not(operand)
        case "Not":
            return negation(operand)
    return arguments.operand(operand, "the operand of `+`")


def truth(item: Any) -> bool | Value:
    """Whether an object counts as true: a constant where that is known, else a bool scalar or tile."""
    if not isinstance(item, Value):
        if hasattr(item, "__dlpack__"):
            raise TileTypeError(f"{describe(item)} is neither true nor false")
        return bool(item)
    if complexes.is_complex(item):
        return truth(complexes.operate("NotEqual", item, 0))
    if is_tile(item) and isinstance(item.op, Constant) and not item.dtype.is_float:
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
    return language.bitwise_not(value) if isinstance(value, Value) else not value


def _are_numeric(*items: Any) -> bool:
    return all(isinstance(item, Value | int | float) for item in items)


def equal(left: Any, right: Any) -> Any:
    if _are_numeric(left, right):
        return language.equal(left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        results = [condition(equal(a, b)) for a, b in zip(left, right, strict=False)]
        return len(left) == len(right) and all_of(results)
    if isinstance(left, Record) and isinstance(right, Record):
        return left.kind is right.kind and equal(left.items, right.items)
    if isinstance(left, DType) or isinstance(right, DType):
        return as_dtype(left) is as_dtype(right)
    for each in (left, right):
        if hasattr(each, "__dlpack__") and not isinstance(each, type):
            raise TileTypeError(f"{describe(each)} cannot be compared", help="pass it to the kernel as an argument")
    return not (isinstance(left, Value) or isinstance(right, Value)) and truth(left == right)


def _identical(left: Any, right: Any) -> bool:
    if isinstance(left, Value) or isinstance(right, Value):
        if _are_numeric(left, right):
            raise TileTypeError("`is` cannot compare run-time values", help="use `==`")
        return False
    left, right = (plain(each.original or each if isinstance(each, Record) else each) for each in (left, right))
    return left is right or (type(left) is type(right) and isinstance(left, int | str) and left == right)


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if not isinstance(container, tuple | Keywords):
        raise TileTypeError(f"`in` needs a tuple on its right, but got {describe(container)}")
    return any_of([truth(equal(item, each)) for each in container])


def all_of(results: list[bool | Value]) -> Any:
    return _combined(results, language.bitwise_and, decisive=False)


def any_of(results: list[bool | Value]) -> Any:
    return _combined(results, language.bitwise_or, decisive=True)


def _combined(results: list[bool | Value], combine: Callable[[Any, Any], Any], decisive: bool) -> Any:
    if any(result is decisive for result in results):
        return decisive
    unknown = [result for result in results if isinstance(result, Value)]
    return functools.reduce(combine, unknown) if unknown else not decisive


class Keywords(dict[Any, Any]):
    """A dict that the kernel made, such as the `**kwargs` of a helper. Its values may be known only at run time."""
