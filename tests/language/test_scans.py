"""Scans, custom reductions, arg-reductions and sorts."""

import functools
import operator

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample, small_integers

from .evaluation import assert_values, compiled, evaluate

SHAPES = [(16, 128), (5, 100), (1, 8)]


def backward(function, x, axis):
    return np.flip(function(np.flip(x, axis), axis), axis)


@pytest.mark.parametrize("shape, dtype", [*zip(SHAPES, ["float32", "int8", "float64"]), ((8, 64), "float16")])
def test_cumulative(shape, dtype):
    def scans(t, signs):
        sums = kt.cumsum(t), t.cumsum(1), kt.cumsum(t, 0, reverse=True), kt.cumsum(t, -1, reverse=True)
        return *sums, kt.cumprod(signs, 1), kt.cumsum(t.T.reshape(-1)), kt.cumsum(t > 0, 1)

    x, signs = small_integers(shape, dtype), np.where(sample(shape) > 0, 1, -1).astype(dtype)
    cumsum = functools.partial(np.cumsum, dtype=dtype)
    expected = [cumsum(x, 0), cumsum(x, 1), backward(cumsum, x, 0), backward(cumsum, x, 1)]
    expected += [np.cumprod(signs, 1, dtype), cumsum(x.T), np.cumsum(x > 0, 1, np.int32)]
    assert_values(evaluate(scans, x, signs), expected)


def compose(scale, shift, next_scale, next_shift):
    """Two steps of `x * scale + shift`, which do not commute."""
    return scale * next_scale, shift * next_scale + next_shift


def composed(scales, shifts, axis):
    steps = list(zip(np.moveaxis(scales, axis, 0), np.moveaxis(shifts, axis, 0)))
    for k in range(1, len(steps)):
        steps[k] = compose(*steps[k - 1], *steps[k])
    return [np.stack(column, axis) for column in zip(*steps)]


@pytest.mark.parametrize("shape", SHAPES)
def test_functions_that_do_not_commute(shape):
    def scans(a, b):
        forward = *kt.scan((a, b), 0, compose, (1, 0)), *kt.scan((a, b), 1, compose, (1, 0))
        totals = *kt.reduce((a, b), 1, compose, (1, 0)), kt.reduce((a, b), 0, compose, (1, 0), keepdims=True)[1]
        return *forward, kt.scan((a, b), axis=1, func=compose, identity=(1, 0), reverse=True)[1], *totals

    a, b = sample(shape, "int64", 1) | 1, sample(shape, "int64", 2)
    down, along = composed(a, b, 0), composed(a, b, 1)
    reverse = composed(a[:, ::-1], b[:, ::-1], 1)[1][:, ::-1]
    assert_values(evaluate(scans, a, b), [*down, *along, reverse, along[0][:, -1], along[1][:, -1], down[1][-1:]])


def test_functions_may_branch_and_capture():
    def segmented(total, starts, value, start):
        if start:
            return value, True
        if value < 0:
            value = min(value, 0)
        return total + value, starts

    def scans(x, limit):
        t = kt.load(x, 0, 300)
        capped = kt.scan(abs(t), 0, lambda a, b: min(a + b, limit * 2), 0)
        counted = kt.reduce(kt.arange(100, dtype=kt.int32), 0, lambda a, b: a ^ b if limit > 0 else 0, 0)
        return kt.scan((t.astype(kt.float16), t == 3), 0, segmented, (0.0, False))[0], capped, counted

    x, sums = small_integers(300, "int32"), []
    for value in x:
        sums.append(value if value == 3 or not sums else sums[-1] + value)
    expected = [np.array(sums, np.float16), np.minimum(np.cumsum(abs(x), dtype=np.int32), 100), 0]
    assert_values(compiled(scans)(x, 50), expected)


def test_pythons_operators_as_functions_and_identities_of_another_dtype():
    def combined(t):
        sums = kt.scan(t.astype(kt.float16), 0, operator.add, kt.float32(0))
        return sums, kt.reduce(t > 2, 0, operator.or_, 0), operator.neg(t), operator.lt(t, 0), operator.not_(t)

    x = small_integers(12, "int32")
    assert_values(evaluate(combined, x), [x.cumsum().astype(np.float16), (x > 2).any(), -x, x < 0, x == 0])


def test_a_scan_that_outgrows_the_shared_buffer_in_a_loop():
    @kt.transpile(num_worker_warps=4)
    def kernel(x, out):
        for k in range(2):
            kt.store(out, (k, 0), kt.cumsum(kt.load(x, (k, 0), (128, 128)), 0))

    x, out = small_integers((256, 128)), poisoned((256, 128))
    kernel[1](x, out)
    assert_equal(out.reshape(2, 128, 128), x.reshape(2, 128, 128).cumsum(1))


@pytest.mark.parametrize("shape, dtype", list(zip(SHAPES, ["float32", "bfloat16", "uint8"])))
def test_arg_reductions(shape, dtype):
    def positions(t):
        skipping = kt.argmax(t), kt.argmax(t, 0), t.argmin(1), kt.argmin(t, keepdims=True), kt.argmax(t * 0, -1)
        return *skipping, kt.argmax(t, 1, propagate_nan=True), kt.argmin(t, propagate_nan=True)

    x = small_integers(shape, dtype, limit=20)
    if "float" in dtype:
        x[1, 7] = x[1, 0] = x[3, 90] = np.nan
    wide = x.astype(np.float64)
    expected = [np.nanargmax(wide), np.nanargmax(wide, 0), np.nanargmin(wide, 1), np.nanargmin(wide, keepdims=True)]
    expected += [np.nanargmax(wide * 0, -1), np.argmax(wide, 1), np.argmin(wide)]
    assert_values(evaluate(positions, x), [np.int32(each) for each in expected])


@pytest.mark.parametrize("shape, dtype", [((4, 256), "float32"), ((5, 20), "int16")])
def test_sorting(shape, dtype):
    def sorts(t):
        return kt.sort(t), t.sort(0, descending=True), kt.argsort(t), *kt.topk(t, 3), kt.topk(t, 2, 0, largest=False)[1]

    x = small_integers(shape, dtype, limit=30)
    x[1, 3], x[2, 0] = (np.nan, -np.inf) if dtype == "float32" else (32767, -32768)
    keys = np.nan_to_num(x.astype(np.float64), nan=np.inf)
    top = np.argsort(-keys, kind="stable")[:, :3].astype(np.int32)
    expected = [np.sort(x), np.sort(x, 0)[::-1], np.argsort(x, kind="stable").astype(np.int32)]
    expected += [np.take_along_axis(x, top, 1), top, np.argsort(x, 0, kind="stable")[:2].astype(np.int32)]
    assert_values(evaluate(sorts, x), expected)


def test_a_long_sort_which_runs_as_a_loop():
    x = small_integers(3000, "int32", limit=900)
    order = np.argsort(-x, kind="stable").astype(np.int32)
    assert_values(evaluate(lambda t: kt.topk(t, 3000), x), [x[order], order])
