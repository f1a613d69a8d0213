"""Chooses the stores that go by TMA: those of an MMA's fragments that would change layout. Assumes layouts."""

from __future__ import annotations

import math

from kt._core.dtypes import DType
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.hw.smem import SWIZZLES, SharedType
from kt.transpiler.hw.tma_store import StoreBuffer
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Request
from kt.transpiler.layout.fragments import (
    FRAGMENT_COLUMNS,
    FRAGMENT_ROWS,
    accumulator_layout,
    warp_columns,
    warps_along,
)
from kt.transpiler.layout.registers import Layout, next_power_of_2, thread_bits
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.memory import Store
from kt.transpiler.ops.views import View
from kt.transpiler.planner.memory import could_fit
from kt.transpiler.schedule import StorePlan


def plan_stores(kernel: KernelIR) -> None:
    if not (kernel.has_warpgroups and kernel.signature.disjoint):
        return
    schedule, needs = kernel.schedule, Lifetimes(kernel).needs()
    if not kernel.has_async_mma:  # a second stage gains more, and the GPUs without `wgmma` may have little memory
        fed = {stage.pipeline: stage.loads[0].load.op for stage in schedule.stages if stage.loads[0].load.loop}
        needs += [Need(Request(op, pipeline.stage_bytes), op) for pipeline, op in fed.items()]
    for ops in EffectAnalysis(kernel).accessors().values():
        # Nothing would order another kind of access to the array, or another warp's store to the same place.
        plans = {op: plan for op in ops if isinstance(op, Store) and (plan := _plan(kernel, op))}
        if len(plans) != len(ops) or len({(plan.layout, plan.axes) for plan in plans.values()}) != 1:
            continue
        buffers = dict.fromkeys(plan.buffer for plan in (schedule.tma_stores | plans).values())
        if could_fit(kernel, needs, [each.request(kernel) for each in buffers], shares=schedule.shares_memory):
            schedule.tma_stores |= plans
        else:
            schedule.declined["TMA store", ops[0].location] = "shared memory has no room for its buffer"


def _before_conversion(tile: Value) -> tuple[Value, Layout] | None:
    """The tile that was converted to make this one, and its layout as the views since then show it."""
    if isinstance(tile.op, ConvertLayout):
        return tile.op.source, tile.op.source.assigned_layout
    if isinstance(tile.op, View) and (found := _before_conversion(tile.op.source)):
        layout = tile.op.result_layout(found[1])
        return (found[0], layout) if layout else None
    return None


def _plan(kernel: KernelIR, op: Store) -> StorePlan | None:
    if type(op) is not Store or not (found := _before_conversion(op.tile)):
        return None
    (tile, layout), spec = found, op.array.spec
    # TMA writes whole 16 bytes, even past the end of a row.
    if not (op.allow_tma and op.array in kernel.parameters and spec.tensor_map and spec.whole_vectors):
        return None
    long_axes = [axis for axis, extent in enumerate(layout.shape) if extent > 1]
    if len(long_axes) != 2 or spec.unit_axis is None or spec.unit_axis not in long_axes:
        return None
    axes = (sum(long_axes) - spec.unit_axis, spec.unit_axis)
    matrix = Layout(tuple(layout.shape[axis] for axis in axes), tuple(layout.axes[axis] for axis in axes), layout.kind)
    if _is_accumulator(kernel, matrix):
        box = _box(spec.dtype, matrix)
        return StorePlan(tile, matrix, axes, StoreBuffer(box), FRAGMENT_ROWS) if box else None
    if _is_accumulator(kernel, turned := matrix.permuted((1, 0))) and (
        found_box := _transposed_box(spec.dtype, turned)
    ):
        return StorePlan(tile, turned, axes, StoreBuffer(found_box[0]), found_box[1], is_transposed=True)
    return None


def _is_accumulator(kernel: KernelIR, matrix: Layout) -> bool:
    is_fragment = matrix.kind == "Fragment" and matrix.axes[0][:3] == thread_bits(2, 3, 4)
    if not is_fragment or matrix.shape[0] % FRAGMENT_ROWS:
        return False
    return matrix == accumulator_layout(matrix.shape, kernel.group.count, warps_along(matrix, 0))


def _box(dtype: DType, fragments: Layout) -> SharedType | None:
    columns = math.gcd(fragments.shape[1], warp_columns(fragments), SWIZZLES[0] // dtype.itemsize)
    if columns * dtype.itemsize < SWIZZLES[-1] or dtype.itemsize > 4:
        return None
    return SharedType.covering(dtype, FRAGMENT_ROWS, columns, columns)


def _transposed_box(dtype: DType, fragments: Layout) -> tuple[SharedType, int] | None:
    """A box with a row for each of some columns of the fragments, and how many of those rows lie in the tile."""
    extent, room = fragments.shape[1], min(warp_columns(fragments), SWIZZLES[0] // dtype.itemsize)
    rows = extent if extent <= room else math.gcd(extent, room)
    if dtype.itemsize not in (2, 4) or (rows < FRAGMENT_COLUMNS and rows != extent):
        return None
    return SharedType.covering(dtype, next_power_of_2(rows), FRAGMENT_ROWS, FRAGMENT_ROWS), rows
