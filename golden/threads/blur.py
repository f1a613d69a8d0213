# kt emit: blur
import kt
from kt import simt


@kt.transpile(block=128)
def blur(x: kt.In[kt.float32, int], weights: kt.In[kt.float32, int], out: kt.Out[kt.float32, int], n: int):
    i = simt.index()
    if i < n:
        total = 0.0
        for k in range(5):
            at = i + k - 2
            if 0 <= at < n:
                total += weights[k] * x[at]
        out[i] = total
