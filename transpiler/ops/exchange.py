"""Barriers, and the operations that give elements to other threads through shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Convert, Op, Value
from kt.transpiler.ir.effects import BARRIER, CLUSTER_BARRIER, Effects, passes_through
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.smem import SCRATCH, Request
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.layout.exchange import arrange
from kt.transpiler.layout.registers import bit_count

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Barrier(Op):
    fits_any_group = True

    reason: str

    def effects(self) -> Effects:
        return [BARRIER, CLUSTER_BARRIER]

    def emit(self, out: Emitter) -> None:
        out.cooperate()
        out.note(cpp.call(f"{out.group}.sync"), self.reason)


class ThroughScratch(Op):
    source: Value

    def effects(self) -> Effects:
        return passes_through(SCRATCH)

    @property
    def elements(self) -> int:
        return self.source.tile.size

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        return kernel.scratch(self.elements, self.source.dtype.itemsize)

    def buffer(self, out: Emitter) -> cpp.Expr:
        out.include("convert_layout")
        out.cooperate()
        return out.shared_array(self, f"{out.registers(self.source)}_buffer", self.source.dtype)


@dataclass(eq=False)
class ConvertLayout(ThroughScratch):
    """The same tile, in the layout of the result."""

    source: Value

    def result_types(self) -> Sequence[Type]:
        return [self.source.type]

    @property
    def elements(self) -> int:
        return 1 << sum(map(bit_count, self.source.shape))

    def emit(self, out: Emitter) -> None:
        before, after, itemsize = self.source.assigned_layout, self.result.assigned_layout, self.source.dtype.itemsize
        arrangement = arrange(before, after, itemsize)
        runs = (arrangement.run(before, itemsize), arrangement.run(after, itemsize))
        template = (out.layout(before), out.layout(after), out.arrangement(arrangement, *runs))
        tile = out.registers(self.source)
        buffer = self.buffer(out)
        out.comment(f"Other threads need these elements of `{tile}`, so they go through shared memory.")
        out.define(
            self.result, cpp.call("kt::convert_layout", out.group, tile, buffer, template=template), f"{tile}_moved"
        )


@dataclass(eq=False)
class Repack(ThroughScratch):
    """A reshape that moves elements past the padding of an extent that is not a power of two."""

    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def sizing(self, place: int) -> Sizing:
        return self.source.sizing

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        layout = self.source.layout or blocked(self.source.shape, kernel.group.count)
        self.source = convert(self.source, layout, exactly=True)

    def emit(self, out: Emitter) -> None:
        template = (out.layout(self.source.assigned_layout), out.layout(self.result.assigned_layout))
        tile, buffer = out.registers(self.source), self.buffer(out)
        out.define(self.result, cpp.call("kt::reshape", out.group, tile, buffer, template=template), f"{tile}_reshaped")
