"""Finds the values that are computed alike from the same values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass, field

from kt.transpiler.ir.core import Op, Value


@dataclass(frozen=True)
class Numbering:
    _firsts: dict[Value, Value] = field(default_factory=dict)
    _known: ChainMap[object, Value] = field(default_factory=ChainMap)

    def first_like(self, op: Op) -> Value:
        """Of the operations that it has been given, the result of the first that does the same to alike operands."""
        fields = self._key(tuple(item for _, item in op.fields()))
        first = self._firsts[op.result] = self._known.setdefault((type(op), op.result.layout, fields), op.result)
        return first

    def nested(self) -> Numbering:
        """For a block whose own values are not in scope after it."""
        return Numbering(self._firsts, self._known.new_child())

    def _key(self, item: object) -> Hashable:
        if isinstance(item, tuple):
            return tuple(map(self._key, item))
        if isinstance(item, Value):
            return self._firsts.get(item, item)
        return item.hex() if isinstance(item, float) else item if isinstance(item, Hashable) else id(item)
