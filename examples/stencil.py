"""One step of the heat equation. A block reads its patch and a halo into shared memory, and works from there."""

from typing import TypeVar

import numpy as np

import kt
from kt import simt

H = TypeVar("H")
W = TypeVar("W")
ROWS, COLS = 8, 32


def sample(u: kt.In[kt.float32, H, W], row: int, col: int) -> float:
    """The field is zero beyond its edges."""
    value: float = u[row, col] if 0 <= row < u.shape[0] and 0 <= col < u.shape[1] else 0.0
    return value


@kt.transpile(block=(COLS, ROWS))
def diffuse(u: kt.In[kt.float32, H, W], out: kt.Disjoint[kt.float32, H, W], rate: float) -> None:
    patch = simt.shared((ROWS + 2, COLS + 2), kt.float32)
    row, col = simt.indices()
    y, x = simt.thread_idx(1) + 1, simt.thread_idx(0) + 1

    patch[y, x] = sample(u, row, col)
    if y == 1:
        patch[0, x] = sample(u, row - 1, col)
    if y == ROWS:
        patch[ROWS + 1, x] = sample(u, row + 1, col)
    if x == 1:
        patch[y, 0] = sample(u, row, col - 1)
    if x == COLS:
        patch[y, COLS + 1] = sample(u, row, col + 1)
    simt.sync()

    around = patch[y - 1, x] + patch[y + 1, x] + patch[y, x - 1] + patch[y, x + 1]
    out[row, col] = patch[y, x] + rate * (around - 4 * patch[y, x])  # dropped beyond the edges


def main() -> None:
    u = np.random.default_rng(0).random((50, 70), np.float32)
    out = np.empty_like(u)
    diffuse.over(u.shape)(u, out, 0.2)

    p = np.pad(u.astype(np.float64), 1)
    np.testing.assert_allclose(out, u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u), 1e-5)
    print(f"diffuse of {u.shape} matches NumPy")


if __name__ == "__main__":
    main()
