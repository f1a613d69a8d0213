"""Helpers, loops, reductions by the user's functions, and products, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample, small_integers

triton = pytest.importorskip("triton")
tl = triton.language

OFFSET = tl.constexpr(3)


@triton.constexpr_function
def wider(dtype):
    return tl.float32 if dtype.primitive_bitwidth < 32 else dtype


@triton.jit
def halved(x, times: tl.constexpr):
    return x if times == 0 else halved(x // 2, times - 1)


@triton.jit
def a_tenth():
    tenth = 0.1  # which makes it a float32
    return tenth


@triton.jit
def with_helpers(x_ptr, y_ptr, n, ACTIVATION: tl.constexpr):
    if tl.program_id(0) > 0:
        return
    at = tl.arange(0, 16)
    x = tl.load(x_ptr + at)
    total = x.to(wider(x.dtype))
    for k in tl.static_range(OFFSET):
        total += k
    for k in tl.range(n, 0, -2, num_stages=2):
        total += halved(-k, 2)
    while tl.condition(n > 0):
        n -= 4
    tl.store(y_ptr + at, ACTIVATION(total) + n + (x * a_tenth() != x.to(tl.float32) * 0.1))


@pytest.mark.parametrize("n", [1, 9])
def test_helpers_and_loops(n):
    x, y = small_integers(16, "float16"), poisoned(16)
    kt.from_triton(with_helpers)[(2,)](x, y, n, tl.sigmoid if n == 1 else tl.zeros_like)
    total = x.astype("f8") + 3 - sum(k // 4 for k in range(n, 0, -2))
    np.testing.assert_allclose(y, (1 / (1 + np.exp(-total)) if n == 1 else 0) - 3, rtol=1e-6, atol=1e-6)


@triton.jit
def composed(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def recurrence(a_ptr, b_ptr, out_ptr, last_ptr, REVERSE: tl.constexpr):
    at = tl.arange(0, 2)[:, None] * 512 + tl.arange(0, 512)
    pair = tl.load(a_ptr + at), tl.load(b_ptr + at)
    tl.store(out_ptr + at, tl.associative_scan(pair, 1, composed, reverse=REVERSE)[1])
    tl.store(last_ptr + tl.arange(0, 2), tl.reduce(pair, 1, composed)[1])


@pytest.mark.parametrize("reverse", [False, True])
def test_scans_and_reductions_need_no_identity_and_keep_their_order(reverse):
    a, b = 2 * small_integers((2, 512), "int32") + 1, small_integers((2, 512), "int32", seed=1)
    out, last = np.zeros_like(a), np.zeros(2, "i4")
    kt.from_triton(recurrence)[(1,)](a, b, out, last, reverse)

    def states(order):
        state, found = np.zeros(2, "i4"), np.zeros_like(a)
        for k in order:
            found[:, k] = state = state * a[:, k] + b[:, k]
        return found

    assert_equal(out, states(range(512)[:: -1 if reverse else 1]))
    assert_equal(last, states(range(512))[:, -1])


@triton.jit
def product(a_ptr, b_ptr, c_ptr, PRECISION: tl.constexpr, OUT: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    c = tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at), input_precision=PRECISION, out_dtype=OUT)
    tl.static_assert(c.dtype == c_ptr.dtype.element_ty)
    tl.store(c_ptr + at, c)


@pytest.mark.parametrize(("precision", "errors"), [(None, (1e-4, 2e-2)), ("tf32x3", (0, 2e-5)), ("ieee", (0, 2e-5))])
def test_float32_products_have_their_precision(precision, errors):
    a, b, c = sample((32, 32)), sample((32, 32), seed=1), poisoned((32, 32))
    kt.from_triton(product)[(1,)](a, b, c, precision, tl.float32)
    assert errors[0] < abs(c - a.astype("f8") @ b).max() < errors[1]


@pytest.mark.parametrize(
    ("dtype", "out", "result"),
    [("float16", "float16", "f2"), ("bfloat16", "float16", "f4"), ("int8", "float32", "i4")],
)
def test_products_have_tritons_dtypes(dtype, out, result):
    a, b, c = small_integers((32, 32), dtype), small_integers((32, 32), dtype, seed=1), np.zeros((32, 32), result)
    kt.from_triton(product)[(1,)](a, b, c, None, getattr(tl, out))
    assert_equal(c, (a.astype("f4") @ b.astype("f4")).astype(result))


@triton.jit
def scaled_product(a_ptr, a_scales, b_ptr, b_scales, c_ptr):
    rows, ks, runs = tl.arange(0, 32), tl.arange(0, 64), tl.arange(0, 2)
    a = tl.load(a_ptr + rows[:, None] * 64 + ks[None, :])
    b = tl.load(b_ptr + rows[:, None] * 32 + rows[None, :])
    scales = rows[:, None] * 2 + runs[None, :]
    c = tl.dot_scaled(a, tl.load(a_scales + scales), "e4m3", b, tl.load(b_scales + scales), "e2m1")
    tl.store(c_ptr + rows[:, None] * 32 + rows[None, :], c)


def test_scaled_product():
    random = np.random.default_rng(0)
    a, codes = small_integers((32, 64), "float8_e4m3fn"), random.integers(0, 16, (64, 32), dtype="u1")
    a_scales, b_scales = random.integers(126, 129, (2, 32, 2), dtype="u1")
    c = poisoned((32, 32))
    kt.from_triton(scaled_product)[(1,)](a.view("u1"), a_scales, codes[::2] | codes[1::2] << 4, b_scales, c)
    a_factors, b_factors = ((2.0 ** (scales - 127.0)).repeat(32, axis=1) for scales in (a_scales, b_scales))
    b = codes.view(ml_dtypes.float4_e2m1fn).astype("f8")
    assert_equal(c, ((a.astype("f8") * a_factors) @ (b * b_factors.T)).astype("f4"))


@triton.jit
def talkative(x_ptr):
    x = tl.load(x_ptr + tl.arange(0, 2))
    tl.static_print("compiling", x.shape)
    tl.device_print("x is", x)


def test_printing(capfd):
    kt.from_triton(talkative)[(1,)](np.array([4, 7], "i4"))
    assert "pid (0, 0, 0) x is [4, 7]" in capfd.readouterr().out


@triton.jit
def sign_and_size(x, limit):
    if x > limit:
        return 1, x - limit
    elif x < -limit:
        return -1, -x - limit
    return 0, 0.0


@triton.jit
def mapping(x_ptr, signs_ptr, sizes_ptr, count):
    at = tl.arange(0, 64)
    signs, sizes = tl.map_elementwise(sign_and_size, tl.load(x_ptr + at), 0.5)
    for k in range(count.to(tl.uint32)):
        signs += (k - 1 > 7).to(tl.int32)  # the counter is unsigned, so this holds only the first time
    tl.store(signs_ptr + at, signs)
    tl.store(sizes_ptr + at, sizes)


def test_mapped_function_and_unsigned_counter():
    x, signs, sizes = sample(64), np.zeros(64, "i4"), poisoned(64)
    kt.from_triton(mapping)[(1,)](x, signs, sizes, 3)
    assert_equal(signs, (np.sign(x) * (abs(x) > 0.5) + 1).astype("i4"))
    assert_equal(sizes, np.maximum(abs(x) - np.float32(0.5), 0))
