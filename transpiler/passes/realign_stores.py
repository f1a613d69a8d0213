"""Sends an MMA's fragments through shared memory to an array whose rows are not aligned, where the schedule says so.

    store(c, acc)     =>     realigned_store(c, acc)

A plain store would move one element at a time, to eight rows with each instruction.
"""

from __future__ import annotations

from kt.transpiler.hw.realigned_store import RealignedStore
from kt.transpiler.ir.kernel import KernelIR


def realign_stores(kernel: KernelIR) -> None:
    for op, row_axis in kernel.schedule.realigned_stores.items():
        kernel.body.replace(op, [RealignedStore(op.array, op.index, op.tile, row_axis).at(op)])
