"""The class that Python would see in each of the kernel's objects."""

from __future__ import annotations

import enum
from types import FunctionType, MethodType
from typing import Any

from kt._core.dtypes import complex128, float64
from kt._core.errors import TileTypeError
from kt.transpiler.frontend import calls, closures
from kt.transpiler.frontend.host_objects import Outside
from kt.transpiler.frontend.iterators import Items
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ir.types import ArrayType, TileType
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.composites import Dict, List, ListOrTuple, is_list
from kt.transpiler.ops.lists import ListType
from kt.transpiler.ops.strings import Text
from kt.transpiler.ops.tile_class import Tile
from kt.transpiler.simt.records import Range, Record, is_named_tuple

_STAND_INS: dict[type, type] = {TileType: Tile, ListType: list, List: list, Dict: dict, Range: range, Text: str}


def python_class(item: Any) -> type:
    """A run-time scalar is a `kt.Tile`; `_number_class` says what else it is."""
    match item:
        case ListOrTuple() | Items():
            return list if is_list(item) else tuple
        case Record():
            return item.kind
        case closures.Closure():
            return FunctionType
        case calls.Method():
            return MethodType
    own = type(item.type if isinstance(item, Value) else plain(item))
    return _STAND_INS.get(own, own)


def _number_class(item: Any) -> type | None:
    """Which of Python's numbers a run-time scalar is. Of the sized ones, as of NumPy's, only float64 is a `float`."""
    if not is_tile(item) or item.shape:
        return None
    if item.sizing.is_unsized or item.dtype in (float64, complex128):
        return (bool, int, float, complex)[item.dtype.kind]
    return None


def users_class(item: Any) -> type | None:
    """The class of a dataclass, a named tuple or an enum, whose methods are compiled with the kernel."""
    if isinstance(item, Record):
        return item.kind
    is_enum = isinstance(item, enum.Enum) and type(item).__module__.partition(".")[0] != "kt"
    return type(item) if is_enum or is_named_tuple(item) else None


def is_instance(outside: Outside, item: Any, kind: Any, /) -> bool:
    if isinstance(kind, tuple):
        if isinstance(item, ListOrTuple) and list in kind and tuple in kind:
            return True
        return any(is_instance(outside, item, each) for each in kind)
    if not isinstance(kind, type):
        raise TileTypeError(f"`isinstance` needs a class or a tuple of classes, but got {describe(kind)}")
    if (kind.__module__.partition(".")[0], kind.__name__) == ("kt", "Array"):
        return python_class(item) is ArrayType
    if _asks_the_instance(kind) and not isinstance(item, Value):
        raise TileTypeError(
            f"a kernel cannot test for an instance of `{kind.__name__}`, whose metaclass has an `__instancecheck__`",
            help="test a constant inside kt.static_eval",
        )
    owns = [list, tuple] if isinstance(item, ListOrTuple) else [python_class(item)]
    try:
        answers = {outside.is_subclass(own, kind) for own in owns}
        if number := _number_class(item):
            return any(answers) or outside.is_subclass(number, kind)
    except TypeError as error:
        raise TileTypeError(f"a kernel cannot test for an instance of `{kind.__name__}`: {error}") from None
    return answers.pop() if len(answers) == 1 else is_list(item)


def _asks_the_instance(kind: type) -> bool:
    check = type(kind).__instancecheck__
    return isinstance(check, FunctionType) and check.__module__ not in ("abc", "typing", "typing_extensions")
