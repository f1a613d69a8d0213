# kt emit: --stage ir --arg a,b=float16[256,256] --arg c=float32[256,256] --arg flag=int32[1]
import kt


@kt.transpile
def f(a, b, c, flag):
    lhs, rhs = kt.load(a, (0, 0), (64, 64)), kt.load(b, (0, 0), (64, 64))
    acc = kt.mma(lhs, rhs, kt.zeros((64, 64), kt.float32))
    while kt.atomic_add(flag, 0, 0) == 0:
        pass
    kt.store(c, (0, 0), acc)
    kt.atomic_xchg(flag, 0, 0)
