"""Tiles of 65,536 elements, which go through the scratch buffer in several rounds."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample, small_integers


@kt.transpile
def transpose(x, out, M: kt.Constant[int], N: kt.Constant[int]):
    kt.store(out, (0, 0), kt.transpose(kt.load(x, (0, 0), (M, N))))


@kt.transpile
def reduce(x, columns, rows, total, M: kt.Constant[int], N: kt.Constant[int]):
    tile = kt.load(x, (0, 0), (M, N), padding_mode=kt.PaddingMode.ZERO)
    kt.store(columns, (0,), kt.sum(tile, 0))
    kt.store(rows, (0,), kt.sum(tile, 1))
    kt.store(total, (0,), kt.sum(tile))


@pytest.mark.parametrize(("m", "n", "dtype"), [(256, 256, "int8"), (256, 256, "float64"), (32, 2048, "float32")])
def test_transpose(m, n, dtype):
    x, out = sample((m - 1, n), dtype), poisoned((n, m - 1), dtype)
    transpose[1](x, out, m, n)
    assert_equal(out, x.T)


@pytest.mark.parametrize(("m", "n", "dtype"), [(256, 256, "float32"), (1024, 64, "int64"), (16, 4096, "float64")])
def test_reductions(m, n, dtype):
    x = small_integers((m - 1, n), dtype)
    columns, rows, total = (poisoned(size, dtype) for size in (n, m - 1, 1))
    reduce[1](x, columns, rows, total, m, n)
    assert_equal(columns, x.sum(0))
    assert_equal(rows, x.sum(1))
    assert_equal(total, np.reshape(x.sum(), 1))


def test_loads_start_together_only_as_far_as_the_registers_go():
    @kt.transpile
    def total(x, out, COUNT: kt.Constant[int]):
        acc = kt.zeros((1, 4096), kt.float32)
        for row in kt.static_iter(range(COUNT)):
            acc += kt.load(x, (row, 0), (1, 4096))
        kt.store(out, (0, 0), acc)

    x, out = small_integers((12, 4096)), poisoned((1, 4096))
    total[1](x, out, 12)
    assert_equal(out[0], x.sum(0))
    for count in (3, 12):
        before_the_first_sum, _ = total.emit(x, out, count, standalone=False).split("#pragma unroll", 1)
        assert before_the_first_sum.count("kt::load<") == 3
