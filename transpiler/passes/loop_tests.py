"""Takes the tests of subscripts out of counted loops, since the C++ compiler unrolls no loop that a test can leave.

                                        if n > 0: require(0, len(at)); require(n - 1, len(at))
for k in range(n):                      for k in range(n):
    j = read(at, k, tested)       =>        j = read(at, k)
    s += read(x, j, tested)                 s += read_or_zero(x, j); stray = j if j is outside else stray
                                        if n > 0: require(stray, len(x))

An index that moves in equal steps is tested on the first and the last trip, before the loop. Any other read in a loop
that changes nothing but its own variables is skipped if it is out of range, and reported after the loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from kt._dtypes import int32, int64
from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.ranges import Ranges
from kt.transpiler.analysis.speculation import can_speculate
from kt.transpiler.emit import cpp
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import For, If, Jump, Loop, To, While, ending, escapes
from kt.transpiler.ir.core import Block, Expression, Op, Statement, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arguments import Operand
from kt.transpiler.ops.arithmetic import ADD, MUL, NEGATIVE, SUB, add, mul, negative, sub
from kt.transpiler.ops.bounds import RequireInside, require_inside
from kt.transpiler.ops.casts import CAST, cast
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.logic import less
from kt.transpiler.ops.printing import Assert, Print, PrintTile
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.subscripts import drop_proven_tests
from kt.transpiler.simt.elements import ElementAccess, Read, known_extents

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_STEEPEST = 2**31  # so that a slope times a loop's length fits int64


def _helper(name: str) -> Function:
    def spell(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        out.include("bounds")
        return cpp.call(f"kt::{name}", *inputs)

    return Function(name, spell)


_LAST_COUNT, _STRAY_INDEX = _helper("last_count"), _helper("stray_index")


def hoist_tests_to_loop_ends(kernel: Kernel) -> None:
    if loops := _loops_with_tests(kernel):
        ranges = Ranges(kernel.body)
        for loop in loops:
            tests = _Ends(kernel, loop, ranges).tests()
            tests = _if_it_runs(kernel, loop, tests, "The loop's subscripts are tested here, at their ends.")
            kernel.body.replace(loop, [*tests, loop])
        remove_dead_code(kernel)
        drop_proven_tests(kernel)


def defer_tests_of_reads(kernel: Kernel) -> None:
    for loop in _loops_with_tests(kernel):
        tests = _defer_reads(kernel, loop)
        tests = _if_it_runs(kernel, loop, tests, "The loop has skipped any read that was out of range.")
        kernel.body.replace(loop, [loop, *tests])


def _loops_with_tests(kernel: Kernel) -> list[For]:
    if kernel.options.checked or kernel.options.block is None:
        return []
    loops = (op for op in kernel.body.walk() if isinstance(op, For))
    return [loop for loop in loops if any(map(_has_test, loop.body.ops)) and _is_plain(loop)]


def _has_test(op: Op) -> bool:
    return isinstance(op, RequireInside) or (isinstance(op, ElementAccess) and bool(op.tested) and not op.owned)


def _is_plain(loop: For) -> bool:
    """Whether every trip is made to its end, and nothing that the user would see could come before a failure."""
    last = ending(loop.body)
    if last is None or (last.target, last.to) != (loop, To.NEXT) or any(map(escapes, loop.body.ops[:-1])):
        return False
    return not any(isinstance(op, While | Assert | Print | PrintTile) for op in loop.walk())


def _if_it_runs(kernel: Kernel, loop: For, ops: list[Op], comment: str) -> list[Op]:
    if not ops:
        return []
    with building(kernel, loop) as guarded:
        upward = (constant_of(loop.step) or 1) > 0
        guard = builder().add(
            If(less(loop.start, loop.stop) if upward else less(loop.stop, loop.start), Block([], ops), Block())
        )
    guard.statement = Statement(loop.statement.location, [comment], loop.statement.caller)
    for side in guard.blocks():
        side.ops.append(Jump(guard).at(guard))
    return guarded


def _extent(array: Value, axis: int) -> Operand:
    known = known_extents(array)[axis]
    return arrays.extent(array, axis) if known is None else known


class _Slope(NamedTuple):
    """By how much an index grows when the counter grows by one."""

    amount: Operand  # a number, or an int64
    most: int  # of its magnitude
    may_wrap: bool = False  # the index is right only modulo its dtype


class _Ends:
    """Builds the tests of a loop's first and last trip."""

    def __init__(self, kernel: Kernel, loop: For, ranges: Ranges) -> None:
        self._kernel, self._loop, self._ranges = kernel, loop, ranges
        self._bounds = ranges.bounds
        self._step = int(constant_of(loop.step) or 0)
        self._changing = set(loop.body.parameters)
        for op in loop.body.ops:
            if not (isinstance(op, Expression) and can_speculate(op) and self._changing.isdisjoint(op.operands())):
                self._changing.update(op.results)
        self._last: Value | None = None
        self._done: set[object] = set()

    def tests(self) -> list[Op]:
        return (
            [test for op in filter(_has_test, self._loop.body.ops) for test in self._take_from(op)]
            if self._step
            else []
        )

    def _take_from(self, op: Op) -> list[Op]:
        with building(self._kernel, op) as ops:
            if isinstance(op, RequireInside):
                pairs = list(zip(op.indices, op.extents, strict=True))
                kept = [
                    (k, n) for k, n in pairs if n in self._changing or not self._test(op, op.name, k, self._copy(n), n)
                ]
                op.indices, op.extents = tuple(k for k, _ in kept), tuple(n for _, n in kept)
            elif (
                isinstance(op, ElementAccess)
                and op.array not in self._changing
                and not _is_made_in(op.array, self._loop)
            ):
                name, array = op.array.name or "array", op.array
                op.tested = tuple(
                    k for k in op.tested if not self._test(op, name, op.indices[k], _extent(array, k), (array, k))
                )
        return ops

    def _test(self, op: RequireInside | ElementAccess, name: str, index: Value, extent: Operand, key: object) -> bool:
        """Return whether the ends of the loop now stand for this index."""
        slope = self._slope(index) if index.dtype in (int32, int64) or index not in self._changing else None
        if slope is None or slope.most > _STEEPEST or (slope.most and self._loop.counter.dtype is not int32):
            return False
        counts_back = op.from_end if isinstance(op, RequireInside) else True
        if (test := (self._ranges.term(index), key, counts_back)) not in self._done:
            self._done.add(test)
            ends = [self._copy(index, self._loop.start)]
            if slope.may_wrap:
                distance = sub(cast(self._last_count(), int64), cast(self._loop.start, int64))
                ends.append(add(cast(ends[0], int64), mul(distance, slope.amount)))
            elif slope.most:
                ends.append(self._copy(index, self._last_count()))
            require_inside(name, ends, [extent] * len(ends), kind=op.kind, from_end=counts_back)
        return True

    def _last_count(self) -> Value:
        loop = self._loop
        if self._last is None:
            if abs(self._step) == 1:
                self._last = sub(loop.stop, 1) if self._step > 0 else add(loop.stop, 1)
            else:
                self._last = build(Elementwise(_LAST_COUNT, (loop.start, loop.stop, loop.step), int32))
            self._last.name = f"{loop.counter.name or 'trip'}_last"
        return self._last

    def _copy(self, value: Value, count: Value | None = None) -> Value:
        """Compute a value of the loop outside it, as on the trip with this count."""
        mapping = {self._loop.counter: count} if count else {}
        for op in feeding([value], self._loop.body.ops):
            builder().block.ops.append(twin := op.clone(mapping))
            twin.result.name = None
        return mapping.get(value, value)

    def _slope(self, value: Value) -> _Slope | None:
        if value is self._loop.counter or value not in self._changing:
            return _Slope(1, 1) if value is self._loop.counter else _Slope(0, 0)
        op = value.op
        if (
            not isinstance(op, Elementwise)
            or op.function not in (ADD, SUB, MUL, NEGATIVE, CAST)
            or op.dtype not in (int32, int64)
        ):
            return None
        slopes = [slope for each in op.inputs if (slope := self._slope(each))]
        if len(slopes) < len(op.inputs):
            return None
        first, last = slopes[0], slopes[-1]
        may_wrap = first.may_wrap or last.may_wrap or self._bounds.may_overflow(op)
        if op.function is CAST:
            return None if may_wrap else first
        if op.function is NEGATIVE:
            return _Slope(negative(first.amount), first.most, may_wrap)
        if op.function is not MUL:
            return _Slope(
                (add if op.function is ADD else sub)(first.amount, last.amount), first.most + last.most, may_wrap
            )
        factors = [each for each in op.inputs if each not in self._changing]
        if not factors:
            return None
        moving, bounds = first if op.inputs[1] in factors else last, self._bounds(factors[0])
        amount = mul(cast(self._copy(factors[0]), int64), moving.amount)
        return _Slope(amount, moving.most * max(-bounds.low, bounds.high), may_wrap)


