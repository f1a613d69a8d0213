"""Pipelines: stages of shared memory that background copies fill ahead of the MMAs that read them.

A pipelined load becomes a `ProducerAcquire`, a copy for each tile of the stage, and a `ConsumerWait`. At first these
stand together, where the load stood. Later passes move the producer's part to a warp of its own, or some iterations
ahead, and add the `ConsumerRelease`. The names are CUTLASS's.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.cpp.declarations import Struct
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.hw.side_tile import SideType
from kt.transpiler.hw.smem import SharedTileOp, SharedType, clear, round_up
from kt.transpiler.ir.core import Anchor, Convert, Op, Value
from kt.transpiler.ir.effects import BARRIER, GUARDED, Agent, Effect, Effects, Kind, Queue, acquires, releases, writes
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Pool, Request
from kt.transpiler.ir.types import Shape, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arrays
from kt.transpiler.ops.gather import Indexed

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_BARRIER_BYTES = 8
COPIERS = 64  # threads; see `copiers.py`
_SPARE_BYTES = 56  # as in the header


class CopyKind(enum.Enum):
    TMA = "TMA"  # one thread of the producer starts each copy, and mbarriers say when it has landed
    CP_ASYNC = "cp.async"  # every thread copies a part, and the group meets at a barrier


@dataclass(eq=False)
class Slot:
    """One tile of a stage."""

    name: str
    type: SharedType
    matrix: Shape  # the rows and columns that a copy fills
    is_gathered: bool = False  # by the copiers, in a stage that is otherwise TMA's

    @property
    def filled_bytes(self) -> int:
        return self.matrix[0] * self.matrix[1] * self.type.dtype.itemsize

    @property
    def is_side_load(self) -> bool:
        return isinstance(self.type, SideType)


@dataclass(eq=False)
class Pipeline(Queue):
    copy_kind: CopyKind
    slots: list[Slot]
    pads_depth: bool = False  # MMAs add up some of the padding, so it must hold zeros
    stages: int = 1
    held: int = 1  # stages that the MMAs may be reading at once
    through_registers: bool = False  # the GPU has no `cp.async`, so each copy waits there for one iteration
    variable: str = ""  # in the C++, once it is declared
    filling: str = ""  # and the name there of the stage that was acquired last

    @property
    def alignment(self) -> int:
        return max(slot.type.alignment for slot in self.slots)

    @property
    def stage_bytes(self) -> int:
        end = 0
        for slot in self.slots:
            end = round_up(end, slot.type.alignment) + slot.type.size_bytes
        return round_up(end, self.alignment)

    @property
    def filled_bytes(self) -> int:
        return sum(slot.filled_bytes for slot in self.slots)

    @property
    def least_ahead(self) -> int:
        """The fewest stages with which its loads run ahead."""
        return self.held + (not self.through_registers)

    @property
    def carrier(self) -> str:
        return "Prefetching" if self.through_registers else self.copy_kind.value

    def size_bytes(self, stages: int) -> int:
        barriers = 2 * _BARRIER_BYTES * stages + _SPARE_BYTES if self.copy_kind is CopyKind.TMA else 0
        return round_up(stages * self.stage_bytes + barriers, self.alignment)

    @property
    def request(self) -> Request:
        pool = Pool.CP_ASYNC if self.copy_kind is CopyKind.CP_ASYNC else None
        return Request(self, self.size_bytes(self.stages), self.alignment, pool)

    def tile_of(self, stage: str, slot: int) -> cpp.Expr:
        return cpp.Expr(f"{stage}.{self.slots[slot].name}" if len(self.slots) > 1 else stage)

    @property
    def has_copiers(self) -> bool:
        return any(slot.is_gathered for slot in self.slots)

    @property
    def has_one_operand(self) -> bool:
        """Then the C++ names it after that one."""
        return sum(not slot.is_side_load for slot in self.slots) == 1

    def __str__(self) -> str:
        return "_".join(slot.name for slot in self.slots if not slot.is_side_load)


@dataclass(eq=False)
class PipelineOp(Op):
    pipeline: Pipeline

    @property
    def is_tma(self) -> bool:
        return self.pipeline.copy_kind is CopyKind.TMA

    def effects(self) -> Effects:
        return [acquires(self.pipeline)]

    def shared_memory(self, kernel: KernelIR) -> Request:
        return self.pipeline.request

    def call(self, method: str, *inputs: object, template: Sequence[object] = ()) -> cpp.Expr:
        return cpp.call(f"{self.pipeline.variable}.{method}", *inputs, template=template)


@dataclass(eq=False)
class DeclarePipeline(PipelineOp):
    peer: Value | None = None  # the other block of the cluster, which goes through its own stages in step

    def emit(self, out: Emitter) -> None:
        pipeline, is_single = self.pipeline, self.pipeline.has_one_operand
        out.cooperate()
        pipeline.variable = out.names.local(f"{pipeline}_pipeline" if is_single else "pipeline")
        title = "".join(word[:1].upper() + word[1:] for word in str(pipeline).split("_")) * is_single
        stages = out.own_constant(f"k{title}Stages", pipeline.stages)
        storage = f"kt::{'Tma' if self.is_tma else 'CpAsync'}Stages<{self._stage_type(out, title)}, {stages}>"
        member = out.shared_member(self, str(pipeline) if is_single else "stages", storage)
        if pipeline.pads_depth or (out.kernel.options.checked and pipeline.filled_bytes < pipeline.stage_bytes):
            clear(out, f"{member}.stages", by_whole_block=self.is_tma)
        out.statement(f"auto {pipeline.variable} = {self.make(out, member, stages)}")

    def make(self, out: Emitter, storage: cpp.Expr | str, stages: str) -> cpp.Expr:
        pipeline = self.pipeline
        out.include("tma_pipeline" if self.is_tma else "cp_async_pipeline")
        if self.is_tma:
            loaded_bytes = sum(slot.filled_bytes for slot in pipeline.slots if not slot.is_gathered)
            template = [cpp.labelled("Bytes", loaded_bytes)] * (loaded_bytes != pipeline.stage_bytes)
            template += [cpp.labelled("Copiers", COPIERS)] * pipeline.has_copiers
            inputs = [storage, out.group, *([out.registers(self.peer)] if self.peer else [])]
            return cpp.call("kt::tma_pipeline", *inputs, template=template)
        ahead = cpp.labelled("Ahead", f"{stages} - {pipeline.held}")
        return cpp.call("kt::cp_async_pipeline", storage, template=[ahead])

    def _stage_type(self, out: Emitter, title: str) -> str:
        slots, names = self.pipeline.slots, out.names.for_members()
        for slot in slots:
            slot.name = names.local(slot.name)
        if len(slots) == 1:
            return slots[0].type.to_cpp(out)
        name = out.names.global_(f"{title}Stage")
        members = [f"{slot.type.to_cpp(out)} {slot.name};" for slot in slots]
        out.structs.append(Struct("The tiles that arrive together.", name, members))
        return name


class ProducerAcquire(PipelineOp):
    """Take the next stage to fill, once its last tiles have been used."""

    def emit(self, out: Emitter) -> None:
        pipeline = self.pipeline
        pipeline.filling = out.names.local(f"next_{pipeline}" if pipeline.has_one_operand else "next_stage")
        out.statement(f"auto& {pipeline.filling} = {self.call('producer_acquire')}")


class ProducerCommit(PipelineOp):
    """End the `cp.async` copies of one stage."""

    def emit(self, out: Emitter) -> None:
        out.statement(self.call("producer_commit"))


class ProducerTail(PipelineOp):
    """Wait until nothing is under way in the stages, so that the block may exit or use their memory again."""

    def effects(self) -> Effects:
        return acquires(self.pipeline), *[BARRIER] * (not self.is_tma)

    def emit(self, out: Emitter) -> None:
        out.statement(self.call("producer_tail", *([] if self.is_tma else [out.group])))


@dataclass(eq=False)
class ConsumerWait(PipelineOp, SharedTileOp):
    """Wait for the next stage to be full. The results are its tiles, which are valid until it is released.

    With `cp.async`, the barrier of a later wait releases it.
    """

    for_async_proxy: bool = False

    def result_types(self) -> Sequence[Type]:
        return [slot.type for slot in self.pipeline.slots]

    def access(self, kind: Kind, agent: Agent = Agent.THREADS) -> Effect:
        return Effect(kind, self.pipeline, agent, GUARDED)

    def effects(self) -> Effects:
        return acquires(self.pipeline), *[BARRIER] * (not self.is_tma)

    def emit(self, out: Emitter) -> None:
        is_by_threads = self.pipeline.has_copiers or not self.is_tma
        template = [cpp.labelled("ForAsyncProxy", True)] * (self.for_async_proxy and is_by_threads)
        hint = f"{self.pipeline}_stage" if self.pipeline.has_one_operand else "stage"
        name = out.names.local(hint) if len(self.results) > 1 else out.name(self.result, "stage")
        wait = self.call("consumer_wait", *([] if self.is_tma else [out.group]), template=template)
        out.statement(f"const auto& {name} = {wait}")
        for slot, result in enumerate(self.results):
            out.refer(result, self.pipeline.tile_of(name, slot))


@dataclass(eq=False)
class ConsumerRelease(PipelineOp):
    """Give the stage that was waited for last back to TMA, or else the `previous` one."""

    previous: bool = False
    if_held: bool = False  # there is no such stage in a loop's first iteration, or after a loop that had none

    def effects(self) -> Effects:
        return [releases(self.pipeline)]

    def emit(self, out: Emitter) -> None:
        out.statement(self.call("consumer_release_previous" if self.previous else "consumer_release"))


class Copy:
    """An operation that fills one tile of the claimed stage."""

    pipeline: Pipeline
    slot: int

    @property
    def destination(self) -> cpp.Expr:
        return self.pipeline.tile_of(self.pipeline.filling, self.slot)

    def copies_from(self, array: Value) -> Effects:
        agent = Agent.ASYNC_PROXY if self.pipeline.copy_kind is CopyKind.TMA else Agent.THREADS
        return *arrays.accesses(array, Kind.READ, agent=agent), writes(self.pipeline, GUARDED, agent)


@dataclass(eq=False)
class CopyTile(PipelineOp, Copy):
    slot: int
    array: Value
    index: tuple[Value, ...]
    axes: tuple[int, ...]  # of the array, along the rows and the columns
    layout: Layout  # of the whole load, by which the threads share a cp.async copy
    counting: Counting = IN_TILES
    rows: range | None = None  # of the tile that it fills, if not all
    is_multicast: Value | None = None  # whether the peer wants the same tile, or a bit for each of three peers
    item: Value | None = None  # for TMA, the index of the array in its list
    evict_first: bool = False  # for TMA

    @property
    def place(self) -> tuple[Value, ...]:
        """All that says which tile it is."""
        return (*self.index, self.item) if self.item else self.index

    def effects(self) -> Effects:
        return self.copies_from(self.array)

    def emit(self, out: Emitter) -> None:
        index = cpp.braces(map(out.scalar, self.index))
        inputs = (out.group, self.destination, out.scalar(self.array), index)
        out.statement(cpp.call("kt::copy_async", *inputs, template=copy_template(out, self.layout, self.axes)))


def copy_template(out: Emitter, layout: Layout, axes: tuple[int, ...]) -> list[object]:
    return [out.layout(layout), cpp.labelled("Rows", axes[0]), cpp.labelled("Columns", axes[1])]


@dataclass(eq=False)
class CopyGathered(Indexed, Copy):
    pipeline: Pipeline
    slot: int
    axes: tuple[int, ...]  # of the gathered tile
    layout: Layout
    span: int | None = None  # for the copiers: the columns that are proven to lie side by side in memory

    def effects(self) -> Effects:
        return self.copies_from(self.array)

    def in_registers(self) -> Iterable[Value]:
        return ()

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [Anchor(value, self.layout, (1, 0)) for value in self.addressing]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.convert_addressing(self.layout, convert)

    def emit(self, out: Emitter) -> None:
        out.include("async_gather")
        inputs = (out.group, self.destination, out.scalar(self.array), self.places(out, self.layout))
        template = copy_template(out, self.layout, self.axes)
        if self.pipeline.has_copiers:
            template.append(cpp.labelled("Span", self.span))
            out.statement(cpp.call("kt::gather_vectors_async", *inputs, template=template))
        else:
            template += [cpp.labelled("Proven", False)] * (not self.runs.proven)
            out.statement(cpp.call("kt::gather_async", *inputs, template=template))


def pipelines_of(kernel: KernelIR, copy_kind: CopyKind | None = None) -> list[Pipeline]:
    found = dict.fromkeys(op.pipeline for op in kernel.body.walk() if isinstance(op, ConsumerWait))
    return [pipeline for pipeline in found if copy_kind in (None, pipeline.copy_kind)]
