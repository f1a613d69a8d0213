# kt emit: attention --arg q,k,v,out=bfloat16[64,4096,128] --arg TM,TN,D=128 --arg CAUSAL=True
# archs: sm_80 sm_90
import math

import kt

Int = kt.Constant[int]
Bool = kt.Constant[bool]
ZERO = kt.PaddingMode.ZERO
LOG2_E = math.log2(math.e)


@kt.transpile
def attention(q, k, v, out, scale: float, TM: Int, TN: Int, D: Int, CAUSAL: Bool):
    """Flash attention on [batch * heads, seq, D] arrays."""
    head = kt.bid(1)
    m = kt.num_blocks(0) - 1 - kt.bid(0)  # the longest causal rows start first
    seq = k.shape[1]
    scale_log2 = scale * LOG2_E
    rows = m * TM + kt.arange(TM, dtype=kt.int32)[:, None]
    queries = kt.load(q, (head, m, 0), (1, TM, D), padding_mode=ZERO).reshape((TM, D))

    top = kt.full((TM, 1), -math.inf, kt.float32)
    total = kt.zeros((TM, 1), kt.float32)
    acc = kt.zeros((TM, D), kt.float32)
    end = min(seq, (m + 1) * TM) if CAUSAL else seq
    unmasked = (min(seq, m * TM) if CAUSAL else seq) // TN
    for j in range(kt.cdiv(end, TN)):
        keys = kt.load(k, (head, j, 0), (1, TN, D), padding_mode=ZERO).reshape((TN, D))
        scores = kt.mma(queries, kt.transpose(keys), kt.zeros((TM, TN), kt.float32))
        if j >= unmasked:
            columns = j * TN + kt.arange(TN, dtype=kt.int32)[None, :]
            visible = (columns < seq) & (columns <= rows) if CAUSAL else columns < seq
            scores = kt.where(visible, scores, -math.inf)
        new_top = kt.maximum(top, kt.max(scores, axis=1, keepdims=True) * scale_log2)
        weights = kt.exp2(scores * scale_log2 - new_top, flush_to_zero=True)
        alpha = kt.exp2(top - new_top, flush_to_zero=True)
        total = total * alpha + kt.sum(weights, axis=1, keepdims=True)
        values = kt.load(v, (head, j, 0), (1, TN, D), padding_mode=ZERO).reshape((TN, D))
        acc = kt.mma(weights.astype(q.dtype), values, acc * alpha)
        top = new_top
    kt.store(out, (head, m, 0), (acc * (1.0 / total)).astype(out.dtype).reshape((1, TM, D)))
