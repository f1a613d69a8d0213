"""The operations of a queue of loads, in a loop with no MMA. `kt/load_queue.cuh` says how it works."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import VECTOR_BYTES
from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects, Kind, Queue, acquires
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer, Request
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arrays, padding_values
from kt.transpiler.ops.enums import PaddingMode
from kt.transpiler.ops.memory import Load, tile_index

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


_SLOTS = Buffer()  # each thread has the same addresses in every queue, so loops can take them in turn with no barrier


def slots_of(load: Load) -> int:
    """The vectors that one stage holds for each thread."""
    return load.result.assigned_layout.registers * load.result.dtype.itemsize // VECTOR_BYTES


@dataclass(eq=False)
class LoadQueue(Queue):
    name: str  # of its array
    tile: TileType
    layout: Layout
    stages: int
    first_slot: int
    reads: Effects  # of its array
    variable: str = ""  # in the C++, once it is declared

    @classmethod
    def of(cls, load: Load, stages: int, first_slot: int) -> LoadQueue:
        name, reads = arrays.stem_of(load.array), arrays.accesses(load.array, Kind.READ)
        return cls(name, load.result.tile, load.result.assigned_layout, stages, first_slot, reads)

    def __str__(self) -> str:
        return f"{self.name}_queue"


@dataclass(eq=False)
class _QueueOp(Op):
    queue: LoadQueue

    def effects(self) -> Effects:
        return [acquires(self.queue)]


@dataclass(eq=False)
class DeclareQueue(_QueueOp):
    slots: int  # of each thread, for the kernel's longest queues

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        return Request(_SLOTS, self.slots * kernel.group.in_cta * VECTOR_BYTES)

    def emit(self, out: Emitter) -> None:
        out.include("load_queue")
        out.cooperate()
        queue, brackets = self.queue, f"[{self.slots}][{out.kernel.group.in_cta}]"
        slots = out.shared_member(self, "queued", f"kt::Packet<{VECTOR_BYTES}>", brackets)
        first = cpp.binary(slots, "+", cpp.number(queue.first_slot)) if queue.first_slot else slots
        template = out.type(queue.tile.dtype), out.layout(queue.layout), cpp.labelled("Stages", queue.stages)
        queue.variable = out.names.local(str(queue))
        out.statement(f"auto {queue.variable} = {cpp.call('kt::load_queue', out.group, first, template=template)}")


@dataclass(eq=False)
class FillQueue(_QueueOp):
    array: Value
    index: tuple[Value, ...]

    def effects(self) -> Effects:
        return *super().effects(), *arrays.accesses(self.array, Kind.READ)

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.queue.variable}.fill", out.scalar(self.array), tile_index(out, self.index)))


@dataclass(eq=False)
class TakeFromQueue(_QueueOp):
    padding: PaddingMode | None = None  # if not zeros
    array: Value | None = None  # these two only for that
    index: tuple[Value, ...] = ()

    def result_types(self) -> Sequence[Type]:
        return [self.queue.tile]

    def effects(self) -> Effects:
        """The copy that it waited for has read the array by now, and may not have before."""
        return *super().effects(), *self.queue.reads

    def emit(self, out: Emitter) -> None:
        inputs = []
        if self.padding and self.array:
            padding = padding_values.spell_mode(out, self.padding, self.array.dtype)
            inputs = [out.scalar(self.array), tile_index(out, self.index), padding]
        out.define(self.result, cpp.call(f"{self.queue.variable}.take", *inputs), f"{self.queue.name}_tile")


@dataclass(eq=False)
class CommitFills(Op):
    """Closes the group of copies that is one iteration's, and may wait for all groups but the latest `pending`."""

    pending: int | None = None

    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call("kt::cp_async_commit"))
        if self.pending is not None:
            out.statement(cpp.call("kt::cp_async_wait", template=[cpp.labelled("Pending", self.pending)]))
