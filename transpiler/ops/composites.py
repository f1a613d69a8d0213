"""Compile-time objects that hold run-time values, as tuples do. Control flow merges them part by part."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from kt._core.errors import TileTypeError
from kt.transpiler.ir.builder import spend
from kt.transpiler.ir.core import Value, next_serial
from kt.transpiler.ir.numbers import DerivedInt, NamedFloat, NamedInt

FIXED = {"fixed": True}  # the metadata of a field that is not a part: it must be equal on paths that merge

_SIMPLE = {bool, int, float, str, NamedInt, NamedFloat, DerivedInt}
_PARTS_PER_STEP = 16
_TABLE_ITEMS_PER_STEP = 512


@dataclasses.dataclass(frozen=True)
class Composite:
    """The base of such objects. Their parts are the fields that they are compared by, but for the `FIXED` ones."""

    @property
    def description(self) -> str:
        return f"a `{type(self).__name__}`"


@dataclasses.dataclass(frozen=True, eq=False)
class Opaque:
    """An object that may hold run-time values out of sight, so it cannot leave the region in which it was made."""

    serial: int = dataclasses.field(default_factory=next_serial, kw_only=True)
    description: ClassVar[str]


class List(tuple[Any, ...]):
    """A list. Nothing can change it, so it serves wherever a tuple does."""

    may_be_shared = False  # Python has a list that this is a copy of, or it is one of several that paths joined

    def __repr__(self) -> str:
        return repr(list(self))


class ListOrTuple(tuple[Any, ...]):
    """A list on one path and a tuple on another. It serves as both, but nothing may ask which it is."""


class Dict(dict[Any, Any]):
    """A dict that the kernel made, such as the `**kwargs` of a helper. Its keys are constants."""


def _fields(item: Composite, *, fixed: bool) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(item) if field.compare and bool(field.metadata) == fixed]
    return {name: getattr(item, name) for name in names}


def parts_of(item: Any) -> tuple[Any, ...] | None:
    """The parts of a tuple, a list, a dict, a slice or a composite; None for anything else."""
    match item:
        case tuple():  # a named one may have a `__bool__` of the user's
            return item if isinstance(item, List) else tuple(item)
        case Composite():
            return tuple(_fields(item, fixed=False).values())
        case Dict():
            return tuple(item.values())
        case slice():
            return item.start, item.stop, item.step
    return None


def are_alike(a: Any, b: Any) -> bool:
    """Whether two objects have parts, and differ in nothing else. All kinds of tuple count as one."""
    match a, b:
        case tuple(), tuple():
            return len(a) == len(b)
        case Composite(), Composite():
            return type(a) is type(b) and _fields(a, fixed=True) == _fields(b, fixed=True)
        case Dict(), Dict():
            return list(a) == list(b)
    return isinstance(a, slice) and isinstance(b, slice)


def rebuilt(like: Any, parts: Sequence[Any]) -> Any:
    """An object of the same kind as `like`, with these parts."""
    if all(a is b for a, b in zip(parts_of(like) or (), parts, strict=True)):
        return like
    match like:
        case Composite():
            return type(like)(**_fields(like, fixed=True), **dict(zip(_fields(like, fixed=False), parts, strict=True)))
        case Dict():
            return Dict(zip(like, parts, strict=True))
        case slice():
            return slice(*parts)
        case ListOrTuple():
            return ListOrTuple(parts)
        case List():
            items = List(parts)
            items.may_be_shared = like.may_be_shared
            return items
    return tuple.__new__(type(like), parts) if hasattr(like, "_make") else tuple(parts)


def is_list(items: tuple[Any, ...]) -> bool:
    if isinstance(items, ListOrTuple):
        raise TileTypeError(
            "this is a list on one path to here and a tuple on another, and Python would tell them apart here",
            help="make it one of the two on every path, or write `tuple(...)` round it",
        )
    return isinstance(items, List)


def is_table(item: Any) -> bool:
    """Whether this is a tuple of constant numbers and strings. Those can be long, and this is quicker than a walk."""
    if not (isinstance(item, tuple) and _SIMPLE.issuperset(map(type, item))):
        return False
    spend(len(item) / _TABLE_ITEMS_PER_STEP)
    return True


def contents(item: Any) -> Iterator[Any]:
    """The item and all that it holds, in order, but for the items of tables."""
    pending = [item]
    while pending:
        yield (each := pending.pop())
        if not is_table(each) and (parts := parts_of(each)):
            spend(len(parts) / _PARTS_PER_STEP)
            pending += reversed(parts)


def values_in(item: Any) -> list[Value]:
    return [each for each in contents(item) if isinstance(each, Value)]
