"""Grouped-query decoding over a paged cache. Blocks split each sequence, and a second kernel joins their results."""

import math

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]


def load_tokens(cache, table, seq, head, start, PAGE, TILE_N, DIM):
    """Return the rows of one head for TILE_N tokens from `start`. `cache` is (slots, heads, DIM)."""
    if TILE_N == 2 * PAGE:
        first = ct.load(table, (seq, start // PAGE), shape=())
        second = ct.gather(table, (seq, start // PAGE + 1), padding_value=0)
        low = ct.load(cache, (first, head, 0), shape=(PAGE, 1, DIM))
        high = ct.load(cache, (second, head, 0), shape=(PAGE, 1, DIM))
        rows = ct.cat((low, high), axis=0)
    else:
        tokens = start + ct.arange(TILE_N, dtype=ct.int32)
        slots = ct.gather(table, (seq, tokens // PAGE), padding_value=0) * PAGE + tokens % PAGE
        rows = ct.load_advanced_indexing(
            cache, (slots, ct.Slice(head, 1), ct.Slice(0, DIM)), padding_mode=ct.PaddingMode.ZERO
        )
    return rows.reshape((TILE_N, DIM))


@ct.kernel(occupancy=2)
def decode_split(
    q, k_cache, v_cache, table, lengths, partial, partial_lse, scale: float, span: int,
    GROUP: ConstInt, PAGE: ConstInt, TILE_N: ConstInt, DIM: ConstInt,
):  # fmt: skip
    seq, head, split = ct.bid(0), ct.bid(1), ct.bid(2)
    end = min(ct.load(lengths, seq, shape=()), (split + 1) * span)
    # The queries are few, so they go on the right, where a product may be narrow.
    queries = ct.load(q, (seq, 0, head), shape=(1, DIM, GROUP), order=(0, 2, 1)).reshape((DIM, GROUP))

    peak = ct.full((1, GROUP), -math.inf, ct.float32)
    total = ct.zeros((1, GROUP), ct.float32)
    acc = ct.zeros((DIM, GROUP), ct.float32)
    for start in range(split * span, end, TILE_N):
        keys = load_tokens(k_cache, table, seq, head, start, PAGE, TILE_N, DIM)
        scores = ct.mma(keys, queries, ct.zeros((TILE_N, GROUP), ct.float32)) * scale
        tokens = start + ct.arange(TILE_N, dtype=ct.int32)
        scores = ct.where(tokens[:, None] < end, scores, -math.inf)

        new_peak = ct.maximum(peak, ct.max(scores, axis=0, keepdims=True))
        weights = ct.exp2(scores - new_peak, flush_to_zero=True)
        decay = ct.exp2(peak - new_peak, flush_to_zero=True)
        total = total * decay + ct.sum(weights, axis=0, keepdims=True)
        values = load_tokens(v_cache, table, seq, head, start, PAGE, TILE_N, DIM)
        acc = ct.mma(ct.transpose(values), weights.astype(q.dtype), acc * decay)
        peak = new_peak

    acc = acc / ct.maximum(total, 1e-30)  # a split past the sequence's end has seen nothing
    ct.store(partial, (seq, head, split, 0), ct.transpose(acc).reshape((1, GROUP, 1, DIM)))
    ct.store(partial_lse, (seq, head, split), (peak + ct.log2(total)).reshape((1, GROUP, 1)))


@ct.kernel
def join_splits(partial, partial_lse, out, SPLITS: ConstInt, DIM: ConstInt):
    seq, head = ct.bid(0), ct.bid(1)
    lse = ct.load(partial_lse, (seq, head, 0), shape=(1, 1, SPLITS), padding_mode=ct.PaddingMode.NEG_INF)
    weights = ct.exp2(lse - ct.max(lse)).reshape((1, SPLITS))
    rows = ct.load(partial, (seq, head, 0, 0), shape=(1, 1, SPLITS, DIM), padding_mode=ct.PaddingMode.ZERO)
    joined = ct.mma(weights, rows.reshape((SPLITS, DIM)), ct.zeros((1, DIM), ct.float32)) / ct.sum(weights)
    ct.store(out, (seq, head, 0), joined.reshape((1, 1, DIM)).astype(out.dtype))


def paged_decode(q, k_cache, v_cache, table, lengths, page, span=256):
    seqs, heads, dim = q.shape
    kv_heads, splits = k_cache.shape[1], ct.cdiv(table.shape[1] * page, span)
    partial, lse = unwritten(seqs, heads, splits, dim), unwritten(seqs, heads, splits)
    out = unwritten(*q.shape, dtype=q.dtype)
    scale = math.log2(math.e) / math.sqrt(dim)
    arguments = (q, k_cache, v_cache, table, lengths, partial, lse, scale, span, heads // kv_heads, page, 64, dim)
    ct.launch(stream(), (seqs, kv_heads, splits), decode_split, arguments)
    ct.launch(stream(), (seqs, heads), join_splits, (partial, lse, out, 1 << (splits - 1).bit_length(), dim))
    return out


def main():
    lengths, heads, kv_heads, dim, longest = [1, 333, 700], 16, 2, 128, 704
    for page in (16, 32):
        q = randn(len(lengths), heads, dim, dtype=torch.bfloat16)
        k, v = (randn(len(lengths) * longest, kv_heads, dim, dtype=torch.bfloat16) for _ in range(2))
        table = torch.randperm(len(k) // page, dtype=torch.int32).view(len(lengths), -1).to(DEVICE)
        out = paged_decode(q, k, v, table, torch.tensor(lengths, dtype=torch.int32, device=DEVICE), page)

        for seq, length in enumerate(lengths):
            tokens = torch.arange(length, device=DEVICE)
            slots = table[seq, tokens // page] * page + tokens % page
            keys, values = (x[slots].double().repeat_interleave(heads // kv_heads, 1) for x in (k, v))
            weights = (torch.einsum("hd,nhd->hn", q[seq].double(), keys) / math.sqrt(dim)).softmax(1)
            expected = torch.einsum("hn,nhd->hd", weights, values)
            check(f"decoding after {length} tokens in pages of {page}", out[seq], expected, 1e-2)


if __name__ == "__main__":
    main()
