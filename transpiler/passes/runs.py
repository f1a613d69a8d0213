"""Tells each gather and scatter along which axis its indices run on, so that it can move whole vectors.

gather(x, (row, first + arange(1024)))    =>    runs of 1024 along axis 0
"""

from __future__ import annotations

from dataclasses import replace

from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Steps
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.layout.registers import bit_count
from kt.transpiler.ops.gather import Indexed


def find_runs(kernel: Kernel) -> None:
    known: dict[Value, Steps] = {}

    def steps_of(value: Value) -> Steps:
        return known.get(value) or Steps((None,) * sum(map(bit_count, value.shape)))

    for op in kernel.body.walk():
        if isinstance(op, Expression) and op.result.is_spread and (steps := op.steps(steps_of)):
            known[op.result] = steps
        elif isinstance(op, Indexed):
            op.find_runs(steps_of)
        # Indices that go round a loop, as in `offsets += TILE`, most likely run on as they did at the start.
        for destination, source in reversed(list(op.merges())) if isinstance(op, Loop) else op.merges():
            if source in known and destination not in known:
                known[destination] = replace(known[source], proven=False)
