"""`1 + tanh(x)` takes a shorter `tanh`, and must lose nothing by it that the sum would keep."""

import numpy as np

import kt

SPECIAL = [0.0, -0.0, 1e-45, -1e-30, 20, -20, 44.5, -44.5, 3e38, -3e38, np.inf, -np.inf, np.nan]
X = np.concatenate([SPECIAL, np.linspace(-12, 12, 2**16), np.geomspace(1e-9, 1, 999)]).astype(np.float32)
TANH = np.tanh(X.astype(np.float64))


def apply(function, x=X):
    @kt.transpile
    def kernel(x: kt.In, out: kt.Out):
        kt.store(out, (kt.bid(0),), function(kt.load(x, (kt.bid(0),), (1024,))))

    out = np.empty_like(x)
    kernel[kt.cdiv(len(x), 1024)](x, out)
    return out, "tanh_absolute" in kernel.emit(x, out, standalone=False)


def test_the_sum_is_accurate_to_float32():
    out, is_short = apply(lambda x: 1.0 + kt.tanh(x))
    assert is_short
    np.testing.assert_allclose(out, 1 + TANH, rtol=3 * 2**-23, atol=2**-25)
    np.testing.assert_array_equal(out[: len(SPECIAL)], 1 + np.tanh(X[: len(SPECIAL)]))


def test_every_other_use_keeps_the_digits_near_zero():
    def also_alone(x):
        t = kt.tanh(x)
        return kt.where(1 + t < 5, t, x)

    for function in (also_alone, lambda x: kt.tanh(x) + 0.0):
        out, is_short = apply(function)
        assert not is_short
        np.testing.assert_allclose(out, TANH, rtol=2**-22)


def test_full_rounding_keeps_the_long_tanh():
    out, is_short = apply(lambda x: 1 + kt.tanh(x, rounding_mode=kt.RoundingMode.FULL))
    assert not is_short
    np.testing.assert_array_equal(out, 1 + apply(kt.tanh)[0])


def test_float64_keeps_its_precision():
    np.testing.assert_allclose(apply(lambda x: kt.tanh(x) + 1, X.astype(np.float64))[0], 1 + TANH, rtol=0, atol=2**-51)
