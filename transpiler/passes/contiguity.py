"""Tells each gather and scatter along which axis its indices run on, so that it can move whole vectors.

gather(x, (row, first + arange(1024)))    =>    runs of 1024 along axis 0
"""

from __future__ import annotations

from dataclasses import replace

from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Strides
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.registers import bit_count
from kt.transpiler.ops.gather import Indexed


def analyze_contiguity(kernel: KernelIR) -> None:
    known: dict[Value, Strides] = {}

    def strides_of(value: Value) -> Strides:
        return known.get(value) or Strides((None,) * sum(map(bit_count, value.shape)))

    for op in kernel.body.walk():
        if isinstance(op, Expression) and op.result.is_distributed and (strides := op.element_strides(strides_of)):
            known[op.result] = strides
        elif isinstance(op, Indexed):
            op.find_runs(strides_of)
        # Indices that go round a loop, as in `offsets += TILE`, most likely run on as they did at the start.
        for destination, source in reversed(list(op.merges())) if isinstance(op, Loop) else op.merges():
            if source in known and destination not in known:
                known[destination] = replace(known[source], proven=False)
