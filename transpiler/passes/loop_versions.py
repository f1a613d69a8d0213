"""Compiles an inner loop in two versions, where only a thread can tell that its indices do not count from the end.

                                        versions(start >= 0) with (from_start):
for k in range(start, stop):                for k in range(start, stop):
    s += read(x, from_end(k))     =>            s += read(x, from_end(k) unless from_start)

The C++ compiler then sees consecutive addresses. A sparse product with rows of 40 elements takes half the time.
"""

from __future__ import annotations

import functools

from kt._core.dtypes import bool_, int32
from kt.transpiler.analysis.effects import may_trap
from kt.transpiler.analysis.ranges import Ranges
from kt.transpiler.ir.builder import builder, building
from kt.transpiler.ir.control import For, Jump, Loop, Region, Versions
from kt.transpiler.ir.core import Block, Expression, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.logic import bitwise_and, less_equal
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_ends import LoopEnds, is_plain
from kt.transpiler.simt.elements import ElementAccess

_COMMENT = "The loop has a faster version for the usual case, in which no index counts from the end."


def version_loops(kernel: KernelIR) -> None:
    if not kernel.tunes_subscripts:
        return
    loops = [op for op in kernel.body.walk() if isinstance(op, For) and is_plain(op) and _subscripts_of(op)]
    innermost = (loop for loop in loops if not any(isinstance(op, Loop) for op in loop.body.walk()))
    if loops := [loop for loop in innermost if all(map(_is_a_threads_own, loop.body.walk()))]:
        ranges = Ranges(kernel.body)
        for loop in loops:
            _version(kernel, loop, ranges)
        remove_dead_code(kernel)


def _subscripts_of(loop: For) -> list[ElementAccess]:
    return [op for op in loop.body.ops if isinstance(op, ElementAccess) and op.from_end and not op.unless]


def _is_a_threads_own(op: Op) -> bool:
    """Whether threads in different versions can each do it alone."""
    is_subscript = isinstance(op, RequireInside) or (isinstance(op, ElementAccess) and op.has_extents)
    is_alone = is_subscript or (isinstance(op, Expression | Region | Jump) and not may_trap(op))
    return is_alone and not any(value.is_distributed for value in (*op.operands(), *op.results))


def _version(kernel: KernelIR, loop: For, ranges: Ranges) -> None:
    ends, from_start = LoopEnds(loop, ranges.bounds), Value(TileType(bool_), "from_start")
    tests: dict[object, list[Value]] = {}
    with building(kernel, loop) as ops:
        builder().statement = Statement(loop.statement.location, [_COMMENT], loop.statement.caller)
        for op in _subscripts_of(loop):
            for axis in (axis for axis in op.from_end if axis not in op.tested):
                index, term = op.indices[axis], ranges.term(op.indices[axis])
                if index in ends.changing and (found := ends.of(index)):
                    op.unless, op.excused = from_start, (*op.excused, axis)
                    rises = term.unknown == ranges.term(loop.counter).unknown and ranges.bounds(loop.step).low > 0
                    tests[term] = [less_equal(0, end) for end in (found[:1] if rises else found)]
                    if found[-1].dtype is not index.dtype:
                        tests[term].append(less_equal(found[-1], int32.limits[1]))
        if not tests:
            return
        condition = functools.reduce(bitwise_and, (test for each in tests.values() for test in each))
        versions = builder().add(Versions(condition, Block([from_start], [loop])))
    kernel.body.replace(loop, ops)
    results = loop.results
    loop.set_results(value.like() for value in results)
    versions.set_results(results)
    versions.body.ops.append(Jump(versions, values=tuple(loop.results)).at(loop))
