"""Compiles a thread kernel in two versions, where one test at its start can stand for those of many subscripts.

                                        versions(n <= len(x)) with (in_range):
for j in range(n):                          for j in range(n):
    if j != i:                    =>            if j != i:
        s += read(x, j, tested)                     s += read(x, j, tested unless in_range)

A test costs more than its comparison: the C++ compiler moves no load past it, and unrolls no loop that it can leave.
The same version also does without the rule for negative indices, which hides that addresses are consecutive.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Iterator, Sequence

from kt._core.dtypes import DType, bool_, int32, int64
from kt.transpiler.analysis.entry_tests import EntryTests, Tests, needed, sides
from kt.transpiler.analysis.linear import Linear, Symbol
from kt.transpiler.analysis.ranges import MAX, MIN, Ranges
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import Call, Jump, Loop, Versions, enclosing, ending
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import logic
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.casts import CAST, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.simt.elements import ElementAccess

_FEWEST_ACCESSES = 4  # outside loops, that are worth a second version
_MAX_TESTS = 32  # since every thread makes them all
_COMMENT = "Where this holds, the subscripts that are marked `in_range` need no test and do not count from the end."


def version_kernel(kernel: KernelIR) -> None:
    ops = [op for op in kernel.body.walk() if isinstance(op, RequireInside | ElementAccess) and _costly_axes(op)]
    if not ops or not kernel.tunes_subscripts or any(value.is_distributed for value in kernel.body.defined()):
        return
    entry, paths = EntryTests(kernel.body, Ranges(kernel.body)), enclosing(kernel.body)
    in_loops = {op for op in ops if any(isinstance(outer, Loop) for outer in paths[op])}
    covered: dict[RequireInside | ElementAccess, tuple[int, ...]] = {}
    tests: list[Linear] = []
    for op in sorted(ops, key=lambda op: op not in in_loops):
        found = dict(_tests_by_axis(op, entry))
        if len({test.terms for test in itertools.chain(tests, *found.values())}) > _MAX_TESTS:
            covered = {} if in_loops.isdisjoint(covered) else covered
            break
        if isinstance(op, ElementAccess):
            _drop_care(op, {axis for axis in found if not found[axis]})
        if axes := tuple(axis for axis in found if axis in _costly_axes(op)):
            covered[op] = axes
            tests = list(dict.fromkeys(itertools.chain(tests, *found.values())))
    is_long = sum(isinstance(op, ElementAccess) for op in covered) >= _FEWEST_ACCESSES
    if tests and (is_long or not in_loops.isdisjoint(covered)):
        _split(kernel, covered, needed(tests))


def _drop_care(op: ElementAccess, proven: set[int]) -> None:
    op.tested, op.from_end = (tuple(axis for axis in axes if axis not in proven) for axes in (op.tested, op.from_end))


def _costly_axes(op: RequireInside | ElementAccess) -> Sequence[int]:
    return range(len(op.indices)) if isinstance(op, RequireInside) else sorted({*op.tested, *op.from_end})


def _tests_by_axis(op: RequireInside | ElementAccess, entry: EntryTests) -> Iterator[tuple[int, Tests]]:
    of = entry.linears
    for axis in _costly_axes(op):
        index = of(op.indices[axis])
        extent = of(op.extents[axis]) if isinstance(op, RequireInside) else of.extent(op.array, axis)
        at_risk = (True, True) if isinstance(op, RequireInside) else (axis in op.tested, axis in op.from_end)
        if at_risk[0] and extent.last_unknown:  # of a slice or a list's item: it could only be taken for 0
            continue
        if (tests := entry.for_natural(op, *itertools.compress((extent - index - 1, index), at_risk))) is not None:
            yield axis, tests


def _split(
    kernel: KernelIR, covered: dict[RequireInside | ElementAccess, tuple[int, ...]], tests: list[Linear]
) -> None:
    in_range = Value(TileType(bool_), "in_range")
    for op, axes in covered.items():
        op.unless, op.excused = in_range, axes
    for call in reversed([op for op in kernel.body.walk() if isinstance(op, Call)]):
        if any(in_range in op.operands() for op in call.body.walk()):
            call.take([in_range])
    body = Block([in_range], kernel.body.ops)
    with building(kernel, body.ops[0]) as head:
        builder().location, builder().statement = kernel.location, Statement(kernel.location, [_COMMENT])
        condition = functools.reduce(logic.bitwise_and, map(_Evaluation().passes, tests))
        condition.name = "fits"
        versions = builder().add(Versions(condition, body, is_whole_kernel=True))
    if last := ending(body):  # or else every path has returned before
        body.ops[-1:], head = [Jump(versions).at(last)], [*head, last]
    kernel.body.ops = head


class _Evaluation:
    """Builds the operations that compute known sums."""

    def __init__(self) -> None:
        self._values: dict[Symbol, Value] = {}

    def passes(self, test: Linear) -> Value:
        """Whether it is not negative."""
        match test.terms:
            case [(symbol, 1)] if symbol.function in (MIN, MAX):
                parts = [operand + test.offset for operand in symbol.operands]
                open_parts = [part for part in parts if part.bounds.low < 0 <= part.bounds.high] or parts
                join = functools.partial(_apply, logic.AND if symbol.function is MIN else logic.OR, bool_)
                return functools.reduce(join, map(self.passes, open_parts))
        is_strict = test.offset < 0 and any(factor < 0 for _, factor in test.terms)
        less, greater = sides(test + is_strict)
        dtype = int32 if (less.bounds | greater.bounds).fits(int32) else int64
        order = logic.LESS if is_strict else logic.LESS_EQUAL
        return _apply(order, bool_, self._sum(less, dtype), self._sum(greater, dtype))

    def _sum(self, total: Linear, dtype: DType) -> Value:
        """It wraps on the way, if need be."""
        parts = [(factor, self._multiple(symbol, abs(factor), dtype)) for symbol, factor in total.terms]
        parts += [(total.offset, constant(abs(total.offset), dtype))] if total.offset else []
        parts.sort(key=lambda part: part[0] < 0)
        result = parts.pop(0)[1] if parts and parts[0][0] > 0 else constant(0, dtype)
        for factor, part in parts:
            result = _apply(ADD if factor > 0 else SUB, dtype, result, part)
        return result

    def _multiple(self, symbol: Symbol, factor: int, dtype: DType) -> Value:
        if symbol not in self._values or symbol.function is CAST:  # a sum reads best where it is used
            self._values[symbol] = self._symbol(symbol)
        value = cast(self._values[symbol], dtype)
        return value if factor == 1 else _apply(MUL, dtype, value, constant(factor, dtype))

    def _symbol(self, symbol: Symbol) -> Value:
        if symbol.function is None:
            assert symbol.source is not None
            return build(copy.copy(symbol.source)) if isinstance(symbol.source, Op) else symbol.source
        operands = [self._sum(operand, symbol.dtype) for operand in symbol.operands]
        return operands[0] if symbol.function is CAST else _apply(symbol.function, symbol.dtype, *operands)


def _apply(function: Function, dtype: DType, *inputs: Value) -> Value:
    return build(Elementwise(function, inputs, dtype))
