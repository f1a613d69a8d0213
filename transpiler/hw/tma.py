"""Copies by the tensor memory accelerator, and the tensor maps that describe their arrays."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import TensorMapParameter
from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.hw.pipeline import Copy, PipelineOp
from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ir.core import Access, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class TensorMapType(Type):
    def to_cpp(self, out: Emitter) -> str:
        out.include("ptx/tma")
        return "kt::TensorMap"

    def __str__(self) -> str:
        return "tensor map"


def describe_array(
    kernel: KernelIR, array: Value, index: tuple[Value, ...], axes: tuple[int, int], rows: int, tile: SharedType
) -> tuple[Value, tuple[Value, ...]]:
    """Return a map of `array` in boxes of `rows` of the tile's boxes, and `index` with the rows and columns last."""
    order = [*(axis for axis in range(array.spec.rank) if axis not in axes), *axes]
    box = (tile.box_columns, rows, *[1] * (len(order) - 2))
    argument, rounds = kernel.parameters[array].argument, tile.dtype is not array.spec.dtype
    parameter = TensorMapParameter(argument, tuple(order[::-1]), box, tile.swizzle_bytes, rounds)
    value = next((known for known, passed in kernel.parameters.items() if passed == parameter), None)
    if value is None or value not in kernel.body.parameters:
        value = Value(TensorMapType(), f"{array.name or 'part'}_map")
        kernel.add_parameter(value, parameter)
    return value, tuple(index[axis] for axis in order)


@dataclass(eq=False)
class TmaLoad(PipelineOp, Copy):
    """Start the load of one tile of the claimed stage."""

    slot: int
    map: Value
    index: tuple[Value, ...]
    box_rows: int
    shared: Value | None = None  # whether the other block of the cluster wants the same tile

    def emit(self, out: Emitter) -> None:
        rows, columns = self.pipeline.slots[self.slot].matrix
        inputs = [
            self.pipeline.next_tile(self.slot),
            out.registers(self.map),
            cpp.call("kt::tile_at", *map(out.scalar, self.index)),
        ]
        inputs += [out.scalar(self.shared)] if self.shared else []
        template = [rows, columns, *[cpp.labelled("BoxRows", self.box_rows)] * (self.box_rows != rows)]
        out.statement(cpp.call(f"{self.pipeline.variable}.load", *inputs, template=template))


@dataclass(eq=False)
class StoreBuffer:
    """The shared memory through which each warp sends its results, a box at a time."""

    box: SharedType
    boxes: int = 2
    member: cpp.Expr | None = None

    def size_bytes(self, threads: int) -> int:
        return threads // WARP * self.boxes * self.box.size_bytes

    def __str__(self) -> str:
        return f"{self.boxes} x {self.box}"


@dataclass(eq=False)
class TmaStore(Op):
    """Store a product's fragments by TMA."""

    has_effect = only_stores = True

    argument: int
    map: Value
    index: tuple[Value, ...]
    tile: Value
    layout: Layout  # of the tile as a matrix
    store_buffer: StoreBuffer

    def accesses(self) -> Iterable[Access]:
        return [Access(self.argument, writes=True, owner=self.layout)]

    def name_for(self, operand: Value) -> str | None:
        return f"{(self.map.name or '').removesuffix('_map')}_tile" if operand is self.tile else None

    def emit(self, out: Emitter) -> None:
        out.include("tma_store")
        store_buffer, threads = self.store_buffer, out.kernel.group.count
        if store_buffer.member is None:
            warps = cpp.labelled("Warps", threads // WARP)
            type = f"kt::StoreBuffer<{store_buffer.box.to_cpp(out)}, {warps}, {store_buffer.boxes}>"
            store_buffer.member = out.shared.object(
                "store_buffer", type, store_buffer.size_bytes(threads), store_buffer.box.alignment
            )
        index = cpp.call("kt::tile_at", *map(out.scalar, self.index))
        inputs = (out.group, out.registers(self.map), index, out.registers(self.tile), store_buffer.member)
        out.statement(cpp.call("kt::tma_store_tile", *inputs, template=[out.layout(self.layout), *self.layout.shape]))


@dataclass(eq=False)
class Intrinsic(Op):
    """A call that the compiler adds, with the reason for it."""

    has_effect = True

    function: str
    header: str
    reason: str
    inputs: tuple[Value, ...] = ()

    def emit(self, out: Emitter) -> None:
        out.include(self.header)
        out.note(cpp.call(self.function, *map(out.scalar, self.inputs)), self.reason)
