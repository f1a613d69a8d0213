"""Reductions over every axis, dtype and size."""

import math

import numpy as np
import pytest

import kt
from support import FLOATS, INTEGERS, assert_close, assert_equal, poisoned, sample, small_integers

from .evaluation import assert_values, compiled, evaluate

NAN = math.nan


def reductions(x, axis):
    return kt.sum(x, axis), kt.max(x, axis=axis, keepdims=True), kt.min(x, axis)


def expected_reductions(x, axis):
    total = x.astype(np.float64).sum(axis).astype(x.dtype) if x.dtype.name in FLOATS else x.sum(axis, x.dtype)
    return [total, x.max(axis, keepdims=True), x.min(axis)]


def over_both_axes(x):
    return reductions(x, 0) + reductions(x, -1) + reductions(x, None)


def check_both_axes(x):
    expected = [value for axis in (0, -1, None) for value in expected_reductions(x, axis)]
    assert_values(evaluate(over_both_axes, x, size=max(x.shape)), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_in_their_own_dtype(dtype):
    check_both_axes(sample((16, 128), dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_keep_their_dtype(dtype):
    check_both_axes(small_integers((16, 128), dtype, limit=1) * np.array(0.5, dtype))


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (1, 4), (2, 16), (32, 1), (4, 1024), (1024, 4), (1, 65536), (256, 256), (3, 5), (1, 96), (100, 33)],
    ids=str,
)
def test_shapes(shape):
    check_both_axes(sample(shape, "int32"))


def test_lanes_beyond_the_extent_never_count():
    def totals(x):
        ones = kt.ones((3, 96), kt.int32)
        counted = kt.sum(kt.arange(96, dtype=kt.int32) + 1), kt.sum(ones), kt.sum(ones, 0), kt.sum(kt.exp(x * 0.0))
        return counted + (kt.sum(x), kt.max(-x), kt.min(x), kt.max(kt.arange(96, dtype=kt.int32)))

    assert_values(evaluate(totals, np.arange(1, 97, dtype=np.float32)), [4656, 288, [3] * 96, 96, 4656, -1, 1, 95])


def test_copies_of_an_element_count_once():
    def totals(small, large):
        spread = kt.broadcast_to(small, (64, 4))
        return kt.sum(small), kt.sum(large), kt.sum(spread), kt.sum(spread, 0), kt.sum(kt.sum(large, 1)), kt.sum(3)

    values = evaluate(totals, np.ones(4, np.int32), np.ones((2, 2048), np.int32))
    assert_values(values, [4, 4096, 256, [64] * 4, 4096, 3])


@pytest.mark.parametrize("shape", [(2, 4, 8), (8, 32, 16), (3, 6, 5)], ids=str)
def test_tuples_of_axes(shape):
    def over_axes(x):
        return reductions(x, 1) + reductions(x, (2, 0)) + reductions(x, (0, -2)) + reductions(x, (0, 1, 2))

    x = sample(shape, "int32")
    expected = [value for axis in (1, (0, 2), (0, 1), None) for value in expected_reductions(x, axis)]
    assert_values(evaluate(over_axes, x), expected)


def test_bools_become_int32():
    flags = sample((8, 64), "bool")
    flags[0], flags[1] = False, True
    expected = [value for axis in (0, -1, None) for value in expected_reductions(flags.astype(np.int32), axis)]
    assert_values(evaluate(over_both_axes, flags), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_is_skipped_unless_propagated(dtype):
    def extremes(x):
        propagated = kt.max(x, 1, propagate_nan=True), kt.min(x, 1, propagate_nan=True)
        return (kt.max(x, 1), kt.min(x, 1)) + propagated

    x = sample((8, 512), dtype)
    x[0], x[1] = -math.inf, math.inf
    x[2, 0] = x[3, 511] = x[4, 130] = x[5, 1:] = NAN
    wide = x.astype(np.float64)
    expected = [np.nanmax(wide, 1), np.nanmin(wide, 1), wide.max(1), wide.min(1)]
    assert_values(evaluate(extremes, x), [value.astype(dtype) for value in expected])


def test_products():
    def products(x):
        return kt.prod(x, 1), kt.prod(x)

    x = sample((6, 100), "int32") | 1
    assert_values(evaluate(products, x), [x.prod(1, np.int32), x.prod(dtype=np.int32)])


def test_padding_takes_part():
    def maxima(x):
        infinite = kt.load(x, 0, 8, padding_mode=kt.PaddingMode.NEG_INF)
        return kt.max(infinite), kt.max(kt.load(x, 0, 8, padding_mode=kt.PaddingMode.ZERO))

    assert_values(compiled(maxima)(np.full(5, -3, np.float32)), [-3.0, 0.0])


def test_options_of_a_sum():
    def sums(x, tiny):
        down, up = kt.sum(x, rounding_mode=kt.RoundingMode.RM), kt.sum(x, rounding_mode=kt.RoundingMode.RP)
        return down, up, kt.sum(tiny), kt.sum(tiny, flush_to_zero=True)

    x = sample(1024)
    down, up, kept, flushed = evaluate(sums, x, np.full(4, 2.0**-140, np.float32))
    assert float(down) < x.sum(dtype=np.float64) < float(up)
    assert (float(kept), float(flushed)) == (2.0**-138, 0)


def test_reductions_in_a_loop_steer_it():
    def halve(array):
        x, steps = kt.load(array, 0, 2048), 0
        while kt.max(x) - kt.min(x) > 1:
            x, steps = x // 2, steps + 1
        return x, steps, kt.sum(x)

    x = sample(2048, "int16").astype(np.int32)
    assert_values(compiled(halve)(x), [x >> 15, 15, (x >> 15).sum(dtype=np.int32)])


def test_a_sum_carried_round_a_loop():
    def totals(x, steps):
        total, running = kt.zeros((8, 1), kt.int32), kt.zeros((8, 1), kt.int32)
        seen = kt.full((8, 1), 5, kt.int32)
        for k in range(steps):
            tile = kt.load(x, (0, k), (8, 256))
            total = total * kt.max(tile, 1, keepdims=True) + kt.sum(tile, 1, keepdims=True) + 1
            seen += kt.sum(tile, 1, keepdims=True)
            running = kt.maximum(running, seen)
        return total, running

    run, x = compiled(totals), small_integers((8, 768), "int32")
    total, running, seen = np.zeros((8, 1), np.int32), np.zeros((8, 1), np.int32), 5
    for steps, tile in enumerate(np.split(x, 3, axis=1)):
        assert_values(run(x, steps), [total, running])
        sums = tile.sum(1, np.int32, keepdims=True)
        total, seen = total * tile.max(1, keepdims=True) + sums + 1, seen + sums
        running = np.maximum(running, seen)
    assert_values(run(x, 3), [total, running])


@pytest.mark.parametrize("rows, cols, tile", [(1, 1000, 1024), (4, 100, 100), (64, 7, 8), (1, 50000, 65536)])
def test_softmax(rows, cols, tile):
    @kt.transpile
    def softmax(x, out):
        values = kt.load(x, (kt.bid(0), 0), (rows, tile), padding_mode=kt.PaddingMode.NEG_INF)
        weights = kt.exp(values - kt.max(values, axis=1, keepdims=True))
        kt.store(out, (kt.bid(0), 0), weights / kt.sum(weights, axis=1, keepdims=True))

    x, out = sample((2 * rows, cols)), poisoned((2 * rows, cols))
    softmax[2](x, out)
    weights = np.exp(x.astype(np.float64))
    assert_close(out, weights / weights.sum(1, keepdims=True), ulps=16)
    assert_equal(out.argmax(1), x.argmax(1))


@pytest.mark.parametrize("operands", ["tiles", "constants"])
def test_the_position_of_an_extreme_skips_nan_unless_propagated(operands):
    def extremes(x):
        x = x if operands == "tiles" else kt.astile((NAN, 2, 9, 4), dtype=kt.float32)
        propagated = kt.max(x, propagate_nan=True), kt.argmax(x, propagate_nan=True), kt.argmin(x, propagate_nan=True)
        return kt.max(x), kt.argmax(x), kt.argmin(x), kt.argmax(x - math.inf), *propagated

    assert_values(evaluate(extremes, np.float32([NAN, 2, 9, 4])), [9, 2, 1, 1, NAN, 0, 0])
