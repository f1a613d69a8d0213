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
from kt.transpiler.ops.truncating import TRUNCATED_DIV, TRUNCATED_MOD
from kt.transpiler.ops.views import through_views, underlying
from kt.transpiler.passes.affine_tiles import AffineTiles

_MAX_MERGES = 4  # that one proof goes through, each of which may double its work

Test = tuple[Value, bool]  # a scalar is a multiple of the run; and whether it must be positive too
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
            return self._tested(value, is_positive=False)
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
        """A truncated division by zero is undefined, and as in `affine_tiles.py` its offsets are taken not to wrap."""
        divisor, floors = underlying(op.inputs[1]), op.function in (FLOORDIV, MOD)
        if divisor.is_distributed or not (floors or all(map(self._tiles.is_natural, op.inputs))):
            return None
        return _all(self.counting(op.inputs[0], at), self._tested(divisor, is_positive=floors))

    def _tested(self, scalar: Value, *, is_positive: bool) -> Proof:
        if not scalar.dtype.is_integer:
            return None
        if (known := constant_of(scalar)) is not None:
            return () if known % self._run == 0 and (known > 0 or not is_positive) else None
        return () if known_factor(scalar) >= self._run and not is_positive else ((scalar, is_positive),)
