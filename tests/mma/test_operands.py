"""Where operands come from: any view of an array, any rearrangement of a load, gathers and registers."""

import re

import numpy as np
import pytest

import kt
from bench import kernels
from mma.operands import ZERO, operands, product, tile
from support import assert_equal, padded, poisoned, small_integers


def shifted(array):
    """Return a copy whose pointer and pitch are both misaligned."""
    copy = poisoned((array.shape[0], array.shape[1] + 1), array.dtype)[:, 1:]
    copy[...] = array
    return copy


def transposed(array):
    return array.T.copy().T


def backwards(array):
    return array[::-1].copy()[::-1]


def strided(array):
    return array.repeat(2, axis=1)[:, ::2]


def fenced(array):
    """Return an aligned copy with NaN all round it, which any read outside would spread."""
    rows, cols = array.shape
    copy = poisoned((rows + 16, (cols + 87) // 8 * 8), array.dtype)[8 : 8 + rows, 8 : 8 + cols]
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "views, expect",
    [
        ((transposed, transposed, transposed), "best"),
        ((shifted, shifted, shifted), "tensor cores"),
        ((np.copy, shifted, np.copy), "tensor cores"),
        ((backwards, strided, backwards), "tensor cores"),
    ],
    ids=["transposed", "misaligned", "one misaligned", "reversed and strided"],
)
def test_views(launch, views, expect):
    arrays = *operands((136, 200), (200, 72)), poisoned((136, 72))
    a, b, c = (view(array) for view, array in zip(views, arrays))
    launch(kernels.matmul, 6, a, b, c, 64, 64, 32, expect=expect)
    assert_equal(c, product(a, b))


def test_ragged_edges_inside_aligned_rows(launch):
    for m, n, k in [(65, 67, 99), (3, 5, 7), (127, 121, 33)]:
        a, b, c = map(fenced, (*operands((m, k), (k, n)), poisoned((m, n), "float16")))
        launch(kernels.matmul, kt.cdiv(m, 64) * kt.cdiv(n, 64), a, b, c, 64, 64, 32)
        assert_equal(c, product(a, b))
        assert np.count_nonzero(~np.isnan(c.base)) == c.size


def test_rank_four_loads_reshaped(launch):
    @kt.transpile
    def per_head(a, b, out):
        batch, head = kt.bid(0), kt.bid(1)
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[3], 32)):
            lhs = tile(a, (batch, 0, head, k), (1, 64, 1, 32)).reshape((64, 32))
            rhs = kt.load(b, (batch, head // 2, k, 0), (1, 1, 32, 64), order=(0, 1, 3, 2), padding_mode=ZERO)
            acc = kt.mma(lhs, kt.reshape(rhs, (32, 64)), acc)
        kt.store(out, (batch, head, 0, 0), acc.reshape((1, 1, 64, 64)))

    (a, b), out = operands((2, 50, 4, 72), (2, 2, 56, 72)), poisoned((2, 4, 50, 56))
    launch(per_head, (2, 4), a, b, out)
    assert_equal(out, product(a.swapaxes(1, 2), b.repeat(2, axis=1).swapaxes(2, 3)))


def test_both_operands_and_the_result_transposed(launch):
    @kt.transpile
    def multiply(a, b, out):
        acc = kt.zeros((128, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[0], 32)):
            acc = kt.mma(kt.transpose(tile(a, (k, 0), (32, 128))), tile(b, (0, k), (64, 32)).permute((1, 0)), acc)
        kt.store(out, (0, 0), kt.transpose(acc))

    (a, b), out = operands((200, 120), (64, 200), dtype="bfloat16"), poisoned((64, 120))
    launch(multiply, 1, a, b, out)
    assert_equal(out, product(b, a))


def test_one_load_is_both_operands_and_is_summed(launch):
    @kt.transpile
    def gram(x, out):
        acc, sums = kt.zeros((64, 64), kt.float32), kt.zeros((64, 1), kt.float32)
        for k in range(kt.cdiv(x.shape[1], 32)):
            rows = tile(x, (0, k), (64, 32))
            acc = kt.mma(rows, kt.transpose(rows), acc)
            sums += kt.sum(rows.astype(kt.float32), 1, keepdims=True)
        kt.store(out, (0, 0), acc - sums)

    [x], out = operands((64, 400)), poisoned((64, 64))
    launch(gram, 1, x, out, expect="tensor cores")
    assert_equal(out, product(x, x.T) - x.sum(1, np.float64, keepdims=True))


def test_operands_computed_in_registers(launch):
    @kt.transpile
    def dequantize(a, b, scales, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 32)):
            lhs = kt.maximum(tile(a, (0, k), (64, 32)), 0)
            rhs = tile(b, (k, 0), (32, 64)).astype(kt.float16) * tile(scales, (k, 0), (1, 64))
            acc = kt.mma(lhs, rhs, acc)
        kt.store(out, (0, 0), acc)

    (a, scales), b, out = operands((64, 320), (10, 64)), small_integers((320, 64), "int8"), poisoned((64, 64))
    launch(dequantize, 1, a, b, scales, out, expect="tensor cores")
    assert_equal(out, product(np.maximum(a, 0), b * scales.repeat(32, axis=0)))


@pytest.mark.parametrize("along_k", [False, True])
def test_a_computed_right_operand_lies_as_its_load_does(launch, along_k):
    """The left one is computed too, so there is nothing to gain from swapping them."""

    @kt.transpile
    def dequantize(a, b, scales, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 64)):
            weights = tile(scales, (k, 0), (1, 64)) * (tile(b, (k, 0), (64, 64)).astype(kt.bfloat16) - 1)
            acc = kt.mma(-tile(a, (0, k), (64, 64)), weights, acc)
        kt.store(out, (0, 0), acc)

    (a, scales), out = operands((64, 320), (5, 64), dtype="bfloat16"), poisoned((64, 64))
    b = small_integers((320, 64), "int8").copy("F" if along_k else "C")
    launch(dequantize, 1, a, b, scales, out)
    assert_equal(out, product(-a, (b - 1.0) * scales.repeat(64, axis=0)))
    source = dequantize.emit(a, b, scales, out, arch="sm_90", standalone=False)
    assert re.search(r"kt::load_from_smem<\w+, /\*Run=\*/8>", source) and ("kt::transposed(" in source) == along_k


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_a_stage_is_not_refilled_under_slow_reads(launch):
    """The threads read this operand across its rows, with many bank conflicts, while the producer waits for a stage."""

    @kt.transpile
    def kernel(a, b, out):
        acc = kt.zeros((8, 80), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 64)):
            acc = kt.mma(tile(a, (0, k), (8, 64)), -tile(b, (k, 0), (64, 80)), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((8, 1280), (1280, 80), dtype="bfloat16"), poisoned((8, 80))
    launch(kernel, 1, a.copy("F"), b.copy("F"), out)
    assert_equal(out, -product(a, b))


def test_a_result_is_the_next_operand_on_either_side(launch):
    @kt.transpile
    def chain(a, b, out):
        lhs, rhs, zeros = tile(a, (0, 0), (64, 64)), tile(b, (0, 0), (64, 64)), kt.zeros((64, 64), kt.float32)
        first = kt.mma(lhs, rhs, zeros).astype(kt.float16)
        kt.store(out, (0, 0), kt.mma(first, rhs, zeros))
        kt.store(out, (1, 0), kt.mma(lhs, first, zeros))
        kt.store(out, (2, 0), kt.mma(kt.transpose(first), rhs, zeros))

    (a, b), out = operands((64, 64), (64, 64)), poisoned((192, 64))
    launch(chain, 1, a, b, out, expect="tensor cores")
    first = product(a, b)
    assert_equal(out, np.vstack([product(first, b), product(a, first), product(first.T, b)]))


def test_gathered_operands_and_a_scattered_result(launch):
    @kt.transpile
    def routed(a, b, order, out):
        rows, columns = kt.load(order, 0, 64)[:, None], kt.arange(64, dtype=kt.int32)[None, :]
        acc = kt.zeros((64, 64), kt.float32)
        for start in range(0, a.shape[1], 32):
            ks = start + kt.arange(32, dtype=kt.int32)
            acc = kt.mma(kt.gather(a, (rows, ks[None, :])), kt.gather(b, (ks[:, None], columns)), acc)
        kt.scatter(out, (rows, columns), acc)

    (a, b), out = operands((70, 328), (328, 56)), poisoned((70, 56))
    order = np.random.default_rng(0).permutation(80).astype(np.int32)[:64] - 2
    launch(routed, 1, a, b, order, out, expect="tensor cores")
    assert_equal(out, np.where(np.isin(np.arange(70), order)[:, None], product(a, b), np.nan))


def test_tile_indices_that_are_loaded_or_reduced(launch):
    @kt.transpile
    def paged(a, pages, table, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(table.shape[0]):
            page, column = kt.load(table, (k, 0), ()), kt.max(kt.load(table, (k, 0), (1, 4)))
            acc = kt.mma(tile(a, (0, column), (64, 32)), tile(pages, (page, 0, 0), (1, 32, 64)).reshape((32, 64)), acc)
        kt.store(out, (0, 0), acc)

    (a, pages), out = operands((64, 256), (8, 32, 64)), poisoned((64, 64))
    table = np.random.default_rng(0).integers(0, 8, (12, 4), np.int32)
    launch(paged, 1, a, pages, table, out, expect="tensor cores")
    assert_equal(out, sum(product(np.split(a, 8, axis=1)[row.max()], pages[row[0]]) for row in table))


def test_padding_other_than_zero_reaches_the_product(launch):
    @kt.transpile
    def multiply(a, b, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 32)):
            acc = kt.mma(kt.load(a, (0, k), (64, 32), padding_mode=kt.PaddingMode.NAN), tile(b, (k, 0), (32, 64)), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((40, 96), (96, 64)), np.zeros((64, 64), np.float32)
    launch(multiply, 1, a, b, out, expect="tensor cores")
    assert_equal(out, np.vstack([product(a, b), poisoned((24, 64))]))


def test_an_operand_that_the_kernel_has_just_written(launch):
    @kt.transpile
    def power(x, step, out, count):
        for _ in range(count):
            acc = kt.mma(tile(x, (0, 0), (64, 64)), tile(step, (0, 0), (64, 64)), kt.ones((64, 64), kt.float32))
            kt.store(out, (0, 0), acc.astype(kt.float16))

    [x], step = operands((64, 64)), np.roll(np.eye(64, dtype=np.float16), 1, axis=1)
    expected = np.roll(x, 7, axis=1) + 7
    launch(power, 1, x, step, x, 7, expect="tensor cores")
    assert_equal(x, expected)


def test_one_tile_reshaped_into_both_operands(launch):
    @kt.transpile
    def square(a, out, ROWS: kt.Constant[int]):
        x = kt.load(a, 0, 8) + 1
        kt.store(out, (0, 0), x.reshape((ROWS, 8 // ROWS)) @ x.reshape((8 // ROWS, ROWS)))

    a = np.arange(8, dtype=np.float32)
    for rows in (1, 2):
        out = poisoned((rows, rows))
        launch(square, 1, a, out, rows, expect="fma")
        assert_equal(out, (a + 1).reshape(rows, -1) @ (a + 1).reshape(-1, rows))


def test_one_tile_whose_padding_only_its_second_product_sums(launch):
    @kt.transpile
    def twice(x, w, first, second, steps):
        for k in range(steps):
            shared = tile(x, (k, 0), (24, 64))
            kt.store(first, (k, 0), kt.mma(shared, tile(w, (0, 0), (64, 64)), kt.zeros((24, 64), kt.float32)))
            kt.store(second, (k, 0), kt.mma(tile(w, (0, 0), (64, 24)), shared, kt.zeros((64, 64), kt.float32)))

    (x, w), first, second = operands((48, 64), (64, 64)), poisoned((48, 64)), poisoned((128, 64))
    launch(twice, 1, x, w, first, second, 2, expect="tensor cores")
    assert_equal(first, product(x, w))
    assert_equal(second, np.vstack([product(w[:, :24], half) for half in (x[:24], x[24:])]))


@pytest.mark.parametrize("head", [40, 72])
def test_rows_that_end_inside_a_box_run_ahead_and_never_meet_their_neighbours(launch, arch, head):
    @kt.transpile
    def chained(q, k, v, out, D: kt.Constant[int]):
        for m in range(2):
            queries, acc = tile(q, (m, 1), (64, D)), kt.zeros((64, D), kt.float32)
            for j in range(kt.cdiv(k.shape[0], 24)):
                scores = kt.mma(queries, tile(k, (j, 1), (24, D)).T, kt.zeros((64, 24), kt.float32))
                acc = kt.mma(scores.astype(kt.float16), tile(v, (j, 1), (24, D)), acc)
            kt.store(out, (m, 0), acc)

    (q, k, v), out = operands((128, head), (140, head), (140, head), limit=2), poisoned((128, head))
    wide = [np.hstack([poisoned(each.shape, "float16"), each, poisoned(each.shape, "float16")]) for each in (q, k, v)]
    launch(chained, 1, *wide, out, head, expect="tensor cores")
    assert_equal(out, product(product(q, k.T), v))
    assert "copy_async" in chained.emit(*wide, out, head, arch=arch, standalone=False)


@pytest.mark.parametrize("dtype, rank", [("float16", 8), ("bfloat16", 3), ("float16", 1), ("int8", 16)])
def test_a_shallow_product_joins_others_on_the_tensor_cores(launch, dtype, rank):
    @kt.transpile
    def adapted(x, w, u, v, out, R: kt.Constant[int]):
        acc = kt.zeros((64, 64), out.dtype)
        for k in range(2):
            acc = kt.mma(tile(x, (0, k), (64, 32)), tile(w, (0, k), (64, 32)).T, acc)
        kt.store(out, (0, 0), kt.mma(tile(u, (0, 1), (64, R)), tile(v, (0, 1), (64, R)).T, acc))

    x, w, u, v = operands(*[(64, 64)] * 4, dtype=dtype)
    out = poisoned((64, 64), "int32" if dtype == "int8" else "float32")
    launch(adapted, 1, x, w, u, v, out, rank)
    assert_equal(out, product(x, w.T) + product(u[:, rank : 2 * rank], v[:, rank : 2 * rank].T))


@pytest.mark.parametrize("rows, dtype", [(2, "float16"), (3, "bfloat16"), (4, "float16"), (4, "int8")])
def test_a_few_rows_use_the_tensor_cores(launch, rows, dtype):
    @kt.transpile
    def decode(q, k, v, out, peaks, M: kt.Constant[int]):
        queries, acc = tile(q, (1, 0), (M, 64)), kt.ones((M, 64), out.dtype)
        for j in range(3):
            scores = kt.mma(queries, tile(k, (j, 0), (64, 64)).T, kt.zeros((M, 64), out.dtype))
            kt.store(peaks, (0, j), kt.max(scores, 1, keepdims=True))
            acc = kt.mma((scores % 5).astype(v.dtype), tile(v, (j, 0), (64, 64)), acc)
            acc = kt.mma(tile(q, (j, 0), (M, 64)), tile(v, (j, 0), (64, 64)), acc)
        kt.store(out, (0, 0), acc)

    q, k, v = operands((3 * rows, 64), (192, 64), (192, 64), dtype=dtype)
    out, peaks = (poisoned((rows, n), "int32" if dtype == "int8" else "float32") for n in (64, 3))
    launch(decode, 1, q, k, v, out, peaks, rows)
    scores = product(q[rows : 2 * rows], k.T)
    assert_equal(peaks, scores.reshape(rows, 3, 64).max(2))
    assert_equal(out, 1 + product(scores % 5 + np.hstack(np.split(q, 3)), v))


@pytest.mark.parametrize("column, is_split", [(0, True), (2, True), (1, False)])
def test_slices_of_a_load_are_loaded_one_by_one(launch, arch, column, is_split):
    @kt.transpile
    def halves(q, k, out, COLUMN: kt.Constant[int]):
        queries, acc = tile(q, (0, 0), (64, 64)), kt.zeros((64, 32), kt.float32)
        for j in range(3):
            keys = tile(k, (0, j, COLUMN), (1, 32, 96)).reshape((32, 96))
            acc = kt.mma(queries, keys[:, :64].T, acc)
            acc = kt.mma(tile(q, (0, 0), (64, 32)), keys.T[64:], acc)
        kt.store(out, (0, 0), acc)

    (q, k), out = operands((64, 64), (1, 90, 240)), poisoned((64, 32))
    launch(halves, 1, q, k, out, column)
    keys = padded(k[0, :, 96 * column :], (96, 96)).reshape(3, 32, 96).sum(0)
    assert_equal(out, product(q, keys[:, :64].T) + product(q[:, :32], keys[:, 64:].T))
    assert ("section" not in halves.emit(q, k, out, column, arch=arch, stage="ir").lower()) == is_split


def test_codes_that_are_looked_up_run_ahead(launch, arch):
    @kt.transpile
    def looked_up(codes, table, b, out):
        acc = kt.zeros((64, 32), kt.float32)
        for k in range(3):
            acc = kt.mma(kt.gather(table, tile(codes, (0, k), (64, 64))), tile(b, (k, 0), (64, 32)), acc)
        kt.store(out, (0, 0), acc)

    codes, (table, b), out = small_integers((64, 192), "uint8", limit=15), operands(16, (192, 32)), poisoned((64, 32))
    launch(looked_up, 1, codes, table, b, out)
    assert_equal(out, product(table[codes], b))
    assert "kt::load_from_smem" in looked_up.emit(codes, table, b, out, arch=arch, standalone=False)
