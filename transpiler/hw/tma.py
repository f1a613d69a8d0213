"""Loads by the tensor memory accelerator, and the tensor maps that describe their arrays."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import MemoryMapParameter, Parameter, TensorMapParameter
from kt.transpiler import cpp
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.hw.peer import DeclarePeer
from kt.transpiler.hw.pipeline import Copy, PipelineOp
from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ir.core import Block, Op, Statement, Value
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
from kt.transpiler.ir.types import ArrayType, Type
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


@dataclass(frozen=True)
class ListMapsType(Type):
    is_cursor: bool = False

    def to_cpp(self, out: Emitter) -> str:
        out.include("list_maps")
        return "kt::MapCursor" if self.is_cursor else "kt::ListMaps"

    def __str__(self) -> str:
        return "cursor over tensor maps" if self.is_cursor else "tensor maps"


@dataclass(eq=False)
class OpenMaps(Op):
    """Gives a thread the maps of a list's arrays, each of which it acquires when it turns to it."""

    maps: Value

    def result_types(self) -> Sequence[Type]:
        return [ListMapsType(is_cursor=True)]

    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        cursor = cpp.Expr(f"kt::MapCursor{cpp.braces([out.registers(self.maps)])}")
        out.define(self.result, cursor, f"{(self.maps.name or '').removesuffix('s')}")


def argument_of(array: Value) -> int:
    """The argument that an array is, or is an item of."""
    assert isinstance(array.type, ArrayType)
    (argument,) = array.type.arguments
    return argument


def usable_in(block: Block, map: Value) -> Value:
    """Return what a block's copies take for a parameter: a map as it is, or a cursor that the block opens first."""
    if not isinstance(map.type, ListMapsType):
        return map
    if not (opened := [op for op in block.ops if isinstance(op, OpenMaps) and op.maps is map]):
        opened = [OpenMaps(map).at(block.ops[0])]
        opened[0].statement = Statement(opened[0].location)
        block.ops.insert(isinstance(block.ops[0], DeclarePeer), opened[0])
    return opened[0].result


def spell_map(out: Emitter, map: Value, item: Value | None) -> cpp.Expr:
    return cpp.subscript(out.registers(map), out.scalar(item)) if item else out.registers(map)


def describe_array(
    kernel: KernelIR,
    array: Value,
    index: tuple[Value, ...],
    axes: tuple[int, ...],
    rows: int,
    tile: SharedType,
    counting: Counting,
    *,
    stores: bool = False,
    adds: bool = False,
) -> tuple[Value, tuple[Value, ...]]:
    """Return a map of `array` in boxes of `rows` of the tile's boxes, and `index` as `counting` spells it."""
    argument, rounds = argument_of(array), tile.dtype is not array.spec.dtype
    box, windows = (tile.box_columns, int(rows)), tuple(map(int, counting.windows))
    options = tile.swizzle_bytes, rounds, str(tile.dtype).upper() if adds else ""
    if counting.pitch is not None:
        sizes = array.dtype.itemsize, counting.pitch, windows, box[: len(windows)]
        of_memory = MemoryMapParameter(argument, *sizes, *options)
        return _passed(kernel, of_memory, TensorMapType(), f"{_stem(kernel, argument)}_map"), index
    order = [*(axis for axis in range(array.spec.rank) if axis not in axes and not windows), *axes]
    boxes = (*box, *[1] * len(order))[: len(order)]
    parameter = TensorMapParameter(argument, tuple(order[::-1]), boxes, *options, windows, stores)
    if array in kernel.parameters:
        value = _passed(kernel, parameter, TensorMapType(), f"{array.name or 'part'}_map")
    else:
        value = _passed(kernel, parameter, ListMapsType(), f"{_stem(kernel, argument)}_maps")
    return value, index if windows else tuple(index[axis] for axis in order)


def _stem(kernel: KernelIR, argument: int) -> str:
    return "_".join(re.findall(r"\w+", kernel.names[argument])).removesuffix("_ptr")


def _passed(kernel: KernelIR, parameter: Parameter, type: Type, name: str) -> Value:
    value = next((known for known, passed in kernel.parameters.items() if passed == parameter), None)
    if value is None or value not in kernel.body.parameters:
        kernel.add_parameter(value := Value(type, name), parameter)
    return value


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
    item: Value | None = None  # the index of the map, if they are a list's
    evict_first: bool = False

    def effects(self) -> Effects:
        return reads(self.argument, agent=Agent.ASYNC_PROXY), writes(self.pipeline, GUARDED, Agent.ASYNC_PROXY)

    def emit(self, out: Emitter) -> None:
        slot = self.pipeline.slots[self.slot]
        inputs: list[object] = [
            self.destination,
            spell_map(out, self.map, self.item),
            self.counting.spell(out, self.index),
        ]
        if self.is_multicast or self.evict_first:
            inputs.append(cpp.labelled("multicast", out.scalar(self.is_multicast) if self.is_multicast else False))
        inputs += [cpp.Expr("kt::EvictFirst{}")] * self.evict_first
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
