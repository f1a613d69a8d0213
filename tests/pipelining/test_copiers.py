"""Spare warps of the producer gather an operand whose rows TMA cannot follow."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, poisoned

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]


def has_copiers(kernel, *arguments):
    return "copier_commit" in kernel.emit(*arguments, arch="sm_90", standalone=False)


@pytest.mark.parametrize("checked", ["0", "1"])
def test_rows_that_a_list_chooses(checked, monkeypatch):
    @kt.transpile(occupancy=1)
    def multiply(a, chosen, b, out):
        rows, columns = tile(chosen, (kt.bid(0),), (64,))[:, None], kt.arange(64, dtype=kt.int32)[None, :]
        acc = kt.zeros((64, 128), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 64)):
            acc = kt.mma(kt.gather(a, (rows, 64 * k + columns), mask=rows != 5), tile(b, (k, 0), (64, 128)), acc)
        kt.scatter(out, (rows, kt.arange(128, dtype=kt.int32)[None, :]), acc)

    monkeypatch.setenv("KT_CHECK", checked)
    (a, b), out = operands((630, 200), (200, 128)), poisoned((630, 128))
    chosen = np.random.default_rng(0).permutation(640).astype(np.int32) - 4
    multiply[10](a, chosen, b, out)
    assert_equal(out, product(a, b) * (np.arange(630) != 5)[:, None])
    assert has_copiers(multiply, a, chosen, b, out)


@pytest.mark.parametrize("step", [32, 20], ids=["whole vectors", "any start"])
def test_rows_that_each_iteration_lists(step):
    @kt.transpile
    def multiply(a, b, chosen, out, first):
        acc = kt.zeros((128, 32), kt.float32)
        for k in range(7):
            rows, columns = tile(chosen, (k,), (32,))[:, None], step * first + kt.arange(32, dtype=kt.int32)[None, :]
            acc = kt.mma(tile(a, (0, k), (128, 32)), kt.gather(b, (rows, columns)), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((128, 224), (50, 64)), poisoned((128, 32))
    chosen = np.random.default_rng(0).integers(0, 50, 224).astype(np.int32)
    multiply[1](a, b, chosen, out, 1)
    assert_equal(out, product(a, b[chosen, step : step + 32]))
    assert has_copiers(multiply, a, b, chosen, out, 1) == (step == 32)


@pytest.mark.parametrize("width", [3, 1, 0])
def test_quotients_of_the_counter_are_counted_up(width):
    @kt.transpile
    def multiply(a, b, out, first, width):
        acc, columns = kt.zeros((64, 128), kt.float32), kt.arange(32, dtype=kt.int32)[None, :]
        per_row = max(width, 0)
        for k in range(first, 7):
            shift, part = k // per_row, k % per_row
            rows = (kt.arange(64, dtype=kt.int32)[:, None] ^ 1) + shift + 4
            acc = kt.mma(kt.gather(a, (rows, 32 * part + columns)), tile(b, (k + 4, 0), (32, 128)), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((80, 96), (352, 128)), poisoned((64, 128))
    arguments = a, b, out, -4, width
    multiply[1](*arguments)
    places = [divmod(k, width) if width else (0, 0) for k in range(-4, 7)]
    lefts = (a[(np.arange(64) ^ 1) + shift + 4, 32 * part : 32 * part + 32] for shift, part in places)
    assert_equal(out, sum(map(product, lefts, np.split(b, 11))))
    assert "next_part" in multiply.emit(*arguments, arch="sm_90", standalone=False)


@pytest.mark.parametrize("first", [-40, 0, 24, 72])
def test_a_row_may_start_or_end_outside_the_array(first):
    @kt.transpile
    def multiply(a, b, out, eighths):
        acc, rows = kt.zeros((64, 128), kt.float32), kt.arange(64, dtype=kt.int32)[:, None] ^ 1
        for k in range(3):
            columns = 8 * eighths + kt.arange(128, dtype=kt.int32)[None, :]
            acc = kt.mma(kt.gather(a, (rows + k, columns)), tile(b, (k, 0), (128, 128)), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((66, 104), (384, 128)), poisoned((64, 128))
    multiply[1](a, b, out, first // 8)
    padded = np.pad(a, ((0, 0), (128, 128)))[:, 128 + first : 256 + first]
    assert_equal(out, sum(product(padded[(np.arange(64) ^ 1) + k], right) for k, right in enumerate(np.split(b, 3))))
    assert "/*Span=*/128" in multiply.emit(a, b, out, 0, arch="sm_90", standalone=False)


def test_a_quotient_of_the_counter_may_bound_an_inner_loop():
    @kt.transpile
    def multiply(a, b, out, group):
        group = max(group, 1)
        for t in range(4):
            acc = kt.zeros((64, 64), kt.float32)
            for j in range(t // group, 3 + t % group):
                acc = kt.mma(tile(a, (t, j), (64, 32)), tile(b, (j, 0), (32, 64)), acc)
            kt.store(out, (t, 0), acc)

    (a, b), out = operands((256, 128), (128, 64)), poisoned((256, 64))
    multiply[1](a, b, out, 2)
    t, j = np.indices(a.shape) // np.array([64, 32])[:, None, None]
    assert_equal(out, product(a * ((t // 2 <= j) & (j < 3 + t % 2)), b))
