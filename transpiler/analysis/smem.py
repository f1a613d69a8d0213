"""Packs buffers into shared memory by their lifetimes. The planner asks what would fit, and a pass applies the answer.

    operand a   #####......            place 0:  a, then c
    operand b   ..######...     =>     place 1:  b
    operand c   ......#####

Sharing costs barriers, so buffers share only where the kernel would not fit otherwise.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import SCRATCH, Allocation, Place, Pool, Request


@dataclass(frozen=True)
class Need:
    """A buffer, and the positions in the kernel's text between which it is in use."""

    request: Request
    op: Op  # that asks for it
    start: int = 0
    end: int = 0


class Lifetimes:
    def __init__(self, kernel: KernelIR) -> None:
        self._kernel = kernel
        self.paths, self.users = enclosing(kernel.body), kernel.body.users()
        self.positions = {op: position for position, op in enumerate(kernel.body.walk())}
        self._ends = {outer: position for op, position in self.positions.items() for outer in (*self.paths[op], op)}

    def needs(self) -> list[Need]:
        """What the operations ask for now, given the pipelines' stages and the size of the scratch memory."""
        found: dict[Hashable, Need] = {}
        for op, start in self.positions.items():
            if request := op.shared_memory(self._kernel):
                end = self.last_use(op, self.users[op.result]) if request.pool is Pool.OPERAND else start
                known = found.get(request.buffer, Need(request, op, start, end))
                larger = known if known.request.size_bytes >= request.size_bytes else Need(request, op, known.start)
                found[request.buffer] = replace(larger, end=max(known.end, end))
        return list(found.values())

    def last_use(self, op: Op, users: Iterable[Op]) -> int:
        """Where `users` last need what `op` made. A loop that only uses it needs it to its end."""
        depth = len(self.paths[op])
        ends = (next((each for each in self.paths[user][depth:] if isinstance(each, Loop)), user) for user in users)
        return max((self._ends[each] for each in ends), default=self.positions[op])


def allocate(needs: Iterable[Need], *, shares: bool) -> Allocation:
    allocation, pools, busy_until = Allocation(), dict[Place, Pool | None](), dict[Place, int]()
    for need in sorted(needs, key=lambda need: need.start):
        request = need.request
        pool = request.pool if shares else None
        free = [
            p for p in pools if pool and pools[p] is pool and (pool is not Pool.OPERAND or busy_until[p] < need.start)
        ]
        place = min(free, key=lambda p: (max(0, request.size_bytes - p.size_bytes), p.size_bytes), default=Place())
        place.size_bytes, place.alignment = (
            max(place.size_bytes, request.size_bytes),
            max(place.alignment, request.alignment),
        )
        allocation.places[request.buffer], pools[place], busy_until[place] = place, pool, need.end

    end = 0  # the strictest alignments come first, which leaves no gaps
    for place in sorted(pools, key=lambda place: (-place.alignment, place is allocation.places.get(SCRATCH))):
        place.offset_bytes = end + -end % place.alignment
        end = place.offset_bytes + place.size_bytes + -place.size_bytes % place.alignment
    return allocation
