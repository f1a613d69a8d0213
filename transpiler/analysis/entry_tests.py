"""Finds a test, which a block can make when it starts, that is enough for an index to be in range.

To show that a sum is not negative, its last unknown symbol is replaced by a limit, until all that is left is known:

    if i < n:                       len(x) - 1 - i - k  >=  0
        for k in range(n - i):      k <= n - i - 1, so it is enough that
            x[i + k]                len(x) - n          >=  0

The test need not be exact. Where it fails, the index is tested at the access after all.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kt._core.dtypes import int32, int64
from kt.transpiler.analysis.linear import Linear, Linears, Symbol, just
from kt.transpiler.analysis.ranges import MAX, MIN, Ranges
from kt.transpiler.ir.control import For, Loop, Region, jumps_to
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops.arithmetic import FLOORDIV, MOD, MUL
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.elementwise import Function
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.simt.indices import GlobalIndex

_LARGEST_MEANT = 2**24  # a greater limit on a symbol comes from a dtype, and no array is sure to be that long
_MAX_STEPS = 20_000  # for one kernel, so that a long unrolled one stays quick to compile

Tests = tuple[Linear, ...]  # known sums, of which none may be negative


class _Bound(NamedTuple):
    limit: Linear
    tests: Tests = ()  # that must pass for it to hold


class _Facts(NamedTuple):
    natural: tuple[Linear, ...]
    nonzero: tuple[Linear, ...]


class EntryTests:
    def __init__(self, body: Block, ranges: Ranges) -> None:
        self.linears, self._guards = Linears(body, ranges), ranges.bounds
        self._found: dict[tuple[Linear, _Facts, bool], _Bound | None] = {}

    def for_natural(self, op: Op, *sums: Linear) -> Tests | None:
        """Tests that are enough for none of these to be negative at an operation, if there are any."""
        return self._all_natural(sums, self._facts_at(op, _Facts((), ())))

    def _facts_at(self, op: Op, earlier: _Facts) -> _Facts:
        of = self.linears
        natural = [of(right) - of(left) - gap for left, right, gap in self._guards.comparisons_at(op)]
        nonzero = [(of(a) - of(b)) * sign for a, b in self._guards.differences_at(op) for sign in (1, -1)]
        return _Facts(*(tuple(dict.fromkeys([*old, *new])) for old, new in zip(earlier, (natural, nonzero))))

    def _all_natural(self, sums: Iterable[Linear], facts: _Facts) -> Tests | None:
        tests: Tests = ()
        for each in sums:
            least = self._least(each, facts, only_sign=True)
            if least is None or least.limit.bounds.high < 0:
                return None
            tests += (*least.tests, *_simplest(least.limit))
        return tuple(dict.fromkeys(tests))

    def _least(self, total: Linear, facts: _Facts, only_sign: bool = False) -> _Bound | None:
        """A known sum that `total` is not below. With `only_sign`, any that is not negative will do."""
        if only_sign and total.bounds.low >= 0:
            return _Bound(Linear())
        if total.last_unknown is None:
            return _Bound(total) if _is_evaluable(total) else None
        key = (total, facts, only_sign)
        if key not in self._found and len(self._found) < _MAX_STEPS:
            self._found[key] = None
            options = []
            for option in filter(None, self._options(total, facts, only_sign)):
                options.append(option)
                if only_sign and option.limit.bounds.low >= 0 and not option.tests:
                    options = [option]
                    break
            self._found[key] = self._best(options) if options else None
        return self._found.get(key)

    def _options(self, total: Linear, facts: _Facts, only_sign: bool) -> Iterator[_Bound | None]:
        assert total.last_unknown is not None
        symbol, factor = total.last_unknown
        rest, sign = total - just(symbol) * factor, 1 if factor > 0 else -1

        def least(smaller: Linear, known: _Facts = facts, tests: Tests = ()) -> _Bound | None:
            found = self._least(smaller, known, only_sign)
            return found and _Bound(found.limit, tests + found.tests)

        def by(fact: Linear, tests: Tests = ()) -> Iterator[tuple[Linear, Tests]]:
            times, remainder = divmod(factor, dict(fact.terms)[symbol])
            if times > 0 and not remainder:
                yield total - (fact - int(fact in facts.nonzero)) * times, tests

        guards = [fact for fact in facts.natural if fact.last_unknown and fact.last_unknown[0] is symbol]
        guarded = [smaller for fact in guards for smaller, _ in by(fact)]
        yield from map(least, guarded)
        if sign < 0 and any(map(_is_evaluable, guarded)):
            return  # the user has guarded this very index
        for limit, needs in self._limits(symbol, sign, facts):
            yield from (least(smaller, tests=tests) for smaller, tests in by((just(symbol) - limit) * sign, needs))
        if cases := [least(rest + value * factor, known) for value, known in self._cases(symbol, sign, facts)]:
            yield self._extreme(MIN, list(filter(None, cases))) if all(cases) else None

    def _cases(self, symbol: Symbol, sign: int, facts: _Facts) -> Iterator[tuple[Linear, _Facts]]:
        """The values of which a symbol is one, each with what holds where it is."""
        value = symbol.source
        if symbol.function is (MIN if sign > 0 else MAX):
            yield from ((operand, facts) for operand in symbol.operands)
        elif isinstance(value, Value) and isinstance(value.op, Region) and not isinstance(value.op, Loop):
            place = value.op.results.index(value)
            yield from ((self.linears(j.values[place]), self._facts_at(j, facts)) for j in jumps_to(value.op))

    def _limits(self, symbol: Symbol, sign: int, facts: _Facts) -> Iterator[_Bound]:
        """What a symbol is not below, or with a negative `sign` not above, by the way that it is computed."""

        def provided(limit: Linear, *natural: Linear) -> Iterator[_Bound]:
            if (tests := self._all_natural(natural, facts)) is not None:
                yield _Bound(limit, tests)

        function, operands, source = symbol.function, symbol.operands, symbol.source
        (lowest, highest), fixed = symbol.dtype.limits, symbol.bounds.low if sign > 0 else symbol.bounds.high
        if abs(fixed) < _LARGEST_MEANT and (fixed == 0 or fixed not in (lowest, highest)):
            yield _Bound(Linear((), fixed))
        if function is CAST:  # wrapping in the other direction only takes it further from the limit
            yield from provided(operands[0], -operands[0] + highest if sign > 0 else operands[0] - lowest)
        elif function is (MAX if sign > 0 else MIN):
            yield from map(_Bound, operands)
        elif function is MOD:
            yield from provided(Linear() if sign > 0 else operands[1] - 1, operands[1] - 1)
        elif function is FLOORDIV and _is_evaluable(operands[1]) and (end := self._end(operands[0], sign, facts)):
            for limit, tests in provided(self._quotient(end.limit, operands[1]), operands[1] - 1):
                yield _Bound(limit, tests + end.tests)
        elif function is MUL and symbol.dtype in (int32, int64):
            yield from self._product_limit(operands, sign, facts)
        elif isinstance(source, GlobalIndex):
            first = self.linears.query(BlockIndex(source.axis)) * source.threads
            yield _Bound(first if sign > 0 else first + source.threads - 1)
        elif isinstance(source, Value) and (loop := self.linears.loops.get(source)):
            start, step = self.linears(loop.start), self.linears(loop.step)
            yield from provided(start if sign > 0 else self._last_count(loop), step - 1)

    def _end(self, total: Linear, sign: int, facts: _Facts) -> _Bound | None:
        found = self._least(total * sign, facts)
        return found and _Bound(found.limit * sign, found.tests)

    def _last_count(self, loop: For) -> Linear:
        start, stop, step = map(self.linears, (loop.start, loop.stop, loop.step))
        if step.terms or step.offset < 1 or not _is_evaluable(stop - start):
            return stop - 1
        return start + self._quotient(stop - start - 1, step) * step.offset

    def _quotient(self, a: Linear, b: Linear) -> Linear:
        """Of known sums, if `b` is positive."""
        if not b.terms and b.offset > 0 and not any(factor % b.offset for _, factor in a.terms):
            return a // b.offset
        divisors = b.bounds if b.bounds.low > 0 else Interval(-1, 1)
        bounds = a.bounds.corners(divisors, operator.floordiv) | Interval(0, 0)
        is_short = a.bounds.fits(int32) and b.bounds.fits(int32)
        return self.linears.applied(FLOORDIV, int32 if is_short else int64, a, b, bounds=bounds)

    def _product_limit(self, factors: tuple[Linear, ...], sign: int, facts: _Facts) -> Iterator[_Bound]:
        """Both factors must be natural, and their greatest product must fit int32."""
        lows, highs = ([self._end(each, side, facts) for each in factors] for side in (1, -1))
        ends = list(filter(None, [*lows, *highs]))
        if len(ends) == 4:
            low, high = self._product(ends[0].limit, ends[1].limit), self._product(ends[2].limit, ends[3].limit)
            tests = self._all_natural([ends[0].limit, ends[1].limit, -high + (int32.limits[1] - 1)], facts)
            if tests is not None:
                yield _Bound(low if sign > 0 else high, sum((end.tests for end in ends), tests))

    def _product(self, a: Linear, b: Linear) -> Linear:
        """Of known sums. It saturates in int32, so that any sum of products can be computed in int64."""
        if (multiple := a.times(b)) is not None:
            return multiple
        a, b = self._saturated(a), self._saturated(b)
        return self._saturated(self.linears.applied(MUL, int64, a, b, bounds=a.bounds.corners(b.bounds, operator.mul)))

    def _saturated(self, total: Linear) -> Linear:
        lowest, highest = (_Bound(Linear((), limit)) for limit in int32.limits)
        return self._extreme(MIN, [self._extreme(MAX, [_Bound(total), lowest]), highest]).limit

    def _best(self, options: list[_Bound]) -> _Bound:
        """One that holds for the whole launch comes first, since it also passes in the blocks at the arrays' edges."""
        options = _not_outdone(options, 1)
        return self._extreme(MAX, [each for each in options if not each.limit.follows_block] or options)

    def _extreme(self, function: Function, options: list[_Bound]) -> _Bound:
        pick = max if function is MAX else min
        kept = _not_outdone(options, 1 if function is MAX else -1)

        def of_two(a: Linear, b: Linear) -> Linear:
            bounds = Interval(pick(a.bounds.low, b.bounds.low), pick(a.bounds.high, b.bounds.high))
            dtype = int32 if (a.bounds | b.bounds).fits(int32) else int64
            return self.linears.applied(function, dtype, a, b, bounds=bounds)

        tests = (test for each in (kept if function is MAX else options) for test in each.tests)
        return _Bound(functools.reduce(of_two, (each.limit for each in kept)), tuple(dict.fromkeys(tests)))


