"""Lets one of two warpgroups end a loop of MMAs before the other, where the schedule says so.

    for k in range(n):               for k in range(n):
        wgmma(...)           =>          give_way(k)
    epilogue                             wgmma(...)
                                     end_turn; epilogue

Left alone they end together, and the tensor cores are idle for the whole epilogue.
"""

from __future__ import annotations

from kt.transpiler.hw.stagger import DeclareStagger, EndTurn, GiveWay
from kt.transpiler.ir.core import Statement
from kt.transpiler.ir.kernel import KernelIR


def stagger_warpgroups(kernel: KernelIR) -> None:
    for loop, stagger in kernel.schedule.staggered.items():
        declaration = DeclareStagger(stagger, loop.start, loop.stop)
        give_way, end_turn = GiveWay(stagger, loop.counter), EndTurn(stagger)
        for op in (declaration, give_way, end_turn):
            op.at(loop).statement = Statement(loop.location)
        loop.body.ops.insert(0, give_way)
        kernel.body.replace(loop, [declaration, loop, end_turn])
