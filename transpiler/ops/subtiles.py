"""The operations that take a part of a tile, and that spread a part over a larger one.

A part that is aligned to powers of two only fixes some bits of each coordinate: `t[:, 32:64]` the high ones, and
`t[::2]` the lowest. Where those are register bits, it is a choice of registers; lane bits take a shuffle. Warp bits,
and every other kind of part, go through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.cpp.bits import spell_bits
from kt.transpiler.ir.core import Convert, Expression, Link, Value
from kt.transpiler.ir.effects import Effects
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.layout.registers import LANE_BITS, REGISTER, THREAD, Bit, Layout, bit_count
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.exchange import ThroughScratch

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_INT_BITS = 32


@dataclass(eq=False)
class Section(ThroughScratch):
    """Element `at` of the result is element `starts + steps * at` of the source, or garbage if there is none."""

    source: Value
    starts: tuple[Value, ...]
    steps: tuple[int, ...]
    shape: Shape
    is_aligned: bool  # each step is a power of two, and no start has a bit that `steps * at` can set

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def sizing(self, place: int) -> Sizing:
        return self.source.sizing

    def _kept(self, layout: Layout) -> Layout:
        spans = zip(layout.axes, map(bit_count, self.steps), map(bit_count, self.shape), strict=True)
        return Layout(self.shape, tuple(bits[low : low + count] for bits, low, count in spans), layout.kind)

    def within_warps(self, layout: Layout | None) -> Layout | None:
        """The layout of the result, if no element need leave its warp."""
        if layout is None or not self.is_aligned:
            return None
        kept = self._kept(layout)
        return None if (layout.thread_mask() ^ kept.thread_mask()) >> LANE_BITS else kept.compacted()

    def links(self) -> Iterable[Link]:
        return [Link(self.source, self.result, self.within_warps, None)]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        layout = self.source.layout or blocked(self.source.shape, kernel.group.count)
        self.source = convert(self.source, layout, exactly=True)
        self.result.layout = self.within_warps(layout) or self.result.layout

    def effects(self) -> Effects:
        return () if self.within_warps(self.source.layout) else super().effects()

    @property
    def elements(self) -> int:
        return self.result.tile.size

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        return None if self.within_warps(self.source.layout) else super().shared_memory(kernel)

    def emit(self, out: Emitter) -> None:
        layout, tile = self.source.assigned_layout, out.registers(self.source)
        if self.within_warps(layout):
            out.include("pick")
            part = self._picked(out, THREAD, self._picked(out, REGISTER, tile))
        else:
            out.include("section")
            places = cpp.braces(map(out.scalar, self.starts)), cpp.braces(self.steps)
            inputs = (out.group, tile, *places, self.buffer(out))
            part = cpp.call(
                "kt::section", *inputs, template=[out.layout(layout), out.layout(self.result.assigned_layout)]
            )
        out.define(self.result, part, f"{tile}_part")

    def _picked(self, out: Emitter, source: str, tile: cpp.Expr) -> cpp.Expr:
        """Choose among the registers, or among the lanes."""
        layout, kept = self.source.assigned_layout, self._kept(self.source.assigned_layout).flat
        fixed = {
            bit.number: Bit(str(axis), place)
            for axis, bits in enumerate(layout.axes)
            for place, bit in enumerate(bits)
            if bit.source == source and bit not in kept
        }
        if not fixed:
            return tile
        starts = {str(axis): constant_of(start) for axis, start in enumerate(self.starts)}
        known = sum((int(starts[bit.source] or 0) >> bit.number & 1) << number for number, bit in fixed.items())
        unknown = {number: bit for number, bit in fixed.items() if starts[bit.source] is None}
        sources = {bit.source: (out.scalar(self.starts[int(bit.source)]), _INT_BITS) for bit in unknown.values()}
        terms = [spell_bits([unknown.get(k) for k in range(max(fixed) + 1)], sources)] if unknown else []
        which = cpp.chain("+", terms + [cpp.Expr(f"{known:#b}")] * (known != 0), "0")
        mask = cpp.labelled("Mask", f"{sum(1 << number for number in fixed):#b}")
        if source == REGISTER:
            return cpp.call("kt::pick_registers", tile, which, template=[mask])
        out.cooperate()
        return cpp.call("kt::pick_lanes", out.group, tile, which, template=[mask])


class Half(Section):
    """One of two parts that had best differ in a register bit. It asks that of its source."""

    def _doubled(self, layout: Layout) -> Layout | None:
        more = Bit(REGISTER, bit_count(layout.registers))
        missing = [bit_count(extent) - len(bits) for bits, extent in zip(layout.axes, self.source.shape, strict=True)]
        axes = tuple(bits + (more,) * count for bits, count in zip(layout.axes, missing, strict=True))
        return Layout(self.source.shape, axes, layout.kind) if sum(missing) == 1 else None

    def links(self) -> Iterable[Link]:
        return [Link(self.source, self.result, self.within_warps, self._doubled)]


@dataclass(eq=False)
class Repeat(Expression):
    """The source with its padding, over and over along each axis until it covers `shape`. It moves no data."""

    is_trivial = True

    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def sizing(self, place: int) -> Sizing:
        return self.source.sizing

    def operand_layout(self, operand: Value, at: Layout) -> Layout:
        axes = tuple(bits[: bit_count(extent)] for bits, extent in zip(at.axes, operand.shape, strict=True))
        return Layout(operand.shape, axes, at.kind)

    def _widened(self, layout: Layout) -> Layout:
        """Lanes that hold copies take the new bits first, and then further registers do."""
        spare = [Bit(THREAD, k) for k in range(LANE_BITS) if not layout.thread_mask() >> k & 1]
        first = bit_count(layout.registers)
        spare += [Bit(REGISTER, first + k) for k in range(sum(map(bit_count, self.shape)))]
        axes = list(layout.axes)
        for axis in reversed(range(len(axes))):
            count = bit_count(self.shape[axis]) - len(axes[axis])
            axes[axis], spare = (*axes[axis], *spare[:count]), spare[count:]
        return Layout(self.shape, tuple(axes), layout.kind)

    def links(self) -> Iterable[Link]:
        return [
            Link(self.source, self.result, self._widened, lambda at: self.operand_layout(self.source, at).compacted())
        ]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if self.result.layout is not None:
            self.source = convert(self.source, self.operand_layout(self.source, self.result.layout))

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return out.element(self.source, self.operand_layout(self.source, at))

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return of(self.source)

    def name_hint(self) -> str:
        return "part"
