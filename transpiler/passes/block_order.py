"""Numbers the blocks so that those that run together touch neighbouring memory.

A GPU starts blocks with x changing fastest. A kernel that takes its row from x and its columns from y would then
read short pieces of many rows at once, which costs DRAM about 4 % of its rate. Such a kernel gets its indices
from the same sequence with y changing fastest. Every index pair still occurs once.

Blocks that are neighbours along x share the TMA loads that both want. If neighbours along y have more in common, each
square of four blocks is transposed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.hw.pipeline import CopyTile
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import For, capture_call_arguments
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.grid import BlockCount, BlockIndex
from kt.transpiler.ops.memory import Load, Store

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class ReorderedIndex(Expression):
    order: str  # the function of `kt/block_order.cuh` that gives it
    axis: int
    own: tuple[Value, ...]  # the indices along x and y, as launched
    extents: tuple[Value, ...]

    def result_types(self) -> Sequence[Type]:
        return [self.own[self.axis].type]

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return of(self.own[self.axis])

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("block_order")
        inputs = map(out.scalar, (*self.own, *self.extents))
        return cpp.Expr(f"{cpp.call(f'kt::{self.order}', *inputs)}.{'xy'[self.axis]}")


def order_blocks(kernel: KernelIR) -> None:
    ops = list(kernel.body.walk())
    # Checked mode reports the block that it was launched as.
    if kernel.options.block or kernel.options.checked:
        return
    if EffectAnalysis(kernel).orders_blocks or any(op.may_read_grid for op in ops):
        return
    if kernel.mma_reports:
        if kernel.options.num_ctas is None and kernel.target.has_multicast and _shares_more_along_y(kernel, ops):
            _reorder(kernel, ops, "paired_along_y")
        return
    accesses = [op for op in ops if isinstance(op, Load | Store | Indexed)]
    largest = max((op.pattern.tile.size for op in accesses), default=1)
    axes = _grid_axes(ops)
    if largest > 1 and all(_runs_along_y(op, axes) for op in accesses if op.pattern.tile.size == largest):
        _reorder(kernel, ops, "row_major")


def _reorder(kernel: KernelIR, ops: list[Op], order: str) -> None:
    """Compute each index once, at the start."""
    with building(kernel, kernel.body.ops[0]) as launched:
        own = tuple(build(BlockIndex(axis)) for axis in range(2))
        extents = tuple(build(BlockCount(axis)) for axis in range(2))
    for axis in (1, 0):
        if reads := [op for op in ops if type(op) is BlockIndex and op.axis == axis]:
            ordered = ReorderedIndex(order, axis, own, extents).at(reads[0])
            ordered.result.name = reads[0].result.name or f"block_{'xy'[axis]}"
            for op in reads:
                kernel.body.replace(op, [])
            kernel.body.ops.insert(0, ordered)
            kernel.body.replace_uses({op.result: ordered.result for op in reads})
    kernel.body.ops[:0] = launched
    capture_call_arguments(kernel.body)


def _shares_more_along_y(kernel: KernelIR, ops: list[Op]) -> bool:
    """Whether more of what the loops load follows from x alone than from y alone."""
    axes, loaded = _grid_axes(ops), Counter[frozenset[int]]()
    loops = [op for op in ops if isinstance(op, For)]
    for op in {op for loop in loops for op in loop.walk() if isinstance(op, CopyTile) and op.is_tma}:
        depends = frozenset(axis for value in op.operands() for axis in axes.get(value, ()) if axis < 2)
        loaded[depends] += op.pipeline.slots[op.slot].type.size_bytes
    is_even = all(axes.get(value, set()).isdisjoint({0, 1}) for op in loops for value in (op.start, op.stop))
    return is_even and loaded[frozenset({0})] > loaded[frozenset({1})] > 0


def _grid_axes(ops: list[Op]) -> dict[Value, set[int]]:
    """The axes of the grid that each value depends on."""
    axes: dict[Value, set[int]] = {}
    for op in ops:
        found = {op.axis} if isinstance(op, BlockIndex) else set().union(*(axes.get(v, ()) for v in inputs_of(op)))
        axes.update((value, found) for value in (*op.results, *(v for block in op.blocks() for v in block.parameters)))
        if isinstance(op, For):
            axes[op.counter] = set().union(*(axes.get(value, ()) for value in (op.start, op.step)))
    return axes


def _runs_along_y(op: Load | Store | Indexed, axes: dict[Value, set[int]]) -> bool:
    unit_axis = op.array.spec.unit_axis
    index = op.indices if isinstance(op, Indexed) else op.index
    return unit_axis is not None and axes.get(index[unit_axis], set()) & {0, 1} == {1}
