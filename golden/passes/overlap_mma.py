# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256]
import kt


@kt.transpile(num_ctas=1)
def f(a, b, c):
    acc = kt.zeros((64, 64), kt.float32)
    for k in range(4):
        lhs = kt.load(a, (0, k), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        rhs = kt.load(b, (k, 0), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(lhs, rhs, acc)
    kt.store(c, (0, 0), acc)
