# kt emit:
import kt


@kt.transpile
def deep(x: kt.In[kt.float16, int, int], out: kt.Out[kt.float32, int, int]):
    rows = kt.load(x, (0, 0), (128, 1024))
    kt.store(out, (0, 0), kt.mma(rows, kt.transpose(rows), kt.zeros((128, 128), kt.float32)))
