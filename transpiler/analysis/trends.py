"""Guesses which way each integer goes as the block's index grows. Only speed may depend on the answer."""

from __future__ import annotations

from collections import defaultdict

from kt.transpiler.ir.control import For, passed
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ops.arithmetic import ADD, CDIV, EXTREMA, FLOORDIV, MUL, NEGATIVE, SUB
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.ops.logic import SHIFT_LEFT, SHIFT_RIGHT, WHERE

Trend = frozenset[tuple[int, int]]  # axes of the grid, each with 1 if the value may rise along it, or -1 if it may fall

_RISING = (ADD, MUL, CAST, COPY, SHIFT_LEFT, *EXTREMA.values())  # with each input, if the others are positive
_FALLING_WITH_LAST = (SUB, NEGATIVE, FLOORDIV, CDIV, SHIFT_RIGHT)


def reversed_trend(trend: Trend) -> Trend:
    return frozenset((axis, -sign) for axis, sign in trend)


def trends_along_grid(body: Block) -> defaultdict[Value, Trend]:
    trends: defaultdict[Value, Trend] = defaultdict(frozenset)
    _visit(body, trends)
    return trends


def _visit(block: Block, trends: defaultdict[Value, Trend]) -> None:
    for op in block.ops:
        for destination, source in passed(op):
            trends[destination] |= trends[source]
        if isinstance(op, For):
            trends[op.counter] = trends[op.start]
        for inner in op.blocks():
            _visit(inner, trends)
        if not op.blocks():
            trends.update(dict.fromkeys(op.results, _of_results(op, trends)))


def _of_results(op: Op, trends: defaultdict[Value, Trend]) -> Trend:
    if isinstance(op, BlockIndex):
        return frozenset({(op.axis, 1)})
    function, inputs = op.function if isinstance(op, Elementwise) else None, [trends[v] for v in op.operands()]
    if function in _FALLING_WITH_LAST:
        return reversed_trend(inputs.pop()).union(*inputs)
    trend = Trend().union(*inputs[function is WHERE :])
    if function is MUL and any((constant_of(value) or 0) < 0 for value in op.operands()):
        return reversed_trend(trend)
    return trend if function in (*_RISING, WHERE) else trend | reversed_trend(trend)
