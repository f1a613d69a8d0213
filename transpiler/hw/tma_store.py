"""Stores and atomic sums by the tensor memory accelerator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.hw.smem import ATOM_ROWS, SWIZZLES, SharedType
from kt.transpiler.hw.tma import spell_map
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import (
    GUARDED,
    Agent,
    Effects,
    Queue,
    acquires,
    reads,
    writes,
)
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.fragments import FRAGMENT_ROWS, warp_columns
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.constants import spell_size

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Boxes:
    """How a warp cuts its fragments into the boxes that TMA takes. Each box has 16 rows of them from each warp."""

    layout: Layout  # of the fragments, as a matrix
    type: SharedType
    rows: int  # of each box, that lie in the tile
    is_transposed: bool = False  # the fragments' rows are the columns of the box and of the array

    @property
    def team(self) -> int:
        """The warps that fill each box together."""
        return self.type.columns // FRAGMENT_ROWS if self.is_transposed else 1

    @property
    def per_box(self) -> int:
        """The columns of the fragments in each box."""
        return int(self.type.rows if self.is_transposed else self.type.columns)

    def spell(self) -> list[str]:
        """The template arguments that describe the boxes, without the last ones if those have their defaults."""
        held = warp_columns(self.layout)
        arguments = {"PerBox": self.per_box, "Transposed": self.is_transposed, "Team": self.team, "Held": held}
        count = 4 if held % self.per_box else 3 if self.team > 1 else 1 + self.is_transposed
        return [cpp.labelled(*item) for item in arguments.items()][:count]

    def __str__(self) -> str:
        return f"{self.layout} by {self.type}" + " transposed" * self.is_transposed


@dataclass(frozen=True)
class StoreBuffer(Queue):
    """The shared memory through which each warp sends all its results, a box at a time."""

    box_bytes: int
    boxes: int  # of each warp; with a second, it fills one while TMA reads the other

    def request(self, kernel: KernelIR) -> Request:
        alignment = ATOM_ROWS * SWIZZLES[0]
        if self.box_bytes < alignment:
            alignment = self.box_bytes & -self.box_bytes
        return Request(self, kernel.group.count // WARP * self.boxes * self.box_bytes, alignment)

    def __str__(self) -> str:
        return f"{self.boxes} x {self.box_bytes} bytes"


@dataclass(eq=False)
class TmaStore(Op):
    """Start the store of an MMA's fragments, or their addition to the array, which is relaxed and for the device."""

    argument: int
    map: Value
    index: tuple[Value, ...]
    tile: Value
    boxes: Boxes
    buffer: StoreBuffer
    shape: Shape  # of the matrix in the array, with the user's names
    adds: bool = False
    may_repeat: bool = False  # an earlier store may be to the same place
    counting: Counting = IN_TILES
    item: Value | None = None  # the index of the map, if they are a list's

    def effects(self) -> Effects:
        owner = "sums" if self.adds else self.boxes  # nothing can tell the order of two sums
        read = [reads(self.argument, owner, Agent.ASYNC_PROXY)] * self.adds
        return writes(self.buffer, GUARDED), *read, writes(self.argument, owner, Agent.ASYNC_PROXY)

    def shared_memory(self, kernel: KernelIR) -> Request:
        return self.buffer.request(kernel)

    def name_for(self, operand: Value) -> str | None:
        return f"{(self.map.name or 'item').removesuffix('_map')}_tile" if operand is self.tile else None

    def emit(self, out: Emitter) -> None:
        out.include("tma_store")
        if self.may_repeat:
            out.note(_WAIT_UNTIL_WRITTEN, "an earlier store may be to the same place")
        sizes = {"BoxBytes": self.buffer.box_bytes, "Warps": out.threads.count // WARP, "Boxes": self.buffer.boxes}
        type = f"kt::StoreBuffer<{', '.join(str(cpp.labelled(*item)) for item in sizes.items())}>"
        index = self.counting.spell(out, self.index)
        inputs = (
            spell_map(out, self.map, self.item),
            index,
            out.registers(self.tile),
            out.shared_member(self, "store_buffer", type),
        )
        template = [out.layout(self.boxes.layout), *(spell_size(out, extent) for extent in self.shape)]
        template += self.boxes.spell()
        function = "kt::tma_add_tile" if self.adds else "kt::tma_store_tile"
        out.statement(cpp.call(function, out.group, *inputs, template=template))


_WAIT_UNTIL_WRITTEN = cpp.call("kt::tma_store_wait_all", template=[cpp.labelled("Written", True)])
TMA_STORES = Queue()


@dataclass(eq=False)
class TmaStoreWait(Op):
    """Wait until the stores so far have read their shared memory, or further, until they have written their arrays."""

    until_written: bool = False
    reason: str = "the release covers the stores too"  # for waiting so long

    def effects(self) -> Effects:
        return [acquires(TMA_STORES)]

    def emit(self, out: Emitter) -> None:
        out.include("tma_store")
        if self.until_written:
            out.note(_WAIT_UNTIL_WRITTEN, self.reason)
        else:
            out.note(cpp.call("kt::tma_store_wait_all"), "shared memory must outlive the stores that read it")
