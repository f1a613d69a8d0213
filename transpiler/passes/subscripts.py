"""Drops the handling of negative subscripts where there can be none.

if i > 0:                               if i > 0:
    read(x, from_end(i - 1))      =>        read(x, i - 1)
"""

from __future__ import annotations

from kt.transpiler.analysis.guards import GuardedBounds
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.simt.elements import ElementAccess


def simplify_subscripts(kernel: Kernel) -> None:
    if accesses := [op for op in kernel.body.walk() if isinstance(op, ElementAccess)]:
        bounds = GuardedBounds(kernel.body)
        for op in accesses:
            op.from_end = tuple(axis for axis in op.from_end if bounds.at(op, op.indices[axis]).low < 0)
