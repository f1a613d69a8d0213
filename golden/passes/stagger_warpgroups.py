# kt emit: --stage ir --arg a,b=float16[256,1024] --arg c=float32[256,256]
import kt


@kt.transpile(num_ctas=1, occupancy=1)
def f(a, b, c):
    acc = kt.zeros((128, 64), kt.float32)
    for k in range(16):
        lhs = kt.load(a, (0, k), (128, 64), padding_mode=kt.PaddingMode.ZERO)
        rhs = kt.load(b, (0, k), (64, 64), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(lhs, rhs.T, acc)
    kt.store(c, (0, 0), kt.maximum(2 * acc + 1, 0))
