"""Both models in one kernel: tiles multiply on the tensor cores, then each thread lists its row's large scores."""

from typing import TypeVar

import numpy as np

import kt
from kt import simt

M = TypeVar("M")
N = TypeVar("N")
K = TypeVar("K")
TM, TN, TK = 128, 64, 32


@kt.transpile(block=TM)
def matches(
    a: kt.In[kt.float16, M, K],
    b: kt.In[kt.float16, K, N],
    threshold: float,
    counts: kt.Out[kt.int32, M],
    columns: kt.Out[kt.int32, M, int],
) -> None:
    """For each row of `a @ b`, list the columns that are above `threshold`, in any order."""
    m, n = kt.bid(0), kt.bid(1)
    acc = kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs = kt.load(a, (m, k), (TM, TK), padding_mode=kt.PaddingMode.ZERO)
        rhs = kt.load(b, (k, n), (TK, TN), padding_mode=kt.PaddingMode.ZERO)
        acc = kt.mma(lhs, rhs, acc)

    scores = simt.shared((TM, TN + 1), kt.float32)  # the extra column puts each row in another bank
    kt.store(scores, (0, 0), acc)

    row = simt.index()
    if row < a.shape[0]:
        for j in range(min(TN, b.shape[1] - n * TN)):
            if scores[simt.thread_idx(), j] > threshold:
                place = simt.atomic_add(counts, row, 1)
                if place < columns.shape[1]:
                    columns[row, place] = n * TN + j


def main() -> None:
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((150, 80), (80, 136)))
    counts, columns = np.zeros(150, np.int32), np.empty((150, 64), np.int32)
    matches[kt.cdiv(150, TM), kt.cdiv(136, TN)](a, b, 25.5, counts, columns)

    for scores, count, found in zip(a.astype(np.float32) @ b.astype(np.float32), counts, columns):
        np.testing.assert_array_equal(np.sort(found[:count]), np.flatnonzero(scores > 25.5))
    print(f"the list of {counts.sum()} large scores matches NumPy")


if __name__ == "__main__":
    main()
