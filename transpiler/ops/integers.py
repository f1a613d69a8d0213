"""Integer arithmetic in C++: plain operators where the bounds allow, and wrapping or flooring forms elsewhere.

Signed overflow is undefined in C++ and NVRTC exploits that, while kt's integers wrap. So a sum or product that may
overflow is computed unsigned, under a name that says why: `kt::wrapping(m) * TM + row`. One such operand serves a
whole chain, whose result becomes signed again where it is assigned, or else by a cast.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kt._core.dtypes import DType
from kt.transpiler import cpp
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def narrowed(dtype: DType, expression: cpp.Expr) -> cpp.Expr:
    """Undo C++'s promotion of small integers to int."""
    return cpp.cast(dtype.cpp, expression) if dtype.bitwidth < 32 else expression


def wrapped(out: Emitter, dtype: DType, expression: cpp.Expr) -> cpp.Expr:
    """Keep the low bits of a value that may not fit `dtype`, which has 8 or 16 of them."""
    out.include("integer")
    return cpp.call("kt::wrap", expression, template=[dtype.cpp])


def _as_unsigned(out: Emitter, dtype: DType, x: cpp.Expr) -> cpp.Expr:
    out.include("integer")
    return cpp.from_unsigned(dtype.cpp, cpp.call("kt::wrapping64" if dtype.bitwidth == 64 else "kt::wrapping", x))


def wrapping(out: Emitter, dtype: DType, x: cpp.Expr, symbol: str, y: cpp.Expr) -> cpp.Expr:
    """`x symbol y`, modulo 2 ** bits."""
    if dtype.bitwidth < 32:
        overflows_int = symbol == "*" and dtype.bitwidth == 16 and not dtype.signed
        return wrapped(out, dtype, cpp.binary(cpp.cast("unsigned", x) if overflows_int else x, symbol, y))
    if not dtype.signed:
        return cpp.binary(x, symbol, y)
    if not (x.unsigned or y.unsigned):
        x, y = (x, _as_unsigned(out, dtype, y)) if x.text.isdigit() else (_as_unsigned(out, dtype, x), y)
    return cpp.from_unsigned(dtype.cpp, cpp.binary(x.assigned, symbol, y.assigned))


def arithmetic(out: Emitter, op: Elementwise, x: cpp.Expr, symbol: str, y: cpp.Expr) -> cpp.Expr:
    if out.may_overflow(op) or x.unsigned or y.unsigned:
        if op.dtype.bitwidth >= 32 and op.inputs:  # compilers warn where a negative constant changes sign by itself
            pairs = zip((x, y), op.inputs, strict=True)
            x, y = (_as_unsigned(out, op.dtype, e) if (constant_of(value) or 0) < 0 else e for e, value in pairs)
        return wrapping(out, op.dtype, x, symbol, y)
    return narrowed(op.dtype, cpp.binary(x, symbol, y))


def negated(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    if op.dtype.bitwidth < 32 and out.may_overflow(op):
        return wrapped(out, op.dtype, cpp.unary("-", x))
    if op.dtype.signed and out.may_overflow(op):
        return cpp.from_unsigned(op.dtype.cpp, cpp.unary("-", x.unsigned or _as_unsigned(out, op.dtype, x).assigned))
    return narrowed(op.dtype, cpp.unary("-", x))


def helper(out: Emitter, name: str, *inputs: cpp.Expr) -> cpp.Expr:
    """Call a function whose parameters all have one type. Naming that type converts any input that is unsigned."""
    out.include("integer")
    if any(each.unsigned and each.type == "int" for each in inputs):
        return cpp.call(f"kt::{name}", *(each.assigned for each in inputs), template=["int"])
    return cpp.call(f"kt::{name}", *inputs)


def division(out: Emitter, op: Elementwise, x: cpp.Expr, symbol: str, y: cpp.Expr) -> cpp.Expr:
    """C++ truncates where Python floors, so its `/` and `%` serve only where nothing is negative."""
    dividend, divisor = map(out.bounds, op.inputs)
    if dividend.low >= 0 and divisor.low > 0:
        return narrowed(op.dtype, cpp.binary(x, symbol, y))
    return helper(out, "floor_div" if symbol == "/" else "floor_mod", x, y)


def quotient_bounds(x: Interval, y: Interval, round_up: bool = False) -> Interval | None:
    if y.low < 0:
        return None
    divisors = Interval(max(y.low, 1), max(y.high, 1))
    bounds = x.corners(divisors, (lambda a, b: -(-a // b)) if round_up else (lambda a, b: a // b))
    return bounds if y.low else bounds | Interval(0, 0)  # a zero divisor gives zero


def remainder_bounds(x: Interval, y: Interval) -> Interval:
    return Interval(min(0, y.low + 1), max(0, y.high - 1))
