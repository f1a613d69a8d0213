"""The work that rotation repeats is written once, as a lambda."""

import numpy as np
import pytest

import kt
from kt.transpiler.emit import repeats
from mma.operands import operands, product, tile
from support import assert_equal, poisoned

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
