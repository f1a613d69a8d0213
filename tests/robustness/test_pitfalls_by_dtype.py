"""The pitfalls whose answer could depend on the dtype, for every dtype. One kernel serves them all."""

import math

import numpy as np
import pytest

import kt
from support import FLOATS, INTEGERS, SIGNED, UNSIGNED, assert_equal

NAN, INF = math.nan, math.inf
MAX_RESULTS = 16


def signed(a, b, zero, most):
    least = ~most
    divided = a // b, a % b, -a % -b, kt.cdiv(a, b), a / b, a // zero, a % zero
    return *divided, most + 1 > most, least // -1 == least, least % -1, kt.int64(a)


def unsigned(a, b, zero, most):
    divided = a // b, a % b, a / b, a // zero, a % zero, kt.cdiv(most, b) - most // b
    return *divided, most + 1 > most, kt.int32(a), a - kt.uint64(251) == 2**64 - 1


def floating(a, b, zero, nan):
    extremes = max(b, nan), min(b, nan), kt.maximum(nan, b, propagate_nan=True)
    rounded = round(b / 4), round(b * 0.75), round(a / 3)
    return a % b, a // b, 1.0 / zero, nan != nan, (a * 0.1).dtype == a.dtype, *extremes, *rounded


def counted(a, b, zero, most):
    digits, trips = zero, 0
    for i in range(b + 3, zero, -b):
        digits, b = digits * 4 + digits.dtype(i), b + 1
    for _ in range(most - 2, most, 4):
        trips += 1
    for _ in range(b, a):
        trips += 10
    a, b = b, a + b
    return digits, trips, a, b, zero < a < 5


def summed(a, b, zero, nan):
    total = 0
    for _ in range(kt.int32(b) + 1):
        total += a
    return total, total.dtype == a.dtype


def _most(name):
    return int(np.iinfo(name).max)


# A function, a dtype, the operands, and the results.
ARITHMETIC = [
    *((signed, name, (-7, 2, 0, _most(name)), (-4, 1, -1, -3, -3.5, 0, 0, 0, 1, 0, -7)) for name in SIGNED),
    *((unsigned, name, (250, 4, 0, _most(name)), (62, 2, 62.5, 0, 0, 1, 0, 250, 1)) for name in UNSIGNED),
    *((floating, name, (-7.5, 2.0, -0.0, NAN), (0.5, -4, -INF, 1, 1, 2, 2, NAN, 0, 2, -2)) for name in FLOATS),
]
LOOPS = [
    *((counted, name, (-7, 2, 0, _most(name)), (93, 1, 5, -2, 0)) for name in SIGNED),
    *((summed, name, (-7.5, 2.0, -0.0, NAN), (-22.5, 1)) for name in FLOATS),
]


def constants(table, row, numbers):
    return numbers


def scalars(table, row, numbers):
    return tuple(kt.load(table, (row, k), ()) for k in kt.static_iter(range(4)))


def subscripts(table, row, numbers):
    return tuple(table[row, k] for k in kt.static_iter(range(4)))


def tiles(table, row, numbers):
    return tuple(kt.gather(table, (row, kt.full(64, k, kt.int32))) for k in kt.static_iter(range(4)))


@pytest.mark.parametrize(
    "block, operands, rows",
    [
        pytest.param(None, tiles, ARITHMETIC, id="tile-tiles"),
        pytest.param(None, scalars, LOOPS, id="tile-scalars"),
        pytest.param(None, constants, ARITHMETIC + LOOPS, id="tile-constants"),
        pytest.param(1, subscripts, ARITHMETIC + LOOPS, id="thread-scalars"),
        pytest.param(1, constants, ARITHMETIC + LOOPS, id="thread-constants"),
    ],
)
def test_arithmetic_and_loops(block, operands, rows):
    cases = tuple((function, getattr(kt, name), numbers) for function, name, numbers, _ in rows)

    def kernel(out, integers, floats):
        for row, (function, dtype, numbers) in enumerate(cases):
            given = operands(floats if isinstance(numbers[0], float) else integers, row, numbers)
            results = function(*(dtype(each) for each in given))
            for k, result in enumerate(results):
                if block:
                    out[row, k, 0] = result
                else:
                    kt.store(out, (row, k, 0), kt.float64(result).reshape((1, 1, -1)))

    integers = np.array([[n % 2**64 if isinstance(n, int) else 0 for n in row[2]] for row in rows], np.uint64)
    out = np.full((len(rows), MAX_RESULTS, 64), 99.0)
    kt.transpile(block=block)(kernel)[1](out, integers, np.array([row[2] for row in rows], np.float64))
    for found, (function, name, _, results) in zip(out[..., 0], rows):
        assert_equal(found, [*results, *[99] * (MAX_RESULTS - len(results))], f"{function.__name__} of {name}")


def with_tiles(x, out):
    """`x` is five times 3. Each row of `out`, and then each square, takes other results."""
    dtype = x.dtype
    cube = kt.arange(64, dtype=kt.int32).reshape((2, 4, 8))
    results = (
        kt.min(kt.load(x, 0, 8, padding_mode=kt.PaddingMode.ZERO)),
        kt.sum(kt.ones(96, dtype)),
        kt.sum(kt.ones(4, dtype)),
        kt.max(cube.astype(dtype), (2, 0))[1],
        kt.gather(x, -1, padding_value=7),
        x[-1],
    )
    kt.store(out, (0, 0), kt.astile((results,), dtype=dtype))
    kt.store(out[:, :5], (1, 0), kt.ones((1, 8), dtype))
    kt.store(out, (1, 0), kt.arange(64, dtype=dtype).reshape((8, 8)))
    kt.store(out, (2, 0), kt.load(out, (0, 1), (8, 8), order="F")[:, ::2])
    if dtype.bitwidth >= 32 or dtype.is_float:
        kt.atomic_add(out, (2, kt.arange(4, dtype=kt.int32)), kt.ones(4, dtype))
    if dtype.is_float:
        row = kt.astile((NAN, 2, 9, 4), dtype=dtype)
        found = kt.max(row), kt.argmax(row), kt.isnan(kt.max(row, propagate_nan=True))
        found += kt.argmax(row, propagate_nan=True), kt.max(-kt.load(x, 0, 8, padding_mode=kt.PaddingMode.POS_INF))
        kt.store(out, (3, 0), kt.astile((found,), dtype=dtype))


def test_tiles_in_a_thread_kernel():
    @kt.transpile(block=128)
    def kernel(inputs, outputs):
        for x, out in zip(inputs, outputs):
            with_tiles(x, out)

    names = INTEGERS + FLOATS
    outputs = tuple(np.full((24, 8), 99, name) for name in names)
    kernel[1](tuple(np.full(6, 3, name)[1:] for name in names), outputs)
    for name, out in zip(names, outputs):
        expected, square = np.full((24, 8), 99), np.arange(64).reshape(8, 8)
        expected[0, :6], expected[1, :5] = (0, 96, 4, 47, 7, 3), 1
        expected[2, :4] += name in FLOATS or out.itemsize >= 4
        expected[3, :5] = (9, 2, 1, 0, -3) if name in FLOATS else 99
        expected[8:16], expected[16:, :4] = square, square.T[:, ::2]
        assert_equal(out, expected, name)
