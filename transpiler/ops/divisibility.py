"""What an integer is known to be a multiple of, which decides whether a part of an array is aligned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops import arguments, integers
from kt.transpiler.ops.arguments import Operand
from kt.transpiler.ops.arithmetic import ADD, EXTREMA, MUL, SUB
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.logic import SHIFT_LEFT, WHERE
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.views import View

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

LARGEST_FACTOR = 128  # it divides the modulus of every dtype, so wrapping keeps it
_DEEPEST = 8


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr, factor: cpp.Expr) -> cpp.Expr:
    """Clearing bits that are clear already shows the C++ compiler that they are."""
    return integers.narrowed(op.dtype, cpp.binary(x, "&", cpp.unary("~", cpp.binary(factor, "-", cpp.number(1)))))


def _interval(x: Interval, factor: Interval) -> Interval:
    return Interval(x.low & -factor.low, x.high)


ASSUMED = Function("aligned", _spell, _interval)
# The integer itself, with a factor that the user has promised.
PROMISED = Function("multiple", lambda out, op, x, factor: x, lambda x, factor: x)


def known_factor(item: Operand, given: Mapping[Value, int] | None = None, depth: int = 0) -> int:
    """A power of two that divides `item`. Those of some values may be `given`."""
    if isinstance(number := constant_of(item), int):
        return min(number & -number or LARGEST_FACTOR, LARGEST_FACTOR)
    if not isinstance(item, Value):
        return 1
    if isinstance(item.op, View):
        return known_factor(item.op.source, given, depth)
    if not isinstance(op := item.op, Elementwise) or depth == _DEEPEST:
        return max(item.factor, given.get(item, 1) if given else 1)
    return max(item.factor, factor_of_result(op, [known_factor(value, given, depth + 1) for value in op.inputs]))


def factor_of_result(op: Elementwise, factors: Sequence[int]) -> int:
    """A power of two that divides a result, given one for each input."""
    if op.function is WHERE and op.dtype.is_integer:
        return min(factors[1:])
    if not all(value.dtype.is_integer for value in op.inputs):
        return 1
    if op.function is SHIFT_LEFT and isinstance(count := constant_of(op.inputs[1]), int) and 0 <= count < 64:
        return min(factors[0] << count, LARGEST_FACTOR)
    if op.function is MUL:
        return min(factors[0] * factors[1], LARGEST_FACTOR)
    if op.function in (ASSUMED, PROMISED):
        return max(factors)
    return min(*factors, LARGEST_FACTOR) if op.function in (ADD, SUB, CAST, *EXTREMA.values()) else 1


def promised(value: Value, factor: int) -> Value:
    return apply(PROMISED, value.dtype, value, cast(factor, value.dtype))


@builtin
def assume_divisible_by(x: Any, divisor: Any) -> Any:
    """Return the integer scalar `x`, with the promise that `divisor` divides it. If not, the result is undefined.

    Slices and gathers that start at such a multiple can use vector accesses without a test.
    """
    value, number = arguments.integer_scalar(x, "`x`"), arguments.integer(divisor, "`divisor`")
    if number < 1:
        raise TileValueError(f"`divisor` must be positive, but it is {number}")
    if (known := constant_of(value)) is not None and known % number:
        raise TileValueError(f"{known} is not divisible by {number}")
    if not isinstance(value, Value) or known is not None or number % 2:
        return value
    return apply(ASSUMED, value.dtype, value, cast(min(number & -number, value.dtype.limits[1] // 2 + 1), value.dtype))
