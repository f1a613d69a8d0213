# kt emit:
import kt


def put(out, values):
    kt.store(out, kt.bid(0), values)


@kt.transpile
def double(x: kt.In[kt.float32, int], out: kt.Out[kt.float16, int]):
    put(out, 2 * kt.load(x, kt.bid(0), 256))
