"""Division of a whole float32 tile at once, which is quicker than `/` where its elements share their divisors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class DivideTile(Op):
    """Its quotients are those of `/`. The divisor has the numerator's shape, or is a scalar."""

    numerator: Value
    divisor: Value

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.numerator.dtype, self.numerator.shape)]

    def effects(self) -> Effects:
        return ()

    def in_registers(self) -> Iterable[Value]:
        return ()

    def emit(self, out: Emitter) -> None:
        out.include("divide")
        layout = self.result.assigned_layout
        operands = [_by_register(out, value, layout) for value in (self.numerator, self.divisor)]
        out.define(self.result, cpp.call("kt::divide", *operands, template=[out.layout(layout)]), "quotient")


def _by_register(out: Emitter, value: Value, layout: Layout) -> cpp.Expr:
    with out.for_register(layout) as register:
        return cpp.lambda_("&", [register], out.element(value, layout) if value.is_distributed else out.scalar(value))
