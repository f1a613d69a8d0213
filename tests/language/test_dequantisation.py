"""Small integers and tiny floats become 16-bit floats two at a time, with the very bits that NumPy gives."""

import re

import ml_dtypes
import numpy as np
import pytest

import kt
from support import needs_nvrtc, sample

SIZE = 2048


def fields(words, ramp, width, *, order=lambda k: k):
    """`SIZE` fields of `width` bits, all over the word."""
    count = 32 // width
    shifts = order(ramp[:count])[None, :] * width
    return ((words[: SIZE // count, None] >> shifts) & (2**width - 1)).reshape((SIZE,))


def spellings(words, ramp, scale, dtype):
    """Both kt and NumPy run this."""
    q, small, byte = fields(words, ramp, 4), words.astype(np.int8), words.astype(np.uint8)
    zero, wide = (words >> 9) & 15, scale.astype(np.float32)
    top = (words[: SIZE // 8, None] << (28 - 4 * ramp[None, :8])) >> 28
    halves = (words[: SIZE // 2, None] >> (16 * ramp[None, :2] + 3)) & 127
    odd = (words[: SIZE // 8, None] >> (3 * ramp[None, :8] + 1)) & 7
    signed = (q - 8).astype(dtype)
    mixed = signed * -signed  # it reads both pairs and single elements
    return (
        mixed,
        (q - 8).astype(dtype) * scale,
        (q - 8).astype(np.float32).astype(dtype),
        (q.astype(dtype) - 8) * scale,
        q.astype(dtype) * scale + scale,
        q.astype(dtype) - scale,
        (q - (zero + 1)).astype(dtype) * scale,
        (q + zero - 100).astype(dtype),
        (7 - q).astype(dtype) * scale,
        ((q ^ 8) - 8).astype(dtype),
        (q + 1001).astype(dtype),
        (q + 4096 - 128).astype(dtype),
        (q.astype(dtype) + 2048) - 2048,  # the sum is rounded
        ((q.astype(np.float32) - 8) * wide).astype(dtype),
        (q.astype(np.float32) + wide).astype(dtype),
        ((q * 515).astype(np.float32) * wide).astype(dtype),  # the first factor has too many digits
        (fields(words, ramp, 4, order=lambda k: 7 - k) - 8).astype(dtype),
        fields(words, ramp, 4, order=lambda k: k // 2 + k % 2 * 4).astype(dtype),
        ((q - zero).astype(np.float32) * wide / 3).astype(dtype),
        (fields(words, ramp, 2, order=lambda k: 15 - k) - 2).astype(dtype),
        (words[None, : SIZE // 8] >> 4 * ramp[:8, None] & 15).reshape((SIZE,)).astype(dtype),
        (words >> 14 & 15).astype(dtype) + (words >> 17 & 63).astype(dtype),
        (fields(words, ramp, 2) - 2).astype(dtype) * scale,
        (fields(words, ramp, 8) - 128).astype(dtype),
        top.reshape((SIZE,)).astype(dtype),
        halves.reshape((SIZE,)).astype(dtype),
        odd.reshape((SIZE,)).astype(dtype),
        small.astype(dtype) * scale,
        byte.astype(dtype),
        (byte - 8).astype(dtype),  # it wraps
        (byte.astype(np.int32) - small.astype(np.int32)).astype(dtype),
        (byte.astype(np.int32) - (words >> 24 & 255)).astype(dtype),
        (small >> 4).astype(dtype),
        (small.astype(np.int32) >> 6 & 15).astype(dtype),  # two of its bits are copies of the sign
        (byte // 16).astype(dtype) + (small % 8).astype(dtype),
        (words >> 30 & 15).astype(dtype),
        (words & 0x5A).astype(dtype),
        (words >> 3 & 1023).astype(dtype),
        (words >> 20).astype(dtype),
        (words.astype(np.int64) << 20 >> 40 & 15).astype(dtype),
    )


def bits_of(values):
    """Every NaN counts as the same one."""
    values = np.asarray(values)
    return np.where(np.isnan(values.astype(np.float32)), 0x7FFF, values.view(np.uint16))


def scales(dtype):
    """Floats of any bits, and then zeros, infinities and the ends of the range."""
    limits, result = ml_dtypes.finfo(dtype), sample(SIZE, "uint16", 1).view(dtype)
    ends = np.array([0, np.inf, np.nan, limits.max, limits.smallest_subnormal, 1], dtype)
    result[:240] = np.resize(np.concatenate([ends, -ends]), 240)
    return result


@pytest.fixture
def on_arch(monkeypatch, card_arch):
    def choose(arch):
        if card_arch is None or card_arch >= int(arch.removeprefix("sm_")):
            monkeypatch.setenv("KT_ARCH", arch)

    return choose


@pytest.mark.parametrize(
    "dtype, arch", [("float16", "sm_80"), ("bfloat16", "sm_75"), ("bfloat16", "sm_80"), ("bfloat16", "sm_90")]
)
def test_small_integers_convert_exactly(dtype, arch, on_arch):
    @kt.transpile
    def kernel(words, scale, out):
        tiles = kt.load(words, 0, SIZE), kt.arange(16, dtype=kt.int32), kt.load(scale, 0, SIZE)
        for row, values in enumerate(spellings(*tiles, out.dtype)):
            kt.store(out, (row, 0), values[None])

    on_arch(arch)
    words, scale = sample(SIZE, "int32"), scales(dtype)
    with np.errstate(all="ignore"):
        expected = spellings(words, np.arange(16, dtype=np.int32), scale, dtype)
    out = np.zeros((len(expected), SIZE), dtype)
    kernel[1](words, scale, out)
    for row, wanted in enumerate(expected):
        assert wanted.dtype == dtype
        np.testing.assert_array_equal(bits_of(out[row]), bits_of(wanted), f"spelling {row}")


@pytest.mark.parametrize("dtype, arch", [("float16", "sm_90"), ("bfloat16", "sm_80"), ("bfloat16", "sm_90")])
def test_tiny_floats_convert_exactly(dtype, arch, on_arch):
    @kt.transpile
    def kernel(raw, scale, out):
        codes, factor = kt.load(raw, 0, SIZE), kt.load(scale, 0, SIZE)
        nibbles = [
            kt.unpack_from_bytes(each, kt.float4_e2m1fn) for each in (codes[: SIZE // 2], codes[: SIZE // 2] ^ 0x99)
        ]
        for row, tiny in enumerate((codes.bitcast(kt.float8_e4m3fn), codes.bitcast(kt.float8_e5m2), *nibbles)):
            kt.store(out, (row, 0, 0), tiny.astype(out.dtype)[None, None])
            product = tiny.astype(kt.float32) * factor.astype(kt.float32)
            kt.store(out, (row, 1, 0), product.astype(out.dtype)[None, None])

    on_arch(arch)
    raw, scale, out = np.arange(SIZE).astype(np.uint8), scales(dtype), np.zeros((4, 2, SIZE), dtype)
    kernel[1](raw, scale, out)
    nibbles = np.stack([raw & 15, raw >> 4], 1).ravel()[:SIZE]
    tiny = (
        raw.view("float8_e4m3fn"),
        raw.view("float8_e5m2"),
        *(n.view("float4_e2m1fn") for n in (nibbles, nibbles ^ 9)),
    )
    with np.errstate(all="ignore"):
        expected = [[each.astype(np.float32) * factor for factor in (1, scale.astype(np.float32))] for each in tiny]
        np.testing.assert_array_equal(bits_of(out), bits_of(np.array(expected).astype(dtype)))


def test_tiles_with_one_element_to_a_thread_and_scalar_zero_points():
    @kt.transpile
    def kernel(words, zeros, out):
        q = kt.load(words, 0, 24) >> 4 & 15
        kt.store(out, 0, (q - (zeros[0] & 15)).astype(out.dtype) * 3)

    words, zeros, out = sample(24, "int32"), np.int32([0x75]), np.zeros(24, "bfloat16")
    kernel[1](words, zeros, out)
    np.testing.assert_array_equal(out.astype(np.int32), ((words >> 4 & 15) - 5) * 3)


@needs_nvrtc
@pytest.mark.parametrize("dtype, suffix", [("float16", "f16x2"), ("bfloat16", "bf16x2")])
def test_two_weights_take_one_mask_one_subtraction_and_one_product(dtype, suffix):
    @kt.transpile
    def kernel(words, scale, out):
        q = fields(kt.load(words, 0, SIZE // 8), kt.arange(8, dtype=kt.int32), 4)
        kt.store(out, 0, (q - 8).astype(out.dtype) * kt.load(scale, 0, SIZE))

    ptx = kernel.emit(np.zeros(SIZE, np.int32), *[np.zeros(SIZE, dtype)] * 2, arch="sm_90", stage="ptx")
    pairs = SIZE // 2 // int(re.search(r"\.maxntid (\d+)", ptx)[1])
    assert [ptx.count(name) for name in ("lop3", f"sub.rn.{suffix}", f"mul.rn.{suffix}")] == [pairs] * 3
    assert not re.search(r"cvt\.r\w\.\w+\.s32", ptx)
