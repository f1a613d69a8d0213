"""Causal attention with a sliding window, over sequences of different lengths that are packed end to end."""

import itertools
import math

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def varlen_attention(
    q, k, v, out, starts, scale: float, window: int, GROUP: ConstInt, TM: ConstInt, TN: ConstInt, DIM: ConstInt
):
    m, head, seq = ct.bid(0), ct.bid(1), ct.bid(2)
    start, stop = ct.load(starts, seq, shape=()), ct.load(starts, seq + 1, shape=())
    if m * TM >= stop - start:
        return
    q_seq, out_seq = q.slice(0, start, stop), out.slice(0, start, stop)
    k_seq, v_seq = k.slice(0, start, stop), v.slice(0, start, stop)

    queries = ct.load(q_seq, (m, head, 0), shape=(TM, 1, DIM), padding_mode=ZERO).reshape((TM, DIM))
    rows = (m * TM + ct.arange(TM, dtype=ct.int32))[:, None]
    peak = ct.full((TM, 1), -1e30, ct.float32)  # finite, since the window can hide a whole tile from a row
    total = ct.zeros((TM, 1), ct.float32)
    acc = ct.zeros((TM, DIM), ct.float32)
    for n in range(ct.cdiv(min((m + 1) * TM, stop - start), TN)):
        # Every query sees the first tile, as an attention sink, and its own window.
        if n == 0 or (n + 1) * TN > m * TM - window:
            keys = ct.load(k_seq, (0, head // GROUP, n), shape=(DIM, 1, TN), order="F", padding_mode=ZERO, latency=2)
            scores = ct.mma(queries, keys.reshape((DIM, TN)), ct.zeros((TM, TN), ct.float32)) * scale
            columns = (n * TN + ct.arange(TN, dtype=ct.int32))[None, :]
            visible = (columns <= rows) & ((columns > rows - window) | (columns < TN))
            scores = ct.where(visible, scores, -math.inf)

            new_peak = ct.maximum(peak, ct.max(scores, axis=1, keepdims=True))
            weights = ct.exp2(scores - new_peak, flush_to_zero=True)
            decay = ct.exp2(peak - new_peak, flush_to_zero=True)
            total = total * decay + ct.sum(weights, axis=1, keepdims=True)
            values = ct.load(v_seq, (n, head // GROUP, 0), shape=(TN, 1, DIM), padding_mode=ZERO, latency=4)
            acc = ct.mma(weights.astype(v.dtype), values.reshape((TN, DIM)), acc * decay)
            peak = new_peak

    acc = ct.truediv(acc, total, rounding_mode=ct.RoundingMode.APPROX, flush_to_zero=True)
    ct.store(out_seq, (m, head, 0), acc.reshape((TM, 1, DIM)).astype(out.dtype))


def main():
    lengths, heads, group, dim, window, tile_m, tile_n = [5, 420, 130], 2, 2, 128, 100, 128, 64
    starts = [0, *itertools.accumulate(lengths)]
    q = randn(starts[-1], heads, dim, dtype=torch.float16)
    k, v = (randn(starts[-1], heads // group, dim, dtype=torch.float16) for _ in range(2))
    out = unwritten(*q.shape, dtype=q.dtype)
    offsets, scale = torch.tensor(starts, dtype=torch.int32, device=DEVICE), math.log2(math.e) / math.sqrt(dim)
    grid = (ct.cdiv(max(lengths), tile_m), heads, len(lengths))
    ct.launch(stream(), grid, varlen_attention, (q, k, v, out, offsets, scale, window, group, tile_m, tile_n, dim))

    for start, stop in itertools.pairwise(starts):
        columns = torch.arange(stop - start, device=DEVICE)
        rows = columns[:, None]
        visible = (columns <= rows) & ((columns > rows - window) | (columns < tile_n))
        inputs = (x[start:stop].double().transpose(0, 1) for x in (q, k, v))
        expected = torch.nn.functional.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)
        check(f"attention over {stop - start} tokens", out[start:stop], expected.transpose(0, 1), 3e-3)


if __name__ == "__main__":
    main()
