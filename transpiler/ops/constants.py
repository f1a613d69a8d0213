"""Typed constants, and their exact spelling in C++."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import (
    DType,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int32,
    int64,
    uint32,
    uint64,
)
from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder, is_building
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.numbers import DerivedInt, NamedFloat, NamedInt, Number, plain
from kt.transpiler.ir.sizing import SIZED, UNSIZED, Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

UNSIZED_DTYPES = frozenset((bool_, int32, int64, float32, float64, complex64, complex128))
_SUFFIXES = {int32: "", uint32: "u", int64: "LL", uint64: "ULL"}
_PACKED = {float16: "<e", float32: "<f", float64: "<d"}


@dataclass(eq=False)
class Constant(Expression):
    is_trivial = True

    value: Number  # of a float dtype: not rounded yet
    dtype: DType
    loose: bool = False  # it took its dtype from what it met, and not from the user

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype)]

    def sizing(self, place: int) -> Sizing:
        return UNSIZED if self.loose and self.dtype in UNSIZED_DTYPES else SIZED

    @property
    def literal(self) -> str:
        return f"{self.value}" if self.dtype is int32 else f"{self.dtype}({self.value})"

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(int(self.value), int(self.value))

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return spell_number(out, self.value, self.dtype)


def unsized_float() -> DType:
    """The dtype of the unsized floats of the kernel that is being built."""
    return builder().kernel.unsized_float if is_building() else float32


def own_dtype(value: Number) -> DType:
    """The dtype of a loose constant that meets no other."""
    return unsized_float() if isinstance(value, float) else default_dtype(value)


def numpy_dtype(item: object) -> DType | None:
    """The dtype that one of NumPy's scalars keeps. A float64 one is a Python float, too, and widens no kernel."""
    dtype = item.dtype if isinstance(item, NamedInt | NamedFloat) else None
    return None if dtype is float64 and unsized_float() is not float64 else dtype


def default_dtype(value: Number) -> DType:
    """The dtype of a loose constant in a kernel that has no float64."""
    if isinstance(value, bool):
        return bool_
    if isinstance(value, float):
        return float32
    for dtype in (int32, int64, uint64):
        if Interval(value, value).fits(dtype):
            return dtype
    shown = value if value.bit_length() < 200 else f"of {value.bit_length()} bits"
    raise TileValueError(f"the integer {shown} does not fit in 64 bits")


def is_exact(value: Number) -> bool:
    """Whether its default dtype holds it without rounding."""
    return not isinstance(value, float) or _same(_to_float32(value), value)


def holds_exactly(dtype: DType, value: Number) -> bool:
    """Whether a narrow float holds a number without rounding."""
    if dtype not in (float16, bfloat16):  # these compare in float32 anyway
        return False
    if dtype is bfloat16:
        return _same(_to_float32(value), value) and _bits(value) & 0xFFFF == 0
    return _same(held_as(value, dtype) or 0.0, value)


def constant(value: Number, dtype: DType, *, loose: bool = False) -> Value:
    """Return `value` as a scalar of `dtype`, converted as a cast at run time would convert it."""
    return build(Constant(_converted(value, dtype), dtype, loose))


