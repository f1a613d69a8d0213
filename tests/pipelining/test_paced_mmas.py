"""An MMA whose steps start between the parts of a scaling. A step that is missed or repeated changes the sums."""

import numpy as np
import pytest

import kt
from mma.operands import Int, operands, product, tile
from support import assert_equal, poisoned

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]


@kt.transpile(occupancy=1)
def decayed(q: kt.In, k: kt.In, v: kt.In, out: kt.Out, ROWS: Int, D: Int, DV: Int):
    queries, acc = tile(q, (0, 0), (ROWS, D)), kt.zeros((ROWS, DV), kt.float32)
    for n in range(kt.cdiv(k.shape[0], 32)):
        scores = kt.mma(queries, tile(k, (n, 0), (32, D)).T, kt.zeros((ROWS, 32), kt.float32))
        acc = kt.mma(scores.astype(v.dtype), tile(v, (n, 0), (32, DV)), acc * 0.5)
    kt.store(out, (0, 0), acc)


@pytest.mark.parametrize(
    ("rows", "d", "dv", "is_paced"),
    [(64, 128, 64, True), (256, 144, 48, True), (64, 256, 32, True), (64, 272, 32, False), (64, 112, 64, False)],
)
def test_each_step_runs_once(rows, d, dv, is_paced):
    q, k, v = operands((rows, d), (96, d), (96, dv), limit=1)
    arguments = q, k, v, poisoned((rows, dv)), rows, d, dv
    decayed[1](*arguments)
    assert_equal(arguments[3], product(product(q, k.T) * np.repeat([0.25, 0.5, 1], 32), v))
    assert ("kt::wgmma_paced" in decayed.emit(*arguments, arch="sm_90", standalone=False)) == is_paced
