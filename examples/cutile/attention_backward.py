"""The backward pass of causal attention, as three kernels: the rows' dot products, then dK and dV, then dQ."""

import math

import cuda.tile as ct
import torch
from common import check, randn, stream, unwritten

ConstInt = ct.Constant[int]
LOG2_E = math.log2(math.e)


def load_rows(x, index, ROWS, DIM):
    tile = ct.load(x, (ct.bid(2), ct.bid(1), index, 0), shape=(1, 1, ROWS, DIM), padding_mode=ct.PaddingMode.ZERO)
    return tile.reshape((ROWS, DIM))


def load_statistic(x, index, ROWS):
    tile = ct.load(x, (ct.bid(2), ct.bid(1), index), shape=(1, 1, ROWS), padding_mode=ct.PaddingMode.ZERO)
    return tile.reshape((ROWS,))


def store_rows(x, index, tile):
    ct.store(x, (ct.bid(2), ct.bid(1), index, 0), tile[None, None, :, :].astype(x.dtype))


@ct.kernel
def row_dots(out, d_out, delta, TM: ConstInt, DIM: ConstInt):
    m = ct.bid(0)
    products = load_rows(out, m, TM, DIM).astype(ct.float32) * load_rows(d_out, m, TM, DIM).astype(ct.float32)
    ct.store(delta, (ct.bid(2), ct.bid(1), m), ct.sum(products, axis=1).reshape((1, 1, TM)))


def key_step(q, d_out, lse, delta, keys, values, dk, dv, m, scale, TM, MASKED):
    """Add one tile of queries to dK and dV. The scores are transposed: a row for each key."""
    TN, DIM = keys.shape
    queries, grads = load_rows(q, m, TM, DIM), load_rows(d_out, m, TM, DIM)
    scores = ct.mma(keys, ct.transpose(queries), ct.zeros((TN, TM), ct.float32))
    p = ct.exp2(scores * (scale * LOG2_E) - load_statistic(lse, m, TM)[None, :] * LOG2_E, flush_to_zero=True)
    if MASKED:
        key_ids = ct.bid(0) * TN + ct.arange(TN, dtype=ct.int32)
        query_ids = m * TM + ct.arange(TM, dtype=ct.int32)
        p = ct.where(query_ids[None, :] >= key_ids[:, None], p, 0.0)
    dv = ct.mma(p.astype(q.dtype), grads, dv)
    dp = ct.mma(values, ct.transpose(grads), ct.zeros((TN, TM), ct.float32))
    ds = p * (dp - load_statistic(delta, m, TM)[None, :])
    return ct.mma(ds.astype(q.dtype), queries, dk), dv


@ct.kernel
def key_gradients(q, k, v, d_out, lse, delta, d_k, d_v, scale: float, TM: ConstInt, TN: ConstInt, DIM: ConstInt):
    n = ct.bid(0)
    keys, values = load_rows(k, n, TN, DIM), load_rows(v, n, TN, DIM)
    dk, dv = ct.zeros((TN, DIM), ct.float32), ct.zeros((TN, DIM), ct.float32)
    tiles = ct.cdiv(q.shape[2], TM)
    past_diagonal = min(ct.cdiv((n + 1) * TN, TM), tiles)
    for m in range(n * TN // TM, past_diagonal):
        dk, dv = key_step(q, d_out, lse, delta, keys, values, dk, dv, m, scale, TM, MASKED=True)
    for m in range(past_diagonal, tiles):
        dk, dv = key_step(q, d_out, lse, delta, keys, values, dk, dv, m, scale, TM, MASKED=False)
    store_rows(d_k, n, dk * scale)
    store_rows(d_v, n, dv)


@ct.kernel
def query_gradients(q, k, v, d_out, lse, delta, d_q, scale: float, TM: ConstInt, TN: ConstInt, DIM: ConstInt):
    m = ct.bid(0)
    queries, grads = load_rows(q, m, TM, DIM), load_rows(d_out, m, TM, DIM)
    row_lse, row_delta = load_statistic(lse, m, TM)[:, None] * LOG2_E, load_statistic(delta, m, TM)[:, None]
    query_ids = m * TM + ct.arange(TM, dtype=ct.int32)
    dq = ct.zeros((TM, DIM), ct.float32)
    for n in range(ct.cdiv(min((m + 1) * TM, k.shape[2]), TN)):
        keys, values = load_rows(k, n, TN, DIM), load_rows(v, n, TN, DIM)
        scores = ct.mma(queries, keys.permute((1, 0)), ct.zeros((TM, TN), ct.float32))
        p = ct.exp2(scores * (scale * LOG2_E) - row_lse, flush_to_zero=True)
        if (n + 1) * TN > m * TM:
            p = ct.where(query_ids[:, None] >= (n * TN + ct.arange(TN, dtype=ct.int32))[None, :], p, 0.0)
        dp = ct.mma(grads, values.permute((1, 0)), ct.zeros((TM, TN), ct.float32))
        dq = ct.mma((p * (dp - row_delta)).astype(k.dtype), keys, dq)
    store_rows(d_q, m, dq * scale)


def attention_backward(q, k, v, out, lse, d_out):
    batch, heads, length, dim = q.shape
    delta, scale = unwritten(batch, heads, length), dim**-0.5
    dq, dk, dv = (unwritten(*q.shape, dtype=q.dtype) for _ in range(3))
    grid, inputs = (ct.cdiv(length, 128), heads, batch), (q, k, v, d_out, lse, delta)
    ct.launch(stream(), grid, row_dots, (out, d_out, delta, 128, dim))
    ct.launch(stream(), grid, key_gradients, (*inputs, dk, dv, scale, 64, 128, dim))
    ct.launch(stream(), grid, query_gradients, (*inputs, dq, scale, 128, 64, dim))
    return dq, dk, dv


def main():
    q, k, v, d_out = (randn(1, 2, 304, 128, dtype=torch.float16) for _ in range(4))
    inputs = [x.double().requires_grad_() for x in (q, k, v)]
    scores = inputs[0] @ inputs[1].mT * q.shape[3] ** -0.5
    scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    out = scores.softmax(3) @ inputs[2]
    out.backward(d_out.double())

    gradients = attention_backward(q, k, v, out.detach().half(), scores.detach().logsumexp(3).float(), d_out)
    for name, gradient, source in zip("QKV", gradients, inputs):
        check(f"d{name} of causal attention", gradient, source.grad, 1e-2)


if __name__ == "__main__":
    main()
