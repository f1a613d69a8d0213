# kt emit: rms_norm --arg x,out=bfloat16[64,8192] --arg weight=bfloat16[8192] --arg COLS=8192
import kt

Int = kt.Constant[int]
ZERO = kt.PaddingMode.ZERO


@kt.transpile
def rms_norm(x, weight, out, eps: float, COLS: Int):
    row = kt.bid(0)
    values = kt.load(x, (row, 0), (1, COLS), padding_mode=ZERO).astype(kt.float32)
    gain = kt.load(weight, (0,), (COLS,)).astype(kt.float32)
    mean_square = kt.sum(values * values, axis=1, keepdims=True) / x.shape[1]
    kt.store(out, (row, 0), (values * kt.rsqrt(mean_square + eps) * gain).astype(out.dtype))
