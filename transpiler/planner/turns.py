"""Chooses the loops in which two warpgroups take turns at the tensor cores. Assumes waits."""

from __future__ import annotations

from kt._core.target import WARPGROUP
from kt.transpiler.analysis.effects import has_barrier
from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.ir.control import For, Loop, escapes
from kt.transpiler.ir.kernel import KernelIR


def plan_turns(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not (schedule.has_producer and kernel.has_async_mma and kernel.group.count == 2 * WARPGROUP):
        return
    for loop in kernel.body.walk():
        if isinstance(loop, For) and loop not in schedule.in_flight and _gains(loop):
            schedule.in_turns.append(loop)


def _gains(loop: For) -> bool:
    ops = loop.body.ops
    if any(map(escapes, ops[:-1])) or escapes(loop):
        return False
    if any(isinstance(op, Loop) for op in loop.body.walk()):
        return False
    if any(map(has_barrier, loop.body.walk())):  # at which one would wait for the other in its turn
        return False
    return sum(isinstance(op, Wgmma) for op in ops) > 1 and any(isinstance(op, WgmmaWait) and op.pending for op in ops)
