"""The product of block-scaled operands, by conversion to bfloat16."""

from __future__ import annotations

from typing import Any

from kt._core.dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e5m3fnu, float8_e8m0fnu, float32
from kt._core.errors import TileTypeError
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, origins
from kt.transpiler.ops.arithmetic import mul
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.mma import mma
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, reshaped

_ELEMENTS = (float8_e4m3fn, float8_e5m2, float4_e2m1fn)
# An element times its scale has 8 significant bits at most, so bfloat16 holds it exactly.
_SCALES = (float8_e8m0fnu, float8_e4m3fn, float8_e5m3fnu)


def _scaled(item: Any, scale_item: Any, name: str, from_end: int) -> Value:
    """An operand times its scales. K is the axis `from_end` places from the end."""
    value, scale = arguments.tile(item, f"`{name}`"), arguments.tile(scale_item, f"`{name}_scale`")
    if value.dtype not in _ELEMENTS or scale.dtype not in (_SCALES if value.dtype is float4_e2m1fn else _SCALES[:1]):
        raise TileTypeError(
            f"kt.mma_scaled cannot scale {value.dtype} by {scale.dtype}",
            help="8-bit floats take float8_e8m0fnu scales; float4_e2m1fn also takes float8_e4m3fn and float8_e5m3fnu",
        )
    axis = len(value.shape) - from_end
    if len(value.shape) < 2 or len(scale.shape) != len(value.shape) or value.shape[axis] % scale.shape[axis]:
        raise TileTypeError(
            f"the scales need the rank of their operand, and one item for each run along K, but {describe(scale)} "
            f"scales {describe(value)}",
            notes=origins(value, scale),
        )
    before, runs, after = value.shape[:axis], scale.shape[axis], value.shape[axis + 1 :]
    factors = broadcast(cast(scale, float32), (*before, runs, *after), f"`{name}_scale`")
    factors = broadcast(
        reshaped(factors, (*before, runs, 1, *after)), (*before, runs, value.shape[axis] // runs, *after)
    )
    return cast(mul(cast(value, float32), reshaped(factors, value.shape)), bfloat16)


@builtin
def mma_scaled(x: Any, x_scale: Any, y: Any, y_scale: Any, /, acc: Any) -> Any:
    """Return `x @ y + acc` in float32, with each run of B elements along K multiplied by its scale.

    The scales have the shapes `(M, K / B)` and `(K / B, N)`. Operands that are 8-bit floats take float8_e8m0fnu scales;
    float4_e2m1fn also takes float8_e4m3fn and float8_e5m3fnu. The scaled operands are multiplied as bfloat16, which
    holds them exactly within float32's normal range.
    """
    return mma(_scaled(x, x_scale, "x", 1), _scaled(y, y_scale, "y", 2), acc)
