# kt emit: --stage ir --arg x,y=float32[1024]
import kt


@kt.transpile
def f(x, y):
    first = kt.exp(kt.load(x, 0, 256))
    second = kt.load(x, 1, 256)
    kt.store(y, 0, first + second)
