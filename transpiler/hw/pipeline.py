"""Pipelines: stages of shared memory that background copies fill ahead of the products that read them.

A load that goes through a pipeline becomes `ProducerAcquire`, a copy for each tile of the stage, and `ConsumerWait`. At
first these stand together, where the load stood. Later passes move the claim and the copies to the producer, or some
iterations ahead.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.cpp.declarations import Struct
from kt.transpiler.cpp.names import Names
from kt.transpiler.hw.smem import SharedType, clear, round_up
from kt.transpiler.ir.core import Access, Anchor, Convert, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arrays
from kt.transpiler.ops.gather import Indexed

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_BARRIER_BYTES = 8


class CopyKind(enum.Enum):
    TMA = "TMA"  # one thread of the producer starts each copy, and mbarriers say when it has landed
    CP_ASYNC = "cp.async"  # every thread copies a part, and the group meets at a barrier


@dataclass(eq=False)
class Slot:
    """One tile of a stage."""

    name: str
    type: SharedType
    matrix: Shape  # the rows and columns that a copy fills


@dataclass(eq=False)
class Pipeline:
    engine: CopyKind
    slots: list[Slot] = field(default_factory=list)
    stages: int = 1
    held: int = 1  # stages that the products may be reading at once
    place: str | None = None  # the memory in which it takes turns with other pipelines, if it has none of its own
    pads_depth: bool = False  # products add up some of the padding, so it must hold zeros
    variable: str = ""  # in the C++, once it is declared

    @property
    def alignment(self) -> int:
        return max(slot.type.alignment for slot in self.slots)

    @property
    def stage_bytes(self) -> int:
        end = 0
        for slot in self.slots:
            end = round_up(end, slot.type.alignment) + slot.type.size_bytes
        return round_up(end, self.alignment)

    def size_bytes(self, stages: int) -> int:
        barriers = 2 * _BARRIER_BYTES * stages if self.engine is CopyKind.TMA else 0
        return round_up(stages * self.stage_bytes + barriers, self.alignment)

    def next_tile(self, slot: int) -> cpp.Expr:
        """The tile that is being filled."""
        stage = f"{self.variable}.producer_stage()"
        return cpp.Expr(f"{stage}.{self.slots[slot].name}" if len(self.slots) > 1 else stage)

    def __str__(self) -> str:
        return "_".join(slot.name for slot in self.slots)


@dataclass(eq=False)
class PipelineOp(Op):
    has_effect = True

    pipeline: Pipeline


@dataclass(eq=False)
class DeclarePipeline(PipelineOp):
    paired: Value | None = None  # whether the two blocks of the cluster go round it in step

    def emit(self, out: Emitter) -> None:
        pipeline = self.pipeline
        out.cooperate()
        out.include("tma_pipeline" if pipeline.engine is CopyKind.TMA else "cp_async_pipeline")
        stage = self._stage_type(out)
        filled = sum(slot.matrix[0] * slot.matrix[1] * slot.type.dtype.itemsize for slot in pipeline.slots)
        is_single = len(pipeline.slots) == 1
        pipeline.variable = out.names.local(f"{pipeline}_pipeline" if is_single else "pipeline")
        if pipeline.engine is CopyKind.TMA:
            storage = f"kt::TmaStages<{stage}, {pipeline.stages}>"
            options = [cpp.labelled("Bytes", filled), cpp.labelled("Warps", out.kernel.group.count // WARP)]
        else:
            storage = f"kt::CpAsyncStages<{stage}, {pipeline.stages}>"
            options = [cpp.labelled("Ahead", pipeline.stages - pipeline.held)]
        member = out.shared.object(
            str(pipeline) if is_single else "stages",
            storage,
            pipeline.size_bytes(pipeline.stages),
            pipeline.alignment,
            pipeline.place,
        )
        if pipeline.pads_depth or (out.kernel.options.checked and filled < pipeline.stage_bytes):
            clear(out, f"{member}.stages", by_whole_block=pipeline.engine is CopyKind.TMA)
        inputs = [member, *([out.scalar(self.paired)] if self.paired else [])]
        function = "kt::tma_pipeline" if pipeline.engine is CopyKind.TMA else "kt::cp_async_pipeline"
        out.statement(f"auto {pipeline.variable} = {cpp.call(function, *inputs, template=options)}")

    def _stage_type(self, out: Emitter) -> str:
        slots, names = self.pipeline.slots, Names(())
        for slot in slots:
            slot.name = names.local(slot.name)
        if len(slots) == 1:
            return slots[0].type.to_cpp(out)
        name = out.names.global_("Stage")
        members = [f"{slot.type.to_cpp(out)} {slot.name};" for slot in slots]
        out.structs.append(Struct("The tiles that arrive together.", name, members))
        return name


class ProducerAcquire(PipelineOp):
    """Take the next stage to fill, once its last tiles have been used."""

    def emit(self, out: Emitter) -> None:
        out.statement(f"{self.pipeline.variable}.producer_acquire()")


@dataclass(eq=False)
class ConsumerWait(PipelineOp):
    """Wait for the next stage to be full. The results are its tiles."""

    for_wgmma: bool = False

    def result_types(self) -> Sequence[Type]:
        return [slot.type for slot in self.pipeline.slots]

    def synchronises(self) -> Iterable[Access] | None:
        return () if self.pipeline.engine is CopyKind.CP_ASYNC else None

    def emit(self, out: Emitter) -> None:
        pipeline = self.pipeline
        inputs = [] if pipeline.engine is CopyKind.TMA else [out.group]
        template = [cpp.labelled("ForWgmma", True)] * (self.for_wgmma and pipeline.engine is CopyKind.CP_ASYNC)
        name = out.names.local("stage") if len(pipeline.slots) > 1 else out.name(self.result, "stage")
        out.statement(
            f"const auto& {name} = {cpp.call(f'{pipeline.variable}.consumer_wait', *inputs, template=template)}"
        )
        for result, slot in zip(self.results, pipeline.slots, strict=True):
            out.refer(result, cpp.Expr(f"{name}.{slot.name}" if len(pipeline.slots) > 1 else name))


@dataclass(eq=False)
class Signal(PipelineOp):
    """One of a pipeline's other methods: `commit`, `release`, `consumer_release_previous` or `drain`."""

    method: str
    with_group: bool = False  # and then it has a barrier

    def synchronises(self) -> Iterable[Access] | None:
        return () if self.with_group else None

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.pipeline.variable}.{self.method}", *([out.group] if self.with_group else [])))


