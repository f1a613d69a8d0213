# kt emit: total
import kt
from kt import simt

THREADS = 256


@kt.transpile(block=THREADS)
def total(x: kt.In[kt.float32, int], out: kt.Out[kt.float32, int]):
    sums = simt.shared(THREADS, kt.float32)
    i, t = simt.index(), simt.thread_idx()
    sums[t] = x[i] if i < x.shape[0] else 0.0
    half = THREADS // 2
    while half > 0:
        simt.sync()
        if t < half:
            sums[t] += sums[t + half]
        half //= 2
    if t == 0:
        simt.atomic_add(out, 0, sums[0])
