"""Traces the low bits of a value back through shifts, masks and casts, to the word that they were cut from."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

from kt._core.dtypes import int32, uint8, uint32
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.layout.registers import bit_count, is_power_of_two
from kt.transpiler.ops.arguments import Operand
from kt.transpiler.ops.arithmetic import ADD, FLOORDIV, MOD, SUB
from kt.transpiler.ops.bitcasts import BITCAST, reinterpreted
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.logic import AND, SHIFT_LEFT, SHIFT_RIGHT, XOR
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.ops.views import View


@dataclass(frozen=True)
class Field:
    """The `width` bits of `word` from bit `shift` on, with those of `flip` inverted."""

    word: Value
    width: int
    flip: int = 0
    shift: Operand = 0
    shifts: Interval = Interval(0, 0)  # the bounds of `shift`
    views: tuple[View, ...] = ()  # from `word` to the shape of `shift`

    @property
    def end(self) -> int:
        return self.shifts.high + self.width


def shown_by(view: View, value: Value) -> Value:
    """Build the same view of another value. A scalar stays one."""
    return build(replace(view, source=broadcast(value, view.source.shape))) if value.shape else value  # type: ignore[type-var]


def _shown(field: Field, value: Value) -> Value:
    for view in field.views:
        value = shown_by(view, value)
    return value


def find_field(value: Value, width: int, flip: int, bounds: Bounds) -> Field:
    """Build the word and the shift for the low `width` bits of `value`. The word is an integer of 8 to 32 bits."""
    field = Field(cast(value, uint32) if value.dtype.bitwidth > uint32.bitwidth else value, width, flip)
    while (earlier := _step(field, bounds)) and _lies_in_word(earlier):
        field = earlier
    word = reinterpreted(field.word, uint8) if field.word.dtype.is_float else field.word
    return replace(field, word=_shown(field, word), views=())


def _lies_in_word(field: Field) -> bool:
    return field.shifts.low >= 0 and field.end <= field.word.dtype.bitwidth <= uint32.bitwidth


def _step(field: Field, bounds: Bounds) -> Field | None:
    """The same bits, in an operand of the operation that makes the word."""
    op = field.word.op
    if isinstance(op, View):
        return replace(field, word=op.source, views=(op, *field.views))
    if not isinstance(op, Elementwise) or not all(value.dtype.is_integer for value in op.inputs):
        return None
    if op.function is BITCAST or (op.function is CAST and op.dtype.is_integer):
        return replace(field, word=op.inputs[0])
    if op.function in (SHIFT_LEFT, SHIFT_RIGHT):
        word, count = op.inputs
        if bounds(count).low < 0:
            return None
        return _moved(replace(field, word=word), count, bounds(count), up=op.function is SHIFT_RIGHT)
    if op.function not in (AND, XOR, MOD, FLOORDIV):
        return None
    word, other = op.inputs
    if op.function in (AND, XOR) and bounds(word).low == bounds(word).high:
        word, other = other, word
    number, inner = bounds(other).low, replace(field, word=word)
    if number != bounds(other).high:
        return None
    if op.function is XOR:
        flip = number >> field.shifts.low & (1 << field.width) - 1
        return replace(inner, flip=field.flip ^ flip) if field.shifts.low == field.shifts.high else None
    if op.function is not AND and not is_power_of_two(number):
        return None
    if op.function is FLOORDIV:
        return _moved(inner, bit_count(number), Interval(bit_count(number), bit_count(number)), up=True)
    kept, wanted = number if op.function is AND else number - 1, (1 << field.end) - (1 << field.shifts.low)
    return inner if kept & wanted == wanted else None


def _moved(field: Field, count: Operand, counts: Interval, *, up: bool) -> Field:
    shifts = field.shifts.corners(counts, operator.add if up else operator.sub)
    if shifts.low == shifts.high:
        return replace(field, shift=shifts.low, shifts=shifts)
    shift = _shown(field, cast(count, int32)) if isinstance(count, Value) else cast(count, int32)
    if not up or isinstance(field.shift, Value) or field.shift:
        shift = apply(ADD if up else SUB, int32, cast(field.shift, int32), shift)
    return replace(field, shift=shift, shifts=shifts)
