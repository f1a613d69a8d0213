# kt emit: shift
import kt
from kt import simt


@kt.transpile(block=128)
def shift(x: kt.Disjoint[kt.float32, int]):
    i = simt.index()
    x[i] = x[i + 1]
