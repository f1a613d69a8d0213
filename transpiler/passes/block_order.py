"""Numbers the blocks so that those that run together touch neighbouring memory.

A GPU starts blocks with x changing fastest. A kernel that takes its row from x and its columns from y would then
read short pieces of many rows at once, which costs DRAM about 4 % of its rate. Such a kernel gets its indices
from the same sequence with y changing fastest. Every index pair still occurs once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.ir.control import capture_call_arguments
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.ops.memory import Load, Store

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class RowMajorIndex(BlockIndex):
    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("block_order")
        return cpp.Expr(f"kt::row_major_block().{'xy'[self.axis]}")


def order_blocks(kernel: KernelIR) -> None:
    ops = list(kernel.body.walk())
    if kernel.mma_reports or kernel.options.block or EffectAnalysis(kernel).orders_blocks:
        return
    accesses = [op for op in ops if isinstance(op, Load | Store | Indexed)]
    largest = max((op.pattern.tile.size for op in accesses), default=1)
    axes = _grid_axes(ops)
    if largest > 1 and all(_runs_along_y(op, axes) for op in accesses if op.pattern.tile.size == largest):
        for axis in (1, 0):
            _reorder(kernel, [op for op in ops if type(op) is BlockIndex and op.axis == axis])
        capture_call_arguments(kernel.body)


def _reorder(kernel: KernelIR, reads: list[BlockIndex]) -> None:
    """Compute an index once, at the start."""
    if reads:
        ordered = RowMajorIndex(reads[0].axis).at(reads[0])
        ordered.result.name = reads[0].result.name or f"block_{'xy'[ordered.axis]}"
        for op in reads:
            kernel.body.replace(op, [])
        kernel.body.ops.insert(0, ordered)
        kernel.body.replace_uses({op.result: ordered.result for op in reads})


def _grid_axes(ops: list[Op]) -> dict[Value, set[int]]:
    """The axes of the grid that each value depends on."""
    axes: dict[Value, set[int]] = {}
    for op in ops:
        found = {op.axis} if isinstance(op, BlockIndex) else set().union(*(axes.get(v, ()) for v in inputs_of(op)))
        axes.update((value, found) for value in (*op.results, *(v for block in op.blocks() for v in block.parameters)))
    return axes


def _runs_along_y(op: Load | Store | Indexed, axes: dict[Value, set[int]]) -> bool:
    unit_axis = op.array.spec.unit_axis
    index = op.indices if isinstance(op, Indexed) else op.index
    return unit_axis is not None and axes.get(index[unit_axis], set()) & {0, 1} == {1}
