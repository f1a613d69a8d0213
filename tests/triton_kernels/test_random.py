"""Triton's random numbers, against Philox as its authors and NumPy have it."""

import numpy as np
import pytest

import kt
from support import assert_close, assert_equal

triton = pytest.importorskip("triton")
tl = triton.language


def philox(counter, key, rounds=10):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(rounds):
        left, right = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = right >> 32 ^ b ^ low, right % 2**32, left >> 32 ^ d ^ high, left % 2**32
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def test_the_model_gives_the_published_answer():
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


@triton.jit
def draw(offsets, seed, bits, uniform, normal, ROUNDS: tl.constexpr):
    i = tl.arange(0, 64)
    at = tl.load(offsets + i)
    words = tl.randint4x(seed, at, ROUNDS) + (tl.randint(seed, at, ROUNDS),)
    uniforms = tl.rand4x(seed, at, ROUNDS) + (tl.rand(seed, at, ROUNDS),)
    normals = tl.randn4x(seed, at, ROUNDS) + (tl.randn(seed, at, ROUNDS),)
    for k in tl.static_range(5):
        tl.store(bits + k * 64 + i, words[k])
        tl.store(uniform + k * 64 + i, uniforms[k])
        tl.store(normal + k * 64 + i, normals[k])


@pytest.mark.parametrize(("seed", "dtype", "rounds"), [(-5, "int32", 10), (2**40 + 7, "int64", 7), (1, "uint32", 10)])
def test_the_bits_are_tritons(seed, dtype, rounds):
    offsets = np.random.default_rng(0).integers(-(2**63), 2**63, 64).astype(dtype)
    bits, (uniform, normal) = np.zeros((5, 64), "int64"), np.zeros((2, 5, 64), "float32")
    kt.from_triton(draw)[(1,)](offsets, seed, bits, uniform, normal, rounds)
    counters = [(k % 2**32, (k >> 32) % 2**32 if dtype == "int64" else 0, 0, 0) for k in offsets.tolist()]
    words = np.array([philox(each, (seed % 2**32, (seed >> 32) % 2**32), rounds) for each in counters]).T
    u = np.where(words < 2**31, words, 2**32 - 1 - words).astype("float32") * np.float32(4.6566127342e-10)
    radii, angles = np.sqrt(-2 * np.log(u[::2].astype("float64"))), 2 * np.pi * u[1::2].astype("float64")
    pairs = np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).reshape(4, 64)
    assert_equal(bits, [*words, words[0]])
    assert_equal(uniform, [*u, u[0]])
    assert_close(normal, [*pairs, pairs[0]], ulps=4, absolute=4e-6)


def test_counters_of_64_bits_give_numpys_philox():
    @triton.jit
    def wide(out, uniform, seed):
        zero = tl.zeros((1,), tl.uint64)
        words = tl.philox(seed, zero + 1, zero + 2, zero + 3, zero + 4)
        for k in tl.static_range(4):
            tl.store(out + k + zero, words[k])
            tl.store(uniform + k + zero, tl.uint_to_uniform_float(words[k]))

    out, uniform = np.zeros(4, "uint64"), np.zeros(4, "float32")
    kt.from_triton(wide)[(1,)](out, uniform, 2**50 + 9)
    assert_equal(out, np.random.Philox(counter=[0, 2, 3, 4], key=2**50 + 9).random_raw(4))  # it counts first
    assert_equal(uniform, np.minimum(out, ~out).astype("float32") * np.float32(1.0842020432385337e-19))
