"""The same bits under another dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, float32, float64, uint8, uint16, uint32, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.casts import apply, cast, sized
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.factories import arange
from kt.transpiler.ops.logic import bitwise_and, bitwise_lshift, bitwise_rshift
from kt.transpiler.ops.reduce import sum_
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import reshaped

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_UNSIGNED = {4: uint8, 8: uint8, 16: uint16, 32: uint32, 64: uint64}  # what holds so many bits


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    return cpp.call("kt::bit_cast", x, template=[out.type(op.dtype)])


BITCAST = Function("bits", _spell)


def reinterpreted(value: Value, dtype: DType) -> Value:
    return sized(value if value.dtype is dtype else apply(BITCAST, dtype, value), dtype)


def _of_width(item: Any, name: str, bitwidth: int | None = None) -> Value:
    """The operand in the dtype whose bits are meant: one that its sizing allows, if the other side has that width."""
    value = arguments.tile(item, f"the operand of `{name}`")
    floats = (float32, float64) if value.sizing.is_unsized and value.dtype.is_float else ()
    fitting = (each for each in (value.dtype, value.sizing.narrow, *floats) if each and each.bitwidth == bitwidth)
    dtype = _with_bits(next(fitting, value.shown_dtype), name)
    return value if dtype is value.dtype else sized(item, dtype)


def _with_bits(dtype: DType, name: str) -> DType:
    if dtype.is_bool:
        raise TileTypeError(f"`{name}` does not apply to bool", help="cast with `astype(kt.uint8)`")
    return dtype


@builtin
def bitcast(x: Any, /, dtype: Any) -> Any:
    """Return the bits of each element of `x` as a value of `dtype`, which must be as wide."""
    target = _with_bits(arguments.dtype(dtype), "bitcast")
    value = _of_width(x, "bitcast", target.bitwidth)
    if value.dtype.bitwidth != target.bitwidth:
        raise TileTypeError(
            f"`bitcast` needs dtypes of one width, but {value.dtype} has {value.dtype.bitwidth} bits and {target} "
            f"has {target.bitwidth}",
            help="change the width with kt.pack_to_bytes and kt.unpack_from_bytes",
        )
    return reinterpreted(value, target)


def _regrouped(value: Value, target: DType) -> Value:
    """The bits of all the elements, lowest first, as a rank-1 tile of `target`."""
    size, before, after = value.tile.size, value.dtype.bitwidth, target.bitwidth
    if size * before % after:
        raise TileTypeError(
            f"the {size * before} bits of {describe(value)} are not a whole number of {target} elements"
        )
    shape = arguments.within_limit((size * before // after,))
    if before == after:
        return reshaped(reinterpreted(value, target), shape)
    bits, word = reinterpreted(value, _UNSIGNED[before]), _UNSIGNED[max(before, after)]
    count = max(before, after) // min(before, after)
    shifts = arange(count, dtype=word, step=min(before, after))
    if before > after:
        pieces = bitwise_rshift(reshaped(bits, (size, 1)), shifts)
        result = bitwise_and(pieces, 0xF) if after == 4 else cast(pieces, _UNSIGNED[after])
    else:
        result = cast(sum_(bitwise_lshift(cast(reshaped(bits, (size // count, count)), word), shifts), 1), word)
    return reinterpreted(reshaped(result, shape), target)


@builtin
def pack_to_bytes(x: Any, /) -> Any:
    """Return the bytes of `x`, in row-major and little-endian order, as a rank-1 uint8 tile.

    Two 4-bit elements share a byte, the first in its low half.
    """
    return _regrouped(_of_width(x, "pack_to_bytes"), uint8)


@builtin
def unpack_from_bytes(x: Any, /, dtype: Any) -> Any:
    """Return the rank-1 tile of `dtype` whose bytes are the rank-1 uint8 tile `x`: the inverse of `pack_to_bytes`."""
    value = _of_width(x, "unpack_from_bytes", uint8.bitwidth)
    if value.dtype is not uint8 or len(value.shape) != 1:
        raise TileTypeError(f"`unpack_from_bytes` needs a uint8 tile of rank 1, but got {describe(x)}")
    return _regrouped(value, _with_bits(arguments.dtype(dtype), "unpack_from_bytes"))
