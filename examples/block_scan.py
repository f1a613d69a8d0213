"""Running sums along the rows of a matrix, with a block for each row: shuffles in a warp, shared memory between."""

from typing import TypeVar

import numpy as np

import kt
from kt import simt

ROWS = TypeVar("ROWS")
COLS = TypeVar("COLS")
THREADS = 256
WARPS = THREADS // 32


def warp_scan(value: int) -> int:
    """The sum over this lane and those below it."""
    for step in range(5):
        below = simt.shuffle_up(value, 1 << step)
        if simt.lane() >= 1 << step:
            value += below
    return value


def block_scan(value: int) -> tuple[int, int]:
    """The sum over this thread and those before it, and the sum over the block."""
    totals = simt.shared(WARPS, kt.int32)
    running = warp_scan(value)
    if simt.lane() == 31:
        totals[simt.warp()] = running
    simt.sync()

    total = 0
    for warp in range(WARPS):
        if warp == simt.warp():
            running += total
        total += totals[warp]
    simt.sync()  # before the next call overwrites the totals
    return running, total


@kt.transpile(block=THREADS)
def cumsum(x: kt.In[kt.int32, ROWS, COLS], out: kt.Out[kt.int32, ROWS, COLS]) -> None:
    row, carry = simt.block_idx(), 0
    for first in range(0, x.shape[1], THREADS):
        col = first + simt.thread_idx()
        running, total = block_scan(x[row, col] if col < x.shape[1] else 0)
        if col < x.shape[1]:
            out[row, col] = carry + running
        carry += total


def main() -> None:
    x = np.random.default_rng(0).integers(-100, 100, (3, 1000), np.int32)
    out = np.empty_like(x)
    cumsum[len(x)](x, out)

    np.testing.assert_array_equal(out, x.cumsum(axis=1))
    print(f"cumsum of {x.shape} matches NumPy")


if __name__ == "__main__":
    main()
