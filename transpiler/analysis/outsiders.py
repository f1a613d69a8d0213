"""Whether another kernel, or the host, may rightly write a kernel's arguments while it runs.

`ld.global.nc` and `__restrict__` promise that memory stays the same from the kernel's start to its end, so NVIDIA's
compilers move such loads across waits and fences, and the cache need not notice a write. A kernel that waits for an
outsider, or tells one to go ahead, cannot promise that of any array: which ones change hands is not written anywhere,
and one thread may wait on behalf of others whose loads stand earlier in the text.
"""

from __future__ import annotations

from kt.transpiler.extern.calls import ForeignCall
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.ops import atomics
from kt.transpiler.ops.atomics import Atomic
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope
from kt.transpiler.ops.grid import LaunchDependents
from kt.transpiler.simt.atomics import ThreadAtomic
from kt.transpiler.simt.barriers import Fence, Sync

_WITHIN_A_GRID = (MemoryScope.BLOCK, MemoryScope.CLUSTER)


def meets_outsiders(body: Block) -> bool:
    users = body.users()
    ordering = (op for op in body.walk() if op.orders_memory)
    return any(_reaches_outside(op, is_used=any(users[result] for result in op.results)) for op in ordering)


def _reaches_outside(op: Op, *, is_used: bool) -> bool:
    if isinstance(op, Atomic | ThreadAtomic):
        is_visible = op.scope not in _WITHIN_A_GRID and any(access.is_global for access in op.accesses())
        return is_visible and ((is_used and _can_wait(op)) or _can_signal(op))
    if isinstance(op, Sync | Fence):
        return op.scope not in _WITHIN_A_GRID
    if isinstance(op, ForeignCall):
        return op.declaration.may_order_memory
    return not isinstance(op, LaunchDependents)  # which orders no access of this kernel before one of the next


def _can_wait(op: Atomic | ThreadAtomic) -> bool:
    """A relaxed load orders nothing in PTX, but it is how a flag is polled."""
    return op.operation is atomics.LOAD or op.order in (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL)


def _can_signal(op: Atomic | ThreadAtomic) -> bool:
    """Tile atomics release by default, so one that sums floats, or a whole tile, is not taken for a flag."""
    accumulates = op.operation.commutes and (op.result.dtype.is_float or op.result.is_distributed)
    return op.order in (MemoryOrder.RELEASE, MemoryOrder.ACQ_REL) and not accumulates
