# kt emit: --stage ir --arg x=float32[64,64]
import kt


@kt.transpile
def f(x):
    kt.store(x, (0, 0), kt.load(x, (0, 0), (64, 64)) + 1)
    kt.store(x, (1, 0), kt.load(x, (0, 0), (32, 64)))
