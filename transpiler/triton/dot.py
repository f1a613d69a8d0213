"""`dot` with its precisions for float32, and `dot_scaled`."""

from __future__ import annotations

from typing import Any

from kt._core.dtypes import (
    DType,
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int32,
    tfloat32,
    uint8,
)
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe
from kt.transpiler.triton import dtypes, shapes
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor

_IN_THREE_PRODUCTS = ("tf32x3", "bf16x3")  # the first serves for both, as it is the more exact
_PRECISIONS = ("tf32", *_IN_THREE_PRODUCTS, "ieee", "bf16x6")
_FORMATS = {"e2m1": float4_e2m1fn, "e4m3": float8_e4m3fn, "e5m2": float8_e5m2, "bf16": bfloat16, "fp16": float16}


def _precision(given: Any, allow_tf32: Any) -> str:
    given = given or builder().kernel.options.dot_precision
    name = str(given).lower() if given else "tf32" if allow_tf32 is None or allow_tf32 else "ieee"
    if name not in _PRECISIONS:
        raise TileValueError(f"`input_precision` must be one of {', '.join(_PRECISIONS)}, but it is {describe(given)}")
    return name


def _in_three_products(a: Value, b: Value, total: Value) -> Any:
    """Each operand is its tfloat32 and what that leaves over, which is nothing for an infinity."""

    def parts(x: Value) -> tuple[Value, Value]:
        large = language.astype(x, tfloat32)
        rest = language.sub(x, language.astype(large, float32))
        return large, language.astype(language.where(language.isfinite(rest), rest, 0.0), tfloat32)

    (a_large, a_small), (b_large, b_small) = parts(a), parts(b)
    small = language.mma(a_small, b_large, language.mma(a_large, b_small, shapes.zeros_like(total)))
    small = language.where(language.isfinite(small), small, 0.0)
    return language.mma(a_large, b_large, language.add(total, small))


def _accumulator_dtype(operand: DType, out_dtype: DType) -> DType:
    if operand.is_integer:
        return int32
    may_be_half = operand is float16 or operand.bitwidth == 8
    return float64 if operand is float64 else out_dtype if may_be_half else float32


@provides()
def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: Any = None,
    allow_tf32: Any = None,
    max_num_imprecise_acc: Any = None,
    out_dtype: Any = None,
) -> Value:
    a, b = tensor(input, "the left operand of `dot`"), tensor(other, "the right operand of `dot`")
    if len(a.shape) != len(b.shape) or len(a.shape) < 2:
        raise TileTypeError(f"`dot` needs tensors of one rank, 2 or more, but got {describe(a)} and {describe(b)}")
    if acc is None:
        acc = shapes.zeros(
            (*a.shape[:-1], b.shape[-1]), _accumulator_dtype(a.dtype, dtypes.scalar_type(out_dtype or float32))
        )
    total = tensor(acc, "`acc`")
    if a.dtype is b.dtype is float32 and builder().kernel.target.arch >= 80:
        precision = _precision(input_precision, allow_tf32)
        if precision in _IN_THREE_PRODUCTS:
            return tensor(_in_three_products(a, b, total))
        if precision == "tf32":
            a, b = converted(a, tfloat32), converted(b, tfloat32)
    is_imprecise = a.dtype.bitwidth == 8 and a.dtype.is_float and max_num_imprecise_acc is None
    return tensor(language.mma(a, b, total, use_fast_acc=is_imprecise))


def _decoded(item: Any, format: Any, packed_axis: int) -> Value:
    """The first of two 4-bit floats lies in the low bits of their byte."""
    if format not in _FORMATS:
        raise TileValueError(f"a format must be one of {', '.join(_FORMATS)}, but it is {describe(format)}")
    value, dtype = tensor(item, "each operand of `dot_scaled`"), _FORMATS[format]
    if dtype is not float4_e2m1fn:
        return converted(language.bitcast(value, dtype), float32)
    rows = value if packed_axis == -1 else shapes.trans(value)
    pairs = language.unpack_from_bytes(shapes.ravel(language.bitcast(rows, uint8)), dtype)
    rows = shapes.reshape(converted(pairs, float32), (*rows.shape[:-1], -1))
    return tensor(rows if packed_axis == -1 else shapes.trans(rows))


def _scaled(rows: Value, scale: Any) -> Value:
    """Each row, with each of its runs multiplied by a scale."""
    if scale is None:
        return rows
    factors = tensor(scale, "a scale")
    factors = converted(language.bitcast(factors, float8_e8m0fnu) if factors.dtype.is_integer else factors, float32)
    runs = shapes.reshape(rows, (*factors.shape, -1))
    return tensor(shapes.reshape(language.mul(runs, shapes.expand_dims(factors, -1)), rows.shape))


@provides()
def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: Any,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: Any,
    acc: Any = None,
    fast_math: Any = False,
    lhs_k_pack: Any = True,
    rhs_k_pack: Any = True,
    out_dtype: Any = float32,
) -> Value:
    """The operands are scaled first, and multiplied as 16-bit floats."""
    dtype = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    a = _scaled(_decoded(lhs, lhs_format, -1 if lhs_k_pack else -2), lhs_scale)
    b = shapes.trans(_scaled(shapes.trans(_decoded(rhs, rhs_format, -2 if rhs_k_pack else -1)), rhs_scale))
    total = shapes.zeros((*a.shape[:-1], b.shape[-1]), out_dtype) if acc is None else tensor(acc, "`acc`")
    return tensor(language.mma(converted(a, dtype), converted(b, dtype), total))
