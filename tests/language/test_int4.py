"""The 4-bit integers, against the NumPy dtypes of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, refused, sample

from .evaluation import assert_values, evaluate

RAW = np.arange(256, dtype=np.uint8)
NIBBLES = np.stack([RAW & 15, RAW >> 4], 1).ravel()
both = pytest.mark.parametrize("name", ["int4", "uint4"])


@both
def test_unpacking_and_packing(name):
    dtype, other = getattr(kt, name), kt.uint4 if name == "int4" else kt.int4

    def unpacked(raw):
        q = kt.unpack_from_bytes(raw, dtype)
        casts = [q.astype(each) for each in (kt.int32, kt.uint8, kt.float16, kt.bfloat16, kt.float64, kt.bool_)]
        bits = q.bitcast(other).astype(kt.int8), q.bitcast(kt.float4_e2m1fn).bitcast(dtype).astype(kt.int8)
        return *casts, *bits, kt.pack_to_bytes(q), q > 3, kt.where(q < 2, q, 7).astype(kt.int8)

    q = NIBBLES.view(name).astype(np.int8)
    expected = [q.astype(each) for each in ("int32", "uint8", "float16", "bfloat16", "float64", "bool")]
    expected += [NIBBLES.view(other.name).astype(np.int8), q, RAW, q > 3, np.where(q < 2, q, 7).astype(np.int8)]
    assert_values(evaluate(unpacked, RAW), expected)


@both
def test_a_cast_wraps_an_integer_and_saturates_a_float(name):
    dtype, limits = getattr(kt, name), ml_dtypes.iinfo(name)

    def casts(n, x):
        sources = n, n.astype(kt.int8), n > 0, x, x.astype(kt.float16), x.astype(kt.float64), n[0]
        return *(each.astype(dtype).astype(kt.int8) for each in sources), dtype(27).astype(kt.int8)

    n, x = sample(128, "int64"), np.float32([*np.arange(-62, 63) / 2.5, np.nan, np.inf, -np.inf])
    wrapped, clipped = n.astype(name), np.nan_to_num(x).clip(limits.min, limits.max)
    expected = wrapped, wrapped, n > 0, clipped, clipped, clipped, wrapped[0], np.array(27).astype(name)
    assert_values(evaluate(casts, n, x), [each.astype(np.int8) for each in expected])


def test_quantising_round_trips_through_bytes():
    @kt.transpile
    def quantise(x, out):
        kt.store(out, 0, kt.pack_to_bytes(kt.load(x, (0, 0), (32, 64)).astype(kt.int4)))

    x, out = sample((32, 64)) * 5, poisoned(1024, "uint8")
    quantise[1](x, out)
    assert_equal(np.stack([out & 15, out >> 4], 1).view("int4").astype(int).reshape(x.shape), np.trunc(x).clip(-8, 7))


@pytest.mark.parametrize("misuse", [lambda q: q + 1, lambda q: ~q, lambda q: q >> 1])  # <-
def test_there_is_no_arithmetic(misuse):
    @kt.transpile
    def kernel(raw):
        misuse(kt.unpack_from_bytes(kt.load(raw, 0, 256), kt.uint4))

    with refused(match="does not apply to uint4"):
        kernel[1](RAW)


def test_no_argument_has_the_dtype():
    @kt.transpile
    def kernel(weights):
        pass

    with pytest.raises(kt.Error, match="`weights`.*int4"):
        kernel[1](NIBBLES.view("int4"))
