"""Stores by the tensor memory accelerator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import (
    GUARDED,
    Agent,
    Effects,
    Queue,
    acquires,
    writes,
)
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.constants import spell_size

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class StoreBuffer(Queue):
    """The shared memory through which each warp stores its results, a box at a time."""

    box: SharedType
    boxes: int = 2

    def request(self, kernel: KernelIR) -> Request:
        return Request(self, kernel.group.count // WARP * self.boxes * self.box.size_bytes, self.box.alignment)

    def __str__(self) -> str:
        return f"{self.boxes} x {self.box}"


@dataclass(eq=False)
class TmaStore(Op):
    """Start the store of an MMA's fragments."""

    argument: int
    map: Value
    index: tuple[Value, ...]
    tile: Value
    layout: Layout  # of the fragments, as a matrix
    buffer: StoreBuffer
    shape: Shape  # of the matrix in the array, with the user's names
    is_transposed: bool = False

    def effects(self) -> Effects:
        return writes(self.buffer, GUARDED), writes(self.argument, self.layout, Agent.ASYNC_PROXY)

    def shared_memory(self, kernel: KernelIR) -> Request:
        return self.buffer.request(kernel)

    def name_for(self, operand: Value) -> str | None:
        return f"{(self.map.name or '').removesuffix('_map')}_tile" if operand is self.tile else None

    def emit(self, out: Emitter) -> None:
        out.include("tma_store")
        counts = cpp.labelled("Warps", out.threads.count // WARP), cpp.labelled("Boxes", self.buffer.boxes)
        type = f"kt::StoreBuffer<{self.buffer.box.to_cpp(out)}, {', '.join(map(str, counts))}>"
        index = cpp.call("kt::tile_at", *map(out.scalar, self.index))
        inputs = (
            out.registers(self.map),
            index,
            out.registers(self.tile),
            out.shared_member(self, "store_buffer", type),
        )
        template = [out.layout(self.layout), *(spell_size(out, extent) for extent in self.shape)]
        template += [cpp.labelled("Transposed", True)] * self.is_transposed
        out.statement(cpp.call("kt::tma_store_tile", out.group, *inputs, template=template))


TMA_STORES = Queue()


@dataclass(eq=False)
class TmaStoreWait(Op):
    """Wait until the stores so far have read their shared memory, or further, until they have written their arrays."""

    until_written: bool = False

    def effects(self) -> Effects:
        return [acquires(TMA_STORES)]

    def emit(self, out: Emitter) -> None:
        out.include("tma_store")
        if self.until_written:
            out.note(
                cpp.call("kt::tma_store_wait_all", template=[cpp.labelled("Written", True)]),
                "the release covers the stores too",
            )
        else:
            out.note(cpp.call("kt::tma_store_wait_all"), "shared memory must outlive the stores that read it")
