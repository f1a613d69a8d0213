"""Long chains of 64-bit squarings, which NVRTC would never finish if it unrolled them."""

import numpy as np
import pytest

import kt
from support import assert_equal, needs_nvrtc, sample


def step(x):
    return x * x + 1


def in_a_loop(x):
    for _ in range(40):
        x = x * x + 1
    return x


def in_short_nested_loops(x):
    for _ in range(7):
        for _ in range(7):
            x = step(x)
    return x


def in_a_while_loop(x):
    left = 40
    while left > 0:
        x, left = x * (x + 3), left - 1
    return x


def in_a_branch(x):
    for iteration in range(48):
        if iteration != 5:
            x = x**2 + 1
    return x


def as_a_power(x):
    return x ** (2**62 + 12345)


def in_a_short_loop(x):
    for _ in range(4):
        x = step(x)
    return x


def by_a_constant(x):
    for _ in range(40):
        x = x * 6364136223846793005 + 1
    return x


CHAINS = [in_a_loop, in_short_nested_loops, in_a_while_loop, in_a_branch, as_a_power]


def kernels_of(chain):
    @kt.transpile
    def on_a_tile(x, out):
        kt.store(out, 0, kt.load(out, 0, 32) * 3 + chain(kt.load(x, 0, 32)))

    @kt.transpile(block=32)
    def in_threads(x, out):
        i = kt.simt.thread_idx()
        out[i] = out[i] * 3 + chain(x[i])

    return on_a_tile, in_threads


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_long_chain_compiles_and_is_right(chain, dtype):
    x = sample(32, dtype) | 1
    for kernel in kernels_of(chain):
        out = x.copy()
        with kt.compiler_timeout(60):
            kernel.compile(x, out, arch="sm_80")
        kernel[1](x, out)
        assert_equal(out, x * 3 + chain(x))


@pytest.mark.parametrize(
    ("chain", "dtype"), [(in_a_short_loop, "int64"), (by_a_constant, "int64"), (in_a_loop, "int32")]
)
def test_other_loops_may_still_be_unrolled(chain, dtype):
    x = np.ones(32, dtype)
    for kernel in kernels_of(chain):
        assert "#pragma unroll 1" not in kernel.emit(x, x.copy(), standalone=False)
