"""The conversion of a few bits of an integer to a 16-bit float. `cheapen_conversions` makes it, and no user does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import DType, bfloat16, float8_e4m3fn, float8_e5m2, float16
from kt.transpiler import cpp
from kt.transpiler.ir.core import Op
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise, Function, applies

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

FRACTION_BITS = {float16: 10, bfloat16: 7}
BYTE_BITS = 8


def bias_of(dtype: DType, width: int) -> int | None:
    """What `kt::biased` adds to a field of `width` bits, if it takes so many."""
    if width <= FRACTION_BITS[dtype]:
        return 1 << FRACTION_BITS[dtype]
    return -128 if width == BYTE_BITS else None


@dataclass(eq=False)
class FieldCast(Elementwise):
    """Its inputs are a word and a shift. The field is the `width` bits of the word from that shift on.

    The result is the 4-bit float that the field holds, or else the field as an unsigned integer, plus `bias_of`.
    """

    width: int = 0
    flip: int | None = None  # the bits of the field that are inverted first
    is_float4: bool | None = None
    field_name: str | None = None  # the user's

    def shifted(self, word: cpp.Expr, shift: cpp.Expr) -> cpp.Expr:
        return word if constant_of(self.inputs[1]) == 0 else cpp.binary(word, ">>", shift)

    def converted(self, out: Emitter, fields: cpp.Expr) -> cpp.Expr:
        """The pair of floats for a word that has a field at the bottom of each half."""
        out.include("fields")
        if self.is_float4:
            fields = cpp.binary(fields, "^", cpp.Expr(f"{self.flip * 0x10001:#x}")) if self.flip else fields
            return cpp.call("kt::from_float4", fields, template=[out.type(self.dtype)])
        flip = [cpp.labelled("Flip", f"{self.flip:#b}")] if self.flip else []
        return cpp.call("kt::biased", fields, template=[out.type(self.dtype), cpp.labelled("Bits", self.width), *flip])


def _spell(out: Emitter, op: FieldCast, word: cpp.Expr, shift: cpp.Expr) -> cpp.Expr:
    return cpp.call(cpp.member(op.converted(out, op.shifted(word, shift)), "first"))


FIELD_CAST = Function("field", _spell)


def starts_pairs(op: Op) -> bool:
    """Whether it is a conversion that makes two 16-bit floats at the cost of one."""
    if not isinstance(op, Elementwise) or op.dtype not in FRACTION_BITS:
        return False
    widens = applies(op.result, CAST) is not None and op.inputs[0].dtype in (float8_e4m3fn, float8_e5m2)
    return widens or isinstance(op, FieldCast)
