"""Small kernels for the runtime's tests. `fresh` gives a test a copy that has compiled nothing yet."""

from typing import TypeVar

import kt

T = TypeVar("T")
N = TypeVar("N")


@kt.transpile
def scale(x: kt.In[T, N], out: kt.Out[T, N], factor: float, TILE: kt.Constant[int] = 64):
    i = kt.bid(0)
    kt.store(out, (i,), kt.load(x, (i,), (TILE,)) * factor)


@kt.transpile
def shift(x, out, by):
    """Adds to a matrix of up to 8 by 8."""
    kt.store(out, (0, 0), kt.load(x, (0, 0), (8, 8)) + by)


def fresh(kernel):
    return kernel.replace_hints()
