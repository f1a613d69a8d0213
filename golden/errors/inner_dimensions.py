# kt emit:
import kt


@kt.transpile
def matmul(x: kt.In[kt.float16, int, int], y: kt.In[kt.float16, int, int], out: kt.Out[kt.float32, int, int]):
    a = kt.load(x, (0, 0), (128, 32))
    b = kt.load(y, (0, 0), (64, 128))
    kt.store(out, (0, 0), kt.mma(a, b, kt.zeros((128, 128), kt.float32)))
