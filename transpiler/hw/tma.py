"""Loads by the tensor memory accelerator, and the tensor maps that describe their arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import TensorMapParameter
from kt.transpiler import cpp
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.hw.pipeline import Copy, PipelineOp
from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import (
    BARRIER,
    GUARDED,
    SHARED_PROXY_FENCE,
    Agent,
    Effect,
    Effects,
    Kind,
    Resource,
    reads,
    writes,
)
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Type
from kt.transpiler.ops.constants import spell_size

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
    kernel: KernelIR,
    array: Value,
    index: tuple[Value, ...],
    axes: tuple[int, ...],
    rows: int,
    tile: SharedType,
    *,
    adds: bool = False,
    windows: tuple[int, ...] = (),
) -> tuple[Value, tuple[Value, ...]]:
    """Return a map of `array` in boxes of `rows` of the tile's boxes, and `index` with the rows and columns last."""
    order = [*(axis for axis in range(array.spec.rank) if axis not in axes), *axes]
    box = (tile.box_columns, int(rows), *[1] * len(order))[: len(order)]
    argument, rounds = kernel.parameters[array].argument, tile.dtype is not array.spec.dtype
    adds_as = str(tile.dtype).upper() if adds else ""
    parameter = TensorMapParameter(argument, tuple(order[::-1]), box, tile.swizzle_bytes, rounds, adds_as, windows)
    value = next((known for known, passed in kernel.parameters.items() if passed == parameter), None)
    if value is None or value not in kernel.body.parameters:
        value = Value(TensorMapType(), f"{array.name or 'part'}_map")
        kernel.add_parameter(value, parameter)
    return value, (*reversed(index[len(order) :]), *(index[axis] for axis in order))


@dataclass(eq=False)
class TmaLoad(PipelineOp, Copy):
    """Start the load of one tile of the acquired stage."""

    slot: int
    argument: int
    map: Value
    index: tuple[Value, ...]
    box_rows: int
    counting: Counting = IN_TILES
    rows: range | None = None  # of the tile that it fills, if not all
    is_multicast: Value | None = None

    def effects(self) -> Effects:
        return reads(self.argument, agent=Agent.ASYNC_PROXY), writes(self.pipeline, GUARDED, Agent.ASYNC_PROXY)

    def emit(self, out: Emitter) -> None:
        slot = self.pipeline.slots[self.slot]
        inputs: list[object] = [
            self.destination,
            out.registers(self.map),
            self.counting.spell(out, self.index),
        ]
        inputs += [cpp.labelled("multicast", out.scalar(self.is_multicast))] if self.is_multicast else []
        matrix = (len(self.rows), slot.matrix[1]) if self.rows else slot.matrix
        is_whole = matrix == slot.type.matrix
        template = [cpp.labelled("BoxRows", self.box_rows)] * (self.box_rows != slot.matrix[0] or not is_whole)
        if not is_whole:
            template += map(cpp.labelled, ("Rows", "Columns"), (spell_size(out, extent) for extent in matrix))
        template += [cpp.labelled("ToRow", self.rows.start)] if self.rows else []
        out.statement(self.call("load", *inputs, template=template))


@dataclass(eq=False)
class InitPipelines(Op):
    """The whole block, or cluster, meets once the barriers of its pipelines and mailboxes are set up."""

    maps: tuple[Value, ...]  # to prefetch
    in_cluster: bool

    def effects(self) -> Effects:
        return [BARRIER]

    def emit(self, out: Emitter) -> None:
        template = [cpp.labelled("InCluster", True)] * self.in_cluster
        call = cpp.call("kt::init_pipelines", *map(out.scalar, self.maps), template=template)
        out.note(call, "the barriers are set up before anyone uses them")


@dataclass(eq=False)
class ProxyFence(Op):
    """Orders this thread's accesses before those of TMA: to shared memory, or else to global memory."""

    reason: str
    is_global: bool = False

    def effects(self) -> Effects:
        return [Effect(Kind.PROXY_FENCE, Resource.GRID) if self.is_global else SHARED_PROXY_FENCE]

    def emit(self, out: Emitter) -> None:
        out.include("ptx/proxy_fence")
        out.note(cpp.call(f"kt::fence_async_proxy{'_global' * self.is_global}"), self.reason)
