"""Scale each long row to sum to 1, in one launch. The blocks of a cluster read each other's partial sums (sm_90)."""

from typing import TypeVar

import numpy as np

import kt
from kt import simt

ROWS = TypeVar("ROWS")
COLS = TypeVar("COLS")
THREADS, BLOCKS = 128, 4


@kt.transpile(block=THREADS, cluster=BLOCKS)
def normalise(x: kt.In[kt.float32, ROWS, COLS], out: kt.Out[kt.float32, ROWS, COLS]) -> None:
    partial = simt.shared(1, kt.float32)
    row, first, stride = simt.block_idx(1), simt.index(), simt.cluster_size() * THREADS

    own = 0.0
    for col in range(first, x.shape[1], stride):
        own += x[row, col]
    of_block = kt.sum(simt.to_tile(own))
    if simt.thread_idx() == 0:
        partial[0] = of_block
    simt.cluster_sync()

    total = 0.0
    for rank in range(simt.cluster_size()):
        total += simt.cluster_shared(partial, rank)[0]
    simt.cluster_sync()  # no block may exit while another reads its memory

    for col in range(first, x.shape[1], stride):
        out[row, col] = x[row, col] / total


def main() -> None:
    x = np.random.default_rng(0).random((3, 5000), np.float32)
    out = np.empty_like(x)
    try:
        normalise[BLOCKS, len(x)](x, out)
    except kt.TileUnsupportedFeatureError:  # before sm_90, a block is a cluster of one
        normalise.replace_hints(cluster=1)[1, len(x)](x, out)

    np.testing.assert_allclose(out, x / x.sum(axis=1, keepdims=True, dtype=np.float64), rtol=1e-5)
    print(f"normalise of {x.shape} matches NumPy")


if __name__ == "__main__":
    main()
