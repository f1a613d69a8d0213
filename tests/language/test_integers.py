"""Integer and bool arithmetic: Python's rounding, in NumPy's widths."""

import itertools

import numpy as np
import pytest

import kt
from support import INTEGERS, sample

from .evaluation import assert_values, compiled, evaluate, every_kind_of_operand, tabulate, typed_operands

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)


def operand_pairs(dtype):
    """Return every pair of edge values, then random ones."""
    info = np.iinfo(dtype)
    edges = [v for v in (info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.max - 1, info.max) if v >= info.min]
    pairs = np.stack([sample(256, dtype, seed) for seed in (1, 2)])
    pairs[:, : len(edges) ** 2] = np.array(list(itertools.product(edges, edges)), dtype).T
    return pairs


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_operators(dtype):
    def common(x, y, count):
        arithmetic = x + y, x - y, x * y, -x, abs(x), x * x + y
        bits = x & y, x | y, x ^ y, ~x, x << count, x >> count
        return arithmetic + bits + (x < y, x <= y, x > y, x >= y, x == y, x != y, x + 1 > x, (x + y) >> 1)

    def operators(x, y, count):
        return common(x, y, count) + (min(x, y), max(x, y), x // y, x % y, kt.cdiv(x, y))

    x, y = operand_pairs(dtype)
    count = (np.arange(256) % (8 * x.itemsize)).astype(dtype)
    pairs = list(zip(x.tolist(), y.tolist()))
    division = [
        wrapped([a // b if b else 0 for a, b in pairs], dtype),
        wrapped([a % b if b else 0 for a, b in pairs], dtype),
        wrapped([-(-a // b) if b else 0 for a, b in pairs], dtype),
    ]
    expected = [*common(x, y, count), np.minimum(x, y), np.maximum(x, y), *division]
    assert_values(evaluate(operators, x, y, count), expected)


def test_functions_are_the_operators():
    def functions(x, y, count):
        return (
            *(kt.add(x, y), kt.sub(x, y), kt.mul(x, y), kt.negative(x), kt.abs(x), kt.floordiv(x, y), kt.mod(x, y)),
            *(kt.bitwise_and(x, y), kt.bitwise_or(x, y), kt.bitwise_xor(x, y), kt.bitwise_not(x)),
            *(kt.bitwise_lshift(x, count), kt.bitwise_rshift(x, count), kt.minimum(x, y), kt.maximum(x, y)),
            *(kt.less(x, y), kt.less_equal(x, y), kt.greater(x, y), kt.greater_equal(x, y)),
            *(kt.equal(x, y), kt.not_equal(x, y)),
        )

    x, y = operand_pairs("int32")
    count = np.arange(256, dtype=np.int32) % 32
    with np.errstate(all="ignore"):
        expected = [x + y, x - y, x * y, -x, abs(x), x // y, x % y, x & y, x | y, x ^ y, ~x, x << count, x >> count]
    expected += [np.minimum(x, y), np.maximum(x, y), x < y, x <= y, x > y, x >= y, x == y, x != y]
    assert_values(evaluate(functions, x, y, count), expected)


@every_kind_of_operand
def test_division_rounds_as_in_python(operands):
    def divide(x, y):
        return (x // y, x % y, kt.cdiv(x, y), x / y) + divmod(x, y)

    cases = [(-7, 2), (7, -2), (-7, -2), (7, 2), (-8, 2), (0, -4), (INT_MIN, 4), (INT_MAX, 2)]
    for (x, y), row in zip(cases, tabulate(divide, cases, "int32", operands)):
        integers = np.int32([x // y, x % y, -(-x // y)])
        assert_values(row, [*integers, np.float32(x / y), *integers[:2]])


def test_cdiv_on_the_host():
    assert [kt.cdiv(-7, 2), kt.cdiv(7, 2), kt.cdiv(7, -2), kt.cdiv(8, 2), kt.cdiv(0, 5)] == [-3, 4, -3, 4, 0]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_division_by_constants(dtype):
    def divide(x):
        return x // 4, x % 4, x // -4, x % -4, x // 3, x % 3, x // -3, x % -3, x // 1, x % 1, x // -1, x % -1

    x, _ = operand_pairs(dtype)
    with np.errstate(over="ignore"):
        assert_values(evaluate(divide, x), divide(x))


def test_division_by_zero_gives_zero_whatever_is_near():
    def divide(x, zero):
        quotient = x // zero
        return quotient, x % zero, quotient * zero + x % zero, zero // zero, 1 if zero == 0 else 2

    assert_values(compiled(divide)(7, 0), [0, 0, 0, 0, 1])


def test_indices_that_turn_negative_or_overflow():
    """What is known about `bid`, `arange` and extents must not outlive an operation that breaks it."""

    def formulas(i, block, extent):
        return (
            *((i - 5) // 4, (i - 5) % 4, (block - 1) // 2, (block - 1) % 3, -i // 3, (i - extent) % extent),
            *((i * 2**28) // 3, i * 2**28 < 0, (i + INT_MAX) // 2, (extent * 2**29) // 7, (extent + INT_MAX) % 5),
            *((i << 28) >> 28, ~i // 2, (i ^ -1) % 4, (i % -4) // 2, (i | INT_MIN) // 16),
        )

    def in_kernel(x):
        return formulas(kt.arange(16, dtype=kt.int32), kt.bid(0), x.shape[0])

    with np.errstate(over="ignore"):
        # Arrays of one element, since NumPy 1 widens a scalar that meets a Python int.
        expected = [np.squeeze(each) for each in formulas(np.arange(16, dtype=np.int32), np.int32([0]), np.int32([7]))]
    assert_values(compiled(in_kernel)(np.zeros(7)), expected)


@typed_operands
def test_signed_overflow_wraps(operands):
    def overflow(x):
        return x + 1 > x, x - 1 < x, x * 2 // 2 == x, -x < 0, abs(x) >= 0

    rows = tabulate(overflow, [(INT_MAX,), (INT_MIN,)], "int32", operands)
    assert_values(rows[0], [False, True, False, True, True])
    assert_values(rows[1], [True, False, False, True, False])


@every_kind_of_operand
def test_precedence_survives_translation(operands):
    def formulas(a, b, c):
        return (
            *(a - (b - c), a - b - c, a * (b + c), -(-a), a - -b, -(a + b), a // (b * c), a * (b // c), a * (b % c)),
            *(a & b == c, a | b ^ c & a, (a | b) & c, a << c + 1, (a << c) + 1, ~a + 1, (a < b) == (b < c)),
        )

    [row] = tabulate(formulas, [(29, 7, 3)], "int32", operands)
    assert_values(row, formulas(29, 7, 3))


@typed_operands
def test_narrow_and_unsigned_values_wrap_between_operations(operands):
    def formulas(x, y):
        return (x + y) // 2, (x - y) > x, (x * y) >> 4, ~x >> 1, (x << 1) >> 1, kt.astype(x, kt.int32)

    [row] = tabulate(formulas, [(250, 251)], "uint8", operands)
    assert_values(row, [np.uint8(122), np.True_, np.uint8(1), np.uint8(2), np.uint8(122), np.int32(250)])


def test_bool_tiles():
    def logic(p, q, x):
        return p & q, p | q, p ^ q, ~p, not p, p == q, p != q, -p, p + 1, p * x, kt.where(p, q, True)

    p, q, x = sample(64, "bool", 1), sample(64, "bool", 2), sample(64, "int8")
    as_int = p.astype(np.int32)
    expected = [p & q, p | q, p ^ q, ~p, ~p, p == q, p != q, -as_int, as_int + 1, p * x, np.where(p, q, True)]
    assert_values(evaluate(logic, p, q, x), expected)
