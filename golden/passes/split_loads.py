# kt emit: --stage ir --arg a=float16[256,256] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, c):
    both = kt.load(a, (0, 0), (64, 128))
    kt.store(c, (0, 0), kt.mma(both[:, :64], both[:, 64:], kt.zeros((64, 64), kt.float32)))
