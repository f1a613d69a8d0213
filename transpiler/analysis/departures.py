"""Where threads depart for good from those that go on to a barrier, and how uniform the rest are among themselves.

if i >= n:          a departure: its threads come to no barrier any more
    return
while s < 64:       the others all agree on `s`, so none of them misses this barrier
    sync()
    s *= 2
if i % 2:           no departure, since both sides come to a barrier: the threads diverge
    sync()
sync()
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kt.transpiler.analysis.effects import depends_on_block
from kt.transpiler.analysis.flow import Flow
from kt.transpiler.analysis.uniformity import Uniformity, steering_of
from kt.transpiler.ir.control import Region
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.simt.clusters import ClusterRank


class Departure(NamedTuple):
    branch: Region  # an `If` or a `For`
    leaving: Op  # the first operation on each side
    staying: Op


class Remaining(Uniformity):
    """Uniformity among the threads of a block that may yet come to one of `barriers`."""

    def __init__(self, body: Block, flow: Flow, barriers: Iterable[Op]) -> None:
        bound = flow.leading_to(barriers)
        self._forks: dict[Region, Departure] = {}
        for op, sides in flow.successors.items():
            if isinstance(op, Region) and len(sides) == 2 and (sides[0] in bound) != (sides[1] in bound):
                self._forks[op] = Departure(op, *sorted(sides, key=bound.__contains__))
        super().__init__(body)

    def departures(self) -> Iterator[Departure]:
        """The forks at which some threads may leave while others stay."""
        return (fork for op, fork in self._forks.items() if op in self.divergent or self._source(*steering_of(op)))

    def _steering(self, op: Region) -> list[Value]:
        return [] if op in self._forks else super()._steering(op)

    def _entered(self, op: Region) -> list[Block]:
        return [block for block in op.blocks() if op not in self._forks or block.ops[0] is not self._forks[op].leaving]


class RemainingInGrid(Remaining):
    """The same among the threads of the whole grid, to which a tile or a block's shared memory is not the same."""

    def _cause(self, op: Op) -> Op | None:
        is_position = isinstance(op, BlockIndex | ClusterRank)
        return op if is_position or op.may_read_grid or op.collects or depends_on_block(op) else super()._cause(op)

    def _mark(self, value: Value, source: Op | None) -> None:
        if source:
            self.varying.setdefault(value, source)
