# kt emit: --stage ir --arg a,c=float32[256,256]
import kt


@kt.transpile
def f(a, c):
    lhs = kt.load(a, (0, 0), (64, 64)).T.astype(kt.tfloat32)
    kt.store(c, (0, 0), kt.mma(lhs, lhs, kt.zeros((64, 64), kt.float32)))
