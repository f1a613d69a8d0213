"""Conversions between dtypes: the explicit ones, promotion, and the implicit cast of a store."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, Kind, float8_e8m0fnu, float16, float32, float64, int4, uint4
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Interval, Strides
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ir.sizing import SIZED, Sizing
from kt.transpiler.ops import arguments, integers
from kt.transpiler.ops.arguments import Operand, describe
from kt.transpiler.ops.constants import (
    constant,
    constant_of,
    default_dtype,
    is_exact,
    numpy_dtype,
    own_dtype,
    spell_conversion,
)
from kt.transpiler.ops.elementwise import Elementwise, Function, applies
from kt.transpiler.ops.enums import RoundingMode
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, common_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_CAST_ROUNDINGS = (RoundingMode.RN, RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP, RoundingMode.RA)
_WHOLE_FLOATS = 1 << 24  # float32 has every integer up to this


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
    if target in (int4, uint4):
        out.include("int4")
        return cpp.call(f"kt::to_{target}", x)
    if target.is_integer and source.is_float:
        out.include("integer")
        return cpp.call("kt::to_integer", x, template=[target.cpp])
    return spell_conversion(out, target, x)


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    source = op.inputs[0].dtype
    if (
        source.is_integer
        and op.dtype.is_integer
        and int4.bitwidth < op.dtype.bitwidth < min(source.bitwidth, 32)
        and out.may_overflow(op)
    ):
        return integers.wrapped(out, op.dtype, x)
    if op.dtype is float8_e8m0fnu and op.rounding:
        return cpp.call(out.type(op.dtype), x, cpp.labelled("up", op.rounding is RoundingMode.RP))
    if source.is_integer and source.bitwidth >= 32 and is_narrow_float(op.dtype):
        bounds = out.bounds(op.inputs[0])
        if max(-bounds.low, bounds.high) <= _WHOLE_FLOATS:  # so the result is still rounded only once
            return spell_conversion(out, op.dtype, cpp.cast("float", x))
    if op.rounding is None:
        return spell_cast(out, x, source, op.dtype)
    out.include("rounding")
    return cpp.call("kt::round_to", x, template=[out.type(op.dtype), f"kt::Rounding::{op.rounding.name}"])


def _interval(x: Interval) -> Interval:
    return x


def _steps(op: Elementwise, x: Strides) -> Strides | None:
    # A run of integers may wrap in the narrower of the two dtypes and not in the other.
    source = op.inputs[0]
    if not (op.dtype.is_integer and source.dtype.is_integer):
        return None
    counts_from_zero = isinstance(source.op, Expression) and source.op.is_trivial and op.dtype.bitwidth == 64
    return x if counts_from_zero else replace(x, proven=False)


CAST = Function("cast", _spell, _interval, _steps, fold=lambda x: x, converts=True)


def cast(x: Operand, dtype: DType, *, loose: bool = False) -> Value:
    if not isinstance(x, Value):
        return constant(x, dtype, loose=loose)
    if x.dtype is dtype:
        return x
    if x.dtype.is_compound or dtype.is_compound:
        help = "use its `.real`, its `.imag` or its `abs`, and the functions of `cmath`" if x.dtype.is_complex else None
        raise TileTypeError(f"{describe(x)} cannot be converted to {dtype} here", help=help)
    if x.dtype.is_bool and x.sizing.is_truth:
        raise TileTypeError(
            "`and` and `or` give one of their operands, but these have no common dtype",
            x.op.location if x.op else None,
            help="cast the operands to one dtype, or take the truth with `bool(...)`",
        )
    return build(Elementwise(CAST, (x,), dtype))


def resized(x: Operand, dtype: DType, sizing: Sizing) -> Value:
    """Cast to a new value with this sizing. `drop_idle_casts` removes a cast that changes nothing else."""
    result = cast(x, dtype)
    if result is x and x.sizing != sizing:
        number = constant_of(x)
        result = build(Elementwise(CAST, (x,), dtype)) if number is None else constant(number, dtype)
    result.sizing = sizing
    return result


def sized(x: Operand, dtype: DType) -> Value:
    """A cast that the user asked for."""
    return resized(x, dtype, SIZED)


def sized_as(x: Operand, dtype: Any) -> Value:
    """As `sized`, to a dtype as the user spelt it. `float` names no width, so its result may be stored as float32."""
    target = arguments.dtype(dtype)
    return resized(x, target, Sizing(narrow=float32) if dtype is float and target is float64 else SIZED)


def before_resizing(value: Value) -> Value:
    """The value itself, behind any casts that change only its sizing."""
    while (op := applies(value, CAST)) and op.inputs[0].dtype is op.dtype:
        value = op.inputs[0]
    return value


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


def can_store(x: Operand, dtype: DType) -> bool:
    """Whether `x` goes into `dtype` with no cast: it would be promoted to it anyway, or was widened from it."""
    if not isinstance(x, Value):
        return kind_of(x) <= dtype.kind or dtype.is_bool
    if dtype.is_bool:
        return x.dtype.is_bool or x.sizing.is_truth
    if x.sizing.is_unsized and x.dtype.is_float:
        return dtype.is_float and not dtype.restricted
    claims = (x.dtype, x.sizing.narrow) if x.sizing.narrow and x.dtype.kind <= dtype.kind else (x.dtype,)
    return any(promoted(each, dtype) is dtype or _holds(dtype, each) for each in claims)


def _holds(dtype: DType, other: DType) -> bool:
    are_integers = all(each.is_integer and not each.restricted for each in (dtype, other))
    return are_integers and Interval.of(other).fits(dtype)


def implicit_cast(x: Operand, dtype: DType, what: str) -> Value:
    if not can_store(x, dtype):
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


def _to_power_of_two(value: Operand, mode: RoundingMode) -> Value:
    is_short = isinstance(value, Value) and value.dtype.is_float and value.dtype.bitwidth <= 32
    return apply(CAST, float8_e8m0fnu, cast(value, float32 if is_short else float64), rounding=mode)


@builtin
def astype(x: Any, dtype: Any, /, *, rounding_mode: Any = None) -> Any:
    """Return `x` converted to `dtype`.

    Floats round to nearest even unless `rounding_mode` says otherwise. A float becomes an integer by truncation,
    saturating, and NaN becomes 0. A narrower integer keeps the low bits. The 8- and 4-bit floats saturate.
    """
    value, target = arguments.operand(x, "the value to cast"), arguments.dtype(dtype)
    is_directed = rounding_mode is RoundingMode.RZ or rounding_mode is RoundingMode.RP
    if target is float8_e8m0fnu and arguments.dtype_of(value) is not target and is_directed:
        return _to_power_of_two(value, rounding_mode)
    if rounding_mode is None:
        stays_loose = not isinstance(value, Value) and default_dtype(value) is target and is_exact(value)
        return value if stays_loose and numpy_dtype(value) is None else sized_as(value, dtype)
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
        return sized(value, target)
    exact = value if isinstance(value, Value) else constant(value, float64)
    return sized(exact if exact.dtype is target else apply(CAST, target, exact, rounding=rounding), target)
