"""Frozen dataclasses. In a kernel an instance is a `Record`, whose fields may hold run-time values."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

from kt._dtypes import StructDType
from kt.transpiler.ir.builder import build
from kt.transpiler.ops.arguments import is_tile
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.simt.structs import Member


@dataclasses.dataclass(frozen=True)
class Record(Composite):
    kind: type = dataclasses.field(metadata=FIXED)
    names: tuple[str, ...] = dataclasses.field(metadata=FIXED)
    items: tuple[Any, ...]
    original: Any = dataclasses.field(default=None, compare=False)  # the instance, if Python made it

    @staticmethod
    def of(kind: type, fields: Mapping[str, Any], original: Any = None) -> Record:
        return Record(kind, tuple(fields), tuple(fields.values()), original)

    @property
    def fields(self) -> dict[str, Any]:
        return dict(zip(self.names, self.items, strict=True))

    @property
    def description(self) -> str:
        return f"a `{self.kind.__name__}`"

    def __repr__(self) -> str:
        return f"{self.kind.__qualname__}({', '.join(f'{name}={item!r}' for name, item in self.fields.items())})"


def unpacked(item: Any) -> Any:
    """An element of a structured array as its dataclass; or as a named tuple, if the annotation gives none."""
    if not (is_tile(item) and isinstance(dtype := item.dtype, StructDType)):
        return item
    fields = {name: unpacked(build(Member(item, name))) for name, _ in dtype.fields}
    if dtype.record:
        return Record.of(dtype.record, fields)
    return collections.namedtuple(dtype.title, fields, rename=True)(*fields.values())


def is_frozen_dataclass(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
