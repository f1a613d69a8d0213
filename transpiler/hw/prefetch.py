"""Prefetches into the L2 cache, which read nothing as far as the program can tell."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kt._core.abi import VECTOR_BYTES
from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.gather import Gather, Indexed
from kt.transpiler.ops.memory import Load, tile_index

if TYPE_CHECKING:
    from collections.abc import Iterable

    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Prefetch(Op):
    array: Value
    index: tuple[Value, ...]
    layout: Layout
    run: int

    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        out.include("prefetch")
        inputs = out.group, out.scalar(self.array), tile_index(out, self.index)
        template = out.layout(self.layout), cpp.labelled("Run", self.run)
        out.statement(cpp.call("kt::prefetch", *inputs, template=template))


@dataclass(eq=False)
class PrefetchPlaces(Indexed):
    layout: Layout

    def effects(self) -> Effects:
        return ()

    def in_registers(self) -> Iterable[Value]:
        return ()

    def emit(self, out: Emitter) -> None:
        out.include("prefetch")
        inputs = out.group, out.scalar(self.array), self.places(out, self.layout)
        out.statement(cpp.call("kt::prefetch_places", *inputs, template=self.template(out, self.layout)[:2]))


def prefetch_of(load: Load | Gather, threads: int) -> Op:
    layout, pattern = load.result.assigned_layout, load.pattern
    if isinstance(load, Load):
        if pattern.run(layout) == 1:  # a prefetch need not be aligned, so one serves a vector's elements all the same
            pattern = replace(pattern, longest=VECTOR_BYTES // pattern.dtype.itemsize)
            layout = pattern.preferred(threads)
        return Prefetch(load.array, load.index, layout, pattern.run(layout)).at(load)
    return PrefetchPlaces(load.array, load.indices, load.shape, load.mask, layout, runs=load.runs).at(load)
