"""What makes the generated C++ readable must not change what it computes."""

import re

import numpy as np

import kt


@kt.transpile(grid=1)
def outer_sum(x, rows, columns, out):
    tile = kt.load(x, (0, 0), (64, 128))
    centred = tile - kt.max(tile, axis=1, keepdims=True) - kt.min(tile, axis=0, keepdims=True)
    kt.store(out, (0, 0), centred + kt.load(rows, (0, 0), (64, 1)) * kt.load(columns, (0, 0), (1, 128)))


def test_each_mapping_between_registers_is_a_named_function():
    random = np.random.default_rng(0)
    x, rows, columns = (random.integers(-99, 99, shape).astype(np.float32) for shape in [(64, 128), (64, 1), (1, 128)])
    out = np.zeros_like(x)
    source = outer_sum.emit(x, rows, columns, out).partition("outer_sum_detail {")[2]
    assert source.count("int row_slot(int i)") == source.count("int col_slot(int i)") == 1
    assert not re.search(r"\[i [/%*]", source)
    outer_sum(x, rows, columns, out)
    assert (out == x - x.max(axis=1, keepdims=True) - x.min(axis=0) + rows * columns).all()
