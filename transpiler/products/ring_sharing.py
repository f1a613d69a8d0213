"""Lets loops that run one after another use the same TMA ring, so that each gets all of its stages.

    for j in range(m): k = acquire(keys)              for j in range(m): k = acquire(keys)
    for j in range(m, n): k = acquire(keys2)    =>    for j in range(m, n): k = acquire(keys)

A ring is a queue, and both roles go through the kernel in order. So two rings can be one if their stages are alike and
neither holds a stage while the other is in use. Assumes that every release has been placed.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile

from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.products.rings import Engine, Ring, RingOp, rings_of


def share_rings(kernel: Kernel) -> None:
    uses = _Uses(kernel)
    kept: list[Ring] = []
    for ring in rings_of(kernel, Engine.TMA):
        earlier = next((each for each in kept if _are_alike(each, ring) and uses.take_turns(each, ring)), None)
        if earlier:
            uses.move(ring, earlier)
        else:
            kept.append(ring)


def _are_alike(*rings: Ring) -> bool:
    return len({(ring.held, *((slot.type, slot.matrix) for slot in ring.slots)) for ring in rings}) == 1


class _Uses:
    """Where in a kernel each ring is used."""

    def __init__(self, kernel: Kernel) -> None:
        self._paths = enclosing(kernel.body)
        self._places = {op: place for place, op in enumerate(kernel.body.walk())}
        self._ops: dict[Ring, list[RingOp]] = defaultdict(list)
        for op in self._places:
            if isinstance(op, RingOp):
                self._ops[op.ring].append(op)

    def take_turns(self, earlier: Ring, later: Ring) -> bool:
        """Whether every statement that uses one ring comes before every statement that uses the other."""
        if (loop := self._deepest_loop(earlier)) and loop is self._deepest_loop(later):
            return False  # each trip would wait for its second load
        before, after = ([(*self._paths[op], op) for op in self._ops[ring]] for ring in (earlier, later))
        shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*before, *after, strict=False))))
        return max(self._places[path[shared]] for path in before) < min(self._places[path[shared]] for path in after)

    def move(self, source: Ring, destination: Ring) -> None:
        for op in self._ops.pop(source):
            op.ring = destination
            self._ops[destination].append(op)

    def _deepest_loop(self, ring: Ring) -> Loop | None:
        nests = ([each for each in self._paths[op] if isinstance(each, Loop)] for op in self._ops[ring])
        return next(reversed(max(nests, key=len)), None)
