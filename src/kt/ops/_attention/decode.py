"""Attention of a few queries to many keys, which may lie in pages."""

import math
from typing import Any, NamedTuple

import kt
from kt.ops._attention.masks import positions, visible_band
from kt.ops._attention.sequences import check_length, require, rows_of
from kt.ops._attention.softmax import LOWEST, finish_softmax, normalise, score, start_softmax, update_softmax
from kt.ops._rows import Flag, In, Int, Out


def features(width: int) -> Any:
    return kt.arange(width, dtype=kt.int32)[None, :]


class Pages(NamedTuple):
    """One head of one sequence, in a cache of [pages, heads, page size, d]. It loads as `Rows` does.

    A tile is cut into runs, each of which lies in one page and is one copy. Beyond the sequence's end a page may hold
    anything, and even a weight of zero would not hide a NaN there. So the last run is moved back until it ends with the
    sequence, and the keys that it gains before its start are masked.
    """

    table: Any
    batch: int
    head: int
    first: int  # the first key that a query sees; the pages before it may have been freed
    length: int
    page_size: int

    def runs(self, n: int, size: int) -> tuple[Any, Any, Any]:
        """Return for each row of tile `n` its key, and where its run starts and stops."""
        run = kt.static_eval(math.gcd(size, self.page_size))
        start = positions(n, size) // run * run
        return positions(n, size) - kt.maximum(start + run - self.length, 0), start, start + run

    def load(self, x: Any, n: int, size: int, width: int) -> Any:
        key, start, stop = self.runs(n, size)
        entry, is_needed = start // self.page_size, (start < self.length) & (stop > self.first)
        page, row = kt.gather(self.table, (self.batch, entry)), key - entry * self.page_size
        return kt.gather(x, (page[:, None], self.head, row[:, None], features(width)), mask=is_needed[:, None])

    def check(self, x: Any, first_key: int, key_stop: int) -> None:
        stop = kt.cdiv(min(key_stop, self.length), self.page_size)
        for start in range(max(first_key, self.first) // self.page_size, stop, 512):
            entry = start + kt.arange(512, dtype=kt.int32)
            page = kt.gather(self.table, (self.batch, entry), mask=entry < stop)
            require(kt.min((page >= 0) & (page < x.shape[0])), self.table)


@kt.transpile
def attention_decode(
    q: In,
    k: In,
    v: In,
    out: Out,
    lse: Out | None,
    block_table: In | None,
    key_lengths: In | None,
    inner: float | None,
    outer: float,
    window: int | None,
    lower_right: bool,
    CAUSAL: Flag,
    CAPPED: Flag,
    PAGE: Int,
    D: Int,
    DV: Int,
    TM: Int,
    TN: Int,
) -> None:
    """A block takes the queries of all the heads that share a key head through one part of the keys.

    The grid is (key heads * tiles, parts, batch). `out` and `lse` have a batch for each part, one after the other.
    """
    kt.grid_dependency_control_launch_dependents()
    key_head, m, part, batch = kt.bid(0) % k.shape[1], kt.bid(0) // k.shape[1], kt.bid(1), kt.bid(2)
    check_length(key_lengths, batch, k.shape[2] if block_table is None else block_table.shape[1] * PAGE)
    key_rows: Any = rows_of(k, batch, key_head, 0, None, key_lengths)
    length = k.shape[2] if key_lengths is None else key_rows.stop
    band = visible_band(q.shape[2], length, CAUSAL, window, lower_right)

    group = q.shape[1] // k.shape[1]
    head, query = key_head * group + positions(m, TM)[:, None] % group, positions(m, TM)[:, None] // group
    queries = kt.gather(q, (batch, head, query, features(D)))
    best, total, acc = start_softmax(TM, DV)
    last_query = min((m * TM + TM - 1) // group, q.shape[2] - 1)
    start, clear_start, clear_stop, stop = band.tiles_seen(m * TM // group, last_query, TN)
    share = kt.cdiv(max(stop - start, 0), kt.num_blocks(1))
    start, stop = start + part * share, min(start + part * share + share, stop)
    if block_table is not None:
        key_rows = Pages(block_table, batch, key_head, 0 if band.low is None else band.low, length, PAGE)
        key_rows.check(k, start * TN, stop * TN)
    for n in range(start, stop):
        keys = key_rows.load(k, n, TN, D)
        scores = score(queries, keys, inner, CAPPED)
        if not clear_start <= n < clear_stop:
            key = positions(n, TN)
            if block_table is not None:
                key, run_start, _ = key_rows.runs(n, TN)
                key = kt.where(key >= run_start, key, length)
            scores = kt.where(band.sees(query, key[None, :]), scores, -math.inf)
        weights, best, total, acc = update_softmax(best, total, acc, scores, outer)
        values = key_rows.load(v, n, TN, DV)
        acc = kt.mma(weights.astype(v.dtype), values, acc)

    result, logs = finish_softmax(best, total, acc, outer, v.dtype)
    place = part * q.shape[0] + batch, head, query
    kt.scatter(out, (*place, features(DV)), result.astype(out.dtype))
    if lse is not None:
        kt.scatter(lse, place, logs)


@kt.transpile
def attention_join(parts: In, part_lse: In, out: Out, lse: Out | None, PARTS: Int, DV: Int) -> None:
    """Average the parts of one row, each weighted by its total. The grid is (queries, heads, batch)."""
    query, head, batch = kt.bid(0), kt.bid(1), kt.bid(2)
    kt.grid_dependency_control_wait()  # it is launched before `attention_decode` has ended
    place = kt.arange(PARTS, dtype=kt.int32)[:, None] * out.shape[0] + batch, head, query
    logs = kt.gather(part_lse, place, padding_value=-math.inf)
    rows = kt.gather(parts, (*place, features(DV)))
    top = kt.maximum(kt.max(logs), LOWEST)
    weights = kt.exp2(logs - top)
    total = kt.sum(weights)
    row = normalise(top, total, kt.sum(rows * weights, axis=0))
    kt.store(out, (batch, head, query, 0), row.astype(out.dtype)[None, None, None])
    if lse is not None:
        lse[batch, head, query] = top + kt.log2(total)
