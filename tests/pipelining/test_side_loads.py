"""Small loads beside a loop's operands: those that arrive in a stage, and those that are read an iteration ahead."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, poisoned

STEPS = 8
pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]


def parts(a, b):
    return [product(a[:, 32 * k : 32 * k + 32], b[32 * k : 32 * k + 32]) for k in range(STEPS)]


def part(a, b, k):
    return kt.mma(tile(a, (0, k), (64, 32)), tile(b, (k, 0), (32, 64)), kt.zeros((64, 64), kt.float32))


@pytest.mark.parametrize("is_contiguous", [True, False])
def test_scales_of_a_result(is_contiguous):
    @kt.transpile
    def scaled(a, b, of_rows, of_columns, of_steps, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            acc += part(a, b, k) * tile(of_rows, (0, k), (64, 1)) * of_steps[k] - tile(of_columns, (k - 1,), (64,))
        kt.store(out, (0, 0), acc)

    a, b = operands((64, 32 * STEPS), (32 * STEPS, 64))
    of_rows, of_columns, of_steps = operands((64, STEPS), (64 * STEPS,), (STEPS,), dtype="float32")
    of_rows = (np.asfortranarray(of_rows) if is_contiguous else of_rows)[:61]
    of_steps = of_steps if is_contiguous else of_steps.repeat(2)[::2]
    out = poisoned((64, 64))
    arguments = a, b, of_rows, of_columns[:-70], of_steps, out
    scaled[1](*arguments)
    rows, columns = np.pad(of_rows, ((0, 3), (0, 0))), np.pad(of_columns[:-70], (64, 6)).reshape(STEPS, 64)
    assert_equal(out, sum(each * rows[:, k, None] * of_steps[k] - columns[k] for k, each in enumerate(parts(a, b))))
    source = scaled.emit(*arguments, arch="sm_90", standalone=False)
    assert source.count("kt::SideTile<") == 1 + 2 * is_contiguous
    assert ("next_of_rows_tile = kt::load" in source) == ("next_of_steps_item" in source) == (not is_contiguous)


def test_one_vector_in_two_layouts_needs_no_barrier():
    @kt.transpile
    def scaled(a, b, scales, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            s = tile(scales, (k, 0), (1, 64))
            acc += part(a, b, k) * s * s.T
        kt.store(out, (0, 0), acc)

    a, b = operands((64, 32 * STEPS), (32 * STEPS, 64))
    (scales,), out = operands((STEPS, 64), dtype="float32"), poisoned((64, 64))
    scaled[1](a, b, scales, out)
    assert_equal(out, sum(each * np.outer(s, s) for s, each in zip(scales, parts(a, b))))
    source = scaled.emit(a, b, scales, out, arch="sm_90", standalone=False)
    assert source.count("kt::load_from_smem") == 2 and ".sync()" not in source


def test_scales_that_the_loop_writes_are_read_in_order():
    @kt.transpile
    def scaled(a, b, scales, factors, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            s, factor = tile(scales, (k, 0), (1, 64)), factors[k]
            acc += part(a, b, k) * s * factor
            kt.store(scales, (k + 1, 0), s + 1)
            factors[k + 1] = -factor
        kt.store(out, (0, 0), acc)

    a, b = operands((64, 32 * STEPS), (32 * STEPS, 64))
    out = poisoned((64, 64))
    scaled[1](a, b, np.zeros((STEPS, 64), np.float32), np.ones(STEPS + 1, np.float32), out)
    assert_equal(out, sum(each * k * (-1) ** k for k, each in enumerate(parts(a, b))))


def test_a_load_that_cannot_run_ahead_starts_before_its_mma_is_waited_for():
    @kt.transpile
    def scaled(a, b, scales, out, stop):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            acc += part(a, b, k) * 2 * tile(scales, (k, 0), (1, 64))
            if k == stop:
                break
        kt.store(out, (0, 0), acc)

    a, b = operands((64, 32 * STEPS), (32 * STEPS, 64))
    scales, out = operands((STEPS, 65), dtype="float32")[0][:, 1:], poisoned((64, 64))
    scaled[1](a, b, scales, out, 4)
    assert_equal(out, sum(each * 2 * s for s, each in zip(scales[:5], parts(a, b))))
    source = scaled.emit(a, b, scales, out, 4, arch="sm_90", standalone=False)
    assert source.index("kt::load<") < source.index("kt::wgmma_wait<")


def test_another_stage_is_released_between_a_read_and_its_fence():
    @kt.transpile(num_stages=1)
    def chained(a, b, c, scales, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            left = tile(a, (0, k), (64, 32))
            first = kt.mma(left, tile(b, (k, 0), (32, 64)), kt.zeros((64, 64), kt.float32))
            scaled = first * tile(scales, (k, 0), (1, 64))
            acc = kt.mma(scaled.astype(kt.float16), tile(c, (0, k), (64, 64)), acc)
            acc = kt.mma(left, tile(b, (k, 0), (32, 64)), acc + 1)
        kt.store(out, (0, 0), acc)

    a, b, c = operands((64, 32 * STEPS), (32 * STEPS, 64), (64, 64 * STEPS))
    (scales,), out = operands((STEPS, 64), dtype="float32"), poisoned((64, 64))
    chained[1](a, b, c, scales, out)
    steps = zip(parts(a, b), scales, np.split(c, STEPS, axis=1))
    assert_equal(out, sum(product(each * s, right) + each + 1 for each, s, right in steps))


def test_a_scale_is_read_alone_where_other_blocks_write_its_neighbours(monkeypatch):
    @kt.transpile(num_ctas=1)
    def scaled(a, b, scales, out):
        block, acc = kt.bid(0), kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            acc += part(a, b, k) * scales[k, block]
        scales[0, block] = 0
        kt.store(out, (block, 0), acc)

    monkeypatch.setenv("KT_CHECK", "1")
    (a, b), out = operands((64, 32 * STEPS), (32 * STEPS, 64)), poisoned((128, 64))
    scaled[2](a, b, np.ones((STEPS, 4), np.float32), out)
    assert_equal(out, np.tile(product(a, b), (2, 1)))


def test_a_bias_is_loaded_before_the_loop_that_it_follows():
    @kt.transpile
    def linear(a, b, bias, out):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(STEPS):
            acc += part(a, b, k)
        kt.store(out, (0, 0), acc + tile(bias, (0,), (64,)))

    (a, b, bias), out = operands((64, 32 * STEPS), (32 * STEPS, 64), (64,)), poisoned((64, 64))
    linear[1](a, b, bias, out)
    assert_equal(out, sum(parts(a, b)) + bias)
    source = linear.emit(a, b, bias, out, arch="sm_90", standalone=False)
    assert source.index("kt::load<") < source.index("kt::wgmma_async<")
