"""How far a counted loop can move the integers that it carries.

    found = 0
    for j in range(n):          at most 2**31 - 1 iterations,
        if is_near(j):          each of which adds 0 or 1,
            found += 1          so `found` cannot overflow

A drift is exact modulo 2 ** bits. So where a start and a drift add up to something that fits, nothing has wrapped.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kt.transpiler.ir.control import For, Loop, Region, jumps_to
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.arithmetic import ADD, SUB
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.logic import WHERE

_DEEPEST = 3  # operations below a step that are used to bound it


class _Moved(NamedTuple):
    """A carried value, as it was when the iteration began, plus a drift."""

    carried: Value
    drift: Interval


def max_iterations(loop: For, of: Callable[[Value], Interval]) -> int | None:
    start, stop, step = map(of, (loop.start, loop.stop, loop.step))
    if step.low <= 0 <= step.high:
        return None
    length, stride = (stop.high - start.low, step.low) if step.low > 0 else (start.high - stop.low, -step.high)
    return max(0, -(-length // stride))


def repeated(drift: Interval, times: int) -> Interval:
    """The drift of up to so many iterations."""
    return drift.corners(Interval(0, max(0, times)), operator.mul)


class Drifts:
    def __init__(self) -> None:
        self._known: dict[For, dict[Value, Interval]] = {}

    def __call__(self, loop: For) -> dict[Value, Interval]:
        """What one iteration can add to each carried integer that the loop only adds to or subtracts from."""
        if loop not in self._known:
            self._known[loop] = self._find(loop)
        return self._known[loop]

    def _find(self, loop: For) -> dict[Value, Interval]:
        moved = {value: _Moved(value, Interval(0, 0)) for value in loop.carried if _is_scalar_integer(value)}
        if not moved:
            return {}
        self._follow(loop.body, moved)
        ends = zip(loop.carried, *(jump.values for jump in jumps_to(loop)), strict=True)
        joined = {carried: _joined(map(moved.get, values)) for carried, *values in ends}
        return {carried: each.drift for carried, each in joined.items() if each and each.carried is carried}

    def _follow(self, block: Block, moved: dict[Value, _Moved]) -> None:
        for op in block.ops:
            for inner in op.blocks():
                self._follow(inner, moved)
            for place, result in enumerate(op.results):
                if _is_scalar_integer(result) and (found := self._result(op, place, moved)):
                    moved[result] = found

    def _result(self, op: Op, place: int, moved: dict[Value, _Moved]) -> _Moved | None:
        if isinstance(op, For):
            drift, times = self(op).get(op.carried[place]), max_iterations(op, _anywhere)
            return _plus(moved.get(op.initial[place]), repeated(drift, times)) if drift and times is not None else None
        if isinstance(op, Region):
            return None if isinstance(op, Loop) else _joined(moved.get(jump.values[place]) for jump in jumps_to(op))
        if not isinstance(op, Elementwise) or moved.keys().isdisjoint(op.inputs):
            return None
        if op.function is WHERE:
            return _joined(map(moved.get, op.inputs[1:]))
        if op.function is ADD:
            x, y = op.inputs if op.inputs[0] in moved else op.inputs[::-1]
            return _plus(moved[x], _anywhere(y))
        if op.function is SUB:
            step = _anywhere(op.inputs[1])
            return _plus(moved.get(op.inputs[0]), Interval(-step.high, -step.low))
        return None


def _is_scalar_integer(value: Value) -> bool:
    return isinstance(value.type, TileType) and value.dtype.is_integer and not value.shape


def _plus(start: _Moved | None, step: Interval) -> _Moved | None:
    return start and _Moved(start.carried, start.drift.corners(step, operator.add))


def _joined(paths: Iterable[_Moved | None]) -> _Moved | None:
    paths = list(paths)
    known = [each for each in paths if each]
    if len(known) < len(paths) or len({each.carried for each in known}) != 1:
        return None
    return _Moved(known[0].carried, functools.reduce(operator.or_, (each.drift for each in known)))


def _anywhere(value: Value, depth: int = _DEEPEST) -> Interval:
    """Bounds that follow from the last few operations alone, and so assume nothing of any loop."""
    op = value.op
    if depth and op and len(op.results) == 1 and value.dtype.is_integer:
        exact = op.interval(lambda operand: _anywhere(operand, depth - 1))
        if exact is not None and exact.fits(value.dtype):
            return exact
    return Interval.of(value.dtype)
