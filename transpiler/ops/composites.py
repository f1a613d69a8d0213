"""Compile-time objects that hold run-time values, as tuples do. Control flow merges them part by part."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from kt.transpiler.ir.core import Value

FIXED = {"fixed": True}  # the metadata of a field that is not a part: it must be equal on paths that merge


@dataclasses.dataclass(frozen=True)
class Composite:
    """The base of such objects. Their parts are the fields that they are compared by, but for the `FIXED` ones."""

    @property
    def description(self) -> str:
        return f"a `{type(self).__name__}`"


def _fields(item: Composite, *, fixed: bool) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(item) if field.compare and bool(field.metadata) == fixed]
    return {name: getattr(item, name) for name in names}


def parts_of(item: Any) -> tuple[Any, ...] | None:
    """The parts of a tuple or a composite; None for anything else."""
    if isinstance(item, Composite):
        return tuple(_fields(item, fixed=False).values())
    return item if isinstance(item, tuple) else None


def are_alike(a: Any, b: Any) -> bool:
    """Whether two objects have parts, and differ in nothing else."""
    if isinstance(a, Composite):
        return type(a) is type(b) and _fields(a, fixed=True) == _fields(b, fixed=True)
    return isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)


def rebuilt(like: Any, parts: Sequence[Any]) -> Any:
    """An object of the same kind as `like`, with these parts."""
    if all(a is b for a, b in zip(parts_of(like) or like, parts, strict=True)) and not isinstance(like, list):
        return like
    if isinstance(like, Composite):
        return type(like)(**_fields(like, fixed=True), **dict(zip(_fields(like, fixed=False), parts, strict=True)))
    return like._make(parts) if hasattr(like, "_make") else tuple(parts)


def leaves(item: Any) -> Iterator[Any]:
    parts = parts_of(item)
    if parts is None:
        yield item
    for part in parts or ():
        yield from leaves(part)


def values_in(item: Any) -> list[Value]:
    return [leaf for leaf in leaves(item) if isinstance(leaf, Value)]
