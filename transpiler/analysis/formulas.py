"""Which tiles are formulas: functions of their own coordinates and of scalars, computable in any layout."""

from __future__ import annotations

from kt.transpiler.ir.core import Block, Expression, Value
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.views import positions


def find_formulas(body: Block) -> dict[Value, set[int]]:
    """Return each formula, with the bits of an element's row-major position on which its value depends."""
    formulas: dict[Value, set[int]] = {}
    for op in body.walk():
        if not (isinstance(op, Expression) and op.result.is_distributed and op.result.layout is None):
            continue
        tiles = [value for value in op.operands() if value.is_distributed]
        if all(value in formulas for value in tiles):
            places = positions(op.result.shape)
            used = {op.operand_layout(value, places).flat[bit].number for value in tiles for bit in formulas[value]}
            formulas[op.result] = set(range(len(places.flat))) if isinstance(op, Iota) else used
    return formulas
