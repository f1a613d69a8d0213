"""The smallest useful kernel: multiply a vector by a number."""

from typing import TypeVar

import numpy as np

import kt

T = TypeVar("T")
N = TypeVar("N")


@kt.transpile
def scale(x: kt.In[T, N], out: kt.Out[T, N], factor: float, TILE: kt.Constant[int] = 1024) -> None:
    i = kt.bid(0)
    kt.store(out, (i,), kt.load(x, (i,), (TILE,)) * factor)


def main() -> None:
    x = np.arange(5000, dtype=np.float32)
    out = np.empty_like(x)
    scale[kt.cdiv(x.size, 1024)](x, out, 2.0)

    np.testing.assert_array_equal(out, x * 2)
    print(f"scale of {x.shape} matches NumPy")


if __name__ == "__main__":
    main()
