"""Starts a long MMA step by step, between the parts of the scaling that follows it. Assumes waits.

    s = wgmma(q, k)                      s = wgmma(q, k), only its first step
    acc = acc * decay             =>     acc = acc * decay;  pace(s, acc)
    acc = wgmma(p, v, acc)               acc = wgmma(p, v, acc)

A warp that starts all the steps at once is held until most of them have run. And a long run of multiplications then
takes issue slots that the tensor cores need.
"""

from __future__ import annotations

import itertools

from kt._core.dtypes import float32
from kt.transpiler.hw.mma import LaterSteps, Pace, Wgmma
from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Expression, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import Elementwise

_FEWEST_STEPS = 8


def pace_mmas(kernel: KernelIR) -> None:
    for loop in [op for op in kernel.body.walk() if isinstance(op, Loop)] if kernel.has_async_mma else ():
        ops = loop.body.ops
        for first, second in itertools.pairwise([op for op in ops if isinstance(op, Wgmma)]):
            scaling = second.acc.op if second.acc else None
            if isinstance(scaling, Elementwise) and _can_pace(first, scaling, loop):
                first.later_steps = LaterSteps(first.steps - 1)
                ops.insert(ops.index(scaling) + 1, Pace(first.later_steps, scaling.result).at(scaling))


def _can_pace(mma: Wgmma, scaling: Elementwise, loop: Loop) -> bool:
    if mma.acc or mma.overwrites or mma.rows or any(mma.origin) or not isinstance(mma.a.type, SharedType):
        return False
    ops = loop.body.ops
    following = itertools.takewhile(_only_computes, ops[ops.index(mma) + 1 :])
    if scaling not in following or scaling.dtype is not float32 or set(scaling.inputs).isdisjoint(loop.carried):
        return False
    return _FEWEST_STEPS <= mma.steps <= scaling.result.assigned_layout.registers


def _only_computes(op: Op) -> bool:
    return isinstance(op, Expression) and not op.effects()
