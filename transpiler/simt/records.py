"""Frozen dataclasses, named tuples and ranges, whose parts may be run-time values in a kernel."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from kt._core.abi import extra_attributes
from kt._core.dtypes import DType, StructDType, int32, int64, uint32
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Value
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
    _struct: Value | None = dataclasses.field(default=None, compare=False)  # that it was read from an array as

    @staticmethod
    def of(kind: type, fields: Mapping[str, Any], original: Any = None) -> Record:
        extras = () if original is None else tuple(extra_attributes(original))
        return Record(kind, tuple(fields), tuple(fields.values()), original, extras=extras)

    @property
    def fields(self) -> dict[str, Any]:
        return dict(zip(self.names, self.items, strict=True))

    @property
    def identity(self) -> object:
        return original_of(self) if self.original is None else self.original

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

    def item_dtype(self) -> DType:
        is_wide = any(arguments.dtype_of(bound) in (int64, uint32) for bound in (self.start, self.stop, self.step))
        return int64 if is_wide else int32

    def item(self, counter: Value) -> Value:
        """What a loop's variable holds, given the loop's counter."""
        return counter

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
        return dataclasses.replace(Record.of(dtype.record, fields), _struct=item)
    element = _named_tuple(dtype)(*fields.values())
    element._struct = item
    return element


class _Element:
    """An element of an array whose annotation names no dataclass."""

    _dtype: StructDType  # it has the names that a named tuple cannot
    _struct: Value | None = None


@functools.cache
def _named_tuple(dtype: StructDType) -> Any:
    base = collections.namedtuple(dtype.title, [name for name, _ in dtype.fields], rename=True)  # type: ignore[misc]
    return type(dtype.title, (base, _Element), {"_dtype": dtype, "__module__": __name__})


def original_of(item: Any) -> Any:
    """The object that Python would have, where a helper was given a copy with other values for the same scalars."""
    return builder().stand_ins.get(id(item), (item, item))[1]


def class_of(item: Any) -> type | None:
    """The user's class of a dataclass or a named tuple. An element of an array may have none."""
    return item.kind if isinstance(item, Record) else type(item) if is_named_tuple(item) else None


def fields_of(item: Any) -> dict[str, Any] | None:
    """The fields of a dataclass, a named tuple or an array's element; None for anything else."""
    if isinstance(item, Record):
        return item.fields
    if not is_named_tuple_class(type(item)):
        return None
    names = item._fields if is_named_tuple(item) else (name for name, _ in item._dtype.fields)
    return dict(zip(names, item, strict=True))


def struct_behind(item: Any) -> Value | None:
    """The struct that `unpacked` made this very object from, if it did."""
    return item._struct if isinstance(item, Record | _Element) else None


def is_named_tuple(item: object) -> bool:
    """Whether this is an instance of one of the user's."""
    return isinstance(item, tuple) and hasattr(item, "_fields") and type(item).__module__ != __name__


def is_named_tuple_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_frozen_dataclass(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