def held_as(value: Number, dtype: DType) -> Number | None:
    """The number that a scalar of `dtype` holds for `value`, unless Python cannot round to that dtype."""
    if not dtype.is_float:
        return None if dtype.restricted else plain(_converted(value, dtype))
    if dtype not in _PACKED or float(value) != value:
        return None
    try:
        return float(struct.unpack(_PACKED[dtype], struct.pack(_PACKED[dtype], float(value)))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _converted(value: Number, dtype: DType) -> Number:
    if dtype.is_bool:
        value = bool(value)
    elif dtype.is_integer:
        low, high = dtype.limits
        if isinstance(value, float):
            value = 0 if math.isnan(value) else int(min(max(value, low), high))
        elif isinstance(value, bool) or not low <= value <= high:
            value = (value - low) % (1 << dtype.bitwidth) + low
    elif isinstance(value, bool):
        value = float(value)
    return value


def constant_of(value: object) -> Number | None:
    """The number that a loose or a typed constant stands for."""
    if isinstance(value, Value):
        return value.op.value if isinstance(value.op, Constant) else None
    return value if isinstance(value, int | float) else None


def spell_conversion(out: Emitter, dtype: DType, x: cpp.Expr) -> cpp.Expr:
    """A conversion that rounds to nearest, which e8m0's constructor does not."""
    return cpp.call(f"{out.type(dtype)}::nearest", x) if dtype is float8_e8m0fnu else cpp.cast(out.type(dtype), x)


def spell_number(out: Emitter, value: Number, dtype: DType) -> cpp.Expr:
    """Spell a number under the name that the user gave it, where that keeps its value."""
    if (
        isinstance(value, NamedInt | NamedFloat)
        and value.name
        and (dtype is float64 or math.isfinite(_to_float32(value)))
    ):
        declared = own_dtype(value) if isinstance(value, int) else float64 if dtype is float64 else float32
        if dtype in (declared, float32, float64) or dtype.is_integer or _narrows_alike(value):
            name = out.constant(value.name, declared, _literal(out, plain(value), declared))
            return name if dtype is declared else spell_conversion(out, dtype, name)
    if isinstance(value, DerivedInt) and dtype is int32:
        left, right = (spell_number(out, operand, int32) for operand in value.operands)
        return cpp.binary(left, value.symbol, right)
    return _literal(out, plain(value), dtype)


def spell_size(out: Emitter, size: int) -> str:
    return spell_number(out, plain(size) if out.calls_cpp else size, int32).text


def _literal(out: Emitter, value: Number, dtype: DType) -> cpp.Expr:
    if dtype.is_bool:
        return cpp.Expr("true" if value else "false")
    if dtype.is_integer:
        if dtype not in _SUFFIXES:
            return cpp.cast(dtype.cpp, cpp.number(int(value)))
        if dtype.signed and value == dtype.limits[0]:  # its magnitude does not fit the type
            return cpp.binary(_literal(out, value + 1, dtype), "-", cpp.number(1))
        magnitude = cpp.Expr(f"{abs(value)}{_SUFFIXES[dtype]}")
        return cpp.unary("-", magnitude) if value < 0 else magnitude
    if dtype is float64:
        return _float_literal(out, float(value), repr(abs(float(value))), float64)
    single = _to_float32(value)
    if dtype is not float32:
        return spell_conversion(out, dtype, _literal(out, single if _narrows_alike(value) else _nudged(value), float32))
    if isinstance(value, int) and float(value) != value:  # an integer of over 53 bits, which must be rounded once only
        return cpp.cast("float", _literal(out, value, own_dtype(value)))
    digits = next(text for n in range(1, 18) if _same(_to_float32(float(text := f"{abs(single):.{n}g}")), abs(single)))
    return _float_literal(out, single, f"{float(digits)!r}f", float32)


def _float_literal(out: Emitter, value: float, digits: str, dtype: DType) -> cpp.Expr:
    magnitude = cpp.Expr(digits)
    if not math.isfinite(value):
        out.include("math")
        magnitude = cpp.Expr("kt::nan" if math.isnan(value) else "kt::inf")
        magnitude = magnitude if dtype is float32 else cpp.cast(dtype.cpp, magnitude)
    return cpp.unary("-", magnitude) if math.copysign(1, value) < 0 and not math.isnan(value) else magnitude


def _same(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))


def _to_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _bits(value: float) -> int:
    return int(struct.unpack("I", struct.pack("f", _to_float32(value)))[0])


def _narrows_alike(value: float) -> bool:
    """Whether rounding to float32 first leaves the rounding to a narrower float alone: it lands on no tie."""
    single = _to_float32(value)
    return single == value or not math.isfinite(single) or single == 0 or _bits(value) & 0xFFF != 0


def _nudged(value: float) -> float:
    """The float32 just off the tie, on the side where `value` lies."""
    bits = _bits(value) + (1 if abs(value) > abs(_to_float32(value)) else -1)
    return float(struct.unpack("f", struct.pack("I", bits))[0])
