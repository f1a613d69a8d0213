"""Computes 16-bit floats two at a time: registers `i` and `i + 1` of a tile share one 32-bit register.

A cheap conversion starts a chain of pairs, and the arithmetic that follows it stays in pairs. Any two elements would
do, but it is quicker where they are fields of one word, at offsets whose difference is known.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.layout.registers import REGISTER, Bit, Layout
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant_of, held_as
from kt.transpiler.ops.elementwise import COPY, Elementwise, known_number
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.fields import BYTE_BITS, FRACTION_BITS, FieldCast, starts_pairs
from kt.transpiler.ops.views import through_views, underlying

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_SYMBOLS = {ADD: "+", SUB: "-", MUL: "*"}
_ODD = Bit(REGISTER, 0)  # tells the two elements of a pair apart
_HALF_BITS = 16
_MOST_BITS = 8  # of a position, on which a shift may depend if its values are to be listed
_LONGEST_FORMULA = 8  # in operations, from such a shift to a coordinate


def find_paired(body: Block) -> set[Value]:
    """The tiles that are computed in pairs."""
    paired: set[Value] = set()
    for op in body.walk():
        if not isinstance(op, Elementwise) or op.dtype not in FRACTION_BITS or op.rounding or op.flush:
            continue
        follows = op.function in (*_SYMBOLS, COPY) and not paired.isdisjoint(map(underlying, op.inputs))
        if (starts_pairs(op) or follows) and op.result.layout and op.result.layout.registers > 1:
            paired.add(op.result)
    return paired


@dataclass(frozen=True)
class Pairs:
    """Spells pairs in a loop over the registers of `layout`, whose counter `i` is even."""

    out: Emitter
    layout: Layout
    i: cpp.Expr

    def computed(self, value: Value, at: Layout) -> cpp.Expr:
        op, out = value.op, self.out
        assert isinstance(op, Elementwise)
        out.include("pair")
        if isinstance(op, FieldCast):
            fields = self._fields(op, at)
            name = out.names.local(op.field_name or "fields", from_user=op.field_name is not None)
            out.statement(f"const unsigned {name} = {fields}")
            return op.converted(out, cpp.Expr(name))
        if op.function is CAST:
            out.include("float8_pair")
            return cpp.call(f"kt::as_{op.dtype}", *self._both(op.inputs[0], at))
        x, *others = (self._read(each, op.operand_layout(each, at)) for each in op.inputs)
        return cpp.binary(x, _SYMBOLS[op.function], *others) if others else x

    def _read(self, value: Value, at: Layout) -> cpp.Expr:
        out = self.out
        value, at = through_views(value, at)
        if value.op and value in out.plan.paired:
            if value in out.plan.inlined:
                out.copy_comments(value.op.statement)
                return self.computed(value, at)
            if out.variables[value].is_loop_local:
                return out.registers(value)
        if _ODD in at.flat:
            return cpp.call("kt::pair", *self._both(value, at))
        return cpp.call("kt::twice", out.element(value, at))

    def _both(self, value: Value, at: Layout) -> tuple[cpp.Expr, cpp.Expr]:
        first = self.out.element(value, at)
        with self.out.at_register(self.layout, cpp.binary(self.i, "+", cpp.number(1))):
            return first, self.out.element(value, at)

    def _fields(self, op: FieldCast, at: Layout) -> cpp.Expr:
        """A word that has one of the two fields at the bottom of each half."""
        (word, word_at), (shift, shift_at) = ((each, op.operand_layout(each, at)) for each in op.inputs)
        words, shifts = self._both(word, word_at), self._both(shift, shift_at)
        offsets = self._offsets(shift, shift_at) if _ODD not in through_views(word, word_at)[1].flat else []
        if len(gaps := {second - first for first, second in offsets}) == 1 and (gap := gaps.pop()) > 0:
            starts_byte = all(first % BYTE_BITS == 0 for first, _ in offsets)
            apart, bits = cpp.labelled("Apart", gap), cpp.labelled("Bits", op.width)
            if gap == _HALF_BITS:
                return op.shifted(words[0], shifts[0])
            if starts_byte and gap % BYTE_BITS == 0 and op.width <= BYTE_BITS:
                return cpp.call("kt::spread_bytes", words[0], shifts[0], template=[apart])
            if starts_byte and gap + op.width <= BYTE_BITS:
                return cpp.call("kt::spread_byte", words[0], shifts[0], template=[apart])
            if gap + op.width <= _HALF_BITS - gap:
                return cpp.call("kt::spread_bits", words[0], shifts[0], template=[apart, bits])
        if (count := constant_of(shift)) is not None and count + op.width <= _HALF_BITS:
            return op.shifted(cpp.call("kt::halves", *words), shifts[0])
        return cpp.call("kt::halves", *map(op.shifted, words, shifts))

    def _offsets(self, shift: Value, at: Layout) -> list[tuple[int, int]]:
        """The two shifts of every pair that any thread has, if they are all known."""
        places = self.out.plan.formulas.get(shift)
        if places is None or len(places) > _MOST_BITS:
            return []
        bits = {at.flat[place] for place in places} - {_ODD}
        offsets = []
        for ones in (ones for count in range(len(bits) + 1) for ones in itertools.combinations(bits, count)):
            first, second = (_evaluated(shift, at, each, _LONGEST_FORMULA) for each in (ones, (*ones, _ODD)))
            if first is None or second is None:
                return []
            offsets.append((first, second))
        return offsets


def _evaluated(value: Value, at: Layout, ones: Collection[Bit], depth: int) -> int | None:
    """The element of an integer formula in the thread and register whose numbers have just the bits `ones`."""
    value, at = through_views(value, at)
    op, number = value.op, known_number(value)
    if isinstance(op, Iota):
        return sum(1 << place for place, bit in enumerate(at.flat) if bit in ones)
    if number is None and isinstance(op, Elementwise) and op.function.fold and depth:
        inputs = [_evaluated(each, op.operand_layout(each, at), ones, depth - 1) for each in op.inputs]
        with contextlib.suppress(ArithmeticError):
            result = None if None in inputs else op.function.fold(*inputs)
            number = None if result is None else held_as(result, op.dtype)
    return number if isinstance(number, int) else None
