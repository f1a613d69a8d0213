"""The C++ gives a size the name of the constant that it came from, and never any other."""

import re

import numpy as np

import kt
from support import assert_equal, poisoned, small_integers

Int = kt.Constant[int]


@kt.transpile
def matmul(a, b, c, M: Int, N: Int, K: Int, DEPTH: Int):
    kt.store(
        c, (0, 0), kt.mma(kt.load(a, (0, 0), (M, K)), kt.load(b, (0, 0), (DEPTH, N)), kt.zeros((M, N), kt.float32))
    )


def sizes(kernel, *constants, arch="sm_80"):
    """The extents of the shared operands, and the depths of the MMAs."""
    a, c = np.zeros((128, 128), "float16"), np.zeros((128, 128), "float32")
    source = kernel.emit(a, a.copy(), c, *constants, arch=arch)
    return set(re.findall(r"SharedTile<kt::float16, (.+?), /\*", source)), set(re.findall(r"/\*K=\*/([^,>]+)", source))


def test_equal_constants_keep_their_own_places():
    @kt.transpile
    def transposed(a, b, c, M: Int, N: Int, K: Int):
        lhs, rhs = kt.load(a, (0, 0), (M, K // 2)), kt.load(b, (0, 0), (N, K // 2))
        kt.store(c, (0, 0), kt.mma(lhs, rhs.T, kt.zeros((M, N), kt.float32)))

    for arch in ("sm_80", "sm_90"):
        assert sizes(transposed, 64, 64, 128, arch=arch) == ({"M, K / 2", "N, K / 2"}, {"K / 2"})


def test_a_depth_with_two_names_is_a_number():
    assert sizes(matmul, 64, 64, 64, 64) == ({"M, K", "DEPTH, N"}, {"64"})


def test_a_padded_size_is_a_number():
    assert sizes(matmul, 48, 64, 24, 24) == ({"64, 32", "32, N"}, {"32"})


def test_a_pipeline_that_serves_two_names_has_numbers():
    @kt.transpile
    def twice(a, b, c, M: Int, FIRST: Int, SECOND: Int):
        acc = kt.zeros((M, M), kt.float32)
        for k in range(a.shape[1] // FIRST):
            acc = kt.mma(kt.load(a, (0, k), (M, FIRST)), kt.load(b, (k, 0), (FIRST, M)), acc)
        for k in range(a.shape[1] // SECOND):
            acc = kt.mma(kt.load(a, (1, k), (M, SECOND)), kt.load(b, (k, 1), (SECOND, M)), acc)
        kt.store(c, (0, 0), acc)

    assert sizes(twice, 128, 64, 64, arch="sm_90") == ({"M, 64", "64, M"}, {"FIRST", "SECOND"})


def test_a_buffer_does_not_hide_a_constant_of_its_name():
    def tile(array, index, stages, rhs):
        return kt.load(array, index, (stages, rhs))

    @kt.transpile
    def clashing(a, b, c):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(a.shape[1] // 64):
            rhs = tile(b, (k, 0), 64, 64)
            acc = kt.mma(tile(a, (0, k), 64, 64), rhs, acc)
        kt.store(c, (0, 0), acc)

    a, b, c = small_integers((64, 128), "float16"), small_integers((128, 64), "float16", seed=1), poisoned((64, 64))
    clashing[1](a, b, c)
    assert_equal(c, a.astype("float32") @ b.astype("float32"))


def test_an_extent_does_not_keep_the_dtype_of_a_numpy_constant():
    size = np.int8(64)

    @kt.transpile
    def measure(out):
        kt.store(out, 0, kt.zeros((size,), kt.int32).shape[0] * 4)

    out = poisoned((1,), "int32")
    measure[1](out)
    assert out[0] == 256


def test_the_users_cpp_may_have_the_kernels_names(launch):
    source = """
        constexpr int kStages = 1, FACTOR = 1;
        struct Shared {};
        __device__ inline float mean(float x) { return x * kStages * FACTOR / K; }
    """

    @kt.extern(source=source, name="mean", defines={"K": 32})
    def mean(x: kt.float32) -> kt.float32: ...

    @kt.transpile
    def means(a, b, c, K: Int, FACTOR: Int):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(a.shape[1] // 32):
            acc = kt.mma(kt.load(a, (0, k), (64, K)), kt.load(b, (k, 0), (K, 64)), acc)
        kt.store(c, (0, 0), mean(acc) * FACTOR)

    a, b, c = small_integers((64, 64), "float16"), small_integers((64, 64), "float16"), poisoned((64, 64))
    launch(means, 1, a, b, c, 32, 3)
    assert_equal(c, a.astype(float) @ b / 32 * 3)
