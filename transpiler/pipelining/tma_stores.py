"""Stores an MMA's fragments by TMA, or adds them to their array, where the schedule says so.

    rows = convert_layout(acc)
    store(c, rows)                  =>     tma_store(c, acc)

The warps then go on to their next tile while the copy engine writes this one.
"""

from __future__ import annotations

from kt._core.dtypes import int32
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.hw.tma import argument_of, describe_array, usable_in
from kt.transpiler.hw.tma_store import TmaStore, TmaStoreWait
from kt.transpiler.ir.builder import builder, building
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.tma_corners import corner_of_tile
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.exchange import Barrier
from kt.transpiler.passes.dead_code import remove_dead_code


def store_by_tma(kernel: KernelIR) -> None:
    if not (plans := kernel.schedule.tma_stores):
        return
    effects, buffer = EffectAnalysis(kernel), kernel.schedule.store_buffer
    assert buffer
    repeats = {op for op, plan in plans.items() if not plan.adds and effects.may_rewrite(op)}
    for op, plan in plans.items():
        with building(kernel, op) as ops:
            index = tuple(each if isinstance(each, Value) else constant(each, int32) for each in plan.index)
            corner, boxes = corner_of_tile(plan.array, index, plan.shape, plan.axes), plan.boxes
            array, counting = corner.array, corner.counting
            options = {"stores": True, "adds": plan.adds}
            map, index = describe_array(
                kernel, array, corner.index, plan.axes, boxes.rows, boxes.type, counting, **options
            )
            place = argument_of(array), usable_in(kernel.body, map), index
            if op in repeats and plan.may_straddle:
                builder().add(TmaStoreWait(until_written=True, reason="an earlier store may be to the same place"))
                builder().add(Barrier("that may have been another warp's"))
            may_repeat = op in repeats and not plan.may_straddle
            store = TmaStore(*place, plan.tile, boxes, buffer, plan.shape, plan.adds, may_repeat, counting, corner.item)
            builder().add(store)
        kernel.body.replace(op, ops)
    remove_dead_code(kernel)
