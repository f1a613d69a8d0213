"""Triton's functions that reorder, pick or count elements."""

import numpy as np
import pytest

import kt
from support import assert_equal, refused, sample

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def reorder(x_ptr, index_ptr, out, M: tl.constexpr, N: tl.constexpr):
    rows = tl.arange(0, M)[:, None] * N
    at = rows + tl.arange(0, N)
    x, index = tl.load(x_ptr + at), tl.load(index_ptr + at)
    results = (
        tl.sort(x),
        tl.sort(x, descending=1),
        tl.flip(x, 0),
        tl.flip(x, 1),
        tl.gather(x, index % M, 0),
        tl.where(index < N, tl.gather(x, index, 1), 0),
        tl.bitonic_merge(x),
        tl.bitonic_merge(x, descending=True),
    )
    for k in tl.static_range(len(results)):
        tl.store(out + k * M * N + at, results[k])
    tl.store(out + len(results) * M * N + rows + tl.arange(0, 4), tl.topk(x, 4))


def merged(x, first, second):
    """What the network gives, whether or not the rows are bitonic."""
    for level in range(x.shape[1].bit_length() - 1):
        pairs = x.reshape(len(x), 2**level, 2, -1)
        x = np.stack([first(pairs, 2), second(pairs, 2)], 2).reshape(x.shape)
    return x


@pytest.mark.parametrize(("dtype", "shape"), [("float16", (4, 16)), ("int64", (2, 256))])
def test_elements_are_reordered_and_picked(dtype, shape):
    x, out, n = sample(shape, dtype), np.zeros((9, *shape), dtype), shape[1]
    index = np.random.default_rng(0).integers(0, n + 4, shape, "int32")
    kt.from_triton(reorder)[(1,)](x, index, out, *shape)
    falling = np.sort(x)[:, ::-1]
    picked = np.take_along_axis(x, index % len(x), 0), np.where(index < n, np.take_along_axis(x, index % n, 1), 0)
    merges = merged(x, np.min, np.max), merged(x, np.max, np.min)
    assert_equal(out[:8], [np.sort(x), falling, x[::-1], x[:, ::-1], *picked, *merges])
    assert_equal(out[8, :, :4], falling[:, :4])


def test_a_histogram_leaves_out_what_is_masked_or_has_no_bin():
    @triton.jit
    def count(x, out, n):
        i = tl.arange(0, 256)
        tl.store(out + tl.arange(0, 8), tl.histogram(tl.load(x + i), 8, mask=i < n))

    x, out = np.random.default_rng(0).integers(-2, 11, 256, "int32"), np.zeros(8, "int32")
    kt.from_triton(count)[(1,)](x, out, 200)
    assert_equal(out, [np.sum(x[:200] == k) for k in range(8)])


def test_a_histogram_of_floats_is_refused():
    @triton.jit
    def count(x):
        tl.histogram(tl.load(x + tl.arange(0, 8)), 8)  # <-

    with refused(match="needs a tensor of integers"):
        kt.from_triton(count).emit(np.zeros(8, "float32"), arch=90)
