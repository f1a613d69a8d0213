# kt emit: saxpy
from typing import TypeVar

import kt
from kt import simt

N = TypeVar("N")


@kt.transpile(block=256)
def saxpy(a: float, x: kt.In[kt.float32, N], y: kt.Out[kt.float32, N]):
    i = simt.index()
    if i < x.shape[0]:
        y[i] = a * x[i] + y[i]
