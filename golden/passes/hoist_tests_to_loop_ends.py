# kt emit: --stage ir --arg x,y=float32[1024] --arg n=8
import kt


@kt.transpile(block=32)
def f(x, y, n: int):
    total = kt.float32(0)
    for k in range(n):
        total += x[k]
    y[0] = total
