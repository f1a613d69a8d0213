"""Chooses how an MMA's fragments reach their array: by TMA, or realigned in shared memory. Assumes layouts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

from kt._core.dtypes import bfloat16, float16, float32, int32, uint32
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.analysis.whole_tiles import TileAxis, whole_tile
from kt.transpiler.hw.pipeline import Pipeline
from kt.transpiler.hw.realigned_store import BAND_UNIT, band_request
from kt.transpiler.hw.smem import round_up
from kt.transpiler.hw.tma_store import StoreBuffer
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.registers import Layout
from kt.transpiler.mma.tma_corners import has_tensor_map
from kt.transpiler.ops.atomics import ADD, Atomic
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.lists import ListItem
from kt.transpiler.ops.memory import Store
from kt.transpiler.ops.views import View
from kt.transpiler.planner.memory import USUAL_BLOCKS, could_fit
from kt.transpiler.planner.store_boxes import least_boxes, wider_boxes
from kt.transpiler.schedule import StorePlan

_ADDED_DTYPES = (float16, bfloat16, float32, int32, uint32)
_FEW_REGISTERS = 8  # are stored sooner one by one
_FIRST_STAGES = 4


def plan_stores(kernel: KernelIR) -> None:
    if not kernel.schedule.mmas:
        return
    schedule, plain_needs = kernel.schedule, Lifetimes(kernel).needs()
    fed = {stage.pipeline: stage.loads[0].load.op for stage in schedule.stages if stage.loads[0].load.loop}
    needs = plain_needs + _further_stages(fed, 1)  # a second stage gains more than a quicker store
    if not could_fit(kernel, needs, [], shares=schedule.shares_memory):
        needs = plain_needs
    if kernel.has_warpgroups and kernel.signature.disjoint:
        _plan_tma_stores(kernel, needs)
        _widen_boxes(kernel, plain_needs, fed)
    buffers = [schedule.store_buffer.request(kernel)] if schedule.store_buffer else []
    for op in kernel.body.walk():
        if type(op) is Store and (row_axis := _rows_to_realign(op)) is not None:
            least = band_request(op.array, op.tile, BAND_UNIT)
            if could_fit(kernel, needs, [*buffers, least], shares=schedule.shares_memory):
                schedule.realigned_stores[op] = row_axis


def _further_stages(fed: Mapping[Pipeline, Op], count: int) -> list[Need]:
    return [Need(Request(op, count * pipeline.stage_bytes), op) for pipeline, op in fed.items()]


def _rows_to_realign(op: Store) -> int | None:
    """Return the axis along which the rows are counted, if a large matrix of fragments goes to unaligned rows."""
    layout, pattern = op.tile.layout, op.pattern
    if not layout or layout.kind != "Fragment" or layout.registers <= _FEW_REGISTERS:
        return None
    if pattern.axis is None or op.array.spec.aligned or op.array.spec.often_aligned:
        return None
    others = [axis for axis, extent in enumerate(op.tile.shape) if extent > 1 and axis != pattern.axis]
    return others[0] if len(others) == 1 else None


def _plan_tma_stores(kernel: KernelIR, needs: list[Need]) -> None:
    schedule = kernel.schedule
    remade = {value for op in kernel.body.walk() if isinstance(op, Loop) for value in op.body.defined()}
    for ops in EffectAnalysis(kernel).accessors().values():
        # Nothing would order another kind of access to the array, or another warp's store to the same place.
        plans = {op: plan for op in ops if (plan := _plan_store(kernel, op) or _plan_sum(kernel, op))}
        if len(plans) != len(ops) or len({p.adds or (p.array, p.boxes, p.axes) for p in plans.values()}) != 1:
            continue
        # A slice's tiles may straddle the last one's. The items of a list coincide or are apart.
        sliced = (p.array for p in plans.values() if not (p.adds or p.may_straddle or isinstance(p.array.op, ListItem)))
        if not remade.isdisjoint(sliced):
            continue
        types = [plan.boxes.type for plan in (schedule.tma_stores | plans).values()]
        box_bytes = round_up(max(each.size_bytes for each in types), max(each.alignment for each in types))
        for buffer in (StoreBuffer(box_bytes, boxes=2), StoreBuffer(box_bytes, boxes=1)):
            if could_fit(kernel, needs, [buffer.request(kernel)], shares=schedule.shares_memory):
                schedule.tma_stores, schedule.store_buffer = schedule.tma_stores | plans, buffer
                break
        else:
            schedule.declined["TMA store", ops[0].location] = "shared memory has no room for its buffer"


def _widen_boxes(kernel: KernelIR, needs: list[Need], fed: Mapping[Pipeline, Op]) -> None:
    """Give the boxes longer rows, if that costs no block and none of the first stages."""
    schedule, hint = kernel.schedule, kernel.options.occupancy
    kinds = {plan.boxes for plan in schedule.tma_stores.values()}
    if len(kinds) != 1 or not schedule.store_buffer:
        return

    @functools.cache
    def room_beside(buffer: StoreBuffer) -> int:
        ways = itertools.product(range(1, _FIRST_STAGES), [hint] if hint else range(1, USUAL_BLOCKS + 1))
        more, shares = [buffer.request(kernel)], schedule.shares_memory
        return sum(could_fit(kernel, needs + _further_stages(fed, n), more, shares=shares, blocks=b) for n, b in ways)

    for boxes, buffer in wider_boxes(*kinds):
        if room_beside(buffer) >= room_beside(schedule.store_buffer):
            schedule.tma_stores = {op: replace(plan, boxes=boxes) for op, plan in schedule.tma_stores.items()}
            schedule.store_buffer = buffer
            return


def _plan_store(kernel: KernelIR, op: Op) -> StorePlan | None:
    """A store that keeps its tile's layout is as fast without TMA."""
    if type(op) is not Store or not op.allow_tma or not (found := _before_conversion(op.tile)):
        return None
    place = [TileAxis(index, axis if op.tile.shape[axis] > 1 else None) for axis, index in enumerate(op.index)]
    return _plan(kernel, op.array, place, op.tile.shape, *found, adds=False)


