"""Two warpgroups take turns at an MMA. A mistake in that is a deadlock, which the CPU model reports."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]

LENGTHS = [1, 3, 0, 2, -1, 1, 3]  # a block with a negative one leaves early


@kt.transpile(occupancy=1, num_worker_warps=8)
def shifted(q: kt.In, k: kt.In, v: kt.In, lengths: kt.In, out: kt.Out, FLUSH: kt.Constant[bool]):
    """Its tiles of scores are too wide for its loop to be rotated."""
    if lengths[kt.bid(0)] < 0:
        return
    queries, acc = tile(q, (0, 0), (128, 16)), kt.zeros((128, 64), kt.float32)
    for n in range(lengths[kt.bid(0)]):
        scores = kt.mma(queries, tile(k, (n, 0), (256, 16)).T, kt.zeros((128, 256), kt.float32))
        weights = kt.exp2(scores - kt.max(scores, axis=1, keepdims=True), flush_to_zero=FLUSH)
        acc = kt.mma(weights.astype(v.dtype), tile(v, (n, 0), (256, 64)), acc)
    kt.store(out, (kt.bid(0), 0), acc)


@pytest.mark.parametrize(("stages", "flush"), [(2, True), (1, True), (2, False)])
def test_loops_of_any_length_follow_each_other(stages, flush):
    q, k, v = operands((128, 16), (768, 16), (768, 64), limit=1)
    scores = product(q, k.T).reshape(128, 3, 256)
    weights = np.exp2(scores - scores.max(2, keepdims=True)).reshape(128, 768)
    arguments = q, k, v, np.int32(LENGTHS), np.zeros((128 * len(LENGTHS), 64), np.float32), flush
    kernel = shifted.replace_hints(num_stages=stages)
    kernel[len(LENGTHS)](*arguments)
    expected = np.vstack([product(weights * (np.arange(768) < 256 * n), v) for n in LENGTHS])
    np.testing.assert_allclose(arguments[-2], expected, atol=1e-4)
    assert ("kt::Turns" in kernel.emit(*arguments, arch="sm_90", standalone=False)) == (stages > 1 and flush)
