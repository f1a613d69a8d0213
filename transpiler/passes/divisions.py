"""Gives the divisions of integers that cannot be negative one form, which is the one that other passes know.

truncated_quotient(bid(0), 8)    =>    bid(0) // 8
"""

from __future__ import annotations

from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.truncating import FLOORING


def floor_divisions(kernel: KernelIR) -> None:
    if divisions := [op for op in kernel.body.walk() if isinstance(op, Elementwise) and op.function in FLOORING]:
        bounds = Bounds(kernel.body)
        for op in divisions:
            if all(bounds(value).low >= 0 for value in op.inputs):
                op.function = FLOORING[op.function]
