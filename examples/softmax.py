"""A row-wise softmax, checked against NumPy."""

from typing import TypeVar

import numpy as np

import kt

T = TypeVar("T")
Rows = TypeVar("Rows")
Cols = TypeVar("Cols")


@kt.transpile(grid=lambda p: p.x.shape[0])
def softmax(x: kt.In[T, Rows, Cols], out: kt.Out[T, Rows, Cols], TILE: kt.Constant[int] = 1024) -> None:
    """One block takes one row, of at most TILE columns."""
    row = kt.bid(0)
    values = kt.load(x, (row, 0), (1, TILE), padding_mode=kt.PaddingMode.NEG_INF).astype(kt.float32)
    # Subtracting the row's maximum keeps exp from overflowing.
    weights = kt.exp(values - kt.max(values))
    kt.store(out, (row, 0), (weights / kt.sum(weights)).astype(out.dtype))


def main() -> None:
    x = np.random.default_rng(0).standard_normal((512, 1000), dtype=np.float32)
    out = np.full_like(x, np.nan)
    softmax(x, out)

    weights = np.exp(x.astype(np.float64))
    expected = weights / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    print(f"softmax of {x.shape} matches NumPy: the largest relative error is {np.abs(out / expected - 1).max():.1e}")


if __name__ == "__main__":
    main()
