"""`kt.random`, against Philox in Python's own integers."""

import hashlib

import numpy as np

import kt
from kt import simt
from support import assert_equal, poisoned, refused

SEED, FIRST = 0x0123456789ABCDEF, 2**32 - 100


def philox(seed, counter):
    words, keys = [counter % 2**32, counter >> 32, 0, 0], [seed % 2**32, seed >> 32]
    for _ in range(10):
        left, right = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [right >> 32 ^ words[1] ^ keys[0], right % 2**32, left >> 32 ^ words[3] ^ keys[1], left % 2**32]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return words


def draws(seed, counter):
    wide = kt.random.uniform(seed, counter, dtype=kt.float64)
    return kt.random.bits(seed, counter), kt.random.uniform(seed, counter), wide, kt.random.normal(seed, counter)


@kt.transpile(block=128)
def by_threads(seed: kt.int64, out):
    for k, value in enumerate(draws(seed, FIRST + kt.int64(simt.index()))):
        out[k, simt.index()] = value


@kt.transpile
def by_tiles(out):
    counters = FIRST + kt.arange(256, dtype=kt.int64, start=256 * kt.bid(0))
    for k, tile in enumerate(draws(SEED, counters)):
        kt.store(out, (k, kt.bid(0)), tile.astype(kt.float64)[None, :])


def test_both_models_draw_the_same_bits_for_ever():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's own test vector
    threads, tiles = poisoned((4, 4096), "float64"), poisoned((4, 4096), "float64")
    by_threads.over(4096)(SEED, threads)
    by_tiles[16](tiles)
    assert_equal(threads, tiles)

    a, b = np.array([philox(SEED, FIRST + k)[:2] for k in range(4096)], "uint64").T
    assert_equal(threads[:3], [a, (a >> 8) / 2**24, ((a << 32 | b) >> 11) / 2**53])
    u = (a.astype("float32") + np.float32(0.5)).astype("float64") / 2**32
    normal = np.sqrt(-2 * np.log(u)) * np.sin(np.pi * b.astype("uint32").view("int32") / 2**32)
    np.testing.assert_allclose(threads[3], normal, rtol=1e-6)
    assert abs(threads[3].mean()) < 4 / 64 and abs(threads[3].std() - 1) < 3 / 64
    assert hashlib.sha256(threads[3].tobytes()).hexdigest()[:16] == "a75dc3184d990618"


def test_a_float_is_no_counter():
    @kt.transpile(block=32)
    def draw(x):
        x[0] = kt.random.uniform(1, x[1])  # <-

    with refused(match="`counter` must be an integer"):
        draw.emit(poisoned(2))