def _is_made_in(value: Value, loop: For) -> bool:
    return value in loop.body.parameters or value.op in loop.body.ops


def _deferrable(loop: For) -> Iterator[Read]:
    inside = list(loop.body.walk())
    if not any(op.has_effect or isinstance(op, Loop) or not can_speculate(op) for op in inside if not _is_proven(op)):
        reads = (op for op in loop.body.ops if isinstance(op, Read) and _has_test(op) and op.tested != op.excused)
        yield from (op for op in reads if op.space is None and not _is_made_in(op.array, loop))


def _is_proven(op: Op) -> bool:
    return isinstance(op, RequireInside) and len(op.indices) == len(op.excused)


def _defer_reads(kernel: Kernel, loop: For) -> list[Op]:
    """Return the tests that follow the loop. It carries an index for each: 0, or the last that was out of range."""
    tests: list[Op] = []
    for op in list(_deferrable(loop)) if constant_of(loop.step) else ():
        for axis in op.tested:
            index, name = op.indices[axis], op.array.name or "array"
            stray = Value(TileType(index.dtype), f"{name}_stray_index")
            with building(kernel, op) as first:
                loop.initial += (constant(0, index.dtype),)
            kernel.body.replace(loop, [*first, loop])
            with building(kernel, op) as noting:
                extent = cast(_extent(op.array, axis), arrays.index_dtype(op.array))
                jump = ending(loop.body)
                assert jump is not None
                jump.values += (build(Elementwise(_STRAY_INDEX, (index, extent, stray), index.dtype)),)
            loop.body.replace(op, [*noting, op])
            loop.body.parameters.append(stray)
            loop.set_results([*loop.results, stray.like()])
            with building(kernel, op) as testing:
                require_inside(name, [loop.results[-1]], [_extent(op.array, axis)])
            tests += testing
        op.tested, op.excused, op.unless, op.is_deferred = (), (), None, True
    return tests