class Copy:
    """An operation that fills one tile of the claimed stage."""

    pipeline: Pipeline
    slot: int


@dataclass(eq=False)
class CopyTile(PipelineOp, Copy):
    slot: int
    array: Value
    index: tuple[Value, ...]
    axes: tuple[int, int]  # of the array, along the rows and the columns
    layout: Layout  # of the whole load, by which the threads share a cp.async copy

    def accesses(self) -> Iterable[Access]:
        return arrays.accesses(self.array, writes=False)

    def emit(self, out: Emitter) -> None:
        index = cpp.braces(map(out.scalar, self.index))
        inputs = (out.group, self.pipeline.next_tile(self.slot), out.scalar(self.array), index)
        out.statement(cpp.call("kt::copy_async", *inputs, template=_copy_template(out, self.layout, self.axes)))


def _copy_template(out: Emitter, layout: Layout, axes: tuple[int, int]) -> list[object]:
    return [out.layout(layout), cpp.labelled("Rows", axes[0]), cpp.labelled("Columns", axes[1])]


@dataclass(eq=False)
class CopyGathered(Indexed, Copy):
    has_effect = True

    pipeline: Pipeline
    slot: int
    axes: tuple[int, int]  # of the gathered tile
    layout: Layout

    def accesses(self) -> Iterable[Access]:
        return arrays.accesses(self.array, writes=False)

    def in_registers(self) -> Iterable[Value]:
        return ()

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [Anchor(value, self.layout, (1, 0)) for value in self.addressing]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.convert_addressing(self.layout, convert)

    def emit(self, out: Emitter) -> None:
        out.include("async_gather")
        inputs = (out.group, self.pipeline.next_tile(self.slot), out.scalar(self.array), self.places(out, self.layout))
        template = _copy_template(out, self.layout, self.axes) + [cpp.labelled("Proven", False)] * (
            not self.runs.proven
        )
        out.statement(cpp.call("kt::gather_async", *inputs, template=template))


def pipelines_of(kernel: KernelIR, engine: CopyKind | None = None) -> list[Pipeline]:
    found = dict.fromkeys(op.pipeline for op in kernel.body.walk() if isinstance(op, ConsumerWait))
    return [pipeline for pipeline in found if engine in (None, pipeline.engine)]
