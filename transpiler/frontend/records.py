"""Frozen dataclasses. In a kernel an instance is a `Record`, whose fields may hold run-time values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from kt.transpiler.ops.composites import FIXED, Composite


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


def is_frozen_dataclass(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
