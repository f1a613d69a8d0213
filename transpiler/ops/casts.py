"""Conversions between dtypes: the explicit ones, promotion, and the implicit cast of a store."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kt._dtypes import DType, Kind, float8_e8m0fnu, float16, float32, float64
from kt._errors import TileTypeError, TileValueError
from kt.transpiler.emit import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval, Steps
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ops import arguments, integers
from kt.transpiler.ops.arguments import Operand, describe, origins
from kt.transpiler.ops.constants import constant, is_exact, own_dtype
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.enums import RoundingMode
from kt.transpiler.ops.python_floats import has_lost_digits, in_float64, pinned
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, common_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_CAST_ROUNDINGS = (RoundingMode.RN, RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP, RoundingMode.RA)


def is_narrow_float(dtype: DType) -> bool:
    """Whether C++ has the dtype only as one of kt's structs."""
    return dtype.is_float and dtype not in (float32, float64)


def spell_cast(out: Emitter, x: cpp.Expr, source: DType, target: DType) -> cpp.Expr:
    if source is target:
        return x
    if is_narrow_float(source):
        return spell_cast(out, cpp.cast("float", x), float32, target)
    if target.is_bool:
        return cpp.binary(x, "!=", cpp.number(0))
    if target.is_integer and source.is_float:
        out.include("integer")
        return cpp.call("kt::to_integer", x, template=[target.cpp])
    return cpp.cast(out.type(target), x)


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    source = op.inputs[0].dtype
    if (
        source.is_integer
        and op.dtype.is_integer
        and op.dtype.bitwidth < min(source.bitwidth, 32)
        and out.may_overflow(op)
    ):
        return integers.wrapped(out, op.dtype, x)
    if op.dtype is float8_e8m0fnu and op.rounding is RoundingMode.RP:
        return cpp.call(out.type(op.dtype), x, cpp.labelled("up", True))
    if op.rounding is None:
        return spell_cast(out, x, source, op.dtype)
    out.include("rounding")
    return cpp.call("kt::round_to", x, template=[out.type(op.dtype), f"kt::Rounding::{op.rounding.name}"])


def _interval(x: Interval) -> Interval:
    return x


def _steps(op: Elementwise, x: Steps) -> Steps | None:
    # A run of integers may wrap in the narrower of the two dtypes and not in the other.
    return replace(x, proven=False) if op.dtype.is_integer and op.inputs[0].dtype.is_integer else None


CAST = Function("cast", _spell, _interval, _steps, fold=lambda x: x)


def cast(x: Operand, dtype: DType, *, loose: bool = False) -> Value:
    if not isinstance(x, Value):
        return constant(x, dtype, loose=loose)
    if x.dtype is dtype:
        return x
    if x.dtype.is_compound or dtype.is_compound:
        help = "use its `.real`, its `.imag` or its `abs`, and the functions of `cmath`" if x.dtype.is_complex else None
        raise TileTypeError(f"{describe(x)} cannot be converted to {dtype} here", help=help)
    if dtype is float64 and has_lost_digits(x):
        return in_float64(x)
    return build(Elementwise(CAST, (x,), dtype))


def promoted(a: DType, b: DType) -> DType | None:
    """The dtype in which two typed operands meet, if there is one."""
    if a is b:
        return a
    if a.restricted or b.restricted:
        return None
    if a.kind != b.kind:
        return max(a, b, key=lambda dtype: dtype.kind)
    if a.signed != b.signed:
        return None
    if a.bitwidth == b.bitwidth:  # float16 and bfloat16
        return float32
    return max(a, b, key=lambda dtype: dtype.bitwidth)


def kind_of(number: Number) -> Kind:
    return own_dtype(number).kind


def check_fits(number: Number, dtype: DType) -> None:
    if dtype.is_integer and not Interval(int(number), int(number)).fits(dtype):
        raise TileValueError(
            f"the constant {number} does not fit {dtype}, whose range is {dtype.limits[0]} to {dtype.limits[1]}",
            help="cast the other operand to a wider dtype first",
        )


