"""A variable that a counted loop moves by bounded steps gets plain C++ operators, but only if it cannot overflow."""

import numpy as np
import pytest

import kt
from support import both_models, poisoned

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)


def matches(n):
    found = 0
    for j in range(n):
        if j % 3 == 0:
            found += 1
    return found


def sum_of_truths(n):
    found = 0
    for j in range(n):
        found += j % 3 == 0
    return found


def nested(n):
    found = 0
    for i in range(4):
        for j in range(8, 0, -2):
            found = found - 2 if i + j > n else found + 5
    return found


def up_to_the_greatest(n):
    found = INT_MAX - 4
    for j in range(4):
        if j > n:
            break
        found += 1
    return found


def one_past_the_greatest(n):
    found = INT_MAX - 4
    for _ in range(5):
        found += 1
    return found


def one_past_the_least(n):
    found = INT_MIN + 11
    for _ in range(3):
        for _ in range(4):
            found -= 1
    return found


def past_the_greatest_afterwards(n):
    found = INT_MAX - 4
    for _ in range(4):
        found += 1
    return found + 1


def past_the_greatest_on_leaving(n):
    found = INT_MAX - 4
    for j in range(4):
        if j == 3:
            found += 2
            break
        found += 1
    return found


def steps_of_two(n):
    found = 0
    for _ in range(n):
        found += 2
    return found


def from_any_start(n):
    found = 0
    for _ in range(n, 9):
        found += 1
    return found


def restarted(n):
    found = 0
    for j in range(4):
        found = (INT_MAX if j == 2 else found) + 1
    return found


def exchanged(n):
    found, other = 0, INT_MAX
    for _ in range(2):
        found, other = other, found + 1
    return other


BOUNDED = [matches, sum_of_truths, nested, up_to_the_greatest]
UNBOUNDED = [
    *(one_past_the_greatest, one_past_the_least, past_the_greatest_afterwards, past_the_greatest_on_leaving),
    *(steps_of_two, from_any_start, restarted, exchanged),
]


@both_models
@pytest.mark.parametrize("count", BOUNDED + UNBOUNDED)
def test_only_a_counter_that_may_overflow_is_marked(count, block):
    @kt.transpile(block=block)
    def kernel(out, n: int):
        out[0] = count(n)

    source = kernel.emit(poisoned((1,), "int32"), 7, standalone=False)
    assert ("kt::wrapping(" in source) == (count in UNBOUNDED), source
    assert count is not matches or "++found;" in source


@both_models
def test_counters_have_pythons_values_modulo_32_bits(block):
    counts = (*BOUNDED, *UNBOUNDED)

    @kt.transpile(block=block)
    def kernel(out, n: int):
        for k, count in enumerate(counts):
            out[k] = count(n)

    out = poisoned((len(counts),), "int32")
    kernel[1](out, 7)
    assert list(out) == list(np.array([count(7) for count in counts]).astype("int32"))
