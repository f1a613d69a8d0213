"""Every combination of dtypes that `mma` and `matmul` take, and every size of tile."""

import numpy as np
import pytest

import kt
from mma.operands import ZERO, Int, operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned, sample, small_integers


@kt.transpile
def accumulate(a, b, c, TM: Int, TN: Int, TK: Int, TF32: kt.Constant[bool] = False, FAST: kt.Constant[bool] = False):
    """c += a @ b, in one block."""
    acc = tile(c, (0, 0), (TM, TN))
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs, rhs = tile(a, (0, k), (TM, TK)), tile(b, (k, 0), (TK, TN))
        if TF32:
            lhs, rhs = lhs.astype(kt.tfloat32), rhs.astype(kt.tfloat32)
        acc = kt.mma(lhs, rhs, acc, use_fast_acc=FAST)
    kt.store(c, (0, 0), acc)


@pytest.mark.parametrize(
    "left, right, accumulator, expect",
    [
        ("float16", "float16", "float32", "best"),
        ("float16", "float16", "float16", "tensor cores"),
        ("bfloat16", "bfloat16", "float32", "best"),
        ("float32", "float32", "float32", "fma"),
        ("float64", "float64", "float64", None),
        ("int8", "int8", "int32", "tensor cores"),
        ("uint8", "int8", "int32", "tensor cores"),
        ("uint8", "uint8", "int32", "tensor cores"),
        ("float8_e4m3fn", "float8_e4m3fn", "float32", None),
        ("float8_e5m2", "float8_e5m2", "float16", None),
    ],
)
def test_mma(launch, left, right, accumulator, expect):
    make = sample if accumulator == "int32" else small_integers
    a, b, c = make((60, 208), left, 1), make((208, 64), right, 2), small_integers((60, 64), accumulator, 3)
    expected = product(a, b) + c
    launch(accumulate, 1, a, b, c, 64, 64, 32, expect=expect)
    assert_equal(c, expected)


@pytest.mark.parametrize("fast", [False, True])
def test_fp8_with_k_contiguous_in_both(launch, arch, fast):
    a, b = operands((128, 400), (64, 400), dtype="float8_e4m3fn", limit=2)
    c = np.zeros((128, 64), np.float32)
    launch(accumulate, 1, a, b.T, c, 128, 64, 128, False, fast, expect="best" if arch == "sm_90" else None)
    assert_equal(c, product(a, b.T))


@needs_nvrtc
@pytest.mark.parametrize("target, fast", [("sm_89", False), ("sm_89", True), ("sm_80", False), ("sm_120", False)])
def test_only_ada_adds_fp8_sums_outside_mma_sync(target, fast):
    a, c = kt.ArrayLike(kt.float8_e4m3fn, (256, 512)), kt.ArrayLike(kt.float32, (128, 256))
    ptx = accumulate.emit(a, a, c, 128, 256, 64, False, fast, arch=target, stage="ptx").replace(".rn", "")
    assert ptx.count("add.f32") == (4 * ptx.count("mma.sync") if (target, fast) == ("sm_89", False) else 0)


@pytest.mark.parametrize("rows", [4, 64])
def test_fp8_sums_keep_their_low_bits_on_ada(monkeypatch, card_arch, rows):
    if card_arch is not None and card_arch < 89:
        pytest.skip(f"an sm_{card_arch} card cannot run code for sm_89; KT_BACKEND=cpu can")
    monkeypatch.setenv("KT_ARCH", "sm_89")
    a, b = operands((rows, 400), (40, 400), dtype="float8_e4m3fn", limit=2)
    c = np.full((rows, 40), 2**20 + 1, np.float32)
    accumulate[1](a, b.T, c, rows, 40, 64)
    assert_equal(c, product(a, b.T) + 2**20 + 1)


def test_integer_sums_saturate(launch):
    a, b = np.full((64, 64), 100, np.int8), np.tile(np.int8([100, -100]), (64, 32))
    c = np.tile(np.int32([2**31 - 1000, -(2**31) + 1000]), (64, 32))
    launch(accumulate, 1, a, b.T.copy().T, c, 64, 64, 64, expect="tensor cores")
    assert_equal(c, np.tile([2**31 - 1, -(2**31)], (64, 32)))


def test_tfloat32_is_used_only_when_asked_for(launch):
    a, identity = np.full((64, 64), 1 + 2**-20, np.float32), np.eye(64, dtype=np.float32)
    a[1] = 1 + 2**-10 - 2**-20  # must round up, where the tensor cores alone would truncate
    exact, rounded = np.zeros_like(a), np.zeros_like(a)
    launch(accumulate, 1, a, identity, exact, 64, 64, 32, expect="fma")
    assert_equal(exact, a)
    launch(accumulate, 1, a, identity, rounded, 64, 64, 32, True, expect="tensor cores")
    assert_equal(rounded, np.round(a * 1024) / 1024)

    a, b = operands((64, 100), (100, 64), dtype="float32", limit=100)
    c = np.zeros((64, 64), np.float32)
    launch(accumulate, 1, a, b, c, 64, 64, 32, True, expect="tensor cores")
    assert_equal(c, product(a, b))