def _simplest(test: Linear) -> Iterator[Linear]:
    """Tests that together say the same."""
    if test.bounds.low >= 0:
        return
    test //= math.gcd(*(factor for _, factor in test.terms)) or 1
    match test.terms:
        case [(symbol, 1)] if symbol.function is MIN:
            yield from (part for operand in symbol.operands for part in _simplest(operand + test.offset))
        case _:
            yield test


def _is_evaluable(total: Linear) -> bool:
    """Whether it is known, and no part of it can overflow int64."""
    return total.last_unknown is None and all((each * 2).bounds.fits(int64) for each in sides(total))


def sides(total: Linear) -> tuple[Linear, Linear]:
    """Two sums with no minus sign, of which `total` is the second less the first."""
    positive = Linear(tuple(term for term in total.terms if term[1] > 0), max(total.offset, 0))
    return positive - total, positive


def _not_outdone(options: list[_Bound], sign: int) -> list[_Bound]:
    """Leave out each that another is sure to reach: from above, or with a negative `sign` from below."""
    kept: list[_Bound] = []
    for option in sorted(options, key=lambda each: len(each.tests)):
        if not any(((other.limit - option.limit) * sign).bounds.low >= 0 for other in kept):
            kept = [other for other in kept if ((option.limit - other.limit) * sign).bounds.low < 0] + [option]
    return kept


def needed(tests: Iterable[Linear]) -> list[Linear]:
    """Leave out the tests that others imply."""
    strictest: dict[object, Linear] = {}
    for test in tests:
        strictest[test.terms] = min(strictest.get(test.terms, test), test, key=lambda each: each.offset)
    return [bound.limit for bound in _not_outdone(list(map(_Bound, strictest.values())), -1)]
