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
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kt._core.dtypes import DType, bool_, int32, int64
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.analysis.ranges import MAX, MIN
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import For, flows_in
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.numbers import Number
from kt.transpiler.layout.registers import is_power_of_two
from kt.transpiler.ops.arithmetic import ADD, FLOORDIV, MUL, NEGATIVE, SUB
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import known_factor
from kt.transpiler.ops.elementwise import COPY, Elementwise, Function, applies, known_number
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.logic import AND, GREATER, GREATER_EQUAL, LESS, LESS_EQUAL, NOT, SHIFT_LEFT, SHIFT_RIGHT, WHERE
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.truncating import TRUNCATED_DIV
from kt.transpiler.ops.views import View, positions, underlying

_QUOTIENTS = (FLOORDIV, TRUNCATED_DIV, SHIFT_RIGHT)
# Whether each is strict, and whether it has the greater side first.
_ORDERINGS = {LESS: (True, False), LESS_EQUAL: (False, False), GREATER: (True, True), GREATER_EQUAL: (False, True)}


class Step(NamedTuple):
    size: Value
    every: int = 1  # so many elements in a row are equal, as in `arange(64) // 8`

    @property
    def number(self) -> Number | None:
        """The constant by which each element exceeds the last, if there is one."""
        return known_number(self.size) if self.every == 1 else None


@dataclass(frozen=True)
class Affine:
    first: Value
    steps: Mapping[int, Step]  # by axis; none along which it is constant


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
        self.bounds, self.sources = Bounds(kernel.body), defaultdict[Value, list[Value]](list)
        for destination, source in flows_in(kernel.body):
            self.sources[destination].append(source)
        self.of, self.mask = functools.cache(self._describe), functools.cache(self._describe_mask)
        self._loops = {op.counter: op for op in kernel.body.walk() if isinstance(op, For)}
        self.is_multiple = functools.cache(self._find_multiple)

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
                return Affine(constant(0, int32), {0: Step(constant(1, int32))})
        if isinstance(op, View) and (source := self.of(op.source)):
            steps = {moved_axis(op, axis): step for axis, step in source.steps.items()}
            return None if None in steps else Affine(source.first, {a: s for a, s in steps.items() if a is not None})
        if not isinstance(op, Elementwise):
            return None
        inputs = [each for each in map(self.of, op.inputs) if each]
        if len(inputs) < len(op.inputs):
            return None
        with self._after(op):
            found = self._divided(op, *inputs) if op.function in _QUOTIENTS else _applied(op, *inputs)
        if found and found.first.op and known_number(found.first) is None:
            found.first.factor = known_factor(found.first)  # which looks only so deep
            found.first.name = found.first.name or (value.name and f"{value.name}_first")
        return found

    def _divided(self, op: Elementwise, x: Affine, y: Affine) -> Affine | None:
        """A count's quotient by a power of two, if its runs start where the tile's do."""
        divisor = known_number(y.first)
        if y.steps or [step.number for step in x.steps.values()] != [1] or not isinstance(divisor, int):
            return None
        ((axis, step),) = x.steps.items()
        if op.function is SHIFT_RIGHT:
            divisor = 1 << divisor if divisor in range(op.dtype.bitwidth - 1) else 0
        every = min(divisor, size := op.result.shape[axis])
        if divisor < 1 or not (is_power_of_two(divisor) and is_power_of_two(size) and self.is_multiple(x.first, every)):
            return None
        if op.function is TRUNCATED_DIV and not self.is_natural(x.first):
            return None
        first = x.first if known_number(x.first) == 0 else apply(op.function, op.dtype, x.first, y.first)
        return Affine(first, {axis: step._replace(every=every)} if every < size else {})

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
        choice = (truth := applies(value, CAST)) and applies(truth.inputs[0], WHERE)
        if choice and [known_number(underlying(each)) for each in choice.inputs[1:]] == [1, 0]:
            return self.mask(choice.inputs[0])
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
            if step.number == (1 if low.steps else -1):
                name = underlying(lesser if low.steps else greater).name
                return Mask((Bound(axis, low.first, high.first, is_strict, name),))
            # A test that a count is not negative has one answer for the whole tile, unless the tile straddles zero.
            if is_strict or known_number(low.first) != 0 or step.number != 1 or low.steps:
                return _UNKNOWN
            if not (self.is_natural(high.first) or self.is_multiple(high.first, test.result.shape[axis])):
                return _UNKNOWN
        with self._after(test):
            return Mask(conditions=(apply(LESS if is_strict else LESS_EQUAL, bool_, low.first, high.first),))

    def is_natural(self, value: Value) -> bool:
        """Whether it cannot be negative, not even by overflow."""
        number = known_number(value := underlying(value))
        return (self.bounds(value).low if number is None else number) >= 0

    def _find_multiple(self, value: Value, size: int) -> bool:
        op, number = (value := underlying(value)).op, known_number(value)
        if (known_factor(value) if number is None else number) % size == 0:
            return True
        if loop := self._loops.get(value):
            return self.is_multiple(loop.start, size) and self.is_multiple(loop.step, size)
        if not isinstance(op, Elementwise) or op.function not in (ADD, SUB, MUL, CAST, MIN, MAX):
            return False
        are_multiples = (each.dtype.is_integer and self.is_multiple(each, size) for each in op.inputs)
        return any(are_multiples) if op.function is MUL else all(are_multiples)


def _applied(op: Elementwise, x: Affine, y: Affine | None = None, *others: Affine) -> Affine | None:
    function, dtype = op.function, op.dtype
    if function is COPY:
        return x
    if function is CAST:
        return _mapped(x, lambda each: _converted(each, dtype))
    if function is NEGATIVE:
        return _mapped(x, functools.partial(_folded, SUB, constant(0, dtype)))
    if y is None or others:
        return None
    if function is SHIFT_LEFT and known_number(y.first) in range(dtype.bitwidth - 1) and not y.steps:
        function, y = MUL, Affine(apply(SHIFT_LEFT, dtype, constant(1, dtype), y.first), {})
    if function is MUL and not (x.steps and y.steps):
        tile, factor = (y, x.first) if y.steps else (x, y.first)
        return _mapped(tile, lambda each: _folded(MUL, each, factor))
    if function not in (ADD, SUB):
        return None
    steps = dict(x.steps)
    for axis, step in y.steps.items():
        other = steps.get(axis) or Step(constant(0, dtype), step.every)
        if other.every != step.every:
            return None
        steps[axis] = Step(_folded(function, other.size, step.size), step.every)
    return Affine(_folded(function, x.first, y.first), steps)


def _mapped(x: Affine, function: Callable[[Value], Value]) -> Affine:
    return Affine(function(x.first), {axis: Step(function(size), every) for axis, (size, every) in x.steps.items()})


def _converted(value: Value, dtype: DType) -> Value:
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
