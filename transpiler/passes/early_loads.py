"""Starts neighbouring loads together, so that a thread waits for memory once and not once for each.

a = load(x)                 a = load(x)
g = cast(a)         =>      b = load(y)
b = load(y)                 g = cast(a)
"""

from __future__ import annotations

from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load


def start_loads_early(kernel: Kernel) -> None:
    for block in kernel.body.walk_blocks():
        ops: list[Op] = []
        since_load: list[Op] | None = None  # the expressions since the last load, if there was nothing else
        for op in block.ops:
            if isinstance(op, Expression) and since_load is not None:
                since_load.append(op)
            elif isinstance(op, Load | Gather):
                needed = _needed_by(op, since_load or [])
                ops += [*needed, op]
                since_load = [each for each in since_load or [] if each not in needed]
            else:
                ops += [*(since_load or []), op]
                since_load = None
        block.ops = ops + (since_load or [])


def _needed_by(load: Op, ops: list[Op]) -> list[Op]:
    """Those of `ops` that stay before the load: what it depends on, and scalars, which cost nothing."""
    wanted: set[Value] = set(load.operands())
    needed = []
    for op in reversed(ops):
        if op.result in wanted or not (isinstance(op.result.type, TileType) and op.result.shape):
            wanted.update(op.operands())
            needed.append(op)
    return needed[::-1]
