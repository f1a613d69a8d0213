"""Kernels whose operands would not fit in shared memory if each had its own."""

import numpy as np
import pytest

import kt
from mma.operands import Int, operands, product, tile
from support import assert_equal, poisoned

M, N, K = 64, 64, 128  # a pair of operands takes 32 KB, so eight pairs fit on no card


def step(a, b, k, acc):
    return kt.mma(tile(a, (0, k), (M, K)), tile(b, (k, 0), (K, N)), acc)


def test_products_unrolled_inside_a_loop(launch):
    @kt.transpile
    def taps(a, b, out, iterations):
        acc = kt.zeros((M, N), kt.float32)
        for k in range(iterations):
            for tap in kt.static_iter(range(8)):
                acc = step(a, b, k * 8 + tap, acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((M, 16 * K), (16 * K, N)), poisoned((M, N))
    launch(taps, 1, a, b, out, 2)
    assert_equal(out, product(a, b))


def test_an_operand_outlives_the_loops_that_take_turns_round_it(launch):
    @kt.transpile
    def phases(a, b, out, iterations):
        kept, acc = tile(b, (0, 0), (K, N)), kt.zeros((M, N), kt.float32)
        for phase in kt.static_iter(range(8)):
            for k in range(iterations):
                acc = step(a, b, phase * 2 + k, acc)
            acc = kt.mma(tile(a, (0, phase), (M, K)), kept, acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((M, 16 * K), (16 * K, N)), poisoned((M, N))
    launch(phases, 1, a, b, out, 2)
    assert_equal(out, product(a, b) + product(a[:, : 8 * K], np.tile(b[:K], (8, 1))))


@kt.transpile
def unrolled(a, b, out, STEPS: Int):
    acc = kt.zeros((M, N), kt.float32)
    for k in kt.static_iter(range(STEPS)):
        acc = step(a, b, k, acc)
    kt.store(out, (0, 0), acc)


def test_unrolled_loads_go_through_one_pipeline_and_the_source_says_what_was_given_up():
    arrays = [kt.ArrayLike(dtype, (4096, 4096)) for dtype in (kt.float16, kt.float16, kt.float32)]
    few, many = (unrolled.emit(*arrays, steps, arch="sm_90", standalone=False) for steps in (2, 40))
    assert "To fit in shared memory" not in few
    assert "To fit in shared memory, its operands take turns in it" in many and many.count("kt::tma_pipeline(") == 1


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_operands_that_are_multiplied_in_the_reverse_of_their_loads(arch):
    @kt.transpile
    def multiply(a, b, out, iterations):
        acc = kt.zeros((128, N), kt.float32)
        for k in range(iterations):
            right = tile(b, (k, 0), (K, N))
            for left in reversed([tile(a, (m, k), (128, K)) * 2 for m in range(8)]):
                acc = kt.mma(left, right, acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((8 * 128, 2 * K), (2 * K, N)), poisoned((128, N))
    multiply[1](a, b, out, 2)  # eight tiles crowd the registers too, so only the value is checked
    assert_equal(out, 2 * product(a, b).reshape(8, 128, N).sum(0))


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize("m, n, k", [(64, 64, 512), (128, 32, 512)])
def test_a_tfloat32_operand_that_fits_only_in_registers(arch, m, n, k):
    @kt.transpile
    def multiply(a, b, out):
        left = tile(a, (0, 0), (m, k)).astype(kt.tfloat32)
        for j in range(2):
            right = tile(b, (0, j), (k, n)).astype(kt.tfloat32)
            kt.store(out, (0, j), kt.mma(left, right, kt.zeros((m, n), kt.float32)))

    (a, b), out = operands((m, k), (k, 2 * n), dtype="float32", limit=1), poisoned((m, 2 * n))
    multiply[1](a, b, out)
    assert_equal(out, product(a, b))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_verifier_keeps_up_with_many_loops_in_a_row(arch):
    """If it kept a state for each subset of them, this would never end."""

    @kt.transpile
    def taps(a, b, out, count):
        acc = kt.zeros((M, N), kt.float32)
        for tap in kt.static_iter(range(40)):
            if count > tap:
                for k in range(count):
                    left, right = (kt.load(x, (tap, k), (M, N), allow_tma=False) for x in (a, b))
                    acc = kt.mma(left, right, acc)
        kt.store(out, (0, 0), acc)

    arrays = [kt.ArrayLike(dtype, (4096, 4096)) for dtype in (kt.float16, kt.float16, kt.float32)]
    assert taps.emit(*arrays, 2, arch=arch, standalone=False).count("kt::cp_async_pipeline<") == 40
