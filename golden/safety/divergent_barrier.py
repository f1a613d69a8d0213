# kt emit: early_return
import kt
from kt import simt


@kt.transpile(block=128)
def early_return(x: kt.Out[kt.float32, int]):
    i = simt.index()
    if i >= x.shape[0]:
        return
    x[i] = 1.0
    simt.sync()
