"""Computes 16-bit floats two at a time: registers `i` and `i + 1` of a tile share one 32-bit register.

A cheap conversion starts a chain of pairs, and the arithmetic that follows it stays in pairs. Any two elements would
do, but it is quicker where they are fields of one word, at offsets whose difference is known. A kernel with much
16-bit arithmetic does all of it in pairs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.analysis.formula_values import tabulate
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.layout.registers import REGISTER, Bit, Layout
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.fields import BYTE_BITS, FRACTION_BITS, FieldCast, starts_pairs
from kt.transpiler.ops.views import through_views, underlying

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_SYMBOLS = {ADD: "+", SUB: "-", MUL: "*"}
_ODD = Bit(REGISTER, 0)  # tells the two elements of a pair apart
_HALF_BITS = 16
_MANY_OPERATIONS = 4  # from here on, taking registers apart and joining them again can hold up the memory


def find_paired(body: Block) -> set[Value]:
    """The tiles that are computed in pairs."""
    paired: set[Value] = set()
    narrow = [op for op in body.walk() if isinstance(op, Elementwise) and op.dtype in FRACTION_BITS]
    ops = [op for op in narrow if not (op.rounding or op.flush) and op.result.layout and op.result.layout.registers > 1]
    is_busy = sum(op.function in _SYMBOLS for op in ops) >= _MANY_OPERATIONS
    for op in ops:
        follows = op.function in (*_SYMBOLS, COPY) and not paired.isdisjoint(map(underlying, op.inputs))
        if starts_pairs(op) or follows or (is_busy and op.function in _SYMBOLS):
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
        table = tabulate(shift, shift_at, self.out.plan.formulas)
        firsts = {ones: first for ones, first in table.items() if _ODD not in ones}
        gaps = {table.get(ones | {_ODD}, first) - first for ones, first in firsts.items()}
        gap = gaps.pop() if len(gaps) == 1 else None
        places = through_views(word, word_at)[1].flat
        if gap and _ODD not in places:
            if spread := _spread(op, words[0], shifts[gap < 0], gap, {min(n, n + gap) for n in firsts.values()}):
                return spread
        if gap == 0 and max(firsts.values()) + op.width <= _HALF_BITS:
            are_neighbours = word.dtype.itemsize == 1 and places[:1] == (_ODD,)
            return op.shifted(cpp.call("kt::neighbours" if are_neighbours else "kt::halves", *words), shifts[0])
        if gap == 0 and all(first % _HALF_BITS + op.width <= _HALF_BITS for first in firsts.values()):
            return cpp.call("kt::halves_at", *words, shifts[0])
        return cpp.call("kt::halves", *map(op.shifted, words, shifts))


def _spread(op: FieldCast, word: cpp.Expr, shift: cpp.Expr, gap: int, starts: set[int]) -> cpp.Expr | None:
    """Two fields of one word, the second `gap` bits above the first. The lower is at `shift`, which is in `starts`."""
    starts_byte = all(start % BYTE_BITS == 0 for start in starts)
    apart = cpp.labelled("Apart", gap)
    if gap == _HALF_BITS:
        return op.shifted(word, shift)
    if starts_byte and abs(gap) + op.width <= BYTE_BITS:
        return cpp.call("kt::spread_byte", word, shift, template=[apart])
    if starts_byte and gap > 0 and gap % BYTE_BITS == 0 and op.width <= BYTE_BITS:
        return cpp.call("kt::spread_bytes", word, shift, template=[apart])
    if op.width <= gap and gap + op.width <= _HALF_BITS - gap:
        return cpp.call("kt::spread_bits", word, shift, template=[apart, cpp.labelled("Bits", op.width)])
    return None
