"""Replaces an index that is wrapped or clamped into range by a mask, where no store can tell the two apart.

    rows = (first + arange(64)) % m                  rows = first + arange(64)
    acc = mma(gather(a, rows[:, None] * k + ...))    acc = mma(gather(a, ..., mask=rows[:, None] < m))
    scatter(c, acc, mask=first + arange(64) < m)     scatter(c, acc, mask=first + arange(64) < m)

The rows from `m` on change. They are followed through the kernel, along whichever axis they come to lie, and each
must end at a mask that leaves them out.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

from kt._core.dtypes import bool_
from kt.transpiler.analysis.ranges import MAX, MIN
from kt.transpiler.ir.builder import builder, building
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arithmetic import MOD, SUB
from kt.transpiler.ops.atomics import Atomic
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.casts import CAST, apply
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.elementwise import Elementwise, applies, known_number
from kt.transpiler.ops.gather import Gather, Indexed, Scatter
from kt.transpiler.ops.logic import AND, GREATER, GREATER_EQUAL, LESS, WHERE, bitwise_not, bitwise_or
from kt.transpiler.ops.memory import counting_from
from kt.transpiler.ops.mma import Mma, has_mmas
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.ops.truncating import TRUNCATED_MOD
from kt.transpiler.ops.views import View, underlying
from kt.transpiler.padding.rooms import key_of
from kt.transpiler.passes.affine_tiles import AffineTiles, Bound, Mask, moved_axis
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.recover_tiles import accesses_of_pointers

_REMAINDERS = (MOD, TRUNCATED_MOD)
_Changed = tuple[Value, int]  # a tile, and the axis along which its last elements change


def mask_unseen_wraps(kernel: KernelIR) -> None:
    if not accesses_of_pointers(kernel):
        return
    for op in list(kernel.body.walk()):
        is_choice = isinstance(op, Elementwise) and op.function in (*_REMAINDERS, WHERE, MIN)
        if is_choice and op.result.is_distributed and op.result.dtype.is_integer:
            assert isinstance(op, Elementwise)
            _try_to_drop(kernel, op)
    remove_dead_code(kernel)


def _try_to_drop(kernel: KernelIR, op: Elementwise) -> None:
    tiles, plain = AffineTiles(kernel), op.inputs[op.function is WHERE]
    bound = _unchanged_within(tiles, op)
    tiles.insert()
    if bound is None:
        return
    reached = _Follower(kernel, tiles, op, bound).accesses()
    tiles.insert()
    start, may_be_negative = bound.start, op.function in _REMAINDERS and not tiles.is_natural(bound.start)
    if reached is None or (
        may_be_negative and not has_mmas(kernel)
    ):  # only a product and its scales are worth the test
        return
    if may_be_negative:
        with building(kernel, op) as ops:
            start = apply(MAX, start.dtype, start, constant(0, start.dtype))
            plain = broadcast(counting_from(start, op.result.shape, bound.axis), op.result.shape)
        kernel.body.replace(op, [*ops, op])
    for access, axis in reached:
        with building(kernel, access) as ops:
            if isinstance(access, Gather):
                inside = apply(LESS, bool_, counting_from(start, access.shape, axis), bound.limit)
                access.mask = apply(AND, bool_, access.mask, inside) if access.mask else broadcast(inside, access.shape)
            elif may_be_negative:
                _require_natural(access, tiles.mask(access.mask), bound._replace(axis=axis))
        kernel.body.replace(access, [*ops, access])
    plain.name = plain.name or op.result.name
    kernel.body.replace_uses({op.result: plain})


def _require_natural(store: Indexed, mask: Mask, bound: Bound) -> None:
    """A remainder changes negative indices too, which the mask lets through. So a store to those stops the kernel."""
    own = next(each for each in mask.bounds if _key(each) == _key(bound))
    ends = [apply(GREATER_EQUAL if b.is_strict else GREATER, bool_, b.start, b.limit) for b in mask.bounds]
    is_empty = functools.reduce(bitwise_or, [*ends, *map(bitwise_not, mask.conditions)])
    name = arrays.name_of(store.array)
    builder().add(RequireInside("write", name, (own.start,), (own.limit,), False, is_empty, excused=(0,)))


def _unchanged_within(tiles: AffineTiles, op: Elementwise) -> Bound | None:
    """The elements that the operation leaves as they are."""
    if op.function is WHERE:
        mask = tiles.mask(op.inputs[0])
        is_one_bound = mask.is_exact and not mask.conditions and len(mask.bounds) == 1 and mask.bounds[0].is_strict
        return mask.bounds[0] if is_one_bound and op.inputs[1].is_distributed else None
    index, limit = tiles.of(op.inputs[0]), underlying(op.inputs[1])
    if op.function not in _REMAINDERS:
        less_one = applies(limit, SUB)
        if less_one is None or known_number(less_one.inputs[1]) != 1:
            return None
        limit = less_one.inputs[0]
    if index is None or limit.shape or [step.number for step in index.steps.values()] != [1]:
        return None
    return Bound(min(index.steps), index.first, limit)


def _key(bound: Bound) -> Hashable:
    def narrow(value: Value) -> Value:
        wider = applies(value, CAST)
        is_exact = wider and wider.inputs[0].dtype.is_integer and wider.inputs[0].dtype.bitwidth < value.dtype.bitwidth
        return wider.inputs[0] if wider and is_exact else value

    numbers = [known_number(each) for each in (bound.start, bound.limit)]
    sides = (key_of(narrow(each)) if n is None else n for each, n in zip((bound.start, bound.limit), numbers))
    return bound.axis, bound.is_strict, *sides


class _Follower:
    def __init__(self, kernel: KernelIR, tiles: AffineTiles, source: Op, bound: Bound) -> None:
        self._tiles, self._source, self._bound = tiles, source, bound
        self._users, self._paths, self._homes = kernel.body.users(), enclosing(kernel.body), kernel.body.homes()
        self._merges = [merge for op in self._paths for merge in op.merges()]
        # In a later iteration of such a loop, the same scalars have other values.
        loops = [op for op in self._paths[source] if isinstance(op, Loop)]
        loops = [op for op in loops if not {bound.start, bound.limit}.isdisjoint(op.body.defined())]
        self._come_round = {value for op in loops for value in op.carried}
        self._accesses: dict[tuple[Indexed, int], None] = {}

    def accesses(self) -> list[tuple[Indexed, int]] | None:
        """The accesses that changed elements reach, each with its axis; or None if anything may see one."""
        seen, pending = set[_Changed](), [(self._source.result, self._bound.axis)]
        while pending:
            if (changed := pending.pop()) not in seen:
                seen.add(changed)
                for following in self._following(*changed):
                    if following is None:
                        return None
                    pending.append(following)
        return list(self._accesses)

    def _following(self, tile: Value, axis: int) -> Iterator[_Changed | None]:
        for destination in (destination for destination, source in self._merges if source is tile):
            yield None if destination in self._come_round else (destination, axis)
        for op in self._users[tile]:
            if not any(source is tile for _, source in op.merges()):
                yield from self._through(op, tile, axis)

    def _through(self, op: Op, tile: Value, axis: int) -> Iterator[_Changed | None]:
        if isinstance(op, View):
            moved = moved_axis(op, axis)
            yield None if moved is None else (op.result, moved)
        elif isinstance(op, Mma):
            depth = {op.a: [len(tile.shape) - 1], op.b: [len(tile.shape) - 2]}
            yield None if op.a is op.b or axis in depth.get(tile, ()) else (op.result, axis)
        elif isinstance(op, Fold):
            yield None if axis in op.axes else (op.result, axis)
        elif isinstance(op, Elementwise) and not op.function.is_extern:
            yield op.result, axis
        elif isinstance(op, Gather) and self._follows_source(op):
            self._accesses[op, axis] = None
            yield op.result, axis
        elif isinstance(op, Scatter | Atomic) and op.mask and self._leaves_out(op.mask, axis):
            self._accesses[op, axis] = None
            yield from ((result, axis) for result in op.results)
        else:
            yield None

    def _follows_source(self, op: Op) -> bool:
        """Whether the source's scalars can be used there."""
        return any(self._homes[each] is self._homes[self._source] for each in (*self._paths[op], op))

    def _leaves_out(self, mask: Value, axis: int) -> bool:
        return _key(self._bound._replace(axis=axis)) in map(_key, self._tiles.mask(mask).bounds)
