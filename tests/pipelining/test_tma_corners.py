"""TMA brings tiles of slices, tiles that overlap and pages, with the values that plain loads give."""

import numpy as np
import pytest

import kt
from mma.operands import ZERO, operands, product, tile
from support import assert_equal, poisoned

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]

STEPS = 5
LEAST, MOST = -(2**31), 2**31 - 1


def times_b(load, b):
    """The sum over k of `load(k) @ b`, which has 64 x 32 tiles."""
    acc = kt.zeros((64, 64), kt.float32)
    for k in range(-1, STEPS - 1):
        acc = kt.mma(load(k), tile(b, (k + 1, 0), (32, 64)), acc)
    return acc


def expected(tiles, b):
    return sum(product(tiles(k), b[32 * k + 32 : 32 * k + 64]) for k in range(-1, STEPS - 1))


def gathered(array, *indices):
    indices = np.broadcast_arrays(*(np.asarray(index, np.int64) for index in indices))
    inside = np.all([(index >= 0) & (index < n) for index, n in zip(indices, array.shape)], axis=0)
    found = np.zeros(inside.shape, array.dtype)
    found[inside] = array[tuple(index[inside] for index in indices)]
    return found


def uses_tma(kernel, *arguments):
    return "a_map" in kernel.emit(*arguments, arch="sm_90", standalone=False)


ROWS, COLUMNS = np.arange(64)[:, None], np.arange(32)


def test_a_slice_ends_where_it_says_whatever_lies_beyond():
    @kt.transpile
    def multiply(a, b, out, first, last, left, right, plane):
        part = a[1:3, first:last, 8 * left : 8 * right][:, 2:]
        acc = times_b(lambda k: tile(part, (plane, k, k % 2), (1, 64, 32)).reshape((64, 32)), b)
        kt.store(out[first:last], (0, 0), acc)

    values, b = operands((4, 300, 72), (32 * STEPS, 64))
    cases = [(0, 300, 0, 9, 0), (37, 170, 1, 6, 1), (-90, -45, -8, -1, 0), (50, 20, 0, 9, 0), (5, 9, 2, 3, 1)]
    cases += [(LEAST, MOST, 3, 99, 0), (298, MOST, 0, 9, 0), (3, 200, 5, 2, 0), (3, 200, 0, 9, 2), (3, 200, 0, 9, -1)]
    for first, last, left, right, plane in cases:
        a, out, want = np.full_like(values, np.nan), np.full((310, 64), 7, np.float32), np.full((310, 64), 7.0)
        part = a[1:3, first:last, 8 * left : 8 * right][:, 2:]
        part[...] = values[1:3, first:last, 8 * left : 8 * right][:, 2:]
        multiply[1](a, b, out, first, last, left, right, plane)
        sums = expected(lambda k: gathered(part, plane, 64 * k + ROWS, k % 2 * 32 + COLUMNS), b)  # noqa: B023
        want[first:last][:64] = sums[: len(want[first:last])]
        assert_equal(out, want, str((first, last, left, right, plane)))
    source = multiply.emit(a, b, out, *cases[0], arch="sm_90", standalone=False)
    assert "windows [32, 64]" in source and "kt::tma_store_tile" in source


def test_stores_to_slices_that_overlap_keep_their_order():
    @kt.transpile
    def shifted(a, b, out):
        for first in range(3):
            kt.store(out[20 * first :], (0, 0), times_b(lambda k: tile(a, (0, k + 1), (64, 32)), b) + first)

    (a, b), out = operands((64, 32 * STEPS), (32 * STEPS, 64)), poisoned((104, 64))
    shifted[1](a, b, out)
    assert_equal(out, np.concatenate([product(a, b)[:20], product(a, b)[:20] + 1, product(a, b) + 2]))


@pytest.mark.parametrize(("steps", "is_tma"), [((21, 8), True), ((21, 3), False)])
def test_tiles_that_overlap(steps, is_tma):
    @kt.transpile
    def multiply(a, b, out, row):
        view = a.tiled_view((64, 32), padding_mode=ZERO, traversal_steps=steps)
        kt.store(out, (0, 0), times_b(lambda k: view.load((row + k, k)), b))

    (a, b), out = operands((100, 48), (32 * STEPS, 64)), poisoned((64, 64))
    for row in (0, -2, 2**32 // 21, MOST - 9):
        multiply[1](a, b, out, row)
        assert_equal(out, expected(lambda k: gathered(a, (row + k) * 21 + ROWS, k * steps[1] + COLUMNS), b))  # noqa: B023
    assert uses_tma(multiply, a, b, out, 0) == is_tma


def by_division(a, table, t, columns):
    return kt.gather(a, (kt.gather(table, t // 16), t % 16, columns))


def by_bits_and_masked(a, table, t, columns):
    page = kt.gather(table, t >> 4, padding_value=-1)
    return kt.gather(a, (page, t & 15, columns), mask=page != 2)


def from_the_middle_of_a_page(a, table, t, columns):
    return by_division(a, table, t + 4, columns)


@pytest.mark.parametrize(
    ("paged", "dtype", "is_tma"),
    [(by_division, "int32", True), (by_bits_and_masked, "int64", True), (from_the_middle_of_a_page, "int32", False)],
)
def test_pages(paged, dtype, is_tma):
    @kt.transpile
    def multiply(a, table, b, out):
        rows, columns = kt.arange(64, dtype=kt.int32)[:, None], kt.arange(32, dtype=kt.int32)[None, :]
        kt.store(out, (0, 0), times_b(lambda k: paged(a, table, 64 * k + rows, columns), b))

    (a, b), out = operands((6, 16, 32), (32 * STEPS, 64)), poisoned((64, 64))
    table = np.array([3, 5, -1, 2, 6, 0, 1, 1, 2**32 + 1 if dtype == "int64" else MOST, 4, 2, LEAST, 5], dtype)
    multiply[1](a, table, b, out)

    def tiles(k):
        t = 64 * k + ROWS + 4 * (paged is from_the_middle_of_a_page)
        page = gathered(table, t // 16)
        is_masked = (paged is by_bits_and_masked) & ((page == 2) | (t < 0) | (t // 16 >= len(table)))
        return np.where(is_masked, 0, gathered(a, page, t % 16, COLUMNS))

    assert_equal(out, expected(tiles, b))
    assert uses_tma(multiply, a, table, b, out) == is_tma


def test_a_table_is_read_when_the_kernel_reads_it():
    @kt.transpile
    def multiply(a, table, b, out):
        pages = kt.broadcast_to(tile(table, (0,), (4,))[:, None], (4, 16)).reshape((64, 1))
        if table.dtype == kt.int32:
            table[1] = 0
        rows, columns = kt.arange(64, dtype=kt.int32)[:, None] % 16, kt.arange(32, dtype=kt.int32)[None, :]
        kt.store(out, (0, 0), times_b(lambda k: kt.gather(a, (pages, rows, 32 * k + columns)), b))

    (a, b), out = operands((6, 16, 96), (32 * STEPS, 64)), poisoned((64, 64))
    pages = np.array([3, 5, 1, 2])
    for dtype in ("int32", "int64"):
        multiply[1](a, pages.astype(dtype), b, out)
        assert_equal(out, expected(lambda k: gathered(a, pages[ROWS // 16], ROWS % 16, 32 * k + COLUMNS), b))
        assert uses_tma(multiply, a, pages.astype(dtype), b, out) == (dtype == "int64")
