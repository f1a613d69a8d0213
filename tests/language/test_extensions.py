"""The arithmetic that kt accepts and cuTile refuses."""

import math

import numpy as np
import pytest

import kt
from support import assert_close, sample

from .evaluation import assert_values, evaluate

UNARY = ("log10", "log1p", "expm1", "erf", "erfc", "asin", "acos", "atan", "asinh", "atanh")
BINARY = ("hypot", "copysign", "fmod", "atan2", "pow")


@pytest.mark.parametrize("dtype, ulps", [("float16", 1), ("float32", 4), ("float64", 5)])  # CUDA's bounds
def test_math_functions(dtype, ulps):
    def functions(x, y):
        unary = [getattr(kt, name)(x) for name in UNARY]
        binary = [getattr(math, name)(x, y) for name in BINARY]
        return *unary, *binary, math.sqrt(x), math.fabs(y), kt.cbrt(y), kt.acosh(1 / x), y.sigmoid()

    x, y = np.linspace(0.01, 0.99, 64).astype(dtype), sample(64, dtype)
    wide_x, wide_y = x.astype(np.float64), y.astype(np.float64)
    expected = [[getattr(math, name)(a) for a in wide_x] for name in UNARY]
    expected += [[getattr(math, name)(a, b) for a, b in zip(wide_x, wide_y)] for name in BINARY]
    expected += [np.sqrt(wide_x), abs(wide_y), np.cbrt(wide_y), np.arccosh((1 / x).astype(np.float64))]
    expected += [1 / (1 + np.exp(-wide_y))]
    for position, (value, wanted) in enumerate(zip(evaluate(functions, x, y), expected, strict=True)):
        assert value.dtype == dtype
        assert_close(value, np.array(wanted), ulps=ulps, what=f"value {position}")


def test_rounding_and_classifying():
    def functions(x, odd):
        return kt.round(x), kt.trunc(x), round(x), math.floor(x), kt.isinf(odd), kt.isfinite(odd), math.isnan(odd)

    x, odd = np.array([0.5, 1.5, 2.5, -2.5, -0.7], np.float32), np.array([1, np.inf, -np.inf, np.nan], np.float16)
    expected = [np.round(x), np.trunc(x), np.round(x).astype(np.int32), np.floor(x).astype(np.int32)]
    assert_values(evaluate(functions, x, odd), [*expected, np.isinf(odd), np.isfinite(odd), np.isnan(odd)])


def test_mixed_dtypes():
    def mixed(i, half):
        a, b = i > 0, i % 2 == 0
        return a + b, a - b, i & i.astype(kt.int8), half + half.astype(kt.bfloat16)

    i, half = sample(32, "int32"), sample(32, "float16")
    a, b = np.int32(i > 0), np.int32(i % 2 == 0)
    floats = half.astype(np.float32) + half.astype("bfloat16").astype(np.float32)
    assert_values(evaluate(mixed, i, half), [a + b, a - b, i & i.astype(np.int8), floats])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_approximations_outside_float32(dtype):
    def functions(x):
        options = {"rounding_mode": kt.RoundingMode.APPROX}
        return kt.exp(x, **options), kt.truediv(1, x, **options), kt.sqrt(x, **options)

    x = np.linspace(0.5, 2, 32).astype(dtype)
    wide = x.astype(np.float64)
    for value, wanted in zip(evaluate(functions, x), (np.exp(wide), 1 / wide, np.sqrt(wide)), strict=True):
        assert_close(value, wanted, ulps=2)
