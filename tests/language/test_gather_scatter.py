"""`gather` and `scatter`, above all with indices that look contiguous, and those that only nearly are."""

import numpy as np
import pytest

import kt
from support import DTYPES, assert_equal, poisoned, sample

from .evaluation import assert_values, compiled


def gathered(array, *indices, mask=True, padding=0):
    indices = np.broadcast_arrays(*indices)
    inside = np.logical_and.reduce([(i >= 0) & (i < extent) for i, extent in zip(indices, array.shape)]) & mask
    values = array[tuple(np.where(inside, i, 0) for i in indices)]
    return np.where(inside, values, np.asarray(padding).astype(array.dtype))


def arange(size):
    return kt.arange(size, dtype=kt.int32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_indices(dtype):
    @kt.transpile
    def shuffle(x, sources, targets, taken, put):
        tile = kt.gather(x, kt.load(sources, 0, 256))
        kt.store(taken, 0, tile)
        kt.scatter(put, (kt.load(targets, 0, 256),), tile)

    random = np.random.default_rng(0)
    x, sources = sample(200, dtype), random.integers(-20, 220, 256, np.int32)
    targets = random.permutation(256).astype(np.int32) - 16
    taken, buffer = poisoned(256, dtype), poisoned(256, dtype)
    shuffle[1](x, sources, targets, taken, buffer[16:-16])
    assert_equal(taken, gathered(x, sources))
    expected = poisoned(256, dtype)
    expected[16:-16] = taken[np.argsort(targets)][16:-16]
    assert_equal(buffer, expected)


@pytest.mark.parametrize("dtype, size", [("int8", 1008), ("float16", 1001), ("float32", 1000), ("float64", 999)])
def test_a_run_from_any_base(dtype, size):
    @kt.transpile
    def move(x, taken, put, base):
        kt.store(taken, (0, 0), kt.gather(x, base + arange(512), padding_value=7)[None, :])
        kt.store(taken, (1, 0), kt.gather(x, base * 16 + arange(512), padding_value=7)[None, :])
        kt.scatter(put, (0, base + arange(512)), kt.load(x, 0, 512))
        kt.scatter(put, (1, base * 16 + arange(512)), kt.load(x, 0, 512))

    x = sample(size + 64, dtype)[32:-32]
    for base in [0, 1, 2, 3, 4, 16, 31, 61, 500, size - 1, size, -1, -3, -16, -511, -512]:
        taken, buffer = poisoned((2, 512), dtype), poisoned((2, 1088), dtype)
        move[1](x, taken, buffer[:, 32 : 32 + size], base)
        for row, first in enumerate([base, base * 16]):
            assert_equal(taken[row], gathered(x, first + np.arange(512), padding=7), f"from {first}")
            expected = gathered(x[:512], np.arange(size) - first, padding=poisoned((), dtype))
            assert_equal(buffer[row], np.concatenate([poisoned(32, dtype), expected, poisoned(1056 - size, dtype)]))


def test_indices_that_are_nearly_a_run():
    def patterns(i, n):
        return (
            *(i * 2, i // 2, i % 6, i % 8, (i + 2) % 8, i % n, i ^ 1, i | 1, i & ~2, i >> 1, 255 - i, n - i, i + i),
            *(i * n, i + i // 4, i + i // 2 * 4, i * i, i + n * 4, i - 2, abs(i - 6), i + (2**31 - 4)),
        )

    def each(x, indices):
        return () if len(indices) == 0 else (kt.gather(x, indices[0]),) + each(x, indices[1:])

    def gathers(x, n):
        i = arange(256)
        clamped = kt.minimum(i, n), kt.maximum(i, 2), kt.where(i < n, i, 0), (i + 2).astype(kt.int8).astype(kt.int32)
        return each(x, patterns(i, n) + clamped)

    run, x, i = compiled(gathers), sample(400), np.arange(256, dtype=np.int32)
    for n in (1, 6, 64):
        clamped = np.minimum(i, n), np.maximum(i, 2), np.where(i < n, i, 0), np.int32(np.int8(i + 2))
        assert_values(run(x, n), [gathered(x, index) for index in patterns(i, n) + clamped])


def test_an_index_carried_round_a_loop():
    def walk(x, step):
        total, index = kt.zeros(128, kt.int32), arange(128)
        for _ in range(3):
            total += kt.gather(x, index)
            index += step
        return (total,)

    run, x = compiled(walk), sample(400, "int32")
    for step in (128, 1, -3, 150):
        assert_values(run(x, step), [sum(gathered(x, np.arange(128) + k * step) for k in range(3))])


@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flip, lambda a: a[1:, 1::2]])
def test_each_axis_is_checked(view):
    def gathers(x, rows):
        i, j = arange(64)[:, None] - 2, arange(64)[None, :]
        chosen = kt.load(rows, 0, 8)[:, None]
        by_scalars = kt.gather(x, (3, arange(64))), kt.gather(x, (arange(64), 3)), kt.gather(x, (1, 2))
        return (kt.gather(x, (i, j)), kt.gather(x, (j, i)), kt.gather(x, (chosen, j))) + by_scalars

    x, rows = view(sample((40, 48))), np.int32([5, 0, -1, 38, 48, 5, 7, 2**30])
    i, j = np.arange(64)[:, None] - 2, np.arange(64)
    expected = [gathered(x, i, j), gathered(x, j, i), gathered(x, rows[:, None], j)]
    assert_values(compiled(gathers)(x, rows), [*expected, gathered(x, 3, j), gathered(x, j, 3), x[1, 2]])


@pytest.mark.parametrize(
    "dtype, indices",
    [
        ("int8", [0, 127, -1, -128]),
        ("uint8", [0, 127, 200, 255]),
        ("uint32", [1, 2**31, 2**32 - 1, 299]),
        ("int64", [1, 2**32 + 1, -(2**32) + 1, 2**62]),
        ("uint64", [1, 2**32 + 1, 2**64 - 1, 299]),
    ],
)
def test_index_dtypes(dtype, indices):
    def gather(x, indices):
        return (kt.gather(x, kt.load(indices, 0, 4), padding_value=-1),)

    x = np.arange(300, dtype=np.int32)
    expected = np.int32([i if 0 <= i < 300 else -1 for i in indices])
    assert_values(compiled(gather)(x, np.array(indices, dtype)), [expected])


def test_masks_and_padding_values():
    def gathers(x, flags, n):
        i, j = arange(8)[:, None], arange(64)[None, :]
        random = kt.load(flags, (0, 0), (8, 64))
        return (
            *(kt.gather(x, (i, j), mask=j < n, padding_value=-1.5), kt.gather(x, (i, j), mask=i % 2 == 0)),
            *(kt.gather(x, (i, j), mask=random, padding_value=j), kt.gather(x, (i, j), mask=n > 20, padding_value=n)),
            *(kt.gather(x, (i, j), mask=j <= i * 4), kt.gather(x, (i, j), mask=False, latency=2)),
            kt.gather(x, (i, j), mask=(i < 6) & (j < 48) & (j != n), check_bounds=False),
        )

    run, x, flags = compiled(gathers), sample((6, 48)), sample((8, 64), "bool")
    i, j = np.arange(8)[:, None], np.arange(64)
    for n in (0, 13, 32):
        cases = [(j < n, -1.5), (i % 2 == 0, 0), (flags, j), (n > 20, n), (j <= i * 4, 0), (False, 0), (j != n, 0)]
        assert_values(run(x, flags, n), [gathered(x, i, j, mask=mask, padding=value) for mask, value in cases])


def test_scatter_broadcasts_values_and_masks():
    @kt.transpile
    def scatters(row, out, n):
        i, j = arange(8)[:, None], arange(64)[None, :]
        kt.scatter(out, (0, i, j), kt.load(row, 0, 64), mask=j < n)
        kt.scatter(out, (1, i, j), 2.5, mask=(i + j) % 3 == 0)
        kt.scatter(out, (2, i, j), i, mask=(i < 6) & (j < 48), check_bounds=False, latency=1)
        kt.scatter(out, (3, 1, 2), n)

    row, out = sample(64), poisoned((4, 6, 48))
    scatters[1](row, out, 13)
    i, j = np.indices((6, 48))
    expected = [np.where(j < 13, row[:48], np.nan), np.where((i + j) % 3 == 0, 2.5, np.nan), i]
    assert_equal(out, [*expected, np.where((i == 1) & (j == 2), 13, np.nan)])


def test_one_of_the_duplicates_wins():
    @kt.transpile
    def collide(out):
        kt.scatter(out, arange(256) % 4, arange(256))

    out = poisoned(4, "int32")
    collide[1](out)
    assert_equal(out % 4, np.arange(4))
    assert (out < 256).all()


@pytest.mark.parametrize("size", [1, 100, 4096, 65536])
def test_reversal_in_place(size):
    @kt.transpile
    def reverse(x, SIZE: kt.Constant[int]):
        kt.scatter(x, SIZE - 1 - arange(SIZE), kt.gather(x, arange(SIZE)))

    x = np.arange(size, dtype=np.int32)
    reverse[1](x, size)
    assert_equal(x, np.arange(size)[::-1])


@pytest.mark.parametrize("width", [7, 1, 0, -3])
def test_indices_from_divisions_in_branches_and_loops(width):
    @kt.transpile
    def unfold(x, out, turned, width, iterations):
        item, column = arange(64)[:, None] - 5, arange(32)[None, :]
        plane, row = item // width, item % width
        total = kt.zeros((64, 32), kt.int32) + row
        for k in range(iterations):
            if k % 2:
                total += kt.gather(x, (plane + k, row, column))
            else:
                total += kt.gather(x, ((item + k) // width, row, column % (k + 9))) * plane
        kt.store(out, (0, 0), total - plane)
        kt.store(turned, (0, 0), kt.gather(x, (plane, row, column)).T + (plane * column // width).T)

    x, out, turned = (
        sample((8, 6, 32), "int8").astype(np.int32),
        poisoned((64, 32), "int32"),
        poisoned((32, 64), "int32"),
    )
    unfold[1](x, out, turned, width, 4)
    item, column = np.arange(64)[:, None] - 5, np.arange(32)[None, :]
    with np.errstate(divide="ignore"):  # NumPy gives 0 too
        plane, row = item // width, item % width
        odd = sum(gathered(x, plane + k, row, column) for k in (1, 3))
        even = sum(gathered(x, (item + k) // width, row, column % (k + 9)) for k in (0, 2))
        assert_equal(out, row + odd + even * plane - plane)
        assert_equal(turned, (gathered(x, plane, row, column) + plane * column // width).T)


def test_a_flat_index_is_divided_once_for_all_the_gathers_that_use_it():
    @kt.transpile
    def neighbours(x, out):
        item = arange(256)
        row, column = item // x.shape[1], item % x.shape[1]
        kt.scatter(out, (row, column), kt.gather(x, (row - 1, column)) ^ kt.gather(x, (row, column + 1)))

    x, out = sample((19, 13), "int32"), poisoned((19, 13), "int32")
    neighbours[1](x, out)
    row, column = np.indices(x.shape)
    assert_equal(out, gathered(x, row - 1, column) ^ gathered(x, row, column + 1))
    assert neighbours.emit(x, out, standalone=False).count(" column(") == 1
