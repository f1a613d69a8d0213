"""The elementwise functions. In float32, `exp`, `exp2`, `sqrt` and `rsqrt` are the GPU's quick ones, as in Triton."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kt._core.dtypes import bool_, float32, uint8, uint32, uint64
from kt._core.errors import TileTypeError, TileUnsupportedFeatureError
from kt.transpiler import language
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.enums import RoundingMode
from kt.transpiler.ops.registry import takes_function
from kt.transpiler.ops.tracing import mapped
from kt.transpiler.triton import operators, pointers
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import compared, converted, folded, meeting, tensor, together, widened, with_sign
from kt.transpiler.triton.releases import CONSTEXPR_RESULTS, UNIFORM_TYPES, follows


def _of_float(name: str, function: Callable[..., Any], **in_float32: Any) -> Callable[[Any], Value]:
    @provides(name)
    def call(x: Any) -> Value:
        value = tensor(x, f"the operand of `{name}`")
        if not value.dtype.is_float:
            raise TileTypeError(f"`{name}` needs floats, but got {arguments.describe(x)}", help="cast it with `.to`")
        return tensor(function(value, **(in_float32 if value.dtype is float32 else {})))

    return call


exp = _of_float("exp", language.exp, rounding_mode=RoundingMode.APPROX)
_of_float("exp2", language.exp2, flush_to_zero=True)
_of_float("rsqrt", language.rsqrt, flush_to_zero=True)
_of_float("sqrt", language.sqrt, rounding_mode=RoundingMode.APPROX, flush_to_zero=True)
_of_float("sqrt_rn", language.sqrt)
for _name in ("log", "log2", "sin", "cos", "erf", "floor", "ceil"):
    _of_float(_name, getattr(language, _name))


@provides()
def sigmoid(x: Any) -> Value:
    return operators.divide(1, operators.add(1, exp(language.negative(tensor(x)))))


@provides()
def abs_(x: Any) -> Value:
    value = tensor(x)
    if value.dtype.restricted:  # an 8-bit float
        return tensor(language.bitcast(language.bitwise_and(language.bitcast(value, uint8), 0x7F), value.dtype))
    return folded(language.abs(value))


@provides()
def fma(x: Any, y: Any, z: Any) -> Value:
    return tensor(language.fma(*compared(x, y, z)))


@provides()
def div_rn(x: Any, y: Any) -> Value:
    return tensor(language.truediv(*together(x, y)))


@provides()
def fdiv(x: Any, y: Any, ieee_rounding: Any = False) -> Value:
    x, y = meeting(x, y, divides=True) if follows(UNIFORM_TYPES) else together(x, y)
    return div_rn(x, y) if ieee_rounding else converted(operators.divide(x, y), x.dtype)


@provides()
def umulhi(x: Any, y: Any) -> Value:
    x, y = together(x, y)
    if not x.dtype.is_integer or x.dtype.bitwidth < 32:
        raise TileTypeError(f"`umulhi` needs integers of 32 or 64 bits, but got {x.dtype}")
    a, b = (converted(converted(each, with_sign(x.dtype, False)), uint64) for each in (x, y))
    if x.dtype.bitwidth == 32:
        return converted(language.bitwise_rshift(language.mul(a, b), 32), x.dtype)

    def halves(value: Value) -> tuple[Value, Value]:
        return converted(converted(value, uint32), uint64), language.bitwise_rshift(value, 32)

    (a_low, a_high), (b_low, b_high) = halves(a), halves(b)
    low, high = halves(language.add(language.mul(a_high, b_low), halves(language.mul(a_low, b_low))[1]))
    carry = halves(language.add(language.mul(a_low, b_high), low))[1]
    return converted(language.add(language.add(language.mul(a_high, b_high), high), carry), x.dtype)


def _extremum(function: Callable[..., Any], x: Any, y: Any, propagate_nan: Any) -> Value:
    x, y = compared(widened(x), widened(y))
    return converted(folded(function(x, y, propagate_nan=propagate_nan)), x.dtype)


@provides()
def maximum(x: Any, y: Any, propagate_nan: Any = False) -> Value:
    return _extremum(language.maximum, x, y, propagate_nan)


@provides()
def minimum(x: Any, y: Any, propagate_nan: Any = False) -> Value:
    return _extremum(language.minimum, x, y, propagate_nan)


@provides()
def clamp(x: Any, min: Any, max: Any, propagate_nan: Any = False) -> Value:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


@provides()
def where(condition: Any, x: Any, y: Any) -> Any:
    holds = converted(condition, bool_, "the condition of `where`")
    if pointers.is_pointer(x) or pointers.is_pointer(y):
        return pointers.mixed(x, y, lambda a, b: language.where(holds, a, b))
    return folded(language.where(holds, *meeting(x, y)))


@takes_function("scalar_fn")
@provides()
def map_elementwise(scalar_fn: Any, *args: Any, pack: Any = 1) -> Any:
    """Both sides of each branch are computed, as with `where`."""
    if pack != 1:
        raise TileUnsupportedFeatureError("kt's `map_elementwise` takes one element at a time, so `pack` must be 1")
    return mapped(scalar_fn, [tensor(each) for each in args])


@provides()
def cdiv(x: Any, div: Any) -> Any:
    if isinstance(x, int) and isinstance(div, int):
        count = language.floordiv(language.add(x, language.sub(div, 1)), div)
        return count if follows(CONSTEXPR_RESULTS) else tensor(count)
    less_one = operators.sub(div, 1) if isinstance(div, Value) else language.sub(div, 1)
    return operators.quotient(operators.add(x, less_one), div)


@provides()
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Value, Value]:
    """The row-major place of (i, j) is counted down the columns of bands of `size_g` rows."""
    place, band_size = operators.add(operators.mul(i, size_j), j), operators.mul(size_g, size_j)
    first_row = operators.mul(operators.quotient(place, band_size), size_g)
    rows, within = minimum(operators.sub(size_i, first_row), size_g), operators.remainder(place, band_size)
    return operators.add(first_row, operators.remainder(within, rows)), operators.quotient(within, rows)
