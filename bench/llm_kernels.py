"""Kernels that train and serve language models, written plainly, as a Triton user would write them."""

import math
from typing import Any

import kt
from bench import kernels

Int, Bool = kt.Constant[int], kt.Constant[bool]
ZERO = kt.PaddingMode.ZERO
LOG2_E = math.log2(math.e)
GROUP = 128  # the weights along K that share a scale
f32, i32 = kt.float32, kt.int32


def rows_of(x: Any, h: int, i: int, T: int, D: int) -> Any:
    return kt.load(x, (h, i, 0), (1, T, D), padding_mode=ZERO).reshape((T, D))


def put_rows(x: Any, h: int, i: int, t: Any) -> None:
    kt.store(x, (h, i, 0), t.astype(x.dtype)[None])


def ex2(x: Any) -> Any:
    return kt.exp2(x, flush_to_zero=True)


@kt.transpile
def packed_attention(q, k, v, out, starts, scale: float, TM: Int, TN: Int, D: Int) -> None:
    """Causal attention on sequences that lie end to end."""
    lo, hi = starts[kt.bid(2)], starts[kt.bid(2) + 1]
    kernels.attention._pyfunc(q[:, lo:hi], k[:, lo:hi], v[:, lo:hi], out[:, lo:hi], scale, TM, TN, D, True)


@kt.transpile
def attention_delta(o: kt.In, do: kt.In, delta: kt.Out, TM: Int, D: Int) -> None:
    """The first kernel of causal attention's backward pass. Arrays are [heads, seq, D], and `lse` is in base 2."""
    m, h = kt.bid(0), kt.bid(1)
    kt.store(
        delta, (h, m), (rows_of(o, h, m, TM, D).astype(f32) * rows_of(do, h, m, TM, D).astype(f32)).sum(axis=1)[None]
    )


