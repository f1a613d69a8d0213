# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, b, c):
    lhs, rhs = kt.load(a, (0, 0), (64, 64)), kt.load(b, (0, 0), (64, 64))
    acc = kt.mma(lhs, rhs, kt.zeros((64, 64), kt.float32))
    kt.store(c, (0, 0), acc)
