"""Operators and builtins whose meaning in Python differs from C++'s or cuTile's. CPython runs each function too."""

import math

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, both_models, launched, refused


def check(function, dtype, size, *arguments, block):
    expected = np.zeros(size, dtype)
    function(expected, *(each.copy() if isinstance(each, np.ndarray) else each for each in arguments))
    assert_equal(launched(function, np.zeros(size, dtype), *arguments, block=block), expected)


@both_models
@pytest.mark.parametrize("n", [0, 5])
def test_and_and_or_give_an_operand(block, n):
    def operands(out, x, n, given):
        out[0], out[1], out[2], out[3] = x[0] / (n or 1), n and x[0], n > 2 and x[1], x[2] or n or -1
        out[4], out[5], out[6] = given or 3, 0 and n, (n > 2 or n) * 2
        out[7] = 1 if n and (1, 2) else 2

    check(operands, np.float32, 8, np.float32([10, 7, 0]), n, None, block=block)


@both_models
@pytest.mark.parametrize("n", [0, 6])
def test_and_and_or_give_their_truth_where_a_bool_is_wanted(block, n):
    def truths(out, x, y, n):
        every = True
        for i in range(2):
            every = every and x[i]
        out[0], out[1], out[2], out[3], out[4] = n and x[0], n or 0.0, 3 and 4, every, n and y[0]
        either = (x[0] and y[0]) if n else (n and x[1])
        every |= n and x[0]
        out[5], out[6] = True if either else False, every

    check(truths, bool, 7, np.int32([2, 4]), np.uint32([8]), n, block=block)


def test_the_truth_of_and_serves_as_a_mask():
    def masked(out, n: int, m: int):
        at = kt.arange(2, dtype=kt.int32)
        kt.scatter(out, at, 1, mask=n and m)
        kt.scatter(out, at + 2, 1, mask=(n and m) & (at > 0))

    assert launched(masked, np.zeros(4, np.int32), 2, 4).tolist() == [1, 1, 0, 1]


def test_operands_with_no_common_dtype_give_no_number():
    def mixed(out, x, y):
        out[0] = x[0] or y[0]  # <-

    with refused(match="no common dtype"):
        launched(mixed, np.zeros(1), np.int32([2]), np.uint32([3]))


@both_models
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_of_floats(block, dtype):
    def divide(out, x):
        for i in range(len(x)):
            for j in range(len(x)):
                out[2 * (i * len(x) + j)], out[2 * (i * len(x) + j) + 1] = divmod(x[i], x[j])

    x = np.array([1, 0.1, -0.1, 0.3, -7.5, 6, 0.01, -3], dtype)
    check(divide, dtype, 2 * len(x) ** 2, x, block=block)


@both_models
@pytest.mark.parametrize("n", [5, -3])
def test_a_negative_power_is_a_float_where_one_is_wanted(block, n):
    def powers(out, x, n):
        slope = 2**-n
        out[0], out[1], out[2], out[3], out[4] = slope, x[0] * slope, 1 + 3 * slope, slope > 0, 10**-n
        total = 0
        for k in range(3):
            total += 2**-k
        out[5], out[6] = total, n**-2

    check(powers, np.float64, 7, np.float64([3]), n, block=block)


@both_models
@pytest.mark.parametrize("n", [3, -2])
def test_a_negative_power_is_truncated_only_at_the_end_of_its_expression(block, n):
    def powers(out, x, n):
        out[0], out[1], out[2], out[3] = 2**-n, 100 * 2**-n, x[0] * 2**-n, int(100 * 2**-n) * 2
        out[4], out[5], out[6] = math.floor(x[0] * 2**-n), round(100 * 2**-n + 1), math.ceil(2**-n)

    for dtype in (np.int32, np.float32):
        check(powers, dtype, 7, np.int32([-21]), n, block=block)


@both_models
def test_a_power_whose_exponent_turns_out_negative(block):
    def powers(out, x, e):
        out[0], out[1], out[2], out[3], out[4] = 2**e, int(2**e), int(100 * 2**e), 2**e > 0, 2 ** -x[0] > 0
        out[5] = 2 ** -(e + 8) % 3

    expected = [1 / 8, 0, 12, 1, 1, 1 / 32]
    assert_equal(launched(powers, np.zeros(6, np.float32), np.int64([2]), -3, block=block), expected)


@both_models
def test_a_power_that_a_loop_carries_only_to_its_own_test(block):
    def powers(out, a, k):
        left = a
        for j in range(3):
            left -= 3**k
            if left:
                continue
            out[0] = j

    check(powers, np.float64, 1, 18, 2, block=block)


