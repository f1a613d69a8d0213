"""Lets two warpgroups take turns at the MMA that follows a softmax, where the schedule says so.

    s = wgmma(q, k)                      s = wgmma(q, k)
    p = softmax(s)                       v = consumer_wait
    v = consumer_wait             =>     p = softmax(s)
    acc = wgmma(p, v, acc)               take_turn;  acc = wgmma(p, v, acc)
    wgmma_wait                           wgmma_wait;  pass_turn

The wait for the stage moves up because it is a loop, across which ptxas would neither mix the packing of `p` with the
exponentials nor move the start of the turn. The MMA starts all its steps at once, since each would need a fence.
"""

from __future__ import annotations

from kt.transpiler.hw.turns import DeclareTurns, PassTurn, TakeTurn, Turns
from kt.transpiler.ir.control import WarpSpecialize
from kt.transpiler.ir.core import Statement
from kt.transpiler.ir.kernel import KernelIR


def take_turns(kernel: KernelIR) -> None:
    planned, turns = kernel.schedule.turns, Turns()
    for loop, turn in planned.items():
        turn.mma.by_steps = False
        loop.body.ops = turn.early_wait.applied_to(loop.body.ops)
        loop.body.replace(turn.mma, [TakeTurn(turns).at(turn.mma), turn.mma])
        loop.body.replace(turn.wait, [turn.wait, PassTurn(turns).at(turn.mma)])
    for role in (role for op in kernel.body.ops if isinstance(op, WarpSpecialize) for role in op.roles):
        if users := [op for op in role.ops if not planned.keys().isdisjoint(op.walk())]:
            declaration = DeclareTurns(turns).at(users[0])
            declaration.statement = Statement(users[0].location)
            role.replace(users[0], [declaration, users[0]])
