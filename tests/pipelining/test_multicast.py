"""Whichever blocks of a cluster want the same tile, each gets it."""

import pytest

import kt
from mma.operands import operands, product
from support import assert_equal, poisoned

ZERO = kt.PaddingMode.ZERO
TM, TN, TK = 64, 40, 32  # 40 rows cannot be halved


@kt.transpile
def columns_first(a, b, c):
    rows = kt.cdiv(len(a), TM)
    for number in range(kt.bid(0), rows * kt.cdiv(len(b), TN), kt.num_blocks(0)):
        n, m = divmod(number, rows)
        acc = kt.zeros((TM, TN), kt.float32)
        for k in range(kt.cdiv(a.shape[1], TK)):
            left, right = (
                kt.load(a, (m, k), (TM, TK), padding_mode=ZERO),
                kt.load(b, (n, k), (TN, TK), padding_mode=ZERO),
            )
            acc = kt.mma(left, right.T, acc)
        kt.store(c, (m, n), acc)


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize("cluster", [2, 4])
def test_every_way_to_share(arch, cluster, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    kernel = columns_first.replace_hints(num_ctas=cluster, num_stages=3)
    # Four blocks share by fours, twos, threes and ones. In the last two cases they part, and have no cluster.
    for rows, columns, blocks in [(1, 4, 4), (2, 4, 4), (3, 4, 4), (4, 1, 4), (5, 2, 8), (3, 2, 6), (2, 2, 3)]:
        a, b = operands((rows * TM - 3, 232), (columns * TN, 232))
        c = poisoned((len(a), len(b)))
        kernel[blocks](a, b, c)
        assert_equal(c, product(a, b.T))
    assert f"cluster        {cluster} blocks along x" in kernel.emit(a, b, c, arch=arch)
