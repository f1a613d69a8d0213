"""Truth, equality, identity, membership and order, of everything that is more than a number or a tile."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from kt._core.abi import exports_dlpack
from kt._core.dtypes import DType, bool_
from kt._core.errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.frontend import calls, classes, comprehensions, limits, objects, operators, walks
from kt.transpiler.frontend.cacheability import is_generated
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.iterators import Generator, iterate
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ops import arguments, complexes
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import resized
from kt.transpiler.ops.composites import Dict, are_alike, is_list, is_table, values_in
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.simt.records import Range, Record, original_of


def truth(frame: Frame, item: Any) -> bool | Value:
    """Whether an object counts as true: a constant where that is known, else a bool scalar or tile."""
    if isinstance(item := frame.dialect.tested(item), Value):
        if complexes.is_complex(item):
            return truth(frame, complexes.operate("NotEqual", item, 0))
        if (known := known_number(item)) is not None:
            return bool(known)
        value = arguments.tile(item, "a condition")
        return resized(value, bool_, Sizing(value.sizing.is_unsized))
    for name in ("__bool__", "__len__") if classes.users_class(item) else ():
        if method := objects.special(frame, item, name):
            return truth(frame, calls.call(frame, method, [], {}))
    if exports_dlpack(item):
        raise TileTypeError(f"{describe(item)} is neither true nor false")
    return bool(_asked(frame, bool, item))


def _asked(frame: Frame, question: Callable[..., Any], *items: Any) -> Any:
    """Python's own answer to a question about the truth or the equality of some objects."""
    items = tuple(each.constant("a test") if isinstance(each, Range) else each for each in items)
    settled = tuple, Dict, Record, type, FunctionType, ModuleType, enum.Enum
    return frame.outside.evaluated(lambda: question(*items), [each for each in items if not isinstance(each, settled)])


def condition(frame: Frame, item: Any) -> bool | Value:
    """The truth of something that decides control flow, which a whole block follows together."""
    item = frame.dialect.tested(item)
    scalar = item if is_tile(item) else truth(frame, item)
    if isinstance(scalar, Value) and scalar.shape:
        help = "use kt.where to choose element by element, and `&` and `|` to combine masks"
        raise TileTypeError(
            f"a condition must be a scalar, but this is {describe(scalar)}",
            help=help if scalar.is_distributed else "`.item()` makes a scalar of it",
        )
    return truth(frame, scalar)


def negation(frame: Frame, item: Any) -> bool | Value:
    value = truth(frame, item)
    return language.bitwise_not(value) if isinstance(value, Value) else not value


def are_numeric(*items: Any) -> bool:
    return all(isinstance(item, Value | int | float) for item in items)


def equal(frame: Frame, left: Any, right: Any) -> Any:
    """`left == right`, where neither has an `__eq__` of the user's that a kernel can call."""
    if are_numeric(left, right):
        return language.equal(left, right)
    match left, right:
        case tuple(), tuple():
            is_one_kind = is_list(left) == is_list(right)
            if is_table(left) and is_table(right):
                return is_one_kind and tuple(left) == tuple(right)
            return is_one_kind and len(left) == len(right) and _all_equal(frame, zip(left, right, strict=True))
        case Dict(), Dict():
            return left.keys() == right.keys() and _all_equal(frame, ((left[key], right[key]) for key in left))
        case Record(), Record() if left.kind is right.kind:
            return _equal_records(frame, left, right)
        case (DType(), _) | (_, DType()):
            return left == right
    for each in (left, right):
        if exports_dlpack(each):
            raise TileTypeError(f"{describe(each)} cannot be compared", help="pass it to the kernel as an argument")
    if not values_in((left, right)):
        return truth(frame, _asked(frame, lambda a, b: a == b, left, right))
    if classes.python_class(left) is classes.python_class(right):
        raise TileTypeError(f"`==` cannot compare {describe(left)} with {describe(right)}")
    return False


