"""The same bits under another dtype."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import DType, float32, float64, int4, int32, uint4, uint8, uint16, uint32, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Anchor, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.blocked import blocked, longest_run
from kt.transpiler.layout.registers import REGISTER, Bit, Layout, bit_count, next_power_of_2, register_bits
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.casts import apply, cast, sized
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.factories import arange
from kt.transpiler.ops.logic import bitwise_and, bitwise_lshift, bitwise_rshift
from kt.transpiler.ops.reduce import sum_
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.views import Broadcast

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_UNSIGNED = {4: uint8, 8: uint8, 16: uint16, 32: uint32, 64: uint64}  # what holds so many bits


def _spell(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    return cpp.call("kt::bit_cast", x, template=[out.type(op.dtype)])


BITCAST = Function("bits", _spell)


def reinterpreted(value: Value, dtype: DType) -> Value:
    if value.dtype in (int4, uint4) and value.dtype is not dtype:
        return reinterpreted(cast(cast(value, uint4), uint8), dtype)
    if dtype in (int4, uint4) and value.dtype is not dtype:
        return sized(reinterpreted(value, uint8), dtype)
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


@dataclass(eq=False)
class Split(Broadcast):
    """A column of words, each repeated for every piece that is cut from it. A word's pieces stay in its thread."""

    word_bytes: int

    def result_layout(self, layout: Layout) -> Layout | None:
        count = bit_count(self.shape[1])
        rows = tuple(Bit(REGISTER, bit.number + count) if bit.source == REGISTER else bit for bit in layout.axes[0])
        return Layout(self.shape, (rows, register_bits(*range(count))), layout.kind)

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        """It yields to any access or MMA that wants the pieces, and otherwise suits a load of the words."""
        threads, words = kernel.group.count, self.shape[0]
        run = longest_run(words, min(VECTOR_BYTES // self.word_bytes, next_power_of_2(max(1, words // threads))))
        layout = self.result_layout(blocked(self.source.shape, threads, 0, run))
        return [Anchor(self.result, layout, (0, self.result.tile.size, False))] if layout else []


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
    if before > after:
        words = bits if before >= int32.bitwidth else cast(bits, int32)  # as C++ would
        copies = build(Split(reshaped(words, (size, 1)), (size, count), word.itemsize))
        pieces = bitwise_rshift(copies, arange(count, dtype=words.dtype, step=after))
        result = cast(bitwise_and(pieces, 0xF) if after == 4 else pieces, _UNSIGNED[after])
    else:
        shifts = arange(count, dtype=word, step=before)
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
