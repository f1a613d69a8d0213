"""Python's operators, on tiles and on the compile-time objects that kernels handle."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from kt._core.errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.frontend import calls, classes, comparisons, limits, objects
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ops import arguments, complexes
from kt.transpiler.ops.composites import List, ListOrTuple
from kt.transpiler.ops.strings import Text, joined
from kt.transpiler.simt.records import Record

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
SPECIAL_NAMES: dict[str, str] = {
    **{"Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv"},
    **{"Modulo": "mod", "Power": "pow", "MatrixMultiply": "matmul", "LeftShift": "lshift", "RightShift": "rshift"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Minus": "neg", "Plus": "pos", "BitInvert": "invert"},
    **{"LessThan": "lt", "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge"},
    **{"Equal": "eq", "NotEqual": "ne"},
}
FUNCTIONS: dict[Any, str] = {
    **{getattr(operator, f"__{special}__"): name for name, special in SPECIAL_NAMES.items()},
    operator.not_: "Not",
}
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_BASES = (tuple, int, float, str)  # of named tuples and enums, with operators of their own


def operate(frame: Frame, name: str, *operands: Any) -> Any:
    """Apply the operator that libcst calls `name`."""
    if (result := frame.dialect.operate(frame, name.removesuffix("Assign"), *operands)) is not NotImplemented:
        return result
    if any(map(classes.users_class, operands)):
        if (result := _overloaded(frame, name, *operands)) is not NotImplemented:
            return result
    return _binary(frame, name.removesuffix("Assign"), *operands) if operands[1:] else _unary(frame, name, *operands)


def _overloaded(frame: Frame, operator: str, *operands: Any) -> Any:
    """Apply an operator by the special methods that the user wrote, or return NotImplemented."""
    if operator in ("In", "NotIn") and (contains := objects.special(frame, operands[1], "__contains__")):
        found = calls.call(frame, contains, [operands[0]], {})
        return comparisons.truth(frame, found) if operator == "In" else comparisons.negation(frame, found)
    name = SPECIAL_NAMES.get(operator.removesuffix("Assign"))
    if name is None:
        return NotImplemented
    attempts = [(name, operands)]
    if len(operands) == 2:
        reflected = _REFLECTED.get(name, f"r{name}")
        attempts.insert(0 if _right_goes_first(frame, reflected, *operands) else 1, (reflected, operands[::-1]))
    for each, (owner, *others) in [(f"i{name}", operands)] * operator.endswith("Assign") + attempts:
        if not classes.users_class(owner):
            continue
        if method := objects.special(frame, owner, f"__{each}__"):
            if (result := calls.call(frame, method, others, {})) is not NotImplemented:
                return result
        elif others and _base_answers(each, owner, *others):
            break
        elif each == "ne" and not isinstance(owner, _BASES) and (method := objects.special(frame, owner, "__eq__")):
            if (result := calls.call(frame, method, others, {})) is not NotImplemented:
                return comparisons.negation(frame, result)
    return NotImplemented


def _right_goes_first(frame: Frame, reflected: str, left: Any, right: Any) -> bool:
    """Python lets a subclass compare first, and compute first if it has a reflected method of its own."""
    base, kind = classes.users_class(left), classes.users_class(right)
    if not (base and kind) or kind is base or base not in kind.__mro__:
        return False
    if reflected in _REFLECTED:
        return True
    theirs, own = (objects.special(frame, each, f"__{reflected}__") for each in (left, right))
    return own is not None and (theirs is None or theirs.function is not own.function)


def _base_answers(name: str, owner: Any, other: Any) -> bool:
    """Whether a named tuple or an enum inherits this operator, so that the other operand is never asked."""
    base = next((base for base in _BASES if isinstance(owner, base) and isinstance(other, base)), None)
    if base is None or isinstance(other, List):
        return False
    return name in _REFLECTED or (type(owner) is type(other) and hasattr(base, f"__{name}__"))


def _binary(frame: Frame, name: str, left: Any, right: Any) -> Any:
    if name not in ("Is", "IsNot", "In", "NotIn") and (complexes.is_complex(left) or complexes.is_complex(right)):
        return complexes.operate(name, left, right)
    if isinstance(left, int) and isinstance(right, int) and (wide := _wide(name, left, right)) is not None:
        return wide
    match name, left, right:
        case "Add", tuple(), tuple():
            return _like(left, left + right)
        case "Add", str() | Text(), str() | Text():
            return joined([left, right])
        case ("Multiply", tuple() as items, int() as count) | ("Multiply", int() as count, tuple() as items):
            limits.check_count(len(items) * count)
            return _like(items, items * max(count, 0) if len(items) else ())
        case "Equal", _, _:
            return comparisons.equal(frame, left, right)
        case "NotEqual", _, _ if comparisons.are_numeric(left, right):
            return language.not_equal(left, right)
        case "NotEqual", _, _:
            return comparisons.negation(frame, comparisons.equal(frame, left, right))
        case "Is" | "IsNot", _, _:
            return comparisons.identical(left, right) == (name == "Is")
        case "In", _, _:
            return comparisons.contains(frame, right, left)
        case "NotIn", _, _:
            return comparisons.negation(frame, comparisons.contains(frame, right, left))
        case "MatrixMultiply", _, _:
            return language.matmul(left, right)
        case _, tuple(), tuple() if name.startswith(("Less", "Greater")):
            return comparisons.ordered(frame, name, left, right)
        case _, Record(), Record() if name.startswith(("Less", "Greater")) and left.kind is right.kind:
            return comparisons.ordered_records(frame, name, left, right)
    return _BINARY[name](left, right)


def _like(model: tuple[Any, ...], items: tuple[Any, ...]) -> tuple[Any, ...]:
    return type(model)(items) if isinstance(model, List | ListOrTuple) else items


def _wide(name: str, left: int, right: int) -> int | None:
    """Compute with integers that no dtype holds, on the way to one that fits, as in `(1 << 64) - 1`."""
    is_undefined = right == 0 and name in ("FloorDivide", "Modulo")
    is_unbounded = name in ("Power", "LeftShift", "RightShift") and not 0 <= right <= _WIDEST_BITS
    if name not in _EXACT or is_undefined or is_unbounded or max(abs(left), abs(right)) > 1 << _WIDEST_BITS:
        return None
    result = _EXACT[name](left, right)
    all_fit = all(-(1 << 63) <= number < 1 << 64 for number in (left, right, result))
    return None if all_fit or abs(result) > 1 << _WIDEST_BITS else result


def _unary(frame: Frame, name: str, operand: Any) -> Any:
    match name:
        case "Minus" | "Plus" if complexes.is_complex(operand):
            return complexes.negative(operand) if name == "Minus" else operand
        case "Minus":
            return language.negative(operand)
        case "BitInvert" if isinstance(operand, bool):
            raise TileTypeError(
                "`~` of a constant bool is -1 or -2 in Python, but a negation on tiles", help="use `not`"
            )
        case "BitInvert":
            return language.bitwise_not(operand)
        case "Not":
            return comparisons.negation(frame, operand)
    return arguments.operand(operand, "the operand of `+`")
