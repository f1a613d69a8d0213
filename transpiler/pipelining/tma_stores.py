"""Stores an MMA's fragments by TMA, where the schedule says so.

    rows = convert_layout(acc)
    store(c, rows)                  =>     tma_store(c, acc)

The warps then go on to their next tile while the copy engine writes this one.
"""

from __future__ import annotations

from kt.transpiler.hw.tma import describe_array
from kt.transpiler.hw.tma_store import TmaStore
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.passes.dead_code import remove_dead_code


def store_by_tma(kernel: KernelIR) -> None:
    for op, plan in kernel.schedule.tma_stores.items():
        map, index = describe_array(kernel, op.array, op.index, plan.axes, plan.box_rows, plan.buffer.box)
        argument, shape = kernel.parameters[op.array].argument, tuple(op.tile.shape[axis] for axis in plan.axes)
        store = TmaStore(argument, map, index, plan.tile, plan.layout, plan.buffer, shape, plan.is_transposed)
        kernel.body.replace(op, [store.at(op)])
    if kernel.schedule.tma_stores:
        remove_dead_code(kernel)
