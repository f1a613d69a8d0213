"""One of two warpgroups ends a loop of MMAs first. A mistake in that is a deadlock, which the CPU model reports."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, poisoned

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]

LENGTHS = [1, 9, 0, 2, 3, 4, 5, 1, 1, 6, -2, 7]  # shorter and longer than the pipelines, in turn


def finish(x):
    """An epilogue that is long enough to be worth hiding."""
    return abs(2 * x + 1) - 3


def is_staggered(kernel, *arguments):
    return "kt::Stagger" in kernel.emit(*arguments, arch="sm_90", standalone=False)


@kt.transpile(occupancy=1, num_worker_warps=8)
def prefixes(a: kt.In, b: kt.In, lengths: kt.In, out: kt.Out, first, STEP: kt.Constant[int] = 1):
    for n in range(lengths.shape[0]):
        acc = kt.zeros((128, 32), kt.float32)
        for k in range(first, first + lengths[n], STEP):
            acc = kt.mma(tile(a, (kt.bid(0), k - first), (128, 16)), tile(b, (k - first, 0), (16, 32)), acc)
        kt.store(out, (kt.bid(0), n), finish(acc))


def prefixes_problem(blocks, step=1):
    a, b = operands((128 * blocks, 16 * max(LENGTHS)), (16 * max(LENGTHS), 32))
    tiles = np.arange(len(b)) // 16
    expected = np.hstack([product(a * ((tiles < length) & (tiles % step == 0)), b) for length in LENGTHS])
    return (a, b, np.array(LENGTHS, np.int32), poisoned(expected.shape)), finish(expected)


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_loops_of_any_length_follow_each_other(stages):
    kernel = prefixes.replace_hints(num_stages=stages)
    for blocks, first in ((1, 0), (6, 2 - 2**31), (2, 2**31 - 10)):
        arrays, expected = prefixes_problem(blocks)
        kernel[blocks](*arrays, first)
        assert_equal(arrays[-1], expected)
    assert is_staggered(kernel, *arrays, 0) == (stages > 2)


def test_a_loop_with_a_longer_step_is_left_alone():
    arrays, expected = prefixes_problem(1, step=2)
    kernel = prefixes.replace_hints(num_stages=3)
    kernel[1](*arrays, 0, 2)
    assert_equal(arrays[-1], expected)
    assert not is_staggered(kernel, *arrays, 0, 2)


@pytest.mark.parametrize("is_computed", [False, True])
def test_warpgroups_that_meet_in_or_after_the_loop_are_left_alone(is_computed):
    @kt.transpile(occupancy=1, num_worker_warps=8, num_stages=3)
    def column_sums(a: kt.In, b: kt.In, out: kt.Out):
        acc = kt.zeros((128, 32), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            right = tile(b, (k, 0), (16, 32))
            acc = kt.mma(tile(a, (kt.bid(0), k), (128, 16)), -right if is_computed else right, acc)
        kt.store(out, (kt.bid(0), 0), finish(acc).sum(axis=0, keepdims=True))

    (a, b), out = operands((768, 112), (112, 32)), poisoned((6, 32))
    column_sums[6](a, b, out)
    assert_equal(out, finish(product(a, -b if is_computed else b)).reshape(6, 128, 32).sum(axis=1))
    assert not is_staggered(column_sums, a, b, out)
