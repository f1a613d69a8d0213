"""Starts some of a loop's MMAs earlier than they are written, where the schedule says so.

    s = wgmma(k, q)                      s = wgmma(k, q)
    p = f(s)                             t = wgmma(v, o)
    u = wgmma(p, o, u)          =>       p = f(s)
    t = wgmma(v, o)                      u = wgmma(p, o, u)
    d = g(p, t)                          d = g(p, t)

Each is waited for only where its result is used, so `f` now runs under `t`, and `g` under `u`.
"""

from __future__ import annotations

from kt.transpiler.ir.kernel import KernelIR


def reorder_mmas(kernel: KernelIR) -> None:
    for early in kernel.schedule.early_mmas:
        block = kernel.body.block_of(early.after)
        block.ops = early.applied_to(block.ops)
