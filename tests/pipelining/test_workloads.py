"""The benchmark's matmul and attention, with its tiles, on small arrays."""

import math

import numpy as np
import pytest

import kt
from bench import kernels, model_kernels
from mma.operands import operands, product
from support import assert_equal, poisoned, sample


@pytest.mark.parametrize(
    "kernel, tn", [(kernels.matmul, 128), (kernels.persistent_matmul, 256)], ids=["plain", "persistent"]
)
def test_matmul(launch, kernel, tn):
    # Neighbouring blocks share a tile of b at the first size, of a at the second, and only sometimes at the third.
    for m, n, k in [(256, 256, 648), (120, 504, 72), (264, 264, 136), (8, 8, 8)]:
        (a, b), c = operands((m, k), (k, n), dtype="bfloat16"), poisoned((m, n), "bfloat16")
        tiles = kt.cdiv(m, 128) * kt.cdiv(n, tn)
        launch(kernel, tiles if kernel is kernels.matmul else min(tiles, 2), a, b, c, 128, tn, 64)
        assert_equal(c, product(a, b).astype("bfloat16"), f"{m}x{n}x{k}")


def assert_attention(out, q, k, v, causal):
    scores = product(q, k.swapaxes(-1, -2)) / math.sqrt(q.shape[-1])
    weights = np.exp(scores) * (np.tri(*scores.shape[-2:]) if causal else 1)
    expected = product(weights / weights.sum(-1, keepdims=True), v)
    errors = np.linalg.norm(out.astype(np.float64) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 2**-7  # the weights and the result are each rounded to 8 bits


@pytest.mark.parametrize(
    "tm, tn, d, causal", [(128, 128, 128, False), (128, 64, 128, True), (64, 64, 64, True), (64, 64, 80, False)]
)
def test_attention(launch, arch, tm, tn, d, causal):
    if arch == "sm_75":  # which has 64 KB of shared memory
        tm, tn = 64, 32
    for heads, seq in [(1, 600), (2, 128), (2, 5)]:
        q, k, v = (sample((heads, seq, d), "bfloat16", seed) for seed in range(3))
        out = poisoned(q.shape, "bfloat16")
        arguments = q, k, v, out, 1 / math.sqrt(d), tm, tn, d, causal
        launch(kernels.attention, (kt.cdiv(seq, tm), heads), *arguments, expect="tensor cores" if d == 80 else "best")
        assert_attention(out, q, k, v, causal)


def test_grouped_query_attention(launch):
    q, k, v = (sample((2, heads, 200, 64), "bfloat16", seed) for seed, heads in enumerate([4, 2, 2]))
    out = poisoned(q.shape, "bfloat16")
    launch(model_kernels.gqa, (2, 4, 2), q, k, v, out, 0.125, 128, 64, 64, 2)
    assert_attention(out, q, k.repeat(2, axis=1), v.repeat(2, axis=1), causal=True)
