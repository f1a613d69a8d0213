"""The four kernels of a Llama layer that are not matrix products with weights.

Queries, keys and values are `[batch, head, position, feature]`, with whatever strides the model gives them.
"""

import math
from typing import TypeVar

import kt

T = TypeVar("T")
Batch = TypeVar("Batch")
Heads = TypeVar("Heads")
KeyHeads = TypeVar("KeyHeads")
Queries = TypeVar("Queries")
Keys = TypeVar("Keys")
Rows = TypeVar("Rows")
Cols = TypeVar("Cols")
Size = TypeVar("Size")

Int = kt.Constant[int]
ZERO = kt.PaddingMode.ZERO
LOG2_E = math.log2(math.e)


@kt.transpile(grid=lambda p: p.x.shape[0])
def rms_norm(x: kt.In[T, Rows, Cols], weight: kt.In[T, Cols], out: kt.Out[T, Rows, Cols], eps: float, COLS: Int):
    """Divide each row by its root mean square."""
    row = kt.bid(0)
    values = kt.load(x, (row, 0), (1, COLS), padding_mode=ZERO).astype(kt.float32)
    gain = kt.load(weight, (0,), (COLS,)).astype(kt.float32)
    mean_square = kt.sum(values * values, axis=1, keepdims=True) / x.shape[1]
    kt.store(out, (row, 0), (values * kt.rsqrt(mean_square + eps) * gain).astype(out.dtype))


@kt.transpile(grid=lambda p: kt.cdiv(p.gate.shape[0], p.TILE))
def swiglu(gate: kt.In[T, Size], up: kt.In[T, Size], out: kt.Out[T, Size], TILE: Int = 2048):
    i = kt.bid(0)
    g = kt.load(gate, (i,), (TILE,)).astype(kt.float32)
    u = kt.load(up, (i,), (TILE,)).astype(kt.float32)
    kt.store(out, (i,), (g / (1.0 + kt.exp(-g)) * u).astype(out.dtype))


@kt.transpile(grid=lambda p: (kt.cdiv(p.x.shape[2], p.TM), p.x.shape[1], p.x.shape[0]))
def rotary(x: kt.Out[T, int, int, Rows, Cols], cos: kt.In[T, int, Rows, Cols], sin: kt.In[T], HALF: Int, TM: Int = 32):
    """Turn features `i` and `i + HALF` of each position by that position's angle `i`, in place."""
    m, head, batch = kt.bid(0), kt.bid(1), kt.bid(2)
    angles = (batch % cos.shape[0], m, 0)  # one set may serve the whole batch
    c = kt.load(cos, angles, (1, TM, HALF)).astype(kt.float32)
    s = kt.load(sin, angles, (1, TM, HALF)).astype(kt.float32)
    first = kt.load(x, (batch, head, m, 0), (1, 1, TM, HALF)).astype(kt.float32)
    second = kt.load(x, (batch, head, m, 1), (1, 1, TM, HALF)).astype(kt.float32)
    kt.store(x, (batch, head, m, 0), (first * c - second * s).astype(x.dtype))
    kt.store(x, (batch, head, m, 1), (second * c + first * s).astype(x.dtype))


@kt.transpile(grid=lambda p: (kt.cdiv(p.q.shape[2], p.TM), p.q.shape[1], p.q.shape[0]))
def attention(
    q: kt.In[T, Batch, Heads, Queries, Cols],
    k: kt.In[T, Batch, KeyHeads, Keys, Cols],
    v: kt.In[T, Batch, KeyHeads, Keys, Cols],
    out: kt.Out[T, Batch, Heads, Queries, Cols],
    scale: float,
    D: Int,
    TM: Int,
    TN: Int,
):
    """Causal flash attention. The queries are the last positions of the keys, and heads share keys in groups."""
    m = kt.num_blocks(0) - 1 - kt.bid(0)  # the longest rows start first
    head, batch = kt.bid(1), kt.bid(2)
    key_head = head // (q.shape[1] // k.shape[1])
    first = k.shape[2] - q.shape[2] + m * TM  # the position of this block's first query
    rows = first + kt.arange(TM, dtype=kt.int32)[:, None]
    scale_log2 = scale * LOG2_E
    queries = kt.load(q, (batch, head, m, 0), (1, 1, TM, D), padding_mode=ZERO).reshape((TM, D))

    top = kt.full((TM, 1), -math.inf, kt.float32)
    total = kt.zeros((TM, 1), kt.float32)
    acc = kt.zeros((TM, D), kt.float32)
    for j in range(kt.cdiv(min(k.shape[2], first + TM), TN)):
        keys = kt.load(k, (batch, key_head, j, 0), (1, 1, TN, D), padding_mode=ZERO).reshape((TN, D))
        scores = kt.mma(queries, kt.transpose(keys), kt.zeros((TM, TN), kt.float32))
        if j >= first // TN:
            columns = j * TN + kt.arange(TN, dtype=kt.int32)[None, :]
            scores = kt.where(columns <= rows, scores, -math.inf)
        new_top = kt.maximum(top, kt.max(scores, axis=1, keepdims=True) * scale_log2)
        weights = kt.exp2(scores * scale_log2 - new_top, flush_to_zero=True)
        alpha = kt.exp2(top - new_top, flush_to_zero=True)
        total = total * alpha + kt.sum(weights, axis=1, keepdims=True)
        values = kt.load(v, (batch, key_head, j, 0), (1, 1, TN, D), padding_mode=ZERO).reshape((TN, D))
        acc = kt.mma(weights.astype(q.dtype), values, acc * alpha)
        top = new_top
    kt.store(out, (batch, head, m, 0), (acc * (1.0 / total)).astype(out.dtype).reshape((1, 1, TM, D)))
