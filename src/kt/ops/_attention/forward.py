"""Flash attention's forward pass."""

import math

import kt
from kt.ops._attention.masks import positions, visible_band
from kt.ops._attention.sequences import check_length, check_starts, find_tile, rows_of
from kt.ops._attention.softmax import finish_softmax, score, start_softmax, update_softmax
from kt.ops._rows import Flag, In, Int, Out


@kt.transpile(num_ctas=1)
def attention_forward(
    q: In,
    k: In,
    v: In,
    out: Out,
    lse: Out | None,
    query_starts: In | None,
    key_starts: In | None,
    key_lengths: In | None,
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
    """A block takes TM queries of one head through the keys that they see. The grid is (tiles, heads, batch).

    For plain attention `inner` is None, and `outer` is the scale times log2(e). `score` says what else they can be.
    """
    head, batch = kt.bid(1), kt.bid(2)
    check_starts(query_starts, q.shape[2])
    check_starts(key_starts, k.shape[2])
    check_length(key_lengths, batch, k.shape[2])
    sequence, m = find_tile(query_starts, kt.bid(0), TM)
    query_rows = rows_of(q, batch, head, sequence, query_starts)
    key_rows = rows_of(k, batch, head // (q.shape[1] // k.shape[1]), sequence, key_starts, key_lengths)
    band = visible_band(query_rows.count(q), key_rows.count(k), CAUSAL, window, lower_right)
    if query_starts is not None and m * TM >= band.rows:
        return

    queries = query_rows.load(q, m, TM, D)
    best, total, acc = start_softmax(TM, DV)
    start, clear_start, clear_stop, stop = band.tiles_seen(m * TM, m * TM + TM - 1, TN)
    for n in range(start, stop):
        keys = key_rows.load(k, n, TN, D)
        scores = score(queries, keys, inner, CAPPED)
        if not clear_start <= n < clear_stop:
            scores = kt.where(band.sees(positions(m, TM)[:, None], positions(n, TN)[None, :]), scores, -math.inf)
        weights, best, total, acc = update_softmax(best, total, acc, scores, outer)
        values = key_rows.load(v, n, TN, DV)
        acc = kt.mma(weights.astype(v.dtype), values, acc)

    result, logs = finish_softmax(best, total, acc, outer, v.dtype)
    query_rows.store(out, m, result)
    if lse is not None:
        query_rows.store_numbers(lse, m, logs)
