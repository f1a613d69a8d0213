"""Lets two warpgroups take turns at the tensor cores in a loop, where the schedule says so. Assumes waits.

    for ...:                                 for ...:
        s = wgmma(q, k)                          take_turn; s = wgmma(q, k)
        o = wgmma(p, v, o)          =>           o = wgmma(p, v, o); pass_turn
        wgmma_wait; p = f(s)                     wgmma_wait; p = f(s)

Two warpgroups that start their MMAs together also finish together, and the tensor cores then idle through the vector
work of both. In turns, each one's vector work runs under the other's MMAs.
"""

from __future__ import annotations

import itertools

from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.hw.turns import Step, Turn
from kt.transpiler.ir.kernel import KernelIR


def take_turns(kernel: KernelIR) -> None:
    for loop in kernel.schedule.in_turns:
        for _, stretch in itertools.groupby(list(loop.body.ops), lambda op: isinstance(op, WgmmaWait)):
            if mmas := [op for op in stretch if isinstance(op, Wgmma)]:
                loop.body.replace(mmas[0], [Turn(Step.TAKE).at(mmas[0]), mmas[0]])
                loop.body.replace(mmas[-1], [mmas[-1], Turn(Step.PASS).at(mmas[-1])])
        kernel.body.replace(loop, [Turn(Step.BEGIN).at(loop), loop, Turn(Step.END).at(loop)])
