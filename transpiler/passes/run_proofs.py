"""Under which tests of scalars each run of a gather or a scatter is an aligned vector.

Within each aligned run of `run` elements, a tile of integers may be

| Kind | Its elements |
|---|---|
| same | are equal |
| multiple | are equal, and a multiple of `run` |
| counting | count up from a multiple of `run` |

Wrapping keeps all three, since no such run lies across a power of two. Any scalar is a multiple, if the test says so.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from kt.transpiler.ir.core import Value
from kt.transpiler.layout.registers import Layout, bit_count, register_bits
from kt.transpiler.ops.arithmetic import ADD, FLOORDIV, MOD, MUL, SUB
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.divisibility import known_factor
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.logic import GREATER, GREATER_EQUAL, LESS, LESS_EQUAL
from kt.transpiler.ops.truncating import FLOORING, TRUNCATED_DIV, TRUNCATED_MOD
from kt.transpiler.ops.views import through_views, underlying
from kt.transpiler.passes.affine_tiles import AffineTiles

_MAX_MERGES = 4  # that one proof goes through, each of which may double its work


class Multiple(NamedTuple):
    """A test that a scalar is a multiple of the run."""

    scalar: Value


class Within(NamedTuple):
    """A test that a scalar is above one number, and perhaps below another."""

    scalar: Value
    above: int
    below: int | None = None


Test = Multiple | Within
Proof = tuple[Test, ...] | None  # the tests under which a claim holds; None if there are none
Claim = Callable[["RunProver", Value, Layout], Proof]


def _all(*proofs: Proof) -> Proof:
    return None if None in proofs else tuple(dict.fromkeys(test for proof in proofs for test in proof or ()))


def _any(*proofs: Proof) -> Proof:
    return min((proof for proof in proofs if proof is not None), key=len, default=None)


class RunProver:
    """Each claim is about the elements of a value that a layout gives to `run` registers in a row."""

    def __init__(self, run: int, tiles: AffineTiles, assumed: frozenset[object] = frozenset()) -> None:
        self._run, self._bits = run, register_bits(*range(bit_count(run)))
        self._tiles, self._assumed = tiles, assumed
        claims = RunProver._same, RunProver._multiple, RunProver._counting
        self.same, self.multiple, self.counting = map(self._remembered, claims)

    def of_indices(self, op: Indexed, at: Layout) -> Proof:
        unit_axis = op.array.spec.unit_axis
        return _all(
            *((self.counting if k == unit_axis else self.same)(index, at) for k, index in enumerate(op.indices))
        )

    def of_access(self, op: Indexed, at: Layout) -> Proof:
        return _all(self.of_indices(op, at), self.same(op.mask, at) if op.mask else ())

    def _remembered(self, claim: Claim) -> Callable[[Value, Layout], Proof]:
        @functools.cache
        def known(value: Value, at: Layout) -> Proof:
            proof = claim(self, value, at)
            return self._by_induction(claim, value, at) if proof is None and value in self._tiles.sources else proof

        return lambda value, at: known(*through_views(value, at if value.is_distributed else Layout.whole(value.shape)))

    def _by_induction(self, claim: Claim, value: Value, at: Layout) -> Proof:
        """As for `offsets += TILE`. It takes no tests, since their scalars may be those of another iteration."""
        if (claim, value, at) in self._assumed:
            return ()
        if len(self._assumed) == _MAX_MERGES:
            return None
        holds = RunProver(self._run, self._tiles, self._assumed | {(claim, value, at)})._remembered(claim)
        return () if all(holds(source, at) == () for source in self._tiles.sources[value]) else None

    def _same(self, value: Value, at: Layout) -> Proof:
        op = value.op
        if set(self._bits).isdisjoint(at.flat):
            return ()
        if not isinstance(op, Elementwise):
            return None
        by_inputs = _all(*(self.same(each, at) for each in op.inputs))
        if by_inputs is not None or not op.inputs[0].dtype.is_integer:
            return by_inputs
        if op.function in (FLOORDIV, TRUNCATED_DIV):
            return self._divides_between_runs(op, at)
        if op.function in (LESS, GREATER_EQUAL, GREATER, LESS_EQUAL):
            count, bound = op.inputs[:: 1 if op.function in (LESS, GREATER_EQUAL) else -1]
            return _all(self.counting(count, at), self.multiple(bound, at))
        return None

    def _multiple(self, value: Value, at: Layout) -> Proof:
        op = value.op
        if not value.is_distributed:
            return self._is_multiple(value)
        if not isinstance(op, Elementwise) or not op.inputs[0].dtype.is_integer:
            return None
        if op.function is MUL:
            return _any(*(_all(self.multiple(x, at), self.same(y, at)) for x, y in (op.inputs, op.inputs[::-1])))
        return _all(*(self.multiple(each, at) for each in op.inputs)) if op.function in (ADD, SUB, CAST, COPY) else None

    def _counting(self, value: Value, at: Layout) -> Proof:
        op = value.op
        if isinstance(op, Iota):
            return () if at.flat[: len(self._bits)] == self._bits else None
        if not isinstance(op, Elementwise) or not op.inputs[0].dtype.is_integer:
            return None
        if op.function in (ADD, SUB):
            orders = [op.inputs, op.inputs[::-1]] if op.function is ADD else [op.inputs]
            return _any(*(_all(self.counting(x, at), self.multiple(y, at)) for x, y in orders))
        if op.function in (MOD, TRUNCATED_MOD):
            return self._divides_between_runs(op, at)
        return self.counting(op.inputs[0], at) if op.function in (CAST, COPY) else None

    def _divides_between_runs(self, op: Elementwise, at: Layout) -> Proof:
        """Below zero, a truncated quotient changes inside a run."""
        dividend, divisor = op.inputs[0], underlying(op.inputs[1])
        if divisor.is_distributed:
            return None
        signs = _all(self._above(divisor, 0), self._above(dividend, -1) if op.function in FLOORING else ())
        return _all(self.counting(dividend, at), self._is_multiple(divisor), signs)

    def _is_multiple(self, scalar: Value) -> Proof:
        if not scalar.dtype.is_integer:
            return None
        if (known := constant_of(scalar)) is not None:
            return () if known % self._run == 0 else None
        return () if known_factor(scalar) >= self._run else (Multiple(scalar),)

    def _above(self, value: Value, limit: int) -> Proof:
        """That each element is above `limit`, which is 0 for a scalar and otherwise -1."""
        op, bounds = (value := underlying(value)).op, self._tiles.bounds
        if bounds(value).low > limit:
            return ()
        if not value.is_distributed:
            return None if constant_of(value) is not None else (Within(value, limit),)
        if not isinstance(op, Elementwise) or not op.inputs[0].dtype.is_integer:
            return None
        if op.function is ADD:
            start, counts = sorted(map(underlying, op.inputs), key=lambda each: each.is_distributed)
            room = op.dtype.limits[1] - max(bounds(counts).high, 1)
            return None if start.is_distributed or bounds(counts).low < 0 else (Within(start, limit, room + 1),)
        widens = op.function in (CAST, COPY) and bounds(op.inputs[0]).fits(op.dtype)
        keeps_signs = widens or op.function in (*FLOORING, *FLOORING.values())
        return _all(*(self._above(each, limit) for each in op.inputs)) if keeps_signs else None
