"""Bounds that follow branches and loops: under `if i > 0`, `i - 1` is not negative.

Subscripts need them, because one that may be negative or out of range costs a comparison at run time.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from kt.transpiler.analysis.bounds import Bounds, is_integer
from kt.transpiler.ir.control import For, If, Jump, Loop, Region, To, ending, jumps_to
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops import logic
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise

Facts = dict[Value, Interval]
Comparison = tuple[Value, Value, int | None]  # left + gap <= right; with no gap, left != right
_MAX_COMPARISONS = 32  # so that a long unrolled kernel stays quick to compile
_DEEPEST_LOOPS = 3  # each is visited several times for each visit of the one round it

# Each comparison as (whether its operands swap, the least that the right exceeds the left by).
_ORDERS = {
    logic.LESS: (False, 1),
    logic.LESS_EQUAL: (False, 0),
    logic.GREATER: (True, 1),
    logic.GREATER_EQUAL: (True, 0),
}


class GuardedBounds(Bounds):
    """A value's own bounds hold wherever it is defined. `at` gives the tighter ones that hold at one operation."""

    def __init__(self, body: Block) -> None:
        self._facts: Facts = {}
        self._facts_at: dict[Op, Facts] = {}
        self._comparisons: tuple[Comparison, ...] = ()
        self._comparisons_at: dict[Op, tuple[Comparison, ...]] = {}
        self._counting: dict[Block, tuple[Comparison, ...]] = {}  # what a loop's range says of its counter
        self._depth = 0
        super().__init__(body)

    def __call__(self, value: Value) -> Interval:
        return self._facts.get(value) or super().__call__(value)

    def at(self, op: Op, value: Value) -> Interval:
        return self._facts_at[op].get(value) or self._known.get(value) or Interval.of(value.dtype)

    def comparisons_at(self, op: Op) -> list[tuple[Value, Value, int]]:
        """The latest orders that the branches and loops that lead to an operation have found."""
        orders = [(left, right, gap) for left, right, gap in self._comparisons_at[op] if gap is not None]
        return orders[-_MAX_COMPARISONS:]

    def differences_at(self, op: Op) -> list[tuple[Value, Value]]:
        return [(left, right) for left, right, gap in self._comparisons_at[op] if gap is None]

    def _visit(self, block: Block) -> None:
        outer = self._facts, self._comparisons
        self._comparisons += self._counting.get(block, ())
        super()._visit(block)
        self._facts, self._comparisons = outer

    def _visit_op(self, op: Op) -> None:
        self._facts_at[op], self._comparisons_at[op] = self._facts, self._comparisons
        super()._visit_op(op)

    def _visit_region(self, op: Region) -> None:
        if isinstance(op, If):
            self._visit_if(op)
        elif isinstance(op, Loop) and self._depth < _DEEPEST_LOOPS and any(map(is_integer, op.carried)):
            self._depth += 1
            self._visit_loop(op)
            self._depth -= 1
        else:
            super()._visit_region(op)

    def _count(self, op: For) -> Interval:
        bounds, start, step = super()._count(op), self(op.start), self(op.step)
        upward, downward = (
            ((op.start, op.counter, 0), (op.counter, op.stop, 1)),
            ((op.counter, op.start, 0), (op.stop, op.counter, 1)),
        )
        self._counting[op.body] = upward if step.low > 0 else downward if step.high < 0 else ()
        if start.low == start.high and step.low == step.high > 0:  # it stops at a whole number of steps
            return Interval(bounds.low, bounds.high - (bounds.high - start.low) % step.low)
        return bounds

    def _visit_if(self, op: If) -> None:
        outer = self._facts, self._comparisons
        for block, holds in ((op.then, True), (op.otherwise, False)):
            self._assume(op.condition, holds)
            self._visit(block)
            self._facts, self._comparisons = outer
        jumps = jumps_to(op)
        self._join(op.results, jumps)
        if len(jumps) == 1:  # the other side has left
            self._assume(op.condition, jumps[0] in op.then.walk())

    def _visit_loop(self, op: Loop) -> None:
        """Widen the carried values until the body keeps them within bounds, then take what the body makes of those."""
        first = {to: self(value) for to, value in zip(op.carried, op.initial, strict=True) if is_integer(value)}
        again = [jump for jump in jumps_to(op) if jump.to is To.NEXT]

        def after_a_iteration(assumed: Facts) -> Facts:
            self._visit_assuming(op, assumed)
            found = dict(first)
            for jump in again:
                found |= {to: found[to] | self.at(jump, value) for to, value in jump.merges() if to in found}
            return found

        assumed = first
        while True:
            found = after_a_iteration(assumed)
            widened = {value: _widened(assumed[value], found[value], value) for value in first}
            if widened == assumed:
                break
            assumed = widened
        if found != assumed:
            after_a_iteration(found)
        if not isinstance(op, For):
            self._join(op.results, [jump for jump in jumps_to(op) if jump.to is To.END])

    def _join(self, results: list[Value], jumps: list[Jump]) -> None:
        for place, result in enumerate(results):
            if is_integer(result):
                self._known[result] = functools.reduce(operator.or_, (self.at(j, j.values[place]) for j in jumps))

    def _assume(self, condition: Value, holds: bool) -> None:
        for left, right, gap in _implied(condition, holds):
            if is_integer(left):
                low, high = self(left), self(right)
                self._comparisons += ((left, right, gap),)
                if gap is None:  # they differ
                    is_least = high.low == high.high == low.low < low.high
                    self._facts = self._facts | ({left: Interval(low.low + 1, low.high)} if is_least else {})
                elif low.low + gap <= high.high:
                    narrowed = {left: Interval(low.low, min(low.high, high.high - gap))}
                    self._facts = self._facts | narrowed | {right: Interval(max(high.low, low.low + gap), high.high)}


def _widened(assumed: Interval, found: Interval, value: Value) -> Interval:
    least, most = value.dtype.limits
    low = assumed.low if found.low >= assumed.low else 0 if found.low >= 0 else least
    return Interval(low, assumed.high if found.high <= assumed.high else most)


def _implied(condition: Value, holds: bool) -> Iterator[Comparison]:
    op = condition.op
    if isinstance(op, If) and (sides := [ending(block) for block in op.blocks()]) and len(jumps_to(op)) == 2:
        values = [jump.values[op.results.index(condition)] for jump in sides if jump and jump.target is op]
        if len(values) == 2 and constant_of(values[holds]) is (not holds):  # a short-circuit `and` or `or`
            yield from _implied(op.condition, holds)
            yield from _implied(values[not holds], holds)
    if not isinstance(op, Elementwise):
        return
    if op.function is logic.NOT:
        yield from _implied(op.inputs[0], not holds)
    elif op.function is (logic.AND if holds else logic.OR):
        for each in op.inputs:
            yield from _implied(each, holds)
    elif op.function in _ORDERS:
        swaps, gap = _ORDERS[op.function]
        left, right = op.inputs[::-1] if swaps == holds else op.inputs
        yield left, right, gap if holds else 1 - gap
    elif op.function in (logic.EQUAL, logic.NOT_EQUAL):
        left, right = op.inputs
        yield from (
            [(left, right, 0), (right, left, 0)] if (op.function is logic.EQUAL) == holds else [(left, right, None)]
        )
