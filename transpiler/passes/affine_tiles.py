"""Describes tiles of integers, and the masks that compare them, by scalars. It builds those beside the tiles.

    rows = pid * 64 + arange(64)             first: pid * 64             steps: 1
    at = rows[:, None] * stride + cols       first: pid * 64 * stride    steps: stride, 1
    mask = rows[:, None] < m                 along axis 0, pid * 64 + i < m

The scalars wrap as the tile's first element does. The other elements are taken not to wrap between it and themselves.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kt._core.dtypes import DType, bool_, int32, int64
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import Call, For
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD, CDIV, EXTREMA, MUL, NEGATIVE, SUB
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import ASSUMED, PROMISED, known_factor
from kt.transpiler.ops.elementwise import COPY, Elementwise, Function, applies, known_number
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.logic import AND, GREATER, GREATER_EQUAL, LESS, LESS_EQUAL, NOT, SHIFT_LEFT
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.truncating import FLOORING
from kt.transpiler.ops.views import View, positions, underlying

_KEEP_SIGNS = (ADD, MUL, CAST, ASSUMED, PROMISED, CDIV, *FLOORING, *FLOORING.values(), *EXTREMA.values())
# Whether each is strict, and whether it has the greater side first.
_ORDERINGS = {LESS: (True, False), LESS_EQUAL: (False, False), GREATER: (True, True), GREATER_EQUAL: (False, True)}


@dataclass(frozen=True)
class Affine:
    first: Value
    steps: Mapping[int, Value]  # by axis; none along which it is constant


class Bound(NamedTuple):
    """Element `i` along `axis` passes if `start + i` is less than `limit`, or else no greater."""

    axis: int
    start: Value
    limit: Value
    is_strict: bool = True
    name: str | None = None  # of the tile that is compared


@dataclass(frozen=True)
class Mask:
    bounds: tuple[Bound, ...] = ()
    conditions: tuple[Value, ...] = ()  # scalars
    is_exact: bool = True  # if not, it also leaves out other elements


_UNKNOWN = Mask(is_exact=False)


def moved_axis(view: View, axis: int) -> int | None:
    """The axis of a view's result that runs along an axis of its source."""
    places = positions(view.result.shape)
    bits = view.source_layout(places).axes[axis]
    return places.axes.index(bits) if bits in places.axes else None


