# kt emit: softmax --arg x,out=bfloat16[64,4096] --arg COLS=4096
import kt

Int = kt.Constant[int]


@kt.transpile
def softmax(x, out, COLS: Int):
    row = kt.bid(0)
    values = kt.load(x, (row, 0), (1, COLS), padding_mode=kt.PaddingMode.NEG_INF).astype(kt.float32)
    # Subtracting the row's maximum keeps exp from overflowing.
    weights = kt.exp(values - kt.max(values, axis=1, keepdims=True))
    scale = 1.0 / kt.sum(weights, axis=1, keepdims=True)
    kt.store(out, (row, 0), (weights * scale).astype(out.dtype))
