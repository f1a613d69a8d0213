"""Which operations can run after their thread has written to global memory."""

from __future__ import annotations

from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Block, Op


def find_after_writes(body: Block) -> set[Op]:
    """Those that stand after a write, or in a loop with one."""
    ops = list(body.walk())
    for place, op in enumerate(ops):
        accesses = (access for each in (op.walk() if isinstance(op, Loop) else [op]) for access in each.accesses())
        if any(access.writes and access.is_global for access in accesses):
            return set(ops[place:])
    return set()
