"""Integer division that rounds toward zero, as C's does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops import integers
from kt.transpiler.ops.arithmetic import FLOORDIV, MOD
from kt.transpiler.ops.elementwise import Elementwise, Function

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def _quotient(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _remainder(x: int, y: int) -> int:
    return x - _quotient(x, y) * y


def _quotient_bounds(x: Interval, y: Interval) -> Interval | None:
    if y.low > 0:
        return x.corners(y, _quotient)
    return x | Interval(0, 0) | (Interval(-x.high, -x.low) if y.low < 0 else x)


def _remainder_bounds(x: Interval, y: Interval) -> Interval:
    most = max(-y.low, y.high, 1) - 1
    return (x | Interval(0, 0)) & Interval(-most, most)


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr, y: cpp.Expr) -> cpp.Expr:
    symbol, helper = ("/", "trunc_div") if op.function is TRUNCATED_DIV else ("%", "trunc_mod")
    if out.bounds(op.inputs[1]).low > 0:
        return integers.narrowed(op.dtype, cpp.binary(x, symbol, y))
    return integers.helper(out, helper, x, y)


TRUNCATED_DIV = Function("truncated_quotient", _spell, _quotient_bounds, FLOORDIV.strides, True, _quotient)
TRUNCATED_MOD = Function("truncated_remainder", _spell, _remainder_bounds, MOD.strides, True, _remainder)
FLOORING = {TRUNCATED_DIV: FLOORDIV, TRUNCATED_MOD: MOD}  # which give the same where nothing is negative
