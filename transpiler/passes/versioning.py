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
from collections.abc import Iterator, Sequence

from kt._dtypes import DType, bool_, int32, int64
from kt.transpiler.analysis.entry_tests import EntryTests, Tests, needed, sides
from kt.transpiler.analysis.linear import MAX, MIN, Linear, Symbol
from kt.transpiler.analysis.ranges import Ranges
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import Call, Jump, Loop, Versions, enclosing
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import logic
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.casts import CAST, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.simt.elements import ElementAccess

_FEWEST_ACCESSES = 4  # outside loops, that are worth a second version
_COMMENT = "Where this holds, the block runs a version of the kernel that takes the `in_range` subscripts as they are."


def version_kernel(kernel: Kernel) -> None:
    ops = [op for op in kernel.body.walk() if isinstance(op, RequireInside | ElementAccess) and _costly_axes(op)]
    if not ops or kernel.options.checked or kernel.options.block is None:
        return
    if any(value.is_spread for value in kernel.body.defined()):
        return
    entry, paths = EntryTests(kernel.body, Ranges(kernel.body)), enclosing(kernel.body)
    covered = {op: found for op in ops if (found := dict(_tests_by_axis(op, entry)))}
    in_loop = any(isinstance(outer, Loop) for op in covered for outer in paths[op])
    if not in_loop and sum(isinstance(op, ElementAccess) for op in covered) < _FEWEST_ACCESSES:
        return
    in_range = Value(TileType(bool_), "in_range")
    for op, by_axis in covered.items():
        op.unless, op.excused = in_range, tuple(by_axis)
    for call in reversed([op for op in kernel.body.walk() if isinstance(op, Call)]):
        if any(in_range in op.operands() for op in call.body.walk()):
            call.take([in_range])
    _split(kernel, in_range, needed(test for found in covered.values() for tests in found.values() for test in tests))


def _costly_axes(op: RequireInside | ElementAccess) -> Sequence[int]:
    return range(len(op.indices)) if isinstance(op, RequireInside) else sorted({*op.tested, *op.from_end})


def _tests_by_axis(op: RequireInside | ElementAccess, entry: EntryTests) -> Iterator[tuple[int, Tests]]:
    of = entry.linears
    for axis in _costly_axes(op):
        index = of(op.indices[axis])
        if isinstance(op, RequireInside):
            natural = [of(op.extents[axis]) - index - 1, index]
        else:
            natural = [of.extent(op.array, axis) - index - 1] * (axis in op.tested) + [index] * (axis in op.from_end)
        if (tests := entry.for_natural(op, *natural)) is not None:
            yield axis, tests


def _split(kernel: Kernel, in_range: Value, tests: list[Linear]) -> None:
    *ops, last = kernel.body.ops
    with building(kernel, last) as head:
        builder().location, builder().statement = kernel.location, Statement(kernel.location, [_COMMENT])
        passed = map(_Evaluation().passes, tests)
        condition = functools.reduce(logic.bitwise_and, passed) if tests else constant(True, bool_)
        condition.name = "fits" if tests else None
        versions = builder().add(Versions(condition, Block([in_range], ops), is_whole_kernel=True))
    versions.body.ops.append(Jump(versions).at(last))
    kernel.body.ops = [*head, last]


class _Evaluation:
    """Builds the operations that compute known sums."""

    def __init__(self) -> None:
        self._values: dict[Symbol, Value] = {}

    def passes(self, test: Linear) -> Value:
        """Whether it is not negative."""
        match test.terms:
            case [(symbol, 1)] if symbol.function in (MIN, MAX):
                parts = [self.passes(operand + test.offset) for operand in symbol.operands]
                return _apply(logic.AND if symbol.function is MIN else logic.OR, bool_, *parts)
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
