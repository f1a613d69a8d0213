"""Factories, broadcasting, and the operations that rearrange a tile."""

import itertools

import numpy as np
import pytest

import kt
from support import DTYPES, assert_equal, poisoned, sample

from .evaluation import assert_values, compiled, evaluate


def counting(*shape, dtype="int32"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def test_factories():
    def factories(n, fraction):
        return (
            *(kt.zeros((2, 4), kt.float16), kt.ones(8, dtype=kt.int8), kt.ones((2,), kt.bool_), kt.zeros((), kt.int64)),
            *(kt.full((4, 1, 2), 2.5, kt.float64), kt.full(shape=(4,), fill_value=n, dtype=kt.float32)),
            *(kt.full((2,), fraction, kt.int32), kt.arange(1, dtype=kt.int32), kt.arange(512, dtype=kt.uint8)),
            *(kt.arange(8, dtype=kt.int64, start=n, step=-3), kt.arange(5, dtype=kt.float32, start=1, step=fraction)),
        )

    expected = [np.zeros((2, 4), np.float16), np.ones(8, np.int8), np.ones(2, bool), np.int64(0)]
    expected += [np.full((4, 1, 2), 2.5), np.full(4, 7, np.float32), np.int32([2, 2]), np.int32([0])]
    expected += [counting(512, dtype="uint8"), 7 - 3 * np.arange(8), 1 + 2.5 * counting(5, dtype="float32")]
    assert_values(compiled(factories)(7, 2.5), expected)


@pytest.mark.parametrize("rows, cols", [(1, 1), (2, 4), (64, 64), (256, 2), (2, 1024), (3, 5), (24, 100)])
def test_broadcasting(rows, cols):
    def formulas(x, column, row):
        outer = column[:, None] * row[None, :]
        return x + row, x - column[:, None], outer, outer + x, column[..., None] + row, row[None] + x[None, :, :]

    def in_kernel(x, column, row):
        spread = kt.broadcast_to(row, (rows, cols)), kt.broadcast_to(kt.expand_dims(column, -1), (rows, cols))
        return formulas(x, column, row) + spread + (kt.where(column[:, None] > 0, row, x),)

    x, column, row = counting(rows, cols), sample(rows, "int32", 1), sample(cols, "int32", 2)
    expected = [*formulas(x, column, row), np.broadcast_to(row, x.shape), np.broadcast_to(column[:, None], x.shape)]
    assert_values(evaluate(in_kernel, x, column, row), [*expected, np.where(column[:, None] > 0, row, x)])


def test_broadcasting_at_rank_four():
    def formulas(a, b, c):
        return a + b, a * c, a + b + c, b[:, None] - c

    arrays = sample((2, 1, 8, 1), "int32", 1), sample((4, 1, 16), "int32", 2), sample((8, 16), "int32", 3)
    assert_values(evaluate(formulas, *arrays), formulas(*arrays))


def test_where_takes_any_condition():
    def select(x, y):
        return kt.where(x, x, y), kt.where(y, 1, x), kt.where(kt.sum(x) > 0, x, y), kt.where(False, x, y)

    x, y = np.int32([0, 256, 2, 0]), np.float32([0.5, 0, -0.0, np.nan])
    expected = [np.float32([0.5, 256, 2, np.nan]), np.int32([1, 256, 2, 1]), np.float32(x), y]
    assert_values(evaluate(select, x, y), expected)


@pytest.mark.parametrize("rows, cols", [(2, 2), (16, 64), (512, 8), (6, 10), (12, 64)])
def test_reshape_is_row_major(rows, cols):
    def reshapes(x):
        flat = x.reshape((-1,))
        swapped = x.reshape((cols, rows))
        return flat, swapped, x.reshape((2, -1, 1, 2)), swapped * 2 + flat.reshape((cols, -1)), x.reshape((rows, cols))

    def in_kernel(x):
        columns = kt.broadcast_to(kt.arange(cols, dtype=kt.int32), (rows, cols))
        summed = kt.sum(kt.reshape(x, (cols, rows)), axis=1)
        return reshapes(x) + (kt.transpose(x).reshape((rows, cols)) + x, columns.reshape((cols, rows)), summed)

    x = counting(rows, cols)
    columns = np.tile(counting(cols), rows).reshape(cols, rows)
    expected = [*reshapes(x), x.T.reshape(rows, cols) + x, columns, x.reshape(cols, rows).sum(1, np.int32)]
    assert_values(evaluate(in_kernel, x), expected)


def test_single_elements_and_attributes():
    def values(x, y):
        scalar = x.item()
        attributes = y.shape[0], y.shape[-1], y.ndim, len(y.shape), scalar.ndim, y.dtype == kt.int32
        return (scalar, x.reshape(()), scalar.reshape((1, 1)), y + scalar, 1 if scalar > 3 else 2) + attributes

    x, y = np.int32([[5]]), counting(2, 8)
    assert_values(evaluate(values, x, y), [np.int32(5), np.int32(5), x, y + 5, 1, 2, 8, 2, 2, 0, True])


@pytest.mark.parametrize("shape", [(2, 4, 8), (16, 8, 32), (3, 5, 6), (1, 64, 2)])
def test_every_permutation_of_three_axes(shape):
    def permutations(x):
        return (
            *(kt.permute(x, (0, 1, 2)), kt.permute(x, (0, 2, 1)), kt.permute(x, (1, 0, 2)), x.permute((1, 2, 0))),
            *(x.permute((2, 0, 1)), x.permute((-1, -2, -3)), kt.transpose(x, 0, 2), x.transpose(axis0=-1, axis1=1)),
        )

    x = counting(*shape)
    expected = [x.transpose(axes) for axes in itertools.permutations(range(3))]
    assert_values(evaluate(permutations, x), [*expected, x.swapaxes(0, 2), x.swapaxes(1, 2)])


@kt.transpile
def transpose(x, out, TM: kt.Constant[int], TN: kt.Constant[int]):
    i, j = kt.bid(0), kt.bid(1)
    kt.store(out, (j, i), kt.transpose(kt.load(x, (i, j), (TM, TN))))


@pytest.mark.parametrize(
    "dtype, tm, tn",
    [
        *[(dtype, 32, 64) for dtype in DTYPES if dtype not in ("uint16", "uint32", "uint64")],
        *[("float32", tm, tn) for tm, tn in [(1, 1), (1, 128), (2, 2), (256, 4), (128, 128), (24, 40), (256, 256)]],
        ("bfloat16", 128, 128),
        ("int8", 256, 256),
    ],
)
def test_transpose_of_a_ragged_array(dtype, tm, tn):
    x = sample((tm + 16, 2 * tn + 16), dtype)
    out = poisoned(x.shape[::-1], dtype)
    transpose[kt.cdiv(x.shape[0], tm), kt.cdiv(x.shape[1], tn)](x, out, tm, tn)
    assert_equal(out, x.T)


def test_a_tile_meets_its_own_transpose_round_a_loop():
    def mix(array, steps):
        x = kt.load(array, (0, 0), (32, 32))
        for _ in range(steps):
            x = 3 * kt.transpose(x) + x
        return (x,)

    run, x = compiled(mix), sample((32, 32), "int32")
    expected = x
    for steps in range(4):
        assert_values(run(x, steps), [expected])
        expected = 3 * expected.T + expected


def test_a_strided_subscript_is_right_or_refused():
    def every_other(x):
        return (x[:, ::2],)

    x = counting(4, 8)
    try:
        values = evaluate(every_other, x)
    except kt.CompileError as error:
        assert "x[:, ::2]" in error.loc.text and not isinstance(error, kt.TileInternalError)
    else:
        assert_values(values, [x[:, ::2]])
