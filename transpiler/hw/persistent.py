"""The operations of a grid whose first blocks, one on each SM, do the work of all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import int32
from kt.transpiler import cpp
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.effects import Effects
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class GridQuery(Expression):
    """One of the functions of `kt/persistent.cuh`."""

    function: str
    bounds: Interval
    inputs: tuple[Value, ...] = ()

    def result_types(self) -> Sequence[Type]:
        return [TileType(int32)]

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return self.bounds

    def name_hint(self) -> str:
        return self.function.partition("<")[0]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("persistent")
        return cpp.call(f"kt::{self.function}", *map(out.scalar, self.inputs))


@dataclass(eq=False)
class ExitIfIdleCta(Op):
    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        out.include("persistent")
        out.note("if (kt::is_idle_cta()) return", "the first block on each SM does this one's work")


X_OF_TURN = "block_index<0>"
