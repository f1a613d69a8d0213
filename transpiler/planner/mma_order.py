"""Chooses the MMAs of a loop that start earlier than they are written, so that threads seldom wait. Assumes layouts.

The threads need the results of some MMAs in the same iteration. Others only add to what the loop carries, and can run
under any work. So each of the first kind moves up to just behind the one before it, or as near as its operands and the
registers allow. The first of all moves up to its stages.
"""

from __future__ import annotations

import itertools

from kt.transpiler.hw.mma import MmaInstruction, Wgmma, accumulator_registers
from kt.transpiler.hw.pipeline import ConsumerWait, Copy
from kt.transpiler.ir.control import Jump, Loop
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS
from kt.transpiler.pipelining.insert_waits import runs_under_mmas
from kt.transpiler.schedule import EarlyMma

_STATISTICS_REGISTERS = 8  # of rows, which a loop may carry beside its accumulators


def plan_mma_order(kernel: KernelIR) -> None:
    if not kernel.has_async_mma or kernel.schedule.shares_memory:
        return
    for loop in kernel.body.walk():
        if isinstance(loop, Loop) and any(isinstance(op, Wgmma) for op in loop.body.ops):
            kernel.schedule.early_mmas += _plan(kernel, loop)


def _plan(kernel: KernelIR, loop: Loop) -> list[EarlyMma]:
    ops, users, found = list(loop.body.ops), loop.body.users(), []
    mmas = [op for op in ops if isinstance(op, Wgmma)]
    needed = [op for op in mmas if not all(isinstance(user, Jump | Wgmma) for user in users[op.result])]
    carried = sum(accumulator_registers(v.dtype, v.shape, kernel.group.count) for v in loop.carried if v.is_distributed)
    room = MAX_ACCUMULATOR_REGISTERS + _STATISTICS_REGISTERS - carried
    for before, mma in itertools.pairwise([None, *needed]):
        if mma is None or mma.acc or (before and before.layout.registers + mma.layout.registers > room):
            continue
        earlier = ops[: ops.index(mma)]
        bounds = [
            op for op in earlier if (op is before if before else isinstance(op, ConsumerWait | Copy | MmaInstruction))
        ]
        if bounds and (passed := _passable(mma, earlier[earlier.index(bounds[-1]) + 1 :])):
            early = EarlyMma([*(op for op in passed if op in (mma.a.op, mma.b.op)), mma], ops[ops.index(passed[0]) - 1])
            found.append(early)
            ops = early.applied_to(ops)
    return found


def _passable(mma: Wgmma, between: list[Op]) -> list[Op]:
    """The last of the operations before an MMA that can run under it. It takes the waits for its own stages along."""
    passed: list[Op] = []
    own = {mma.a.op, mma.b.op}
    for op in reversed(between):
        if op in own:
            can_pass = isinstance(op, ConsumerWait)
        else:  # the producer meets the consumers in the order in which they are written
            is_overtaken = isinstance(op, ConsumerWait) and not own.isdisjoint(passed)
            can_pass = runs_under_mmas(op) and not is_overtaken
        if not can_pass:
            break
        passed.insert(0, op)
    return list(itertools.dropwhile(own.__contains__, passed))
