"""What stands for an element that lies outside its array: a padding mode's number, or `gather`'s `padding_value`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e5m3fnu, float8_e8m0fnu, uint8
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ops import arguments
from kt.transpiler.ops.bitcasts import reinterpreted
from kt.transpiler.ops.casts import cast, implicit_cast
from kt.transpiler.ops.constants import constant, constant_of, spell_number
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.ops.enums import PaddingMode

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_NUMBERS = {
    PaddingMode.UNDETERMINED: 0,
    PaddingMode.ZERO: 0,
    PaddingMode.NEG_ZERO: -0.0,
    PaddingMode.NAN: math.nan,
    PaddingMode.POS_INF: math.inf,
    PaddingMode.NEG_INF: -math.inf,
}
_WITHOUT_INFINITY = (float8_e4m3fn, float8_e5m3fnu, float8_e8m0fnu, float4_e2m1fn)
_WITHOUT_NAN = (float4_e2m1fn,)
# A conversion to this dtype saturates, so its infinities can be written only as their bits.
_BITS: dict[tuple[DType, Number], int] = {(float8_e5m2, math.inf): 0x7C, (float8_e5m2, -math.inf): 0xFC}


def _check_held(number: Number, dtype: DType, what: str) -> None:
    if isinstance(number, float) and not math.isfinite(number):
        lacking, name = (_WITHOUT_NAN, "NaN") if math.isnan(number) else (_WITHOUT_INFINITY, "infinity")
        if dtype in lacking:
            raise TileValueError(
                f"{what} is {number}, but {dtype} has no {name}",
                help="leave the padding to its default, which reductions skip; or cast the tile, then use `kt.where`",
            )


def _exactly(number: Number, dtype: DType) -> Value:
    bits = _BITS.get((dtype, number))
    return constant(number, dtype) if bits is None else reinterpreted(constant(bits, uint8), dtype)


def checked_mode(mode: Any, dtype: DType) -> PaddingMode:
    padding = arguments.option(mode, PaddingMode, "`padding_mode`")
    if isinstance(_NUMBERS[padding], float) and not dtype.is_float:
        raise TileTypeError(f"the padding mode {padding.name} needs a float array, but this one is {dtype}")
    _check_held(_NUMBERS[padding], dtype, f"the padding of mode {padding.name}")
    return padding


def of_mode(mode: PaddingMode, dtype: DType) -> Value:
    return _exactly(_NUMBERS[mode], dtype)


def mode_of(padding: Value) -> PaddingMode | None:
    """The mode that pads with this scalar, if one does."""
    number = known_number(padding) if constant_of(padding) is None else constant_of(padding)
    if number is None or (padding.dtype.restricted and number != 0):
        return None
    modes = [mode for mode in _NUMBERS if mode is not PaddingMode.UNDETERMINED]
    return next((mode for mode in modes if repr(float(_NUMBERS[mode])) == repr(float(number))), None)


def spell_mode(out: Emitter, mode: PaddingMode, dtype: DType) -> cpp.Expr:
    if (bits := _BITS.get((dtype, _NUMBERS[mode]))) is not None:
        return cpp.call("kt::bit_cast", spell_number(out, bits, uint8), template=[out.type(dtype)])
    return spell_number(out, _NUMBERS[mode], dtype)


def rounded(padding_value: Any, dtype: DType) -> Value:
    """A float scalar of any width rounds to a float dtype. Anything else must be cast to the dtype implicitly."""
    what = "`padding_value`"
    fill = arguments.operand(padding_value, what)
    if isinstance(fill, Value) and (fill.dtype is dtype or fill.is_distributed):
        return implicit_cast(fill, dtype, what)
    if dtype.is_float and arguments.dtype_of(fill).is_float:
        number = constant_of(fill) or known_number(fill)
        if number is None or math.isfinite(number):
            return cast(fill, dtype)
        _check_held(number, dtype, what)
        return _exactly(number, dtype)
    return implicit_cast(False if dtype.is_bool and not isinstance(fill, Value) and fill == 0 else fill, dtype, what)
