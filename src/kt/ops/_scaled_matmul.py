"""Matmuls of 8-bit floats, with a scale for each tensor, each row or each block."""

from __future__ import annotations

import math
from typing import Any

import kt
from kt._core import dtypes
from kt.ops._activations import Activation
from kt.ops._arrays import Array, NativeDType, empty
from kt.ops._checks import Checks
from kt.ops._matmul_launch import launch
from kt.ops._matmul_parts import ZERO, Index, Streamed, finish, for_own_tiles, load_matrix, own_steps
from kt.ops._operator import Operator
from kt.ops._rows import Flag, In, Int, Out

BLOCK = 128  # the elements along K that share a scale, and the columns of `b` that do
_OPERANDS = (dtypes.float8_e4m3fn, dtypes.float8_e5m2)
_RESULTS = (dtypes.float16, dtypes.bfloat16, dtypes.float32)

check = Checks("scaled_matmul")


@kt.transpile
def row_scaled_matmul(
    a: In,
    b: In,
    scale_a: In,
    scale_b: In,
    FAST_ACC: Flag,
    bias: In | None,
    out: Out,
    TM: Int = 256,
    TN: Int = 128,
    TK: Int = 128,
    ACTIVATION: Activation = None,
    PERSISTENT: Flag = False,
    STREAMED: Streamed = None,
    across: bool = False,
) -> None:
    """`out = a @ b * scale_a[:, None] * scale_b + bias`, where each scale is a vector or has no dimensions."""

    def multiply(index: Index) -> None:
        m, n = index[-2:]
        first, steps = own_steps(a, b, out, index, TK)
        acc = kt.zeros((TM, TN), kt.float32)
        for step in range(steps):
            left = load_matrix(a, (m, first + step), (TM, TK), STREAMED == "a")
            right = load_matrix(b, (first + step, n), (TK, TN), STREAMED == "b")
            acc = kt.mma(left, right, acc, use_fast_acc=FAST_ACC)
        acc *= kt.load(scale_a, m, TM, padding_mode=ZERO)[:, None] if scale_a.ndim else scale_a[()]
        acc *= kt.load(scale_b, n, TN, padding_mode=ZERO)[None, :] if scale_b.ndim else scale_b[()]
        finish(acc, bias, out, index, ACTIVATION)

    for_own_tiles(multiply, out, TM, TN, PERSISTENT, across)


@kt.transpile
def block_scaled_matmul(
    a: In,
    b: In,
    scale_a: In,
    scale_b: In,
    bias: In | None,
    out: Out,
    TM: Int = 256,
    TN: Int = 128,
    TK: Int = BLOCK,
    ACTIVATION: Activation = None,
    PERSISTENT: Flag = False,
    STREAMED: Streamed = None,
    across: bool = False,
) -> None:
    """`out = a @ b + bias`, with a scale for each 1 x 128 elements of `a` and each 128 x 128 of `b`."""
    kt.static_assert(TK == BLOCK and BLOCK % TN == 0, "a tile of `b` must be a block, or some of its columns")

    def multiply(index: Index) -> None:
        m, n = index[-2:]
        first, steps = own_steps(a, b, out, index, TK)
        acc = kt.zeros((TM, TN), kt.float32)
        for step in range(steps):
            k = first + step
            left = load_matrix(a, (m, k), (TM, TK), STREAMED == "a")
            right = load_matrix(b, (k, n), (TK, TN), STREAMED == "b")
            scales = load_matrix(scale_a, (m, k), (TM, 1)) * kt.gather(scale_b, (k, n // (BLOCK // TN)))
            acc += kt.mma(left, right, kt.zeros((TM, TN), kt.float32)) * scales
        finish(acc, bias, out, index, ACTIVATION)

    for_own_tiles(multiply, out, TM, TN, PERSISTENT, across)


def scaled_matmul(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    out_dtype: Any = kt.bfloat16,
    use_fast_acc: bool = False,
) -> Array:
    """Return `(a * scale_a) @ (b * scale_b) + bias` for 8-bit floats, as `torch._scaled_mm` does. It has no gradient.

    `a` is `[M, K]` and `b` is `[K, N]`. The shapes of the float32 scales say what they cover:

    | A scale for each | `scale_a` | `scale_b` |
    |---|---|---|
    | Tensor | One element | One element |
    | Row of `a`, and column of `b` | `[M, 1]` | `[1, N]` |
    | Block | `[M, cdiv(K, 128)]` | `[cdiv(K, 128), cdiv(N, 128)]` |
    """
    check.array("a", a)
    dtype = check.dtype_argument("out_dtype", out_dtype, a, _RESULTS)
    return _scaled_matmul(a, b, scale_a, scale_b, bias, dtype, bool(use_fast_acc))


def _has_blocks(scale_a: Array, scale_b: Array, m: int, n: int, k: int) -> bool:
    blocks = (k + BLOCK - 1) // BLOCK
    return bool(scale_a.shape == (m, blocks) and scale_b.shape == (blocks, (n + BLOCK - 1) // BLOCK))


def _outputs(
    a: Array, b: Array, scale_a: Array, scale_b: Array, bias: Array | None, out_dtype: NativeDType, use_fast_acc: bool
) -> Array:
    for name, operand in (("a", a), ("b", b)):
        check.dtype(name, operand, _OPERANDS)
        check.rank(name, operand, 2)
    (m, k), n = a.shape, b.shape[1]
    check.shape("b", b, (k, n))
    for name, scale, whole in (("scale_a", scale_a, (m, 1)), ("scale_b", scale_b, (1, n))):
        check.dtype(name, scale, (dtypes.float32,))
        if not (math.prod(scale.shape) == 1 or scale.shape == whole or _has_blocks(scale_a, scale_b, m, n, k)):
            blocks = kt.cdiv(k, BLOCK)
            help = f"for blocks, the two scales have the shapes {(m, blocks)} and {(blocks, kt.cdiv(n, BLOCK))}"
            raise check.error(name, f"must have one element or the shape {whole}, but has {tuple(scale.shape)}", help)
    if bias is not None:
        check.dtype("bias", bias, _RESULTS)
        check.shape("bias", bias, (n,))
    return empty(a, (m, n), out_dtype)


def _forward(
    output: Array,
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None,
    out_dtype: NativeDType,
    use_fast_acc: bool,
) -> None:
    if _has_blocks(scale_a, scale_b, a.shape[0], b.shape[1], a.shape[1]):
        launch(block_scaled_matmul, "block float8", a, b, (scale_a, scale_b), bias, output, None)
        return
    others = _squeezed(scale_a), _squeezed(scale_b), use_fast_acc
    launch(row_scaled_matmul, "fast float8" if use_fast_acc else "float8", a, b, others, bias, output, None)


def _squeezed(scale: Array) -> Array:
    return scale.squeeze() if scale.ndim else scale


_scaled_matmul = Operator("scaled_matmul", _outputs, _forward)
