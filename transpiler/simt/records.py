"""Frozen dataclasses, named tuples and ranges, whose parts may be run-time values in a kernel."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from kt._core.abi import extra_attributes
from kt._core.dtypes import StructDType
from kt.transpiler.ir.builder import build
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import Operand, is_tile
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.simt.structs import Member


@dataclasses.dataclass(frozen=True)
class Record(Composite):
    """An instance of a frozen dataclass."""

    kind: type = dataclasses.field(metadata=FIXED)
    names: tuple[str, ...] = dataclasses.field(metadata=FIXED)
    items: tuple[Any, ...]
    original: Any = dataclasses.field(default=None, compare=False)  # the instance, if Python made it
    is_chosen: bool = dataclasses.field(default=False, compare=False)  # at run time, from several equal instances
    extras: tuple[str, ...] = dataclasses.field(default=(), metadata=FIXED)  # attributes that only `original` has

    @staticmethod
    def of(kind: type, fields: Mapping[str, Any], original: Any = None) -> Record:
        extras = () if original is None else tuple(extra_attributes(original))
        return Record(kind, tuple(fields), tuple(fields.values()), original, extras=extras)

    @property
    def fields(self) -> dict[str, Any]:
        return dict(zip(self.names, self.items, strict=True))

    @property
    def identity(self) -> object:
        return self if self.original is None else self.original

    @property
    def description(self) -> str:
        return f"a `{self.kind.__name__}`"

    def __repr__(self) -> str:
        return f"{self.kind.__qualname__}({', '.join(f'{name}={item!r}' for name, item in self.fields.items())})"


@dataclasses.dataclass(frozen=True)
class Range(Composite):
    start: Operand
    stop: Operand
    step: Operand

    @property
    def description(self) -> str:
        return "a `range`"

    def constant(self, what: str) -> range:
        return range(
            *(arguments.integer(n, f"a bound of `range` in {what}") for n in (self.start, self.stop, self.step))
        )


def unpacked(item: Any) -> Any:
    """An element of a structured array as its dataclass; or as a named tuple, if the annotation gives none."""
    if not (is_tile(item) and isinstance(dtype := item.dtype, StructDType)):
        return item
    fields = {name: unpacked(build(Member(item, name))) for name, _ in dtype.fields}
    if dtype.record:
        return Record.of(dtype.record, fields)
    return _named_tuple(dtype)(*fields.values())


@functools.cache
def _named_tuple(dtype: StructDType) -> Any:
    return collections.namedtuple(dtype.title, [name for name, _ in dtype.fields], rename=True)


def is_named_tuple(item: object) -> bool:
    """Whether this is an instance of one of the user's."""
    return isinstance(item, tuple) and hasattr(item, "_fields") and type(item).__module__ != __name__


def is_named_tuple_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_frozen_dataclass(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
