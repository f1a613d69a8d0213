"""Product kernels from language models, as a tile programmer writes them.

They are worded differently from those of kernels.py on purpose: speed must not depend on a kernel's text.
"""

import math
from typing import Any

import kt

Int = kt.Constant[int]
ZERO = kt.PaddingMode.ZERO
LOG2_E = math.log2(math.e)
SQRT_2_OVER_PI = math.sqrt(2 / math.pi)
BAND = 16


def tile_position(index: int, tiles_m: int, tiles_n: int) -> tuple[int, int]:
    """Walk the output in bands of rows, so that neighbouring blocks share operands in L2."""
    first_row = index // (BAND * tiles_n) * BAND
    rows = min(tiles_m - first_row, BAND)
    within = index % (BAND * tiles_n)
    return first_row + within % rows, within // rows


def gelu(x: Any) -> Any:
    return 0.5 * x * (1.0 + kt.tanh(SQRT_2_OVER_PI * (x + 0.044715 * x * x * x)))


@kt.kernel
def linear(x: kt.In, weight: kt.In, bias: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """out = gelu(x @ weight.T + bias)"""
    tiles_m, tiles_n = kt.cdiv(out.shape[0], TM), kt.cdiv(out.shape[1], TN)
    for index in range(kt.bid(0), tiles_m * tiles_n, kt.num_blocks(0)):
        m, n = tile_position(index, tiles_m, tiles_n)
        acc = kt.zeros((TM, TN), kt.float32)
        for k in range(kt.cdiv(x.shape[1], TK)):
            inputs = kt.load(x, (m, k), (TM, TK), padding_mode=ZERO)
            weights = kt.load(weight, (n, k), (TN, TK), padding_mode=ZERO)
            acc = kt.mma(inputs, kt.transpose(weights), acc)
        acc += kt.load(bias, (n,), (TN,), padding_mode=ZERO).astype(kt.float32)[None, :]
        kt.store(out, (m, n), gelu(acc).astype(out.dtype))


@kt.kernel
def fp8_matmul(a: kt.In, b: kt.In, a_scale: kt.In, b_scale: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """out = a @ b.T, with one scale for each row of a and of b."""
    tiles_m, tiles_n = kt.num_tiles(out, 0, (TM, TN)), kt.num_tiles(out, 1, (TM, TN))
    for index in range(kt.bid(0), tiles_m * tiles_n, kt.num_blocks(0)):
        m, n = tile_position(index, tiles_m, tiles_n)
        acc = kt.full((TM, TN), 0.0, dtype=kt.float32)
        for k in range(kt.num_tiles(a, 1, (TM, TK))):
            lhs = kt.load(a, index=(m, k), shape=(TM, TK), padding_mode=ZERO)
            rhs = kt.load(b, index=(k, n), shape=(TK, TN), order=(1, 0), padding_mode=ZERO)
            acc = kt.mma(lhs, rhs, acc=acc, use_fast_acc=True)
        row_scale = kt.load(a_scale, index=(m,), shape=(TM,))
        column_scale = kt.load(b_scale, index=(n,), shape=(TN,))
        kt.store(out, index=(m, n), tile=(acc * row_scale[:, None] * column_scale[None, :]).astype(out.dtype))


@kt.kernel
def grouped_matmul(tokens: kt.In, weights: kt.In, experts: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """Multiply each token by its expert's matrix. Tokens are sorted by expert: `experts` has one for every TM."""
    tiles_m, tiles_n = experts.shape[0], kt.cdiv(out.shape[1], TN)
    for index in range(kt.bid(0), tiles_m * tiles_n, kt.num_blocks(0)):
        m, n = tile_position(index, tiles_m, tiles_n)
        expert = kt.load(experts, (m,), ())
        acc = kt.zeros((TM, TN), kt.float32)
        for k in range(kt.cdiv(tokens.shape[1], TK)):
            rows = kt.load(tokens, (m, k), (TM, TK), padding_mode=ZERO)
            matrix = kt.load(weights, (expert, k, n), (1, TK, TN), padding_mode=ZERO)
            acc = kt.mma(rows, kt.reshape(matrix, (TK, TN)), acc)
        kt.store(out, (m, n), kt.astype(acc, out.dtype))


@kt.kernel
def gqa(q: kt.In, k: kt.In, v: kt.In, out: kt.Out, scale: float, TM: Int, TN: Int, D: Int, GROUP: Int) -> None:
    """Causal attention on [batch, heads, seq, D] arrays, where GROUP query heads share one key head."""
    m = kt.num_blocks(0) - 1 - kt.bid(0)
    head, batch = kt.bid(1), kt.bid(2)
    kv_head = head // GROUP
    qk_scale = scale * LOG2_E
    query_positions = kt.expand_dims(m * TM + kt.arange(TM, dtype=kt.int32), 1)
    query = kt.load(q, (batch, head, m, 0), (1, 1, TM, D), padding_mode=ZERO).reshape((TM, D))

    row_max = kt.full((TM, 1), -math.inf, kt.float32)
    row_sum = kt.full((TM, 1), 0.0, kt.float32)
    acc = kt.full((TM, D), 0.0, kt.float32)
    for j in range(kt.cdiv(min((m + 1) * TM, k.shape[2]), TN)):
        key = kt.load(k, (batch, kv_head, 0, j), (1, 1, D, TN), order=(0, 1, 3, 2), padding_mode=ZERO)
        qk = kt.mma(query, key.reshape((D, TN)), kt.full((TM, TN), 0.0, kt.float32))
        if (j + 1) * TN > m * TM:
            key_positions = kt.expand_dims(j * TN + kt.arange(TN, dtype=kt.int32), 0)
            qk = kt.where(key_positions <= query_positions, qk, -math.inf)
        new_max = max(row_max, kt.max(qk, axis=-1, keepdims=True) * qk_scale)
        p = kt.exp2(qk * qk_scale - new_max, flush_to_zero=True)
        correction = kt.exp2(row_max - new_max, flush_to_zero=True)
        row_sum = row_sum * correction + kt.sum(p, axis=-1, keepdims=True)
        acc = acc * correction
        value = kt.load(v, (batch, kv_head, j, 0), (1, 1, TN, D), padding_mode=ZERO).reshape((TN, D))
        acc = kt.mma(p.astype(v.dtype), value, acc)
        row_max = new_max
    kt.store(out, (batch, head, m, 0), (acc / row_sum).reshape((1, 1, TM, D)).astype(out.dtype))


@kt.kernel
def tf32_matmul(a: kt.In, b: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """out = a @ b, with the float32 operands rounded for the tensor cores."""
    m, n = kt.bid(0), kt.bid(1)
    acc = kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs = kt.load(a, (m, k), (TM, TK), padding_mode=ZERO).astype(kt.tfloat32)
        rhs = kt.load(b, (k, n), (TK, TN), padding_mode=ZERO).astype(kt.tfloat32)
        acc = kt.mma(lhs, rhs, acc)
    kt.store(out, (m, n), acc)


@kt.kernel
def int8_weights(x: kt.In, weight: kt.In, scale: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """out = x @ (weight * scale), with one scale for each column."""
    m, n = kt.bid(0), kt.bid(1)
    scales = kt.load(scale, (0, n), (1, TN), padding_mode=ZERO)
    acc = kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(x.shape[1], TK)):
        inputs = kt.load(x, (m, k), (TM, TK), padding_mode=ZERO)
        weights = kt.load(weight, (k, n), (TK, TN), padding_mode=ZERO).astype(x.dtype) * scales
        acc = kt.mma(inputs, weights, acc)
    kt.store(out, (m, n), acc.astype(out.dtype))
