"""The view of memory that holds one tile of a pointer, and the counts that are its extents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import int32
from kt.transpiler import cpp
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.types import ArrayType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.arrays import widest_run
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.elementwise import Elementwise, Function

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class PointerView(Expression):
    """The array of one access. A load's or a store's index is zero, and no extent is greater than its tile's."""

    pointer: Value
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]  # int32 or int64
    type: ArrayType
    is_one_tile: bool = False  # the C++ knows that, and tests each run against the extents
    longest: int | None = None  # the most elements that one access may move, if fewer than a vector's
    tiling: int | None = None  # views with the same number start whole tiles apart

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("pointer_view")
        lists = (cpp.braces(map(out.scalar, values)) for values in (self.extents, self.strides))
        array = out.value_type(self.result)
        type = out.alias("View", f"kt::OneTile<{array}>" if self.is_one_tile else array)
        return cpp.call("kt::view_at", out.scalar(self.pointer), *lists, template=[type])

    def name_hint(self) -> str:
        return "view"


def longest_run_of(array: Value) -> int:
    """The elements that one access to an array or a view may move."""
    widest = widest_run(array.spec)
    return min(array.op.longest or widest, widest) if isinstance(array.op, PointerView) else widest


def _counting(name: str) -> Function:
    def to_cpp(out: Emitter, op: Elementwise, start: cpp.Expr, limit: cpp.Expr, size: cpp.Expr) -> cpp.Expr:
        out.include("pointer_view")
        is_mixed = start.unsigned or limit.unsigned  # naming the type converts these
        template = [op.inputs[0].dtype.cpp] if is_mixed else []
        return cpp.call(f"kt::{name}", start.assigned, limit.assigned, size, template=template)

    def interval(start: Interval, limit: Interval, size: Interval) -> Interval:
        return Interval(0, size.high)

    return Function(name, to_cpp, interval)


COUNT_BELOW, COUNT_UP_TO = _counting("count_below"), _counting("count_up_to")


def count_within(start: Value, limit: Value, size: int, *, is_strict: bool) -> Value:
    """How many of the `size` integers from `start` on are less than `limit`, or else no greater."""
    return apply(COUNT_BELOW if is_strict else COUNT_UP_TO, int32, start, limit, constant(size, int32))
