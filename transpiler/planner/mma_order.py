"""Chooses the MMAs of a loop that start earlier than they are written, so that threads seldom wait. Assumes layouts.

The threads need the results of some MMAs in the same iteration. Others only add to what the loop carries, and can run
under any work. So each of the first kind moves up to just behind the one before it, or as near as its operands allow.
"""

from __future__ import annotations

from kt.transpiler.hw.mailbox import Send
from kt.transpiler.hw.mma import Wgmma, accumulator_registers
from kt.transpiler.hw.pipeline import ConsumerWait
from kt.transpiler.ir.control import Jump, Loop, escapes
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS
from kt.transpiler.schedule import EarlyMma


def plan_mma_order(kernel: KernelIR) -> None:
    if not kernel.has_async_mma or kernel.schedule.shares_memory:
        return
    for loop in kernel.body.walk():
        if isinstance(loop, Loop) and sum(isinstance(op, Wgmma) for op in loop.body.ops) > 1:
            kernel.schedule.early_mmas += _plan(kernel, loop)


def _plan(kernel: KernelIR, loop: Loop) -> list[EarlyMma]:
    ops, users, found = list(loop.body.ops), loop.body.users(), []
    mmas = [op for op in ops if isinstance(op, Wgmma)]
    needed = [op for op in mmas if not all(isinstance(user, Jump | Wgmma) for user in users[op.result])]
    carried = sum(accumulator_registers(v.dtype, v.shape, kernel.group.count) for v in loop.carried if v.is_distributed)
    room = MAX_ACCUMULATOR_REGISTERS - carried + _STATISTICS_REGISTERS
    for before, mma in zip(needed, needed[1:], strict=False):
        if mma.acc:
            continue
        passed = _passable(mma, ops[ops.index(before) + 1 : ops.index(mma)], ops)
        registers = sum(op.layout.registers for op in (before, mma))
        if registers > room or not passed:
            continue
        moved = [*(op for op in passed if op in (mma.a.op, mma.b.op)), mma]
        found.append(EarlyMma(moved, ops[ops.index(passed[0]) - 1]))
        ops = [op for op in ops if op not in moved]
        place = ops.index(found[-1].after) + 1
        ops[place:place] = moved
    return found


_STATISTICS_REGISTERS = 8


def _passable(mma: Wgmma, between: list[Op], ops: list[Op]) -> list[Op]:
    """The last of the operations before an MMA that it can pass. It takes the waits for its own stages along."""
    passed: list[Op] = []
    own = {mma.a.op, mma.b.op}
    for op in reversed(between):
        has_wait = any(isinstance(each, ConsumerWait) for each in passed if each in own)
        meets_producer = any(isinstance(each, ConsumerWait | Send) for each in op.walk())
        if escapes(op) or (op in own and not isinstance(op, ConsumerWait)):
            break
        if op not in own and meets_producer and has_wait:
            break
        passed.insert(0, op)
    while passed and passed[0] in own:
        del passed[0]
    return passed
