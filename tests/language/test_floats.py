"""Float arithmetic, math functions, rounding modes and special values."""

import math
from fractions import Fraction

import numpy as np
import pytest

import kt
from support import FLOATS, assert_close, assert_equal, sample

from .evaluation import assert_values, compiled, evaluate, every_kind_of_operand, tabulate, typed_operands

INF, NAN = math.inf, math.nan
Rounding = kt.RoundingMode


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
def test_operators_round_correctly(dtype):
    def common(x, y):
        return x + y, x - y, x * y, x / y, -x, abs(x), x < y, x <= y, x > y, x >= y, x == y, x != y, x != x

    def operators(x, y):
        extremes = kt.minimum(x, y), kt.maximum(x, y), min(x, y), max(x, y)
        with_nan = kt.minimum(x, y, propagate_nan=True), kt.maximum(x, y, propagate_nan=True)
        return common(x, y) + extremes + with_nan + (kt.floor(x), kt.ceil(x), kt.isnan(x), kt.sqrt(x), not x < y)

    special = np.array([NAN, INF, -INF, 0.0, -0.0, 1.0, -2.5], dtype)
    x, y = sample(256, dtype, 1), sample(256, dtype, 2)
    x[:49], y[:49] = np.repeat(special, 7), np.tile(special, 7)
    expected = [*common(x, y), *[np.fmin(x, y), np.fmax(x, y)] * 2, np.minimum(x, y), np.maximum(x, y)]
    assert_values(evaluate(operators, x, y), [*expected, np.floor(x), np.ceil(x), np.isnan(x), np.sqrt(x), ~(x < y)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions(dtype):
    def functions(x, p):
        return (
            *(kt.exp(x), kt.exp2(x), kt.log(p), kt.log2(p), kt.rsqrt(p), kt.sin(x), kt.cos(x), kt.tan(x)),
            *(kt.sinh(x), kt.cosh(x), kt.tanh(x), p**x, kt.pow(p, x), x**2, x**3, p**-2, p**0.5, 2.0**x),
            kt.atan2(x, -p),
        )

    narrow = sample(256, dtype), (np.abs(sample(256, seed=1)) + 0.25).astype(dtype)
    x, p = (array.astype(np.float64) for array in narrow)
    expected = [np.exp(x), np.exp2(x), np.log(p), np.log2(p), 1 / np.sqrt(p), np.sin(x), np.cos(x), np.tan(x)]
    expected += [np.sinh(x), np.cosh(x), np.tanh(x), p**x, p**x, x**2, x**3, p**-2, p**0.5, 2**x, np.arctan2(x, -p)]
    for position, (actual, wanted) in enumerate(zip(evaluate(functions, *narrow), expected, strict=True)):
        assert actual.dtype == dtype, position
        # CUDA's math library promises 4 ulps or better. Sixteen-bit results are rounded from float32.
        assert_close(actual, wanted, ulps=4 if actual.itemsize > 2 else 1, what=f"value {position}")


def test_math_at_the_ends_of_its_range():
    def functions(x):
        return kt.exp(x), kt.exp2(x), kt.log(x), kt.rsqrt(x), kt.tanh(x), 1.0 / (1.0 + kt.exp(-x))

    x = np.float32([-INF, -1000, -0.0, 0.0, 1024, INF, NAN, 1e-40])
    d = x.astype(np.float64)
    expected = [np.exp(d), np.exp2(d), np.log(d), 1 / np.sqrt(d), np.tanh(d), 1 / (1 + np.exp(-d))]
    for actual, wanted in zip(evaluate(functions, x), expected, strict=True):
        assert_close(actual, wanted.astype(np.float32), ulps=4)


def test_math_on_integers_and_bools_is_float32():
    def functions(i, wide, flag):
        return kt.sqrt(i * i), kt.sqrt(flag), i / 2, wide / wide, wide / 4, kt.truediv(i, 4)

    i, flag = np.arange(1, 9, dtype=np.int16), sample(8, "bool")
    f = i.astype(np.float32)
    expected = [f, flag.astype(np.float32), f / 2, f / f, f / 4, f / 4]
    assert_values(evaluate(functions, i, i.astype(np.int64), flag), expected)


@every_kind_of_operand
def test_floor_division_and_remainder(operands):
    def divide(x, y):
        return x // y, x % y

    cases = [(-7.5, 2.0), (7.5, -2.0), (-7.5, -2.0), (7.5, 2.0), (4.0, -2.0), (-4.0, 2.0), (0.5, 4.0), (-0.5, 4.0)]
    for (x, y), row in zip(cases, tabulate(divide, cases, "float32", operands)):
        assert_values(row, list(np.float32([x // y, x % y])))
        assert np.signbit(row[1]) == (y < 0)


def test_floor_division_is_the_floor_of_the_true_quotient():
    def divide(x, y):
        return (x // y,)

    assert_values(evaluate(divide, np.float64([1.0]), np.float64([0.1])), [np.float64([1.0 // 0.1])])


@every_kind_of_operand
def test_nan_in_comparisons_and_extremes(operands):
    def compare(x, y):
        return x != x, x == x, x < y, x >= y, not x < y, min(x, y), min(y, x), kt.maximum(x, y), kt.maximum(y, x)

    [row] = tabulate(compare, [(NAN, 2.0)], "float32", operands)
    assert_values(row, [True, False, False, False, True, 2.0 if operands == "tiles" else min(NAN, 2.0), 2.0, 2.0, 2.0])


@typed_operands
def test_signed_zeros_are_kept(operands):
    def reciprocals(y, zero):
        return y, -zero, y * 1.0, zero * -1.0, y - 0.0, y + 0.0, abs(y), 0.0 - zero

    [row] = tabulate(reciprocals, [(-0.0, 0.0)], "float32", operands)
    assert [bool(np.signbit(value)) for value in row] == [True] * 5 + [False] * 3


def test_identities_that_floats_lack_are_not_applied():
    def formulas(x):
        return x * 0.0, x - x, x / x, (x + 1e10) - 1e10, 1.0 / x

    x = np.float32([NAN, INF, -0.0, 1.0])
    assert_values(evaluate(formulas, x), formulas(x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_narrow_operation_rounds(dtype):
    def formulas(x, y):
        return (x + y) - x, (x / y) / y, (x + y).astype(kt.float32)

    x, y = (sample(256, seed=1) * 100).astype(dtype), sample(256, dtype, 2)
    assert_values(evaluate(formulas, x, y), [(x + y) - x, (x / y) / y, (x + y).astype(np.float32)])


def rounded(exact, dtype, mode):
    """Round a Fraction."""
    nearest = np.dtype(dtype).type(float(exact))
    toward = {"RN": 0, "RZ": -exact, "RM": -1, "RP": 1}[mode]
    overshoot = Fraction(float(nearest)) - exact
    return np.nextafter(nearest, type(nearest)(math.copysign(INF, toward))) if overshoot * toward < 0 else nearest


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_directed_rounding(dtype):
    def with_mode(x, y, mode):
        sums = kt.add(x, y, rounding_mode=mode), kt.sub(x, y, rounding_mode=mode)
        return sums + (kt.mul(x, y, rounding_mode=mode), kt.truediv(x, y, rounding_mode=mode))

    def every_mode(x, y):
        first = with_mode(x, y, Rounding.RN) + with_mode(x, y, Rounding.RZ)
        return first + with_mode(x, y, Rounding.RM) + with_mode(x, y, Rounding.RP)

    x, y = sample(64, dtype, 1), sample(64, dtype, 2) / 37
    a, b = (np.array([Fraction(float(value)) for value in array]) for array in (x, y))
    expected = [
        np.array([rounded(value, dtype, mode) for value in exact])
        for mode in ("RN", "RZ", "RM", "RP")
        for exact in (a + b, a - b, a * b, a / b)
    ]
    assert_values(evaluate(every_mode, x, y), expected)


def test_directed_square_roots_bracket_the_root():
    def roots(x):
        down, up = kt.sqrt(x, rounding_mode=Rounding.RM), kt.sqrt(x, rounding_mode=Rounding.RP)
        return down, up, kt.sqrt(x, rounding_mode=Rounding.RZ)

    x = np.abs(sample(64))
    down, up, toward_zero = evaluate(roots, x)
    exact = np.sqrt(x.astype(np.float64))
    assert (down <= exact).all() and (exact <= up).all() and (up <= np.nextafter(down, np.float32(INF))).all()
    assert_equal(toward_zero, down)


def test_approximations_are_close():
    def functions(x, p):
        fast, full = Rounding.APPROX, Rounding.FULL
        return (
            *(kt.truediv(x, p, rounding_mode=fast, flush_to_zero=True), kt.truediv(x, p, rounding_mode=full)),
            *(kt.sqrt(p, rounding_mode=fast), kt.exp(x, rounding_mode=fast), kt.exp(x, rounding_mode=full)),
            *(kt.exp2(x, flush_to_zero=True), kt.rsqrt(p, flush_to_zero=True), kt.tanh(x, rounding_mode=fast)),
        )

    narrow = sample(256), np.abs(sample(256, seed=1)) + np.float32(0.25)
    x, p = (array.astype(np.float64) for array in narrow)
    *values, tanh = evaluate(functions, *narrow)
    expected = [x / p, x / p, np.sqrt(p), np.exp(x), np.exp(x), np.exp2(x), 1 / np.sqrt(p)]
    for actual, wanted in zip(values, expected, strict=True):
        assert_close(actual, wanted, ulps=8)
    np.testing.assert_allclose(tanh, np.tanh(x), rtol=2**-10)  # the instruction has about 11 good bits


def test_subnormals_are_flushed_only_when_asked():
    def with_flag(tiny, power, flag):
        return (
            *(kt.add(tiny, tiny, flush_to_zero=flag), kt.sub(tiny, -tiny, flush_to_zero=flag)),
            *(kt.mul(tiny, 2.0, flush_to_zero=flag), kt.truediv(tiny, 0.5, flush_to_zero=flag)),
            *(kt.maximum(tiny, 0.0, flush_to_zero=flag), kt.sqrt(tiny, flush_to_zero=flag)),
            kt.exp2(power, flush_to_zero=flag),
        )

    def both(tiny, power):
        return with_flag(tiny, power, False) + with_flag(tiny, power, True)

    values = evaluate(both, np.float32([2.0**-140]), np.float32([-140]))
    assert_equal(np.concatenate(values), [2.0**-139] * 4 + [2.0**-140, 2.0**-70, 2.0**-140] + [0.0] * 7)


def test_math_module_on_constants():
    def constants(one):
        return one * math.sqrt(2), one * math.log2(math.e), one * math.pi, math.ceil(2.5), math.gcd(12, 18)

    expected = [np.float64(math.sqrt(2)), np.float64(math.log2(math.e)), np.float64(math.pi), 3, 6]
    assert_values(compiled(constants)(np.float64(1)), expected)


@every_kind_of_operand
def test_round_goes_to_even_or_is_refused(operands):
    def nearest(x):
        return (round(x),)

    try:
        rows = tabulate(nearest, [(0.5,), (1.5,), (2.5,), (-2.5,)], "float32", operands)
    except kt.CompileError as error:
        assert "round" in error.message and "round(x)" in error.loc.text
    else:
        assert_equal(rows, [[0], [2], [2], [-2]])
