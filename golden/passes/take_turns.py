# kt emit: --stage ir --arg a,b=float16[1024,64] --arg c=float32[128,64]
import kt


@kt.transpile(num_ctas=1)
def f(a, b, c):
    q, acc = kt.load(a, (0, 0), (128, 64)), kt.zeros((128, 64), kt.float32)
    for j in range(4):
        k = kt.load(a, (j, 0), (256, 64), padding_mode=kt.PaddingMode.ZERO)
        s = kt.mma(q, k.T, kt.zeros((128, 256), kt.float32))
        p = kt.exp2(s - kt.max(s, axis=1, keepdims=True), flush_to_zero=True).astype(kt.float16)
        v = kt.load(b, (j, 0), (256, 64), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(p, v, acc)
    kt.store(c, (0, 0), acc)