class AffineTiles:
    def __init__(self, kernel: KernelIR) -> None:
        self._kernel, self._built = kernel, defaultdict[Op, list[Op]](list)
        self._bounds, self._sources = Bounds(kernel.body), defaultdict[Value, list[Value]](list)
        for op in kernel.body.walk():
            counted = [(op.counter, op.start), (op.counter, op.step)] if isinstance(op, For) else []
            for destination, source in (*(op.passed() if isinstance(op, Call) else op.merges()), *counted):
                self._sources[destination].append(source)
        self.of, self.mask = functools.cache(self._describe), functools.cache(self._describe_mask)
        self.is_natural, self._is_multiple = functools.cache(self._find_natural), functools.cache(self._find_multiple)

    def insert(self) -> None:
        """Put the scalars into the kernel. Many will be dead code."""
        for block in list(self._kernel.body.walk_blocks()):
            block.ops = [each for op in block.ops for each in (op, *self._built.pop(op, ()))]

    @contextlib.contextmanager
    def _after(self, op: Op) -> Iterator[None]:
        with building(self._kernel, op) as ops:
            yield
        self._built[op] += ops

    def _scalar(self, value: Value) -> Value:
        if not (source := underlying(value)).shape:
            return source
        assert value.op, "only an operation's result has several axes of one element"
        with self._after(value.op):
            return reshaped(value, ())

    def _describe(self, value: Value) -> Affine | None:
        op = value.op
        if value.dtype not in (int32, int64) or (op is None and value.shape):
            return None
        if not value.is_distributed:
            return Affine(self._scalar(value), {})
        if isinstance(op, Iota):
            with self._after(op):
                return Affine(constant(0, int32), {0: constant(1, int32)})
        if isinstance(op, View) and (source := self.of(op.source)):
            steps = {moved_axis(op, axis): step for axis, step in source.steps.items()}
            return None if None in steps else Affine(source.first, {a: s for a, s in steps.items() if a is not None})
        if not isinstance(op, Elementwise):
            return None
        inputs = [each for each in map(self.of, op.inputs) if each]
        if len(inputs) < len(op.inputs):
            return None
        with self._after(op):
            found = _applied(op, *inputs)
        if found and value.name and found.first.op and not found.first.name and known_number(found.first) is None:
            found.first.name = f"{value.name}_first"
        return found

    def _describe_mask(self, value: Value) -> Mask:
        op = value.op
        if not value.is_distributed and (op or not value.shape):
            return Mask(conditions=(self._scalar(value),))
        if isinstance(op, View):
            source = self.mask(op.source)
            axes = [moved_axis(op, bound.axis) for bound in source.bounds]
            bounds = tuple(each._replace(axis=axis) for each, axis in zip(source.bounds, axes) if axis is not None)
            return Mask(bounds, source.conditions, source.is_exact and None not in axes)
        if both := applies(value, AND):
            a, b = map(self.mask, both.inputs)
            return Mask(a.bounds + b.bounds, a.conditions + b.conditions, a.is_exact and b.is_exact)
        negation = applies(value, NOT)
        test = negation.inputs[0].op if negation else op
        if not isinstance(test, Elementwise) or test.function not in _ORDERINGS:
            return _UNKNOWN
        is_strict, is_reversed = (fact != bool(negation) for fact in _ORDERINGS[test.function])
        return self._ordered(test, *test.inputs[:: -1 if is_reversed else 1], is_strict=is_strict)

    def _ordered(self, test: Elementwise, lesser: Value, greater: Value, *, is_strict: bool) -> Mask:
        low, high = self.of(lesser), self.of(greater)
        if not (low and high) or len(low.steps) + len(high.steps) > 1:
            return _UNKNOWN
        for axis, step in (*low.steps.items(), *high.steps.items()):
            if known_number(step) == (1 if low.steps else -1):
                name = underlying(lesser if low.steps else greater).name
                return Mask((Bound(axis, low.first, high.first, is_strict, name),))
            # A test that a count is not negative has one answer for the whole tile, unless the tile straddles zero.
            if is_strict or known_number(low.first) != 0 or known_number(step) != 1 or low.steps:
                return _UNKNOWN
            if not (self.is_natural(high.first) or self._is_multiple(high.first, test.result.shape[axis])):
                return _UNKNOWN
        with self._after(test):
            return Mask(conditions=(apply(LESS if is_strict else LESS_EQUAL, bool_, low.first, high.first),))

    def _find_natural(self, value: Value, assumed: frozenset[Value] = frozenset()) -> bool:
        """Whether a scalar can be negative only by overflow."""
        op, number = value.op, known_number(value)
        if number is not None or value in assumed or self._bounds(value).low >= 0:
            return number is None or number >= 0
        if value in self._sources:
            return all(self.is_natural(each, assumed | {value}) for each in self._sources[value])
        if not isinstance(op, Elementwise) or op.function not in _KEEP_SIGNS:
            return False
        return all(each.dtype.is_integer and self.is_natural(each, assumed) for each in op.inputs)

    def _find_multiple(self, value: Value, size: int) -> bool:
        op, number = value.op, known_number(value)
        if (known_factor(value) if number is None else number) % size == 0:
            return True
        if not isinstance(op, Elementwise) or op.function not in (ADD, SUB, MUL, CAST):
            return False
        are_multiples = (each.dtype.is_integer and self._is_multiple(each, size) for each in op.inputs)
        return any(are_multiples) if op.function is MUL else all(are_multiples)


def _applied(op: Elementwise, x: Affine, y: Affine | None = None, *others: Affine) -> Affine | None:
    function, dtype = op.function, op.dtype
    if function is COPY:
        return x
    if function is CAST:
        return Affine(converted(x.first, dtype), {axis: converted(step, dtype) for axis, step in x.steps.items()})
    if function is NEGATIVE:
        function, x, y = SUB, Affine(constant(0, dtype), {}), x
    if y is None or others:
        return None
    if function is SHIFT_LEFT and known_number(y.first) in range(dtype.bitwidth - 1) and not y.steps:
        function, y = MUL, Affine(apply(SHIFT_LEFT, dtype, constant(1, dtype), y.first), {})
    if function in (ADD, SUB):
        zero = constant(0, dtype)
        pairs = {axis: (x.steps.get(axis, zero), y.steps.get(axis, zero)) for axis in {**x.steps, **y.steps}}
    elif function is MUL and not (x.steps and y.steps):
        pairs = {axis: (step, y.first) for axis, step in x.steps.items()}
        pairs |= {axis: (x.first, step) for axis, step in y.steps.items()}
    else:
        return None
    steps = {axis: _folded(function, *pair) for axis, pair in pairs.items()}
    return Affine(_folded(function, x.first, y.first), {a: s for a, s in steps.items() if known_number(s) != 0})


def converted(value: Value, dtype: DType) -> Value:
    number = known_number(value)
    return constant(number, dtype) if number in (0, 1) and number is not None else cast(value, dtype)


def _folded(function: Function, a: Value, b: Value) -> Value:
    """The result, without the zeros and ones that `arange` brings in."""
    neutral = int(function is MUL)
    if known_number(b) == neutral or (function is MUL and known_number(a) == 0):
        return a
    if (known_number(a) == neutral and function is not SUB) or (function is MUL and known_number(b) == 0):
        return b
    return apply(function, a.dtype, a, b)
