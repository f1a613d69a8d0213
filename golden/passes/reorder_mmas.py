# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, b, c):
    q, acc = kt.load(a, (0, 0), (64, 64)), kt.zeros((64, 64), kt.float32)
    for j in range(4):
        gate = kt.exp(kt.mma(q, kt.load(a, (j, 1), (64, 64)), kt.zeros((64, 64), kt.float32)))
        acc += gate * kt.mma(q, kt.load(b, (j, 0), (64, 64)), kt.zeros((64, 64), kt.float32))
    kt.store(c, (0, 0), acc)
