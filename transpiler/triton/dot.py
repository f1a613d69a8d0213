"""`dot`, and its precisions for float32."""

from __future__ import annotations

import sys
from typing import Any

from kt._core.dtypes import DType, float16, float32, float64, int32, tfloat32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe
from kt.transpiler.triton import dtypes, shapes
from kt.transpiler.triton.names import with_frame
from kt.transpiler.triton.numbers import converted, tensor

_IN_THREE_PRODUCTS = ("tf32x3", "bf16x3")  # the first serves for both, as it is the more exact
_PRECISIONS = ("tf32", *_IN_THREE_PRODUCTS, "ieee", "bf16x6")


def _precision(frame: Frame, given: Any, allow_tf32: Any) -> str:
    if given is None:  # TRITON_F32_DEFAULT may choose
        knobs = getattr(sys.modules.get("triton.knobs"), "language", None)
        given = knobs and frame.reads.attribute(knobs, "fp32_default")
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


@with_frame
def dot(
    frame: Frame,
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: Any = None,
    allow_tf32: Any = None,
    max_num_imprecise_acc: Any = None,
    out_dtype: Any = float32,
) -> Value:
    a, b = tensor(input, "the left operand of `dot`"), tensor(other, "the right operand of `dot`")
    if len(a.shape) != len(b.shape) or len(a.shape) < 2:
        raise TileTypeError(f"`dot` needs tensors of one rank, 2 or more, but got {describe(a)} and {describe(b)}")
    if acc is None:
        acc = shapes.zeros((*a.shape[:-1], b.shape[-1]), _accumulator_dtype(a.dtype, dtypes.scalar_type(out_dtype)))
    total = tensor(acc, "`acc`")
    if a.dtype is b.dtype is float32 and builder().kernel.target.arch >= 80:
        precision = _precision(frame, input_precision, allow_tf32)
        if precision in _IN_THREE_PRODUCTS:
            return tensor(_in_three_products(a, b, total))
        if precision == "tf32":
            a, b = converted(a, tfloat32), converted(b, tfloat32)
    is_imprecise = a.dtype.bitwidth == 8 and a.dtype.is_float and max_num_imprecise_acc is None
    return tensor(language.mma(a, b, total, use_fast_acc=is_imprecise))
