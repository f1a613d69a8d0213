# kt emit: --stage ir --arg x,y=float32[1024] --arg at=int32[8]
import kt


@kt.transpile(block=32)
def f(x, y, at):
    total = kt.float32(0)
    for k in range(at.shape[0]):
        total += x[at[k]]
    y[0] = total
