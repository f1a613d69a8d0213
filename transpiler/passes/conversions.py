"""Gives tiles of 16-bit floats the same values by cheaper means, where they come from small integers or tiny floats.

    q = (word >> shift) & 15                            q_biased = field(word, shift, width=4)     128 + q
    w = cast(q - 8, float32) * cast(s, float32)   =>    y = (q_biased - 136) * s
    y = cast(w, bfloat16)

There are three rules, and none changes a rounding:

1. An integer whose bounds fit a float's fraction becomes a float by being put there, and so gains a bias.
2. Sums and differences of whole numbers are exact while they are small, so their constants and biases combine.
3. A float32 sum, difference or product of two 16-bit floats that is rounded to 16 bits is the 16-bit operation, since
   float32 has over twice the digits.

The emitter computes the results two at a time (`emit/pairs.py`).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kt._core.dtypes import (
    DType,
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e5m3fnu,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int32,
)
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant, constant_of, holds_exactly
from kt.transpiler.ops.elementwise import Elementwise, applies
from kt.transpiler.ops.fields import FIELD_CAST, FRACTION_BITS, FieldCast, bias_of, starts_pairs
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.ops.views import View, name_value, underlying
from kt.transpiler.passes.bit_fields import find_field, shown_by
from kt.transpiler.passes.dead_code import remove_dead_code

_TINY = (float4_e2m1fn, float8_e4m3fn, float8_e5m2)
_HELD = {float16: _TINY, bfloat16: (*_TINY, float8_e5m3fnu, float8_e8m0fnu)}  # the floats whose every value it has
_DIGITS = {float16: 11, bfloat16: 8, float32: 24, float64: 53}
_DEEPEST = 4  # sums within sums


def cheapen_conversions(kernel: KernelIR) -> None:
    tiles = [op for op in kernel.body.walk() if isinstance(op, Elementwise) and op.result.is_distributed]
    roots = [op for op in tiles if op.dtype in (*FRACTION_BITS, float32) and op.function in (CAST, ADD, SUB)]
    if not any(op.inputs[0].dtype.is_integer or op.inputs[0].dtype in _TINY for op in roots):
        return
    bounds, formulas, homes = Bounds(kernel.body), find_formulas(kernel.body), kernel.body.homes()
    cheaper: dict[Value, Value] = {}
    additions: dict[Op, list[Op]] = {}
    for op in (op for op in roots if op.result not in formulas):
        with building(kernel, op) as ops:
            rewriter = _Rewriter(op, bounds, homes)
            value = rewriter.widened() if op.dtype is float32 else rewriter.rounded()
            if value and any(_gains(each, op.dtype) for each in _needed(value, ops)):
                cheaper[op.result], additions[op] = broadcast(value, op.result.shape), ops
                if op.result.name:
                    name_value(value, op.result.name)
    if cheaper:
        kernel.body.insert_before(additions)
        kernel.body.replace_uses(cheaper)
        remove_dead_code(kernel)


def _needed(value: Value, ops: list[Op]) -> Iterator[Op]:
    """Those of `ops` that `value` is computed by."""
    needed = {value}
    for op in reversed(ops):
        if op.result in needed:
            needed.update(op.operands())
            yield op


def _gains(op: Op, dtype: DType) -> bool:
    """The way to float32 through a pair is shorter only if it also cuts several fields from each word."""
    if dtype is float32:
        return isinstance(op, FieldCast) and op.inputs[1].is_distributed
    return starts_pairs(op) and op.result.is_distributed


@dataclass(frozen=True)
class _Whole:
    """The whole number `value + offset`, where `value` is a 16-bit float that lies in `span`, or is absent."""

    value: Value | None
    span: Interval
    offset: int

    @property
    def bounds(self) -> Interval:
        return Interval(self.span.low + self.offset, self.span.high + self.offset)


def _holds(dtype: DType, span: Interval) -> bool:
    """Whether a float dtype has every whole number in `span`."""
    return dtype in _DIGITS and max(-span.low, span.high) <= 1 << _DIGITS[dtype]


class _Rewriter:
    """Builds 16-bit floats that stand for `root`. What it builds and does not use is dead code."""

    def __init__(self, root: Elementwise, bounds: Bounds, homes: Mapping[Op, Block]) -> None:
        self._root, self._bounds, self._homes = root, bounds, homes
        self._dtype = float16 if root.dtype is float32 else root.dtype

    def widened(self) -> Value | None:
        """The result of a float32 root, by way of float16."""
        value = self._narrowed(self._root.result, exactly=True)
        return value and cast(value, float32)

    def rounded(self) -> Value | None:
        """The result of the root by other means."""
        if whole := self._whole(self._root.result, _DEEPEST):
            return self._settled(whole)
        return self._narrowed(self._root.inputs[0], exactly=False) if applies(self._root.result, CAST) else None

    def _maker(self, value: Value) -> Elementwise | None:
        """What is computed in another block, as before a loop, stays there."""
        op = value.op
        is_near = isinstance(op, Elementwise) and self._homes[op] is self._homes[self._root]
        return applies(value, op.function) if isinstance(op, Elementwise) and is_near else None

    def _narrowed(self, value: Value, *, exactly: bool) -> Value | None:
        """`value` rounded to the dtype. With `exactly`, only if that cannot change it."""
        if value.dtype is self._dtype:
            return value
        if value.dtype is float4_e2m1fn:
            return self._field(value, value.dtype.bitwidth, is_float4=True)
        if value.dtype in _HELD[self._dtype]:
            return cast(value, self._dtype)
        if isinstance(value.op, View):
            source = self._narrowed(value.op.source, exactly=exactly)
            return source and shown_by(value.op, source)
        if (number := constant_of(value)) is not None:
            return constant(number, self._dtype) if holds_exactly(self._dtype, number) else None
        if whole := self._whole(value, _DEEPEST):
            return self._settled(whole) if not exactly or _holds(self._dtype, whole.bounds) else None
        op = self._maker(value)
        if op is None or value.dtype is not float32:
            return None
        if op.function is CAST:
            return self._narrowed(op.inputs[0], exactly=True)
        if exactly or op.function not in (ADD, SUB, MUL):
            return None
        x, y = (self._narrowed(each, exactly=True) for each in op.inputs)
        return apply(op.function, self._dtype, x, y) if x and y else None

    def _whole(self, value: Value, depth: int) -> _Whole | None:
        if (number := constant_of(value)) is not None:
            is_whole = math.isfinite(number) and number == int(number) and (number or math.copysign(1, number) > 0)
            is_held = is_whole and (not value.dtype.is_float or _holds(value.dtype, Interval.around([int(number)])))
            return _Whole(None, Interval(0, 0), int(number)) if is_held else None
        if isinstance(value.op, View):
            whole = self._whole(value.op.source, depth)
            return whole and replace(whole, value=whole.value and shown_by(value.op, whole.value))
        op, whole = self._maker(value), None
        if op and (value.dtype.is_float or (value.dtype.is_integer and not self._bounds.may_overflow(op))):
            if op.function is CAST:
                whole = self._whole(op.inputs[0], depth)
            elif op.function in (ADD, SUB) and depth:
                whole = self._combined(op, depth - 1)
        if value.dtype.is_integer:
            return whole or self._leaf(value)
        return whole if whole and _holds(value.dtype, whole.bounds) else None

    def _combined(self, op: Elementwise, depth: int) -> _Whole | None:
        x = self._whole(op.inputs[0], depth)
        y = x and self._whole(op.inputs[1], depth)
        if x is None or y is None:
            return None
        exact = operator.add if op.function is ADD else operator.sub
        offset = exact(x.offset, y.offset)
        if y.value is None or (x.value is None and op.function is ADD):
            return self._settles(replace(y if x.value is None else x, offset=offset))
        # The second operand takes both offsets if it can: it is the zero point, of which there are fewer.
        moved = replace(y, offset=exact(0, offset))
        for first, second in ((replace(x, offset=0), moved), (x, y)):
            span = first.bounds.corners(second.bounds, exact)
            if all(_holds(self._dtype, each) for each in (first.bounds, second.bounds, span)):
                a, b = self._settled(first), self._settled(second)
                if a and b:
                    return _Whole(apply(op.function, self._dtype, a, b), span, 0)
        return None

    def _settles(self, whole: _Whole) -> _Whole | None:
        return whole if holds_exactly(self._dtype, whole.offset) else None

    def _settled(self, whole: _Whole) -> Value | None:
        """The number itself, rounded once."""
        if not self._settles(whole):
            return None
        if whole.value is None:
            return constant(float(whole.offset), self._dtype)
        if whole.offset == 0:
            return whole.value
        amount = constant(float(abs(whole.offset)), self._dtype)
        return apply(ADD if whole.offset > 0 else SUB, self._dtype, whole.value, amount)

    def _leaf(self, value: Value) -> _Whole | None:
        """A signed integer with its sign bit inverted is an unsigned one that is greater by that bit's worth."""
        span = self._bounds(value)
        width = max(1, *((n if n >= 0 else ~n).bit_length() + (span.low < 0) for n in (span.low, span.high)))
        bias, sign = bias_of(self._dtype, width), 1 << width - 1 if span.low < 0 else 0
        if bias is None:
            return None
        biased = self._field(value, width, sign)
        return _Whole(biased, Interval(span.low + sign + bias, span.high + sign + bias), -sign - bias)

    def _field(self, value: Value, width: int, flip: int = 0, *, is_float4: bool | None = None) -> Value:
        field = find_field(value, width, flip, self._bounds)
        inputs = (broadcast(field.word, value.shape), cast(field.shift, int32))
        op = FieldCast(FIELD_CAST, inputs, self._dtype, width=width, flip=field.flip or None, is_float4=is_float4)
        op.field_name = underlying(value).name
        return build(op)