def test_a_tile_of_powers_needs_no_float64():
    @kt.transpile
    def scale(x, exponents):
        kt.store(x, 0, kt.load(x, 0, 4) * 2 ** kt.load(exponents, 0, 4))

    x, exponents = np.ones(4, np.float32), np.int32([-130, -1, 0, 40])
    scale[1](x, exponents)
    assert_equal(x, 2.0**exponents)
    assert "double" not in scale.emit(x, exponents, standalone=False)


@both_models
@pytest.mark.parametrize("n", [2**25 + 1, -(2**25) - 1, 2**25 + 129])
def test_a_quotient_of_integers_is_rounded_exactly(block, n):
    def ratio(a, b):
        return a / b

    def blocks(out, n, size):
        out[0], out[1], out[2], out[3] = (
            math.ceil(n / 256),
            math.floor((n - 2) / size),
            int((n - 2) / 256),
            round(n / size),
        )
        out[4], out[5], out[6] = math.ceil(n / 256.0), math.ceil(float(n) / size), math.ceil(ratio(n, size))

    check(blocks, np.int32, 7, n, 256, block=block)


@both_models
def test_min_and_max_keep_the_first_unless_another_beats_it(block):
    def extremes(out, x):
        out[0], out[1], out[2], out[3] = max(x[0], x[1]), max(x[1], x[0]), min(x[0], 1.0, x[1]), min(x[1], x[0], 0)
        out[4] = max(math.nan, 1.0)

    check(extremes, np.float32, 5, np.float32([math.nan, 2]), block=block)


@both_models
def test_isinstance_of_run_time_scalars(block):
    def classes(out, x, wide, n, dt, flag):
        for row, item in enumerate((n, dt, flag, n > 2, n / 2, n + 1, x[0], wide[0], int(x[0]))):
            out[3 * row], out[3 * row + 1] = isinstance(item, int), isinstance(item, float)
            out[3 * row + 2] = isinstance(item, bool)

    check(classes, bool, 27, np.int32([1]), np.float64([1]), 3, 0.5, True, block=block)


def test_a_dtype_equals_numpys_at_compile_time_too():
    def dtypes(out, x):
        out[0], out[1] = kt.static_eval(x.dtype == np.float32), kt.static_eval(x.dtype != np.dtype("float32"))
        out[2], out[3] = x.dtype == float, kt.static_eval(x.dtype in (np.float16, np.float32))

    assert launched(dtypes, np.zeros(4, bool), np.float32([1])).tolist() == [True, False, False, True]


def first_two(items):
    total = 0
    for place, item in enumerate(items):
        total += item
        if place == 1:
            break
    return total


def test_a_generator_stops_where_pythons_would():
    def count(hits, place):
        hits[place] += 1
        return hits[place]

    def searches(hits):
        hits[4] = 2 in (count(hits, 0) for _ in range(5))
        hits[5] = first_two(count(hits, 1) for _ in range(5))
        hits[6] = sum(a * b for a, b in zip((1, 2), (count(hits, 2) for _ in range(5))))
        hits[7] = any(count(hits, 3) > 2 for _ in range(5))

    check(searches, np.int32, 8, block=1)


@both_models
def test_a_generator_reads_when_pythons_would(block):
    def chain(out):
        step = 1
        for i, before in enumerate(out[k] + step for k in range(3)):
            out[i + 1] = before
            step += 1

    check(chain, np.int32, 4, block=block)


def test_an_iterator_serves_one_pass_on_each_path():
    def once(out, n: int):
        pairs = zip((0, 1), (5, 6))
        if n > 0:
            for i, value in pairs:
                out[i] = value
        else:
            out[0] = sum(value for _, value in pairs)

    def twice(out, n: int):
        pairs = enumerate((5, 6))
        out[0] = sum(value for _, value in pairs)
        out[1] = sum(value for _, value in pairs)  # <-

    def in_a_loop(out, n: int):
        backward = reversed((5, 6))
        for i in range(n):
            out[i] = max(backward)  # <-

    for n in (0, 1):
        check(once, np.int32, 2, n, block=None)
    for function in (twice, in_a_loop):
        with refused(match="second time"):
            launched(function, np.zeros(2, np.int32), 2)


def test_a_list_or_a_tuple_cannot_be_told_apart():
    def pick(out, n: int, ASKS: kt.Constant[bool]):
        items = [1, n] if n > 0 else (2, n)
        out[0] = sum(items) + isinstance(items, (list, tuple))
        if ASKS:
            out[0] = items == (1, n)  # <-

    assert launched(pick, np.zeros(1, np.int32), 3, False)[0] == 5
    with refused(match="list on one path"):
        launched(pick, np.zeros(1, np.int32), 3, True)


def test_an_annotated_thread_index_still_owns_its_element():
    def fill(out: kt.Disjoint):
        i: kt.int32 = simt.index()
        out[i] = i

    assert_equal(launched(fill, np.zeros(32, np.int32), block=32), np.arange(32))
