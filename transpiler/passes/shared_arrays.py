"""Refuses a shared or local array that is kept for longer than its memory is its own. Assumes no dead code.

Python would make a new shared array on each iteration, while a block has only one for each declaration. A local array
ends with the branch or the loop that declares it.

for ...:
    new = simt.shared(...)
    new[t] = old[t - 1]
    old = new                 =>    an error, since both names would stand for the same memory
"""

from __future__ import annotations

from kt._core.errors import TileValueError
from kt.transpiler.ir.control import Loop, Region, passed
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arrays import Derived
from kt.transpiler.simt.buffers import Allocate, Space
from kt.transpiler.simt.clusters import InBlock
from kt.transpiler.simt.launch_sized import AllocateAtLaunch
from kt.transpiler.simt.views import space_of


def refuse_outliving_arrays(kernel: KernelIR) -> None:
    for region in kernel.body.walk() if kernel.options.block else ():
        if not isinstance(region, Region):
            continue
        carried = region.carried if isinstance(region, Loop) else []
        if not any(map(space_of, (*carried, *region.results))):
            continue
        ops = list(region.walk())
        if origin := _first(_origins(ops, Space.SHARED), carried):
            raise TileValueError(
                "this shared array is the same memory on every iteration, so none can keep it for the next",
                origin.location,
                help="declare two before the loop, and swap them as in `old, new = new, old`",
                notes=[(region.location, "this loop hands it on")],
            )
        if origin := _first(_origins(ops, Space.LOCAL), [*carried, *region.results]):
            raise TileValueError(
                "this local array ends with the branch, the loop or the helper that declares it, but a view is kept",
                origin.location,
                help="declare it further out",
                notes=[(region.location, "the view is handed on here")],
            )


def _first(origins: dict[Value, Op], values: list[Value]) -> Op | None:
    return next((origins[value] for value in values if value in origins), None)


def _origins(ops: list[Op], space: Space) -> dict[Value, Op]:
    """The values that may stand for an array that one of `ops` declares in this space, or for a view of it."""
    origins: dict[Value, Op] = {
        op.result: op for op in ops if isinstance(op, Allocate | AllocateAtLaunch) and op.type.space is space
    }
    known = 0
    while known < (known := len(origins)):
        for op in ops:
            for destination, source in [(op.result, op.array)] if isinstance(op, InBlock | Derived) else passed(op):
                if source in origins:
                    origins.setdefault(destination, origins[source])
    return origins
