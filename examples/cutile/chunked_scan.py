"""Linear attention with a decay for each token, as in Mamba-2: products within a chunk, and a state between chunks."""

import cuda.tile as ct
import torch
from common import check, randn, stream, unwritten

ConstInt = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def sum_within_chunks(log_decay, log_elapsed, CHUNK: ConstInt, HEADS: ConstInt):
    batch, c = ct.bid(0), ct.bid(1)
    logs = ct.load(log_decay, (batch, 0, c), shape=(1, HEADS, CHUNK), order=(0, 2, 1), padding_mode=ZERO)
    ct.store(log_elapsed, (batch, 0, c), ct.cumsum(logs, axis=2))


@ct.kernel
def chunked_scan(q, k, v, log_elapsed, out, final_state, CHUNK: ConstInt, DK: ConstInt, DV: ConstInt):
    batch, head = ct.bid(0), ct.bid(1)
    steps = ct.arange(CHUNK, dtype=ct.int32)
    causal = steps[:, None] >= steps[None, :]
    state = ct.zeros((DK, DV), ct.float32)
    for c in range(ct.cdiv(q.shape[1], CHUNK)):
        queries = ct.load(q, (batch, c, head, 0), shape=(1, CHUNK, 1, DK), padding_mode=ZERO).reshape((CHUNK, DK))
        keys = ct.load(k, (batch, c, head, 0), shape=(1, CHUNK, 1, DK), padding_mode=ZERO).reshape((CHUNK, DK))
        values = ct.load(v, (batch, c, head, 0), shape=(1, CHUNK, 1, DV), padding_mode=ZERO).reshape((CHUNK, DV))
        elapsed = ct.load(log_elapsed, (batch, head, c), shape=(1, 1, CHUNK)).reshape((CHUNK,))
        whole = ct.load(log_elapsed, (batch, head, (c + 1) * CHUNK - 1), shape=())

        # What earlier chunks contribute. The state stays in float32, so this product is in tfloat32.
        result = ct.mma(queries.astype(ct.tfloat32), state.astype(ct.tfloat32), ct.zeros((CHUNK, DV), ct.float32))
        result = result * ct.exp(elapsed)[:, None]
        # What this chunk contributes.
        scores = ct.mma(queries, ct.transpose(keys), ct.zeros((CHUNK, CHUNK), ct.float32))
        scores = ct.where(causal, scores * ct.exp(elapsed[:, None] - elapsed[None, :]), 0.0)
        result = ct.mma(scores.astype(v.dtype), values, result)
        ct.store(out, (batch, c, head, 0), result.reshape((1, CHUNK, 1, DV)).astype(out.dtype))

        faded = (keys * ct.exp(whole - elapsed)[:, None]).astype(k.dtype)
        state = ct.mma(ct.transpose(faded), values, state * ct.exp(whole))
    ct.store(final_state, (batch, head, 0, 0), state.reshape((1, 1, DK, DV)))


def main():
    batch, length, heads, dk, dv, chunk = 2, 200, 2, 128, 64, 64
    q, k = (randn(batch, length, heads, dk, dtype=torch.float16, scale=dk**-0.25) for _ in range(2))
    v = randn(batch, length, heads, dv, dtype=torch.float16)
    log_decay = torch.nn.functional.logsigmoid(randn(batch, length, heads) + 4)
    out, final_state = unwritten(*v.shape, dtype=v.dtype), unwritten(batch, heads, dk, dv)
    chunks = ct.cdiv(length, chunk)
    log_elapsed = unwritten(batch, heads, chunks * chunk)
    ct.launch(stream(), (batch, chunks), sum_within_chunks, (log_decay, log_elapsed, chunk, heads))
    ct.launch(stream(), (batch, heads), chunked_scan, (q, k, v, log_elapsed, out, final_state, chunk, dk, dv))

    state, rows = 0.0, []
    for query, key, value, log in zip(*(x.double().unbind(1) for x in (q, k, v, log_decay))):
        state = state * log.exp()[..., None, None] + key[..., :, None] * value[..., None, :]
        rows.append(torch.einsum("bhk,bhkv->bhv", query, state))
    check("the chunked scan", out, torch.stack(rows, 1), 3e-3)
    check("its final state", final_state, state, 3e-3)


if __name__ == "__main__":
    main()
