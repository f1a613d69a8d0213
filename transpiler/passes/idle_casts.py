"""Removes the casts that only told the type rules who chose a dtype.

j = cast(i, int32)
read(x, j)            =>    read(x, i)
"""

from __future__ import annotations

from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.casts import before_resizing
from kt.transpiler.ops.views import name_value


def drop_idle_casts(kernel: KernelIR) -> None:
    sources: dict[Value, Value] = {}
    for value in kernel.body.defined():
        if (source := before_resizing(value)) is not value:
            sources[value] = source
            if value.name:
                name_value(source, value.name)
    if sources:
        for block in kernel.body.walk_blocks():
            block.ops = [op for op in block.ops if sources.keys().isdisjoint(op.results)]
        kernel.body.replace_uses(sources)
