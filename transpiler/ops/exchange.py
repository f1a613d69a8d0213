"""Barriers, and the trips through shared memory that give elements to other threads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.cpp.shared_memory import SCRATCH
from kt.transpiler.ir.core import Access, Convert, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.layout.exchange import arrange
from kt.transpiler.layout.registers import bit_count

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Barrier(Op):
    has_effect = True

    reason: str

    def synchronises(self) -> Iterable[Access] | None:
        return ()

    def emit(self, out: Emitter) -> None:
        out.cooperate()
        out.note(cpp.call(f"{out.group}.sync"), self.reason)


class ThroughScratch(Op):
    source: Value

    def accesses(self) -> Iterable[Access]:
        return [Access(SCRATCH, writes=True)]

    def synchronises(self) -> Iterable[Access] | None:
        return [Access(SCRATCH, writes=False)]

    def buffer(self, out: Emitter, elements: int) -> cpp.Expr:
        """A tile that is larger than the scratch memory goes through it in several rounds."""
        out.include("convert_layout")
        out.cooperate()
        dtype = self.source.dtype
        count = min(elements, out.kernel.scratch_bytes // dtype.itemsize)
        return out.shared.scratch(
            f"{out.registers(self.source)}_buffer", out.type(dtype), count, count * dtype.itemsize
        )


@dataclass(eq=False)
class ConvertLayout(ThroughScratch):
    """The same tile, in the layout of the result."""

    source: Value

    def result_types(self) -> Sequence[Type]:
        return [self.source.type]

    def emit(self, out: Emitter) -> None:
        before, after, itemsize = self.source.assigned_layout, self.result.assigned_layout, self.source.dtype.itemsize
        arrangement = arrange(before, after, itemsize)
        runs = (arrangement.run(before, itemsize), arrangement.run(after, itemsize))
        template = (out.layout(before), out.layout(after), out.arrangement(arrangement, *runs))
        tile = out.registers(self.source)
        buffer = self.buffer(out, 1 << sum(map(bit_count, self.source.shape)))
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
        tile, buffer = out.registers(self.source), self.buffer(out, self.source.tile.size)
        out.define(self.result, cpp.call("kt::reshape", out.group, tile, buffer, template=template), f"{tile}_reshaped")
