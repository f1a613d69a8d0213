# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, b, c):
    q, acc = kt.load(a, (0, 0), (64, 128)), kt.zeros((64, 64), kt.float32)
    for j in range(4):
        k = kt.load(a, (0, j), (128, 64), padding_mode=kt.PaddingMode.ZERO)
        p = kt.mma(q, k, kt.zeros((64, 64), kt.float32)).astype(kt.float16)
        v = kt.load(b, (j, 0), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(p, v, acc * 0.5)
    kt.store(c, (0, 0), acc)
