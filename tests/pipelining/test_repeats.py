"""The work that rotation repeats is written once, as a lambda."""

import re

import numpy as np
import pytest

import kt
from kt.transpiler.emit import repeats
from mma.operands import operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned

STEPS = 4


@kt.transpile
def swapping(q, k, v, out, steps, BY_COUNTER: kt.Constant[bool]):
    """`low` and `high` start as one value and change places, and the copies differ in where they keep them."""
    queries = tile(q, (0, 0), (64, 32))
    acc = kt.ones((64, 32), kt.float32)
    low = high = kt.zeros((64, 1), kt.float32)
    shift = 0
    for j in range(steps):
        scores = kt.mma(queries, kt.transpose(tile(k, (j, 0), (64, 32))), kt.zeros((64, 64), kt.float32))
        if BY_COUNTER:  # the first iteration knows the sign of this, and so divides in another way
            scores = scores + (5 - j * 7) // 3 % 2
        sign = kt.where(kt.max(scores, 1, keepdims=True) > 50, 1.0, -1.0)
        next_shift = shift + steps % 3
        low, high = high * sign + kt.min(scores, 1, keepdims=True), low + kt.sum(scores, 1, keepdims=True) + next_shift
        acc = kt.mma(scores.astype(kt.float16), tile(v, (j, 0), (64, 32)), acc * sign)
        shift = next_shift
    kt.store(out, (0, 0), acc + low - 2 * high + shift)


@pytest.mark.parametrize("by_counter", [False, True])
def test_both_callers_get_their_own_values(launch, by_counter, monkeypatch):
    monkeypatch.setattr(repeats, "_FEWEST_LINES", 1)  # every piece that the two copies have in common
    q, k, v = operands((64, 32), (64 * STEPS, 32), (64 * STEPS, 32))
    source = swapping.emit(q, k, v, poisoned((64, 32)), STEPS, by_counter, arch="sm_90").partition("\nswapping(")[2]
    assert "is rotated" in source and source.count("kt::Max{}") == 1 and source.count("kt::Sum{}") == 1
    for steps in range(STEPS + 1):
        acc, low, high, shift = np.ones((64, 32)), 0, 0, 0
        for j, (keys, values) in enumerate(zip(np.split(k, STEPS)[:steps], np.split(v, STEPS))):
            scores = product(q, keys.T) + by_counter * ((5 - j * 7) // 3 % 2)
            sign, shift = np.where(scores.max(1, keepdims=True) > 50, 1, -1), shift + steps % 3
            low, high = high * sign + scores.min(1, keepdims=True), low + scores.sum(1, keepdims=True) + shift
            acc = acc * sign + product(scores, values)
        out = poisoned((64, 32))
        launch(swapping, 1, q, k, v, out, steps, by_counter)
        assert_equal(out, acc + low - 2 * high + shift, f"{steps} steps")


def parameter_called_weight(weight):
    return weight * 2 + 1


def variable_called_weight(n):
    weight = n * 0.5
    return weight * weight


@pytest.mark.parametrize("helper", [parameter_called_weight, variable_called_weight], ids=lambda f: f.__name__)
def test_a_helpers_names_are_not_the_kernels(launch, helper, monkeypatch):
    @kt.transpile
    def weighted(q, k, v, out, steps):
        queries, acc = tile(q, (0, 0), (64, 32)), kt.zeros((64, 32), kt.float32)
        for j in range(steps):
            weight = j - 1.5
            scores = kt.mma(queries, tile(k, (j, 0), (64, 32)).T, kt.zeros((64, 64), kt.float32))
            if steps > 2:
                scores = scores * weight
                scores = scores - kt.max(scores, 1, keepdims=True) + helper(steps)
            acc = kt.mma(scores.astype(kt.float16), tile(v, (j, 0), (64, 32)), acc)
        kt.store(out, (0, 0), acc)

    monkeypatch.setattr(repeats, "_FEWEST_LINES", 1)
    q, k, v = operands((64, 32), (64 * STEPS, 32), (64 * STEPS, 32))
    weights, out = np.arange(STEPS) - 1.5, poisoned((64, 32))
    assert "[&](float weight, " in weighted.emit(q, k, v, out, STEPS, arch="sm_90")
    launch(weighted, 1, q, k, v, out, STEPS)
    scores = product(q, k.T).reshape(64, STEPS, 64) * weights[:, None]
    assert_equal(out, product((scores - scores.max(2, keepdims=True) + helper(STEPS)).reshape(64, -1), v))


def test_a_loop_between_the_two_mmas(launch):
    @kt.transpile
    def shifted(q, k, v, out, steps):
        queries, acc = tile(q, (0, 0), (64, 32)), kt.zeros((64, 32), kt.float32)
        for j in range(steps):
            scores = kt.mma(queries, tile(k, (j, 0), (64, 32)).T, kt.zeros((64, 64), kt.float32))
            for shift in range(steps):
                scores += shift
            acc = kt.mma(scores.astype(kt.float16), tile(v, (j, 0), (64, 32)), acc)
        kt.store(out, (0, 0), acc)

    q, k, v = operands((64, 32), (64 * STEPS, 32), (64 * STEPS, 32))
    out = poisoned((64, 32))
    assert "is rotated" in shifted.emit(q, k, v, out, STEPS, arch="sm_90")
    launch(shifted, 1, q, k, v, out, STEPS)
    assert_equal(out, product(product(q, k.T) + sum(range(STEPS)), v))


@needs_nvrtc
def test_a_formula_is_no_parameter(monkeypatch):
    """It would make the lambda generic, which older NVRTCs refuse."""

    @kt.transpile
    def masked(q, k, v, out, steps):
        queries, acc = tile(q, (0, 0), (64, 32)), kt.zeros((64, 32), kt.float32)
        for j in range(steps):
            scores = kt.mma(queries, tile(k, (j, 0), (64, 32)).T, kt.zeros((64, 64), kt.float32))
            if steps > 2:
                columns = j * 64 + kt.arange(64, dtype=kt.int32)[None, :] + (5 - j * 7) // 3
                scores = kt.where(columns < steps, scores, 0.0)
                scores = scores - kt.max(scores, 1, keepdims=True)
            acc = kt.mma(scores.astype(kt.float16), tile(v, (j, 0), (64, 32)), acc)
        kt.store(out, (0, 0), acc)

    monkeypatch.setattr(repeats, "_FEWEST_LINES", 1)
    arguments = *operands((64, 32), (64 * STEPS, 32), (64 * STEPS, 32)), poisoned((64, 32)), STEPS
    parameters = re.findall(r"compute\w* = \[&\]\((.*?)\) KT_INLINED", masked.emit(*arguments, arch="sm_90"), re.DOTALL)
    assert not any("auto" in each for each in parameters)
    assert masked.compile(*arguments, arch="sm_90").cubin