@pytest.mark.parametrize(
    "m, n, k, dtype, expect",
    [
        (1, 1, 1, "float16", None),
        (1, 64, 128, "float32", None),
        (64, 1, 32, "bfloat16", None),
        (64, 64, 8, "float16", None),
        (16, 128, 64, "float16", "tensor cores"),
        (128, 8, 64, "bfloat16", "tensor cores"),
        (256, 64, 16, "float16", "best"),
        (3, 5, 7, "float16", None),
        (96, 80, 48, "float16", "tensor cores"),
    ],
)
def test_sizes_of_tile(launch, m, n, k, dtype, expect):
    a, b = operands((m, 3 * k), (3 * k, n), dtype=dtype)
    c = np.ones((m, n), np.float32)
    launch(accumulate, 1, a, b, c, m, n, k, expect=expect)
    assert_equal(c, product(a, b) + 1)


def test_the_padding_of_k_never_counts(launch):
    @kt.transpile
    def computed(a, out):
        ones = kt.exp(tile(a, (0, 0), (64, 24)) * 0.0).astype(kt.float16)
        short = kt.ones((64, 8), kt.float16)
        kt.store(out, (0, 0), kt.mma(ones, kt.transpose(ones), kt.zeros((64, 64), kt.float32)))
        kt.store(out, (1, 0), kt.mma(short, kt.transpose(short), kt.zeros((64, 64), kt.float32)))

    out = poisoned((128, 64))
    launch(computed, 1, sample((64, 64)), out, expect=None)
    assert_equal(out, np.repeat([24, 8], 64 * 64).reshape(128, 64))


def test_batch_axes_broadcast(launch):
    @kt.transpile
    def batched(a, b, out):
        lhs, rhs, zeros = (
            tile(a, (0, 0, 0), (4, 32, 32)),
            tile(b, (0, 0, 0), (4, 32, 16)),
            kt.zeros((4, 32, 16), kt.float32),
        )
        kt.store(out, (0, 0, 0), kt.mma(lhs, rhs, zeros))
        kt.store(out, (1, 0, 0), kt.mma(tile(a, (1, 0, 0), (1, 32, 32)), rhs, zeros))
        kt.store(out, (2, 0, 0), kt.mma(lhs, tile(b, (2, 0, 0), (1, 32, 16)).reshape((32, 16)), zeros))
        kt.store(out, (3, 0, 0), lhs @ rhs)

    (a, b), out = operands((4, 32, 32), (4, 32, 16)), poisoned((16, 32, 16))
    launch(batched, 1, a, b, out, expect=None)
    assert_equal(out, np.concatenate([product(a, b), product(a[1], b), product(a, b[2]), product(a, b)]))


@pytest.mark.parametrize(
    "batch, m, n, k, dtype, sums",
    [(512, 3, 3, 3, "float32", "float32"), (2048, 1, 2, 1, "int8", "int32"), (12, 5, 20, 2, "float16", "float32")],
)
def test_a_long_batch_of_small_matrices_fits_the_least_shared_memory(monkeypatch, batch, m, n, k, dtype, sums):
    @kt.transpile
    def batched(a, b, out):
        lhs, rhs = tile(a, (0, 0, 0), (batch, m, k)), tile(b, (0, 0, 0), (batch, k, n))
        kt.store(out, (0, 0, 0), kt.mma(lhs, rhs, kt.zeros((batch, m, n), out.dtype)))

    monkeypatch.setenv("KT_ARCH", "sm_75")
    (a, b), out = operands((batch, m, k), (batch, k, n), dtype=dtype), poisoned((batch, m, n), sums)
    batched[1](a, b, out)
    assert_equal(out, product(a, b))


@pytest.mark.parametrize(
    "left, right, result",
    [("bfloat16", "bfloat16", "bfloat16"), ("int8", "int8", "int8"), ("float16", "float32", "float32")],
)
def test_matmul_promotes_and_takes_vectors(launch, left, right, result):
    @kt.transpile
    def multiply(a, b, u, v, out, typed_right):
        lhs, rhs = kt.load(a, (0, 0), (16, 32), padding_mode=ZERO), tile(b, (0, 0), (32, 16))
        row, column = tile(u, 0, 32), tile(v, 0, 32)
        whole = kt.matmul(lhs, rhs)
        kt.store(typed_right, 0, whole.dtype == out.dtype and (row @ rhs).shape == (16,) and (row @ column).ndim == 0)
        kt.store(out, (0, 0), whole)
        kt.store(out, (16, 0), (row @ rhs)[None])
        kt.store(out, (17, 0), (lhs @ column)[None])
        kt.store(out, (18, 0), row @ column)

    a, u = operands((16, 32), (32,), dtype=left, limit=11)
    v, b = operands((32,), (32, 16), dtype=right, limit=11)
    out, typed_right = np.zeros((19, 16), result), np.zeros(1, bool)
    launch(multiply, 1, a, b, u, v, out, typed_right, expect=None)
    expected = np.vstack([product(a, b), product(u, b), product(a, v), np.eye(16)[0] * product(u, v)])
    assert typed_right[0]
    assert_equal(out, expected.astype(np.int64).astype(result))


@pytest.mark.parametrize(
    "dtype, sums, tiles", [("int8", "int32", (64, 64, 512)), ("float8_e5m2", "float32", (16, 384, 96))]
)
def test_operands_that_fit_shared_memory_only_for_fma_loops_take_those(dtype, sums, tiles):
    arrays = (kt.ArrayLike(getattr(kt, each), (512, 512)) for each in (dtype, dtype, sums))
    assert "kt::fma_mma" in accumulate.emit(*arrays, *tiles, arch="sm_75", standalone=False)