def _plan_sum(kernel: KernelIR, op: Op) -> StorePlan | None:
    """TMA adds each element as a relaxed atomic for the device does, and gives nothing back."""
    if not (isinstance(op, Atomic) and op.operation is ADD and op.array.dtype in _ADDED_DTYPES) or op.is_used:
        return None
    if (
        op.order is not MemoryOrder.RELAXED
        or op.scope is MemoryScope.SYS
        or not (op.shape and (place := whole_tile(op)))
    ):
        return None
    (tile,) = op.values
    return _plan(
        kernel, op.array, place, op.shape, *_before_conversion(tile) or (tile, tile.assigned_layout), adds=True
    )


def _before_conversion(tile: Value) -> tuple[Value, Layout] | None:
    """The tile that was converted to make this one, and its layout as the views since then show it."""
    if isinstance(tile.op, ConvertLayout):
        return tile.op.source, tile.op.source.assigned_layout
    if isinstance(tile.op, View) and (found := _before_conversion(tile.op.source)):
        layout = tile.op.result_layout(found[1])
        return (found[0], layout) if layout else None
    return None


def _plan(
    kernel: KernelIR, array: Value, place: list[TileAxis], shape: Shape, tile: Value, layout: Layout, *, adds: bool
) -> StorePlan | None:
    spec = array.spec
    # TMA writes whole 16 bytes, even past the end of a row.
    if not spec.whole_vectors:
        return None
    long_axes = {axis: each.axis for axis, each in enumerate(place) if each.axis is not None}
    if len(long_axes) != 2 or spec.unit_axis is None or spec.unit_axis not in long_axes:
        return None
    axes = (sum(long_axes) - spec.unit_axis, spec.unit_axis)
    if not has_tensor_map(kernel, array, axes):
        return None
    matrix = layout.permuted([long_axes[axis] for axis in axes])
    boxes = least_boxes(kernel, spec.dtype, matrix)
    index, extents = tuple(each.index for each in place), tuple(shape[long_axes[axis]] for axis in axes)
    return StorePlan(array, index, axes, extents, tile, boxes, adds) if boxes else None
