# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256] --arg counter=int32[1]
import kt


@kt.transpile
def f(a, b, c, counter):
    m = kt.atomic_add(counter, 0, 1)
    acc = kt.zeros((64, 64), kt.float32)
    for k in range(4):
        lhs = kt.load(a, (m, k), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        rhs = kt.load(b, (k, 0), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(lhs, rhs, acc)
    kt.store(c, (m, 0), acc)
