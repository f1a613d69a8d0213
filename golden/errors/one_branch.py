# kt emit:
import kt


@kt.transpile
def pick(x: kt.In[kt.float32, int], out: kt.Out[kt.float32, int], which: int):
    if which > 0:
        values = kt.load(x, 0, 256)
    kt.store(out, 0, values)
