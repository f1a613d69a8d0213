# kt emit:
import kt


@kt.transpile
def max(new: kt.In[kt.float32, int], double: kt.Out[kt.float32, int], größe: float):
    threadIdx = kt.load(new, kt.bid(0), 128)  # a comment that ends in a backslash \
    double_ = threadIdx * größe  # and one with */ and {{ in it
    kt.store(double, kt.bid(0), double_)
