"""An order along K that lets one MMA's accumulator be the next one's left operand of tfloat32, with no exchange.

Of every 8 columns, lane t holds 2t and 2t + 1 in an accumulator, but t and t + 4 in such an operand:

    lane                     0 1 2 3  0 1 2 3
    the operand's column     0 1 2 3  4 5 6 7
    the accumulator's        0 2 4 6  1 3 5 7

The order of a sum does not matter. So both operands are viewed in the last line's order, which costs nothing where
threads write the right one to shared memory anyway.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kt._core.target import WARP
from kt.transpiler.ir.core import Anchor, Expression, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Type
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, FRAGMENT_ROWS, accumulator_layout, left_operand_layout
from kt.transpiler.layout.registers import Layout, next_power_of_2
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.views import View

INTERLEAVED_DEPTH = 8


@dataclass(eq=False)
class Interleave(View):
    """A matrix in which each 8 elements along `axis` have the even ones first."""

    source: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        return [self.source.type]

    def source_layout(self, layout: Layout) -> Layout:
        return self._reordered(layout, (2, 0, 1))

    def result_layout(self, layout: Layout) -> Layout:
        return self._reordered(layout, (1, 2, 0))

    def _reordered(self, layout: Layout, order: Sequence[int]) -> Layout:
        axes = list(layout.axes)
        axes[self.axis] = (*(axes[self.axis][k] for k in order), *axes[self.axis][len(order) :])
        return replace(layout, axes=tuple(axes))


@dataclass(eq=False)
class InterleaveLeft(Interleave):
    row_warps: int

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        """An accumulator's order of registers is also that in which they are loaded and stored two at a time."""
        layout = left_operand_layout(self.source.shape, kernel.group.count, self.row_warps, itemsize=2)
        return [Anchor(self.source, layout, (1, 1))]


@dataclass(eq=False)
class InterleaveRight(Interleave):
    is_turned: bool  # it is written to shared memory across the rows that it was loaded in

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        """In the layout that suits a load best, 16 lanes would write to one bank. In an accumulator's, none do."""
        rows, columns = map(next_power_of_2, self.source.shape)
        if not (self.is_turned and rows >= FRAGMENT_ROWS and columns >= FRAGMENT_COLUMNS and self._is_loaded()):
            return []
        threads = kernel.group.count
        layout = accumulator_layout(self.source.shape, threads, min(threads // WARP, rows // FRAGMENT_ROWS))
        return [Anchor(self.source, layout, (1, -1))]

    def _is_loaded(self) -> bool:
        """Whether it is computed from a matrix that threads load themselves, and not from a pipeline's stage."""
        seen, pending = set[Value](), [self.source]
        while pending:
            tile = pending.pop()
            if tile not in seen and tile.is_distributed and tile.tile.size == self.source.tile.size:
                seen.add(tile)
                pending += tile.op.operands() if isinstance(tile.op, Expression) else ()
        return any(isinstance(tile.op, Load) for tile in seen)