def common_dtype(x: Operand, y: Operand) -> DType:
    """The dtype in which two operands meet. A loose constant adopts a dtype of its own kind or a higher one."""
    for typed, loose in ((x, y), (y, x)):
        if isinstance(typed, Value) and not isinstance(loose, Value) and kind_of(loose) <= typed.dtype.kind:
            check_fits(loose, typed.dtype)
            return typed.dtype
    a, b = arguments.dtype_of(x), arguments.dtype_of(y)
    dtype = promoted(a, b)
    if dtype is None:
        raise TileTypeError(
            f"{a} and {b} have no common dtype", help="cast one of them with `astype`", notes=origins(x, y)
        )
    return dtype


def implicit_cast(x: Operand, dtype: DType, what: str) -> Value:
    """Cast `x` to a dtype that it would be promoted to anyway."""
    if not (promoted(x.dtype, dtype) is dtype if isinstance(x, Value) else kind_of(x) <= dtype.kind):
        raise TileTypeError(
            f"{what} must be {dtype}, but it is {describe(x)}, which is not cast to that implicitly",
            help=f"cast it with `kt.astype(..., kt.{dtype})`",
        )
    if not isinstance(x, Value):
        check_fits(x, dtype)
    return cast(x, dtype)


def apply(
    function: Function, dtype: DType, *inputs: Value, rounding: RoundingMode | None = None, flush: bool = False
) -> Value:
    """Broadcast `inputs` together, and apply a function whose result has `dtype`."""
    shape = common_shape(*inputs)
    spread = tuple(broadcast(value, shape) if value.shape else value for value in inputs)
    return build(Elementwise(function, spread, dtype, rounding, flush or None))


def _to_power_of_two(value: Operand, mode: Any) -> Value:
    if mode not in (RoundingMode.RZ, RoundingMode.RP):
        raise TileValueError(
            f"a cast to {float8_e8m0fnu} needs to be told which way to round",
            help="pass `rounding_mode=kt.RoundingMode.RZ` or `RP`",
        )
    wide = cast(
        value, float32 if isinstance(value, Value) and value.dtype.is_float and value.dtype.bitwidth <= 32 else float64
    )
    return apply(CAST, float8_e8m0fnu, wide, rounding=mode if mode is RoundingMode.RP else None)


@builtin
def astype(x: Any, dtype: Any, /, *, rounding_mode: Any = None) -> Any:
    """Return `x` converted to `dtype`.

    Floats round to nearest even unless `rounding_mode` says otherwise. A float becomes an integer by truncation,
    saturating, and NaN becomes 0. A narrower integer keeps the low bits. The 8- and 4-bit floats saturate.
    """
    value, target = arguments.operand(x, "the value to cast"), arguments.dtype(dtype)
    if target is float8_e8m0fnu and arguments.dtype_of(value) is not target:
        return _to_power_of_two(value, rounding_mode)
    if rounding_mode is None:
        stays_loose = not isinstance(value, Value) and own_dtype(value) is target and is_exact(value)
        return value if stays_loose else pinned(cast(value, target))
    rounding = arguments.option(rounding_mode, RoundingMode, "`rounding_mode`")
    source = arguments.dtype_of(value)
    if not (source.is_float and target.is_float):
        raise TileTypeError(f"`rounding_mode` applies to casts between floats, not from {source} to {target}")
    changes_nothing = isinstance(value, Value) and source is target
    if rounding not in _CAST_ROUNDINGS or (
        target.bitwidth < 16 and rounding is not RoundingMode.RN and not changes_nothing
    ):
        raise TileValueError(f"a cast to {target} cannot use {rounding}")
    is_scale = source.bitwidth < 16 and not source.signed  # only these narrow floats reach beyond float16
    if is_scale and target is float16 and rounding is not RoundingMode.RN:
        value = cast(value, float32)
    elif rounding is RoundingMode.RN or source.bitwidth < 16 or changes_nothing:
        return pinned(cast(value, target))
    exact = value if isinstance(value, Value) else constant(value, float64)
    return exact if exact.dtype is target else apply(CAST, target, exact, rounding=rounding)
