"""Mathematical functions. They are the accurate kind, unless a rounding mode or `fast_math` asks otherwise."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import float32, float64, int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops import arguments, integers, rules
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.constants import constant_of, unsized_float
from kt.transpiler.ops.elementwise import Elementwise, Function, applies, header_function
from kt.transpiler.ops.enums import DIRECTED, RoundingMode
from kt.transpiler.ops.logic import equal, less, not_equal
from kt.transpiler.ops.promotion import common
from kt.transpiler.ops.registry import builtin

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def library_function(name: str) -> Function:
    """One of CUDA's functions. `kt::<name>_approx` and `kt::<name>_ftz` are its forms with options."""

    def to_cpp(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        if not (op.rounding or op.flush):
            return rules.libm(out, name, op.dtype, *inputs)
        out.include("math")
        return cpp.call(f"kt::{name}_{'ftz' if op.flush else 'approx'}", *inputs)

    return Function(name, to_cpp, is_costly=True)


def as_float(x: Any, name: str) -> Value:
    value = arguments.tile(x, f"the operand of `{name}`")
    if not value.dtype.is_float:
        return cast(value, unsized_float())
    rules.numeric(value.dtype, f"`{name}`", value)
    return value


def _named(function: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    function.__name__, function.__doc__ = name, f"{doc} Integers and bools become unsized floats first."
    return builtin(function)


def _plain(name: str, doc: str) -> Callable[..., Any]:
    function = library_function(name)

    def call(x: Any, /) -> Any:
        return rules.apply_in_float32(function, as_float(x, name))

    return _named(call, name, doc)


def _with_approximation(function: Function, doc: str) -> Callable[..., Any]:
    name = function.name
    in_full = library_function(name)  # a function of its own, for which no pass takes a shorter one

    def call(x: Any, /, *, rounding_mode: Any = None) -> Any:
        value = as_float(x, name)
        mode = rules.rounding_of(rounding_mode, value.dtype, (RoundingMode.FULL, RoundingMode.APPROX), f"`{name}`")
        fast = mode is None and value.dtype is float32 and builder().kernel.options.fast_math
        rounding = RoundingMode.APPROX if fast or mode is RoundingMode.APPROX else None
        return rules.apply_in_float32(in_full if mode is RoundingMode.FULL else function, value, rounding=rounding)

    return _named(call, name, doc)


def _with_flush(name: str, doc: str) -> Callable[..., Any]:
    function = library_function(name)

    def call(x: Any, /, *, flush_to_zero: Any = False) -> Any:
        value = as_float(x, name)
        fast = value.dtype is float32 and builder().kernel.options.fast_math
        return rules.apply_in_float32(
            function, value, flush=rules.flush_of(flush_to_zero, value.dtype, value.sizing) or fast
        )

    return _named(call, name, doc)


TANH, TANH_ABSOLUTE = library_function("tanh"), header_function("math", "tanh_absolute", is_costly=True)

exp = _with_approximation(library_function("exp"), "Return e to the power `x`.")
tanh = _with_approximation(TANH, "Return the hyperbolic tangent of `x`.")
exp2 = _with_flush("exp2", "Return 2 to the power `x`.")
rsqrt = _with_flush("rsqrt", "Return `1 / sqrt(x)`.")
log = _plain("log", "Return the natural logarithm of `x`.")
log2 = _plain("log2", "Return the logarithm of `x` to base 2.")
sin = _plain("sin", "Return the sine of `x`, in radians.")
cos = _plain("cos", "Return the cosine of `x`, in radians.")
tan = _plain("tan", "Return the tangent of `x`, in radians.")
sinh = _plain("sinh", "Return the hyperbolic sine of `x`.")
cosh = _plain("cosh", "Return the hyperbolic cosine of `x`.")
log10 = _plain("log10", "Return the logarithm of `x` to base 10.")
log1p = _plain("log1p", "Return `log(1 + x)`, accurately even for small `x`.")
expm1 = _plain("expm1", "Return `exp(x) - 1`, accurately even for small `x`.")
erf = _plain("erf", "Return the error function of `x`.")
erfc = _plain("erfc", "Return `1 - erf(x)`, accurately even for large `x`.")
cbrt = _plain("cbrt", "Return the cube root of `x`.")
asin = _plain("asin", "Return the angle whose sine is `x`, in radians.")
acos = _plain("acos", "Return the angle whose cosine is `x`, in radians.")
atan = _plain("atan", "Return the angle whose tangent is `x`, in radians.")
asinh = _plain("asinh", "Return the inverse hyperbolic sine of `x`.")
acosh = _plain("acosh", "Return the inverse hyperbolic cosine of `x`.")
atanh = _plain("atanh", "Return the inverse hyperbolic tangent of `x`.")


SIGMOID = header_function("math", "sigmoid", is_costly=True)


@builtin
def sigmoid(x: Any, /) -> Any:
    """Return `1 / (1 + exp(-x))`. Integers and bools become unsized floats first."""
    return rules.apply_in_float32(SIGMOID, as_float(x, "sigmoid"))


def _to_whole(name: str, doc: str, in_cuda: str | None = None) -> Callable[..., Any]:
    function = library_function(in_cuda or name)

    def call(x: Any, /) -> Any:
        value = arguments.tile(x, f"the operand of `{name}`")
        return rules.apply_in_float32(function, as_float(value, name)) if value.dtype.is_float else value

    call.__name__, call.__doc__ = name, f"{doc} The dtype stays as it is."
    return builtin(call)


floor = _to_whole("floor", "Return the greatest whole number that is not above `x`.")
ceil = _to_whole("ceil", "Return the least whole number that is not below `x`.")
trunc = _to_whole("trunc", "Return `x` without its fraction.")
round_ = _to_whole("round", "Return the whole number nearest to `x`; of two, the even one.", in_cuda="rint")
round_.__qualname__ = "round_"  # for pickle


def _spell_sqrt(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    return rules.rounded(out, "sqrt", op, x) if op.rounding or op.flush else rules.libm(out, "sqrt", op.dtype, x)


def _spell_integer_power(out: Emitter, op: Elementwise, x: cpp.Expr, y: cpp.Expr) -> cpp.Expr:
    if op.dtype.is_integer:
        return integers.helper(out, "integer_pow", x, y)
    out.include("math")
    return cpp.call("kt::pow", x, y)


def _small_power(x: float, y: int) -> int | None:
    return x**y if isinstance(x, int) and 0 <= y <= 64 else None


SQRT = Function("sqrt", _spell_sqrt)
INTEGER_POWER = Function("pow", _spell_integer_power, is_costly=True, fold=_small_power)
POWER = library_function("pow")


@builtin
def sqrt(x: Any, /, *, rounding_mode: Any = None, flush_to_zero: Any = False) -> Any:
    """Return the square root of `x`. Integers and bools become unsized floats first."""
    value = as_float(x, "sqrt")
    rounding = rules.rounding_of(rounding_mode, value.dtype, (*DIRECTED, RoundingMode.APPROX), "`sqrt`")
    if rounding_mode is None and value.dtype is float32 and builder().kernel.options.fast_math:
        rounding = RoundingMode.APPROX
    return rules.apply_in_float32(
        SQRT, value, rounding=rounding, flush=rules.flush_of(flush_to_zero, value.dtype, value.sizing)
    )


@builtin
def pow_(x: Any, y: Any, /) -> Any:
    """Return `x ** y`. Integers wrap. A negative power of an unsized integer is a float where a float is wanted."""
    x, y = rules.number_pair(x, y, "`**`")
    if not isinstance(x, Value) and not isinstance(y, Value):
        if isinstance(x + y, int) and abs(x) > 1 and y > 64:
            raise TileValueError(f"the integer {x} ** {y} does not fit in 64 bits")
        return rules.fold(operator.pow, x, y)
    meeting = rules.arithmetic(x, y, "`**`")
    if not meeting.dtype.is_float and (constant_of(y) or 0) < 0:
        if not meeting.sizing.is_unsized:
            raise TileTypeError("an integer cannot have a negative power", help="cast it with `astype(kt.float32)`")
        meeting = meeting.as_float()
    meeting, exponent = meeting.in_float32(), arguments.dtype_of(y)
    if not meeting.dtype.is_float:
        return meeting.apply(INTEGER_POWER, x, y)
    if not exponent.is_float and Interval.of(exponent).fits(int32):
        return meeting.finish(apply(INTEGER_POWER, meeting.dtype, *meeting.cast(x), cast(y, int32)))
    return meeting.apply(POWER, x, y)


def may_be_fraction(value: Value) -> bool:
    """Whether this is a power of an unsized integer, whose exponent is an integer that is not known."""
    power = applies(value, INTEGER_POWER)
    if power is None or not power.dtype.is_integer:
        return False
    return power.inputs[0].sizing.is_unsized and constant_of(power.inputs[1]) is None


def _of_two(function: Function, doc: str) -> Callable[..., Any]:
    name = function.name

    def call(x1: Any, x2: Any, /) -> Any:
        return rules.float_meeting(f"`{name}`", x1, x2).in_float32().apply(function, x1, x2)

    return _named(call, name, doc)


atan2 = _of_two(library_function("atan2"), "Return the angle of the point (`x2`, `x1`), in radians.")
hypot = _of_two(
    header_function("math", "hypot", is_costly=True), "Return `sqrt(x1 * x1 + x2 * x2)`, with no overflow on the way."
)
copysign = _of_two(library_function("copysign"), "Return the magnitude of `x1` with the sign of `x2`.")
fmod = _of_two(library_function("fmod"), "Return the remainder of `x1 / x2` that has the sign of `x1`.")


@builtin
def isnan(x: Any, /) -> Any:
    """Return whether `x` is NaN."""
    return not_equal(x, x)


def _widened(x: Any, name: str) -> Value:
    value = arguments.tile(x, f"the operand of `{name}`")
    return value if value.dtype is float64 else cast(value, float32)


@builtin
def isinf(x: Any, /) -> Any:
    """Return whether `x` is infinite, of either sign."""
    return equal(_fabs(_widened(x, "isinf")), math.inf)


@builtin
def isfinite(x: Any, /) -> Any:
    """Return whether `x` is neither infinite nor NaN."""
    return less(_fabs(_widened(x, "isfinite")), math.inf)


def _float_power(x: Any, y: Any, /) -> Any:
    x, y = rules.pair(x, y, "`pow`")
    return pow_(x if common(x, y).dtype.is_float else cast(x, unsized_float(), loose=True), y)


_fabs = _plain("fabs", "Return the magnitude of `x`.")
_SAME_IN_PYTHON = (
    *(exp, exp2, expm1, log, log2, log10, log1p, sqrt, cbrt, erf, erfc, hypot, copysign, fmod, _fabs),
    *(sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, asinh, acosh, atanh, isnan, isinf, isfinite),
)
# What the functions of Python's `math` that give floats do to run-time values.
PYTHON_MATH: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _SAME_IN_PYTHON},
    "pow": _float_power,
}
