"""Bit casts, packing, wrapping arithmetic and the smallest floats."""

import re

import ml_dtypes
import numpy as np
import pytest

import kt
from support import assert_equal, needs_nvrtc, poisoned, sample, small_integers

from .evaluation import assert_values, evaluate

FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def test_bit_casts_and_packing():
    def casts(x, raw):
        same = kt.bitcast(x, kt.int32), x.astype(kt.float16).bitcast(kt.uint16), kt.bitcast(1.0, kt.uint32)
        packed = kt.pack_to_bytes(x), kt.pack_to_bytes(x.astype(kt.float64)), kt.pack_to_bytes(x[0, 0])
        unpacked = tuple(kt.unpack_from_bytes(raw, dtype) for dtype in (kt.int8, kt.int16, kt.uint32, kt.int64))
        nibbles = kt.unpack_from_bytes(raw, kt.float4_e2m1fn)
        return *same, *packed, *unpacked, nibbles.astype(kt.float32), kt.pack_to_bytes(nibbles)

    x, raw = sample((4, 24)), np.arange(256, dtype=np.uint8)
    expected = [x.view(np.int32), x.astype(np.float16).view(np.uint16), np.uint32(0x3F800000)]
    expected += [each.ravel().view(np.uint8) for each in (x, x.astype(np.float64), x[0, :1])]
    expected += [raw.view(dtype) for dtype in ("int8", "int16", "uint32", "int64")]
    assert_values(evaluate(casts, x, raw), [*expected, FLOAT4[np.stack([raw & 15, raw >> 4], 1).ravel()], raw])


def test_wrapping_arithmetic_and_integer_powers():
    def wrapping(x, y):
        powers = x**3, x ** (y & 7), (x % 3 - 1) ** (y | -128)
        return kt.wrapping_add(x, y), kt.wrapping_sub(300, y), kt.wrapping_mul(x, 0x9E3779B9), *powers

    x, y = sample(64, "int16", 1), sample(64, "int16", 2)
    expected = [
        x + y,
        300 - y,
        x * np.int16(0x79B9),
        x**3,
        x ** (y & 7),
        np.where(x % 3 == 1, 0, (x % 3 - 1) ** (y & 1)),
    ]
    assert_values(evaluate(wrapping, x, y), expected)


@kt.transpile
def negations(x, out):
    t = kt.load(x, 0, 256)
    others = 0 - t, t * -1, t // -1, ~t + 1, kt.cdiv(t, -1), (-t.astype(kt.int32)).astype(t.dtype)
    for row, each in enumerate((abs(t), -t, *others)):
        kt.store(out, (row, 0), each.astype(kt.int64)[None])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_negating_the_least_integer_wraps(dtype):
    x, out = np.resize(np.array([np.iinfo(dtype).min, 5, -7], dtype), 256), poisoned((8, 256), "int64")
    negations[1](x, out)
    assert_equal(out, [abs(x), *[-x] * 7])


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_no_negation_is_left_to_16_bit_instructions(dtype):
    """ptxas 13.0 miscompiles them."""
    ptx = negations.emit(np.zeros(256, dtype), np.zeros((8, 256), np.int64), arch="sm_90", stage="ptx")
    assert "st.global" in ptx and not re.search(r"(neg|abs)\.s16", ptx)


def test_the_smallest_floats():
    def conversions(x, codes):
        def through(dtype, **options):
            return x.astype(dtype, **options).astype(kt.float32)

        powers = [through(kt.float8_e8m0fnu, rounding_mode=mode) for mode in (kt.RoundingMode.RZ, kt.RoundingMode.RP)]
        decoded = [codes.bitcast(dtype).astype(kt.float32) for dtype in (kt.float8_e8m0fnu, kt.float8_e5m3fnu)]
        return through(kt.float4_e2m1fn), through(kt.float8_e5m3fnu), *powers, *decoded

    x = np.concatenate([np.arange(1, 65) / 8, -np.arange(1, 65) / 8, 2.0 ** np.linspace(-20, 20, 128)]).astype(
        np.float32
    )
    codes = np.arange(256, dtype=np.uint8)
    exponent, fraction = np.divmod(np.arange(255), 8)
    e5m3 = np.where(exponent, 8 + fraction, 2 * fraction) * 2.0 ** (exponent - 18)
    distances = abs(abs(x.astype(np.float64))[:, None] - e5m3) * (1 + 1e-12 * (np.arange(255) % 2))  # ties go to even
    expected = [x.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn), e5m3[distances.argmin(1)]]
    expected += [2 ** whole(np.log2(abs(x).astype(np.float64))) for whole in (np.floor, np.ceil)]
    expected += [codes.view(ml_dtypes.float8_e8m0fnu), np.append(e5m3, np.nan)]
    assert_values(evaluate(conversions, x, codes), [each.astype(np.float32) for each in expected])


@pytest.mark.parametrize(
    "element, scale, run", [("float8_e4m3fn", "float8_e8m0fnu", 32), ("float4_e2m1fn", "float8_e4m3fn", 16)]
)
def test_mma_scaled(element, scale, run):
    @kt.transpile
    def kernel(x, x_scale, y, y_scale, out):
        left = kt.load(x, (0, 0), (64, 64)), kt.load(x_scale, (0, 0), (64, 64 // run))
        right = kt.load(y, (0, 0), (64, 32)), kt.load(y_scale, (0, 0), (64 // run, 32))
        kt.store(out, (0, 0), kt.mma_scaled(*left, *right, kt.ones((64, 32), kt.float32)))

    x, y, out = small_integers((64, 64), seed=1), small_integers((64, 32), seed=2), poisoned((64, 32))
    x_scale, y_scale = (2 ** small_integers(shape, seed=3, limit=2) for shape in ((64, 64 // run), (64 // run, 32)))
    kernel[1](x.astype(element), x_scale.astype(scale), y.astype(element), y_scale.astype(scale), out)
    assert_equal(out, (x * x_scale.repeat(run, 1)) @ (y * y_scale.repeat(run, 0)) + 1)
