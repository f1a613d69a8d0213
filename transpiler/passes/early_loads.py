"""Starts neighbouring loads together, so that a thread waits for memory once and not once for each.

a = load(x)                 a = load(x)
g = cast(a)         =>      b = load(y)
b = load(y)                 g = cast(a)

A batch of loads ends where their tiles would crowd the registers. Assumes that the threads have been chosen.
"""

from __future__ import annotations

from kt._core.target import REGISTER_FILE
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load

_MAX_REGISTERS = 96  # of one thread, for one batch


def start_loads_early(kernel: KernelIR) -> None:
    most_bytes = 4 * min(_MAX_REGISTERS * kernel.group.count, REGISTER_FILE // 2)
    for block in kernel.body.walk_blocks():
        ops: list[Op] = []
        since_load: list[Op] | None = None  # the expressions since the last load, if there was nothing else
        batch_bytes = 0
        for op in block.ops:
            if isinstance(op, Expression | RequireInside) and since_load is not None:
                since_load.append(op)
            elif isinstance(op, Load | Gather):
                size_bytes = op.result.tile.size * op.result.dtype.itemsize
                if since_load is None or batch_bytes + size_bytes > most_bytes:
                    ops += since_load or []
                    since_load, batch_bytes = [], 0
                batch_bytes += size_bytes
                needed = _needed_by(op, since_load)
                ops += [*needed, op]
                since_load = [each for each in since_load if each not in needed]
            else:
                ops += [*(since_load or []), op]
                since_load = None
        block.ops = ops + (since_load or [])


def _needed_by(load: Op, ops: list[Op]) -> list[Op]:
    """Those of `ops` that stay before the load: what it depends on, and scalars, which cost nothing."""
    wanted: set[Value] = set(load.operands())
    needed = []
    for op in reversed(ops):
        if (
            isinstance(op, RequireInside)
            or op.result in wanted
            or not (isinstance(op.result.type, TileType) and op.result.shape)
        ):
            wanted.update(op.operands())
            needed.append(op)
    return needed[::-1]
