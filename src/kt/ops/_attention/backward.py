"""Flash attention's backward pass. It computes the weights again, from each row's log-sum-exp.

With P the weights, S the logits, and delta each row's dot product of O and dO:

    dV = P.T @ dO        dP = dO @ V.T        dS = P * (dP - delta)        dK = dS.T @ Q        dQ = dS @ K

One kernel holds queries and makes dQ, and then another holds keys and makes dK and dV. Both compute P and dP, so there
are seven products where five would do. But nothing is added by atomics, so the bits repeat, and the warpgroups of a
block never wait for each other, which on Hopper makes up for the two.
"""

import math
from typing import Any

import kt
from kt.ops._attention.masks import positions, visible_band
from kt.ops._attention.sequences import Rows, find_tile, rows_of
from kt.ops._attention.softmax import dot, score
from kt.ops._rows import Flag, In, Int, Out


def score_gradients(scores: Any, weights: Any, excess: Any, capped: bool) -> Any:
    """Return dS, taken back through the soft cap's tanh if there is one. `excess` is dP - delta."""
    d_logits = weights * excess
    return d_logits * (1.0 - scores * scores) if capped else d_logits


@kt.transpile(num_ctas=1)
def attention_query_gradients(
    q: In,
    k: In,
    v: In,
    d_out: In,
    lse: In,
    out: In,
    delta: Out,
    dq: Out,
    query_starts: In | None,
    key_starts: In | None,
    key_lengths: In | None,
    scale: float,
    inner: float | None,
    outer: float,
    window: int | None,
    lower_right: bool,
    CAUSAL: Flag,
    CAPPED: Flag,
    D: Int,
    DV: Int,
    TM: Int,
    TN: Int,
) -> None:
    """A block takes TM queries of one head through the keys that they see. The grid is (tiles, heads, batch)."""
    head, batch = kt.bid(1), kt.bid(2)
    sequence, m = find_tile(query_starts, kt.bid(0), TM)
    query_rows = rows_of(q, batch, head, sequence, query_starts)
    key_rows = rows_of(k, batch, head // (q.shape[1] // k.shape[1]), sequence, key_starts, key_lengths)
    band = visible_band(query_rows.count(q), key_rows.count(k), CAUSAL, window, lower_right)
    if query_starts is not None and m * TM >= band.rows:
        return

    queries, d_outs = query_rows.load(q, m, TM, D), query_rows.load(d_out, m, TM, DV)
    logs = query_rows.load_numbers(lse, m, TM)
    deltas = kt.sum(query_rows.load(out, m, TM, DV).astype(kt.float32) * d_outs.astype(kt.float32), axis=1)
    query_rows.store_numbers(delta, m, deltas)

    d_queries = kt.zeros((TM, D), kt.float32)
    start, clear_start, clear_stop, stop = band.tiles_seen(m * TM, m * TM + TM - 1, TN)
    for n in range(start, stop):
        keys, values = key_rows.load(k, n, TN, D), key_rows.load(v, n, TN, DV)
        scores = score(queries, keys, inner, CAPPED)
        weights = kt.exp2(scores * outer - logs[:, None], flush_to_zero=True)
        if not clear_start <= n < clear_stop:
            weights = kt.where(band.sees(positions(m, TM)[:, None], positions(n, TN)[None, :]), weights, 0.0)
        d_scores = score_gradients(scores, weights, dot(d_outs, values.T) - deltas[:, None], CAPPED)
        d_queries = kt.mma(d_scores.astype(q.dtype), keys, d_queries)
    query_rows.store(dq, m, d_queries * scale)


@kt.transpile(num_ctas=1)
def attention_key_gradients(
    q: In,
    k: In,
    v: In,
    d_out: In,
    lse: In,
    delta: In,
    dk: Out,
    dv: Out,
    query_starts: In | None,
    key_starts: In | None,
    key_lengths: In | None,
    scale: float,
    inner: float | None,
    outer: float,
    window: int | None,
    lower_right: bool,
    CAUSAL: Flag,
    CAPPED: Flag,
    D: Int,
    DV: Int,
    TM: Int,
    TN: Int,
) -> None:
    """A block takes TN keys through the queries that see them. The grid is (tiles, heads of `dk`, batch).

    Its scores have a row for each key, so that the weights are left operands as they lie in registers. If `dk` and `dv`
    have more heads than `k`, several blocks share out the query heads of one key head, for `attention_sum_heads`.
    """
    num_heads, batch = q.shape[1] // dk.shape[1], kt.bid(2)
    first_head = kt.bid(1) * num_heads
    sequence, n = find_tile(key_starts, kt.bid(0), TN)
    first_rows = rows_of(q, batch, first_head, sequence, query_starts)
    key_rows = rows_of(k, batch, first_head // (q.shape[1] // k.shape[1]), sequence, key_starts, key_lengths)
    band = visible_band(first_rows.count(q), key_rows.count(k), CAUSAL, window, lower_right).transposed()
    if key_starts is not None and n * TN >= band.rows:
        return

    keys, values = key_rows.load(k, n, TN, D), key_rows.load(v, n, TN, DV)
    d_keys, d_values = kt.zeros((TN, D), kt.float32), kt.zeros((TN, DV), kt.float32)
    start, clear_start, clear_stop, stop = band.tiles_seen(n * TN, n * TN + TN - 1, TM)
    if n * TN + TN > band.rows:  # some of the keys are padding, or all
        clear_stop, stop = 0, stop if n * TN < band.rows else 0
    for head in range(first_head, first_head + num_heads):
        query_rows = first_rows.at_head(head)
        for m in range(start, stop):
            queries, d_outs = query_rows.load(q, m, TM, D), query_rows.load(d_out, m, TM, DV)
            logs, deltas = query_rows.load_numbers(lse, m, TM), query_rows.load_numbers(delta, m, TM)
            scores = score(keys, queries, inner, CAPPED)
            # A product that flushes is never fused. So a huge logit is rounded as `logs` was, and cancels exactly.
            exponents = kt.mul(scores, outer, flush_to_zero=True) - logs[None, :]
            excess = kt.mma(values, d_outs.T, kt.broadcast_to(-deltas[None, :], (TN, TM)))
            if not clear_start <= m < clear_stop:
                key = positions(n, TN)[:, None]
                seen = band.sees(key, positions(m, TM)[None, :]) & (key < band.rows)
                exponents = kt.where(seen, exponents, -math.inf)
            weights = kt.exp2(exponents, flush_to_zero=True)
            d_values = kt.mma(weights.astype(q.dtype), d_outs, d_values)
            d_scores = score_gradients(scores, weights, excess, CAPPED)
            d_keys = kt.mma(d_scores.astype(q.dtype), queries, d_keys)

    all_rows = rows_of(k, batch, kt.bid(1), sequence, key_starts)  # keys beyond `key_lengths` get their zeros too
    all_rows.store(dk, n, d_keys * scale)
    all_rows.store(dv, n, d_values)


@kt.transpile
def attention_sum_heads(dk_parts: In, dv_parts: In, dk: Out, dv: Out, D: Int, DV: Int, TN: Int) -> None:
    """Add up each group of neighbouring heads. The grid is (tiles, key heads, batch)."""
    n, head, batch, group = kt.bid(0), kt.bid(1), kt.bid(2), dk_parts.shape[1] // dk.shape[1]
    d_keys, d_values = kt.zeros((TN, D), kt.float32), kt.zeros((TN, DV), kt.float32)
    for part in range(head * group, head * group + group):
        d_keys += Rows(batch, part).load(dk_parts, n, TN, D)
        d_values += Rows(batch, part).load(dv_parts, n, TN, DV)
    Rows(batch, head).store(dk, n, d_keys)
    Rows(batch, head).store(dv, n, d_values)