def _all_equal(frame: Frame, pairs: Iterable[tuple[Any, Any]]) -> Any:
    return all_of([condition(frame, _equal_items(frame, a, b)) for a, b in pairs])


def _equal_items(frame: Frame, left: Any, right: Any) -> Any:
    limits.step()
    return operators.operate(frame, "Equal", left, right)


def _equal_records(frame: Frame, left: Record, right: Record) -> Any:
    if frame.reads.attribute(left.kind, "__eq__") is object.__eq__:
        return identical(left, right)
    return _all_equal(frame, zip(_compared(left, "__eq__"), _compared(right, "__eq__"), strict=True))


def ordered_records(frame: Frame, operator: str, left: Record, right: Record) -> Any:
    """Compare two instances of a dataclass by the methods that `order=True` writes."""
    method = f"__{operators.SPECIAL_NAMES[operator]}__"
    if not (isinstance(found := frame.reads.attribute(left.kind, method), FunctionType) and is_generated(found)):
        raise TileTypeError(
            f"{describe(left)} has no order", help=f"give it a `{method}`, or declare it with `order=True`"
        )
    return ordered(frame, operator, _compared(left, method), _compared(right, method))


def _compared(record: Record, method: str) -> tuple[Any, ...]:
    """The fields that a generated method compares. One that is inherited knows only those of its own class."""
    home = next(base for base in record.kind.__mro__ if method in vars(base))
    fields = dataclasses.fields(home if dataclasses.is_dataclass(home) else record.kind)
    return tuple(record.fields[field.name] for field in fields if field.compare)


def identical(left: Any, right: Any) -> bool:
    left, right = original_of(left), original_of(right)
    has_no_identity = are_numeric(left, right) or (left is not right and are_alike(left, right))
    is_chosen = any(isinstance(each, Record) and each.is_chosen for each in (left, right))
    if has_no_identity and (is_chosen or values_in((left, right))):
        raise TileTypeError("`is` cannot compare run-time values", help="use `==`")
    left, right = _self(left), _self(right)
    return left is right or (type(left) is type(right) and isinstance(left, int | str) and left == right)


def _self(item: Any) -> Any:
    return item.identity if isinstance(item, Record) else plain(item)


def contains(frame: Frame, container: Any, item: Any) -> Any:
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if isinstance(container := walks.of(container), Generator):
        return comprehensions.search(frame, container, lambda each: _equal_items(frame, item, each), decisive=True)
    if not isinstance(container, tuple | Dict):
        raise TileTypeError(f"`in` needs a tuple on its right, but got {describe(container)}")
    container = tuple(iterate(container))
    if is_table(container) and is_table((item,)):
        return item in container
    return any_of([truth(frame, _equal_items(frame, item, each)) for each in container])


def ordered(frame: Frame, operator: str, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """Compare tuples by the first items that differ."""
    undecided = []
    result = operators.operate(frame, operator, len(left), len(right))
    for a, b in zip(left, right, strict=False):
        if (ties := condition(frame, _equal_items(frame, a, b))) is True:
            continue
        decides = condition(frame, operators.operate(frame, operator.removesuffix("Equal"), a, b))
        undecided.append((decides, ties))
        if ties is False:
            break
    for decides, ties in reversed(undecided):
        result = any_of([decides, all_of([ties, result])])
    return result


def all_of(results: list[bool | Value]) -> bool | Value:
    return _combined(results, language.bitwise_and, decisive=False)


def any_of(results: list[bool | Value]) -> bool | Value:
    return _combined(results, language.bitwise_or, decisive=True)


def _combined(results: list[bool | Value], combine: Callable[[Any, Any], Any], decisive: bool) -> bool | Value:
    if any(result is decisive for result in results):
        return decisive
    unknown = [result for result in results if isinstance(result, Value)]
    return functools.reduce(combine, unknown) if unknown else not decisive
