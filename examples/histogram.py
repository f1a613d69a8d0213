"""A histogram of bytes: each block counts in shared memory, and adds its counts to the result once."""

from typing import Literal

import numpy as np

import kt
from kt import simt

BINS = 256


@kt.transpile(block=BINS)
def histogram(data: kt.In[kt.uint8, int], counts: kt.Out[kt.int32, Literal[256]]) -> None:
    """Add to `counts` how often each value occurs in `data`."""
    own = simt.shared(BINS, kt.int32)
    t = simt.thread_idx()
    own[t] = 0
    simt.sync()

    for i in range(simt.index(), data.shape[0], simt.grid_dim() * BINS):
        simt.atomic_add(own, data[i], 1)
    simt.sync()

    simt.atomic_add(counts, t, own[t])


def main() -> None:
    data = np.random.default_rng(0).binomial(255, 0.4, 20_001).astype(np.uint8)
    counts = np.zeros(BINS, np.int32)
    histogram[8](data, counts)

    np.testing.assert_array_equal(counts, np.bincount(data, minlength=BINS))
    print(f"histogram of {data.size} bytes matches NumPy")


if __name__ == "__main__":
    main()
