"""Adds the barriers that `analysis/races.py` finds missing.

store(x, t)              store(x, t)
u = load(x, "F")    =>   barrier
                         u = load(x, "F")
"""

from __future__ import annotations

from kt.transpiler.analysis.races import missing_barriers
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.exchange import Barrier


def insert_barriers(kernel: KernelIR) -> None:
    missing = missing_barriers(kernel)
    kernel.body.insert_before({op: [Barrier(reason).at(op)] for op, reason in missing.items()})