@kt.transpile
def attention_dkdv(
    q: kt.In,
    k: kt.In,
    v: kt.In,
    do: kt.In,
    lse: kt.In,
    delta: kt.In,
    dk: kt.Out,
    dv: kt.Out,
    dq32,
    scale: float,
    TM: Int,
    TN: Int,
    D: Int,
) -> None:
    """With `dq32`, this also adds up dq by atomics, which takes five products in all instead of seven."""
    n, h = kt.bid(0), kt.bid(1)
    keys, values = rows_of(k, h, n, TN, D), rows_of(v, h, n, TN, D)
    cols = n * TN + kt.arange(TN, dtype=i32)[:, None]
    dkt, dvt = kt.zeros((TN, D), f32), kt.zeros((TN, D), f32)
    for i in range(n * TN // TM, kt.cdiv(q.shape[1], TM)):
        qt, dot = rows_of(q, h, i, TM, D), rows_of(do, h, i, TM, D)
        logs = kt.load(lse, (h, i), (1, TM), padding_mode=ZERO)
        d = kt.load(delta, (h, i), (1, TM), padding_mode=ZERO)
        p = ex2(kt.mma(keys, qt.T, kt.zeros((TN, TM), f32)) * (scale * LOG2_E) - logs)
        if i * TM < (n + 1) * TN:
            p = kt.where(cols <= i * TM + kt.arange(TM, dtype=i32)[None, :], p, 0.0)
        dvt = kt.mma(p.astype(q.dtype), dot, dvt)
        ds = (p * (kt.mma(values, dot.T, kt.zeros((TN, TM), f32)) - d)).astype(q.dtype)
        dkt = kt.mma(ds, qt, dkt)
        if dq32 is not None:
            dq32.tiled_view((1, TM, D)).atomic_store_add(
                (h, i, 0), (kt.mma(ds.T, keys, kt.zeros((TM, D), f32)) * scale)[None]
            )
    put_rows(dk, h, n, dkt * scale)
    put_rows(dv, h, n, dvt)


@kt.transpile
def attention_dq(
    q: kt.In,
    k: kt.In,
    v: kt.In,
    do: kt.In,
    lse: kt.In,
    delta: kt.In,
    dq: kt.Out,
    scale: float,
    TM: Int,
    TN: Int,
    D: Int,
) -> None:
    m, h = kt.num_blocks(0) - 1 - kt.bid(0), kt.bid(1)
    rows = m * TM + kt.arange(TM, dtype=i32)[:, None]
    qt, dot = rows_of(q, h, m, TM, D), rows_of(do, h, m, TM, D)
    logs = kt.load(lse, (h, m), (1, TM), padding_mode=ZERO).reshape((TM, 1))
    d = kt.load(delta, (h, m), (1, TM), padding_mode=ZERO).reshape((TM, 1))
    acc = kt.zeros((TM, D), f32)
    for j in range(kt.cdiv(min(k.shape[1], (m + 1) * TM), TN)):
        keys, values = rows_of(k, h, j, TN, D), rows_of(v, h, j, TN, D)
        p = ex2(kt.mma(qt, keys.T, kt.zeros((TM, TN), f32)) * (scale * LOG2_E) - logs)
        if (j + 1) * TN > m * TM:
            p = kt.where(j * TN + kt.arange(TN, dtype=i32)[None, :] <= rows, p, 0.0)
        ds = p * (kt.mma(dot, values.T, kt.zeros((TM, TN), f32)) - d)
        acc = kt.mma(ds.astype(q.dtype), keys, acc)
    put_rows(dq, h, m, acc * scale)


def paged(cache: Any, table: Any, b: int, h: int, j: int, PAGE: int, TN: int, D: int) -> Any:
    if TN == PAGE:
        return kt.load(cache, (table[b, j], 0, h, 0), (1, TN, 1, D), padding_mode=ZERO).reshape((TN, D))
    t = j * TN + kt.arange(TN, dtype=i32)[:, None]
    return kt.gather(cache, (kt.gather(table, (b, t // PAGE)), t % PAGE, h, kt.arange(D, dtype=i32)[None, :]))


@kt.transpile
def decode_split(
    q: kt.In,
    kc: kt.In,
    vc: kt.In,
    table: kt.In,
    lens: kt.In,
    part: kt.Out,
    plse: kt.Out,
    scale: float,
    G: Int,
    PAGE: Int,
    TN: Int,
    D: Int,
) -> None:
    """Attend to a part of the keys. The caches are [pages, PAGE, kv heads, D], and G heads share a kv head."""
    h, split, b = kt.bid(0), kt.bid(1), kt.bid(2)
    n = lens[b]
    tiles = kt.cdiv(n, TN)
    per = kt.cdiv(tiles, kt.num_blocks(1))
    qt = rows_of(q, b, h, G, D)
    top = kt.full((G, 1), -math.inf, f32)
    total = kt.zeros((G, 1), f32)
    acc = kt.zeros((G, D), f32)
    for j in range(split * per, min(tiles, (split + 1) * per)):
        s = kt.mma(qt, paged(kc, table, b, h, j, PAGE, TN, D).T, kt.zeros((G, TN), f32)) * (scale * LOG2_E)
        s = kt.where(j * TN + kt.arange(TN, dtype=i32)[None, :] < n, s, -math.inf)
        new = kt.maximum(top, s.max(axis=1, keepdims=True))
        p = ex2(s - new)
        alpha = ex2(top - new)
        total = total * alpha + p.sum(axis=1, keepdims=True)
        acc = kt.mma(p.astype(q.dtype), paged(vc, table, b, h, j, PAGE, TN, D), acc * alpha)
        top = new
    kt.store(part, (b, h, split, 0), (acc / kt.maximum(total, 1e-30)).reshape((1, G, 1, D)))
    kt.store(plse, (b, h, split), (top + kt.log2(total)).reshape((1, G, 1)))


@kt.transpile
def decode_join(part: kt.In, plse: kt.In, o: kt.Out, S: Int, D: Int) -> None:
    h, b = kt.bid(0), kt.bid(1)
    logs = kt.load(plse, (b, h, 0), (1, 1, S)).reshape((S, 1))
    w = ex2(logs - logs.max())
    r = (kt.load(part, (b, h, 0, 0), (1, 1, S, D)).reshape((S, D)) * w).sum(axis=0) / w.sum()
    kt.store(o, (b, h, 0), r.astype(o.dtype).reshape((1, 1, D)))


def put_partial(out: Any, m: int, n: int, acc: Any) -> None:
    kt.store(out, (kt.bid(2), m, n), acc.astype(out.dtype)[None])


@kt.transpile
def int4_weights(x: kt.In, w: kt.In, s: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int, VIA_F32: Bool) -> None:
    """A weight is (nibble - 8) * scale. `w` is int32 [K / 8, N], `s` is [K / GROUP, N], and `out` is [splits, M, N]."""
    m, n = kt.bid(0), kt.bid(1)
    steps = x.shape[1] // TK // kt.num_blocks(2)
    shifts = kt.arange(8, dtype=i32)[None, :, None] * 4
    acc = kt.zeros((TM, TN), f32)
    for k in range(kt.bid(2) * steps, (kt.bid(2) + 1) * steps):
        packed = kt.load(w, (k, n), (TK // 8, TN), padding_mode=ZERO)
        nibbles = ((packed[:, None, :] >> shifts) & 15).reshape((TK, TN))
        signed = (nibbles - 8).astype(f32) if VIA_F32 else nibbles - 8
        weights = signed.astype(x.dtype) * kt.load(s, (k * TK // GROUP, n), (1, TN), padding_mode=ZERO)
        acc = kt.mma(kt.load(x, (m, k), (TM, TK), padding_mode=ZERO), weights, acc)
    put_partial(out, m, n, acc)


@kt.transpile
def few_rows(x: kt.In, w: kt.In, out: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """x [M, K] @ w [N, K].T, into out [splits, M, N]."""
    n = kt.bid(0)
    steps = kt.cdiv(kt.cdiv(x.shape[1], TK), kt.num_blocks(2))
    acc = kt.zeros((TM, TN), f32)
    for k in range(kt.bid(2) * steps, (kt.bid(2) + 1) * steps):
        acc = kt.mma(
            kt.load(x, (0, k), (TM, TK), padding_mode=ZERO), kt.load(w, (n, k), (TN, TK), padding_mode=ZERO).T, acc
        )
    put_partial(out, 0, n, acc)


@kt.transpile
def sum_splits(part: kt.In, out: kt.Out, S: Int, T: Int) -> None:
    kt.store(out, (kt.bid(0),), kt.load(part, (0, kt.bid(0)), (S, T), padding_mode=ZERO).sum(axis=0).astype(out.dtype))


@kt.transpile
def fp8_blocks(a: kt.In, b: kt.In, sa: kt.In, sb: kt.In, c: kt.Out, TM: Int, TN: Int) -> None:
    """a [M, K] @ b [N, K].T, with the scales sa [M, K / 128] and sb [N / 128, K / 128]."""
    m, n = kt.bid(0), kt.bid(1)
    acc = kt.zeros((TM, TN), f32)
    for k in range(kt.cdiv(a.shape[1], 128)):
        at = kt.load(a, (m, k), (TM, 128), padding_mode=ZERO)
        bt = kt.load(b, (n, k), (TN, 128), padding_mode=ZERO)
        scale = kt.load(sa, (m, k), (TM, 1), padding_mode=ZERO) * sb[n * TN // 128, k]
        acc += kt.mma(at, bt.T, kt.zeros((TM, TN), f32)) * scale
    kt.store(c, (m, n), acc.astype(c.dtype))


@kt.transpile
def conv3x3(x: kt.In, w: kt.In, y: kt.Out, TM: Int, TN: Int, TK: Int) -> None:
    """A convolution with a padding of 1, as a matmul: x is [B, H, W, C], w is [O, 9 * C], and y is [B * H * W, O]."""
    m, n = kt.bid(0), kt.bid(1)
    _, H, W, C = x.shape
    pixel = m * TM + kt.arange(TM, dtype=i32)[:, None]
    b, i, j = pixel // (H * W), pixel // W % H, pixel % W
    per_tap = C // TK
    acc = kt.zeros((TM, TN), f32)
    for k in range(9 * per_tap):
        tap, c = k // per_tap, k % per_tap
        patch = kt.gather(x, (b, i + tap // 3 - 1, j + tap % 3 - 1, c * TK + kt.arange(TK, dtype=i32)[None, :]))
        acc = kt.mma(patch, kt.load(w, (n, k), (TN, TK), padding_mode=ZERO).T, acc)
    kt.store(y, (m, n), acc.astype(y.dtype))


@kt.transpile
def wide_matmul(x, w, out, TM: Int, TN: Int, TK: Int, ACC: kt.Constant = kt.float32) -> None:
    """x @ w.T, summed in the dtype ACC."""
    m, n = kernels.grouped_order(kt.bid(0), kt.cdiv(out.shape[0], TM), kt.cdiv(out.shape[1], TN))
    acc = kt.zeros((TM, TN), ACC)
    for k in range(kt.cdiv(x.shape[1], TK)):
        acc = kt.mma(
            kt.load(x, (m, k), (TM, TK), padding_mode=ZERO), kt.load(w, (n, k), (TN, TK), padding_mode=ZERO).T, acc
        )
    kt.store(out, (m, n), acc.astype(out.dtype))
