"""The least and the greatest value that each integer can take."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from kt.transpiler.analysis.counters import Drifts, max_iterations, repeated
from kt.transpiler.ir.control import Call, For, Loop, Region, jumps_to
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.types import TileType


class Bounds:
    """The bounds hold on every path, and for the padding of a tile too."""

    def __init__(self, body: Block) -> None:
        self._known: dict[Value, Interval] = {}
        self._exact: set[Op] = set()
        self._drifts = Drifts()
        self._visit(body)

    def __call__(self, value: Value) -> Interval:
        return self._known.get(value) or value.bounds or Interval.of(value.dtype)

    def may_overflow(self, op: Op) -> bool:
        return op not in self._exact

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            self._visit_op(op)

    def _visit_op(self, op: Op) -> None:
        if isinstance(op, Region):
            self._visit_region(op)
        elif len(op.results) == 1 and is_integer(op.result):
            exact = op.interval(self)
            if exact is not None and exact.fits(op.result.dtype):
                self._known[op.result] = exact
                self._exact.add(op)
            else:  # on an earlier visit, it may have been
                self._known.pop(op.result, None)
                self._exact.discard(op)

    def _count(self, op: For) -> Interval:
        start, stop, step = map(self, (op.start, op.stop, op.step))
        low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
        return Interval(low, max(start.high if step.low < 0 else low, stop.high - 1))

    def _bound_carried(self, op: For, assumed: Mapping[Value, Interval]) -> None:
        """A value that each iteration moves by a bounded step stays within so many steps of its start."""
        for carried, initial, result in zip(op.carried, op.initial, op.results, strict=True):
            if drift := self._drifts(op).get(carried):
                whole, times = Interval.of(carried.dtype), max_iterations(op, self)
                for value, done in ((carried, -1), (result, 0)):
                    reach = (
                        whole if times is None else self(initial).corners(repeated(drift, times + done), operator.add)
                    )
                    self._known[value] = assumed.get(value, whole) & (reach if reach.fits(value.dtype) else whole)

    def _visit_region(self, op: Region) -> None:
        self._visit_assuming(op, {})

    def _visit_assuming(self, op: Region, assumed: Mapping[Value, Interval]) -> None:
        """`assumed` has bounds for the values that a loop carries."""
        self._known.update(assumed)
        if isinstance(op, For):
            self._known[op.counter] = self._count(op)
            self._bound_carried(op, assumed)
        if isinstance(op, Call):
            self._known.update((to, self(argument)) for to, argument in op.passed() if is_integer(argument))
        for block in op.blocks():
            self._visit(block)
        if not isinstance(op, Loop) and op.results:
            for result, *sources in zip(op.results, *(jump.values for jump in jumps_to(op)), strict=True):
                if is_integer(result):
                    self._known[result] = functools.reduce(operator.or_, map(self, sources))


def is_integer(value: Value) -> bool:
    return isinstance(value.type, TileType) and value.dtype.is_integer
