"""Products of randomly drawn shapes, dtypes, orientations and loops. `KT_TEST_PRODUCT_SEEDS=500` makes a long run."""

import os
import random

import numpy as np
import pytest

import kt
from mma.operands import Int, product, tile
from support import assert_equal, poisoned, small_integers

Flag = kt.Constant[bool]
SEEDS = range(*map(int, os.environ.get("KT_TEST_PRODUCT_SEEDS", "8").split(":")))
DTYPES = ["float16", "float16", "bfloat16", "bfloat16", "int8", "float8_e4m3fn", "float32", "tfloat32", "float64"]


def fetch(array, row, col, shape, how):
    if how == "gather":
        rows = row * shape[0] + kt.arange(shape[0], dtype=kt.int32)
        cols = col * shape[1] + kt.arange(shape[1], dtype=kt.int32)
        return kt.gather(array, (rows[:, None], cols[None, :]))
    loaded = tile(array, (row, col), shape)
    return (-loaded.astype(kt.float32)).astype(array.dtype) if how == "negated" else loaded


@kt.transpile
def multiply(a, b, c, sums, M: Int, N: Int, K: Int, HOW: kt.Constant, ACC: kt.Constant, TF32: Flag, ROW_SUMS: Flag):
    tiles_n = kt.cdiv(c.shape[1], N)
    for index in range(kt.bid(0), kt.cdiv(c.shape[0], M) * tiles_n, kt.num_blocks(0)):
        m, n = index // tiles_n, index % tiles_n
        acc = kt.zeros((M, N), ACC)
        for k in range(kt.cdiv(a.shape[1], K)):
            lhs, rhs = fetch(a, m, k, (M, K), HOW[0]), fetch(b, k, n, (K, N), HOW[1])
            if TF32:
                lhs, rhs = lhs.astype(kt.tfloat32), rhs.astype(kt.tfloat32)
            acc = kt.mma(lhs, rhs, acc)
        kt.store(c, (m, n), acc.astype(c.dtype))
        if ROW_SUMS:
            kt.store(sums, (m, n), kt.sum(acc, 1, keepdims=True))


def stored(values, draw):
    """Return a copy with either axis contiguous, whose rows are usually aligned."""
    flipped = draw.random() < 0.4
    rows, cols = values.shape[:: -1 if flipped else 1]
    copy = poisoned((rows, -(-cols // 16) * 16 + (draw.random() < 0.15)), values.dtype)[:, :cols]
    copy = copy.T if flipped else copy
    copy[...] = values
    return copy


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_product(launch, arch, seed, monkeypatch):
    draw = random.Random(f"{seed} {arch}")
    if seed % 4 == 3:  # the CPU then looks for races too
        monkeypatch.setenv("KT_CHECK", "1")
    dtype = draw.choice(DTYPES)
    limit = 64 * 64 if dtype == "float64" or arch == "sm_75" else 128 * 128
    m, n = 1000, 1000
    while m * n > limit:
        m, n = (draw.choice([2, 3, 4, 8, 16, 24, 32, 48, 64, 64, 64, 80, 96, 128, 128, 256]) for _ in "mn")
    k = draw.choice([8, 16, 24, 32, 32, 48, 64, 64][: 2 if dtype == "float64" else 4 if max(m, n) > 128 else None])
    rows, cols, depth = (draw.choice([extent, 2 * extent, 2 * extent + 5, 3 * extent - 1]) for extent in (m, n, 3 * k))
    how = tuple(draw.choice(["load", "load", "load", "gather", "negated"]) for _ in "ab")
    accumulator = {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
    storage = "float32" if dtype == "tfloat32" else dtype
    a, b = small_integers((rows, depth), storage, 1), small_integers((depth, cols), storage, 2)
    expected = product(a, b) * (-1) ** how.count("negated")

    c = stored(poisoned((rows, cols), draw.choice([accumulator, "float16"])), draw)
    sums, with_sums = poisoned((rows, kt.cdiv(cols, n)), accumulator), draw.random() < 0.3
    arguments = (m, n, k, how, getattr(kt, accumulator), dtype == "tfloat32", with_sums)
    launch(multiply, draw.choice([1, 2, 3, 4]), stored(a, draw), stored(b, draw), c, sums, *arguments, expect=None)
    assert_equal(c, expected, str((dtype, arguments)))
    if with_sums:
        assert_equal(sums, np.add.reduceat(expected, np.arange(0, cols, n), axis=1))
