"""The values of a small integer formula, such as the shifts that cut a word into fields."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping

from kt.transpiler.ir.core import Value
from kt.transpiler.layout.registers import Bit, Layout
from kt.transpiler.ops.constants import held_as
from kt.transpiler.ops.elementwise import Elementwise, known_number
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.views import through_views

_MOST_BITS = 8  # of a position, on which a formula may depend
_DEEPEST = 8  # operations, from a formula to a coordinate

Table = dict[frozenset[Bit], int]  # the element for each set of a layout's bits that are 1


def tabulate(value: Value, at: Layout, formulas: Mapping[Value, set[int]]) -> Table:
    """Every element of `value`, by those bits of `at` that it depends on. The table is empty unless all are known."""
    places = formulas.get(value) if value.is_distributed else set()
    if places is None or len(places) > _MOST_BITS:
        return {}
    bits, table = [at.flat[place] for place in places], {}
    for count in range(len(bits) + 1):
        for ones in map(frozenset, itertools.combinations(bits, count)):
            if (number := _element(value, at, ones, _DEEPEST)) is None:
                return {}
            table[ones] = number
    return table


def _element(value: Value, at: Layout, ones: frozenset[Bit], depth: int) -> int | None:
    value, at = through_views(value, at)
    op, number = value.op, known_number(value)
    if isinstance(op, Iota):
        return sum(1 << place for place, bit in enumerate(at.flat) if bit in ones)
    if number is None and isinstance(op, Elementwise) and op.function.fold and depth:
        inputs = [_element(each, op.operand_layout(each, at), ones, depth - 1) for each in op.inputs]
        with contextlib.suppress(ArithmeticError):
            result = None if None in inputs else op.function.fold(*inputs)
            number = None if result is None else held_as(result, op.dtype)
    return number if isinstance(number, int) else None
