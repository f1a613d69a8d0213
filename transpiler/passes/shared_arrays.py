"""Refuses a shared array that is kept for the next iteration of the loop that declares it. Assumes no dead code.

Python would make a new array on each iteration, while a block has only one for each declaration.

for ...:
    new = simt.shared(...)
    new[t] = old[t - 1]
    old = new                 =>    an error, since both names would stand for the same memory
"""

from __future__ import annotations

from kt._core.errors import TileValueError
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.simt.buffers import Allocate
from kt.transpiler.simt.clusters import InBlock


def refuse_carried_shared_arrays(kernel: KernelIR) -> None:
    for loop in kernel.body.walk() if kernel.options.block else ():
        if isinstance(loop, Loop):
            origins = _origins(list(loop.body.walk()))
            if origin := next((origins[value] for value in loop.carried if value in origins), None):
                raise TileValueError(
                    "this shared array is the same memory on every iteration, so none can keep it for the next",
                    origin.location,
                    help="declare two before the loop, and swap them as in `old, new = new, old`",
                    notes=[(loop.location, "this loop hands it on")],
                )


def _origins(ops: list[Op]) -> dict[Value, Op]:
    """The values that may stand for a shared array that one of `ops` declares."""
    origins: dict[Value, Op] = {op.result: op for op in ops if isinstance(op, Allocate) and op.is_shared}
    known = 0
    while known < (known := len(origins)):
        for op in ops:
            for destination, source in [(op.result, op.array)] if isinstance(op, InBlock) else op.merges():
                if source in origins:
                    origins.setdefault(destination, origins[source])
    return origins
