# kt emit: --stage ir --arg a=float16[256,256] --arg scales=int32[4] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, scales, c):
    acc = kt.zeros((64, 64), kt.float32)
    for k in range(4):
        lhs = kt.load(a, (0, k), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        acc += kt.mma(lhs, lhs.T, kt.zeros((64, 64), kt.float32)) * scales[k]
    kt.store(c, (0, 0), acc)
