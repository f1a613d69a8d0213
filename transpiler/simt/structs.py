"""The elements of structured arrays. A kernel sees each as its fields, so a struct exists only on its way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import StructDType
from kt.transpiler import cpp
from kt.transpiler.cpp.names import identifier
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Member(Expression):
    is_trivial = True

    struct: Value
    name: str

    def result_types(self) -> Sequence[Type]:
        assert isinstance(self.struct.dtype, StructDType)
        return [TileType(dict(self.struct.dtype.fields)[self.name])]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.member(out.scalar(self.struct), identifier(self.name))


@dataclass(eq=False)
class Assemble(Expression):
    dtype: StructDType
    values: tuple[Value, ...]

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.Expr(f"{out.type(self.dtype)}{cpp.braces(map(out.scalar, self.values))}")
