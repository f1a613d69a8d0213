"""Ways of writing a kernel that Triton's documentation leaves out, and that libraries count on."""

import numpy as np
import pytest

import kt
from support import assert_equal, small_integers

triton = pytest.importorskip("triton")
tl = triton.language


def results_of(function, count, *arguments, dtype="int32"):
    out = np.zeros(count, dtype)
    kt.from_triton(function)[(1,)](out, *arguments)
    return out


@triton.jit
def width_of(dtype):
    return dtype.value.primitive_bitwidth


def test_a_dtype_that_was_passed_is_a_constexpr_with_a_value():
    @triton.jit
    def widths(out):
        tl.store(out, width_of(out.dtype.element_ty))
        tl.store(out + 1, width_of(tl.float16))

    assert_equal(results_of(widths, 2), [32, 16])


def test_the_constexpr_functions_of_the_language_are_run():
    @triton.jit
    def levels(out, N: tl.constexpr):
        LEVELS: tl.constexpr = tl.standard._log2(N)
        tl.store(out + tl.arange(0, LEVELS), tl.standard._is_power_of_two(N))

    assert_equal(results_of(levels, 6, 16), [1, 1, 1, 1, 0, 0])


def test_a_scalar_takes_the_subscripts_of_a_vector():
    @triton.jit
    def spread(out, n):
        tl.static_assert(len(n[:, None].shape) == 1)
        tl.store(out + tl.arange(0, 4), n[:, None] * tl.arange(0, 4) + n[None, :])

    assert_equal(results_of(spread, 4, 3), [3, 6, 9, 12])


def test_pointers_are_concatenated_and_interleaved():
    @triton.jit
    def mix(out, x, y):
        i = tl.arange(0, 2)
        tl.store(tl.interleave(out + i, out + 2 + i), tl.load(tl.cat(x + i, y - i + 1, can_reorder=True)))

    x, y = np.array([1, 2], "int32"), np.array([3, 4], "int32")
    assert_equal(results_of(mix, 4, x, y), [1, 4, 2, 3])


@pytest.mark.parametrize(("dtype", "expected"), [("int8", [-56, 127, 44, -1]), ("uint8", [200, 0, 44, 255])])
def test_a_float_keeps_its_low_byte_as_it_does_in_triton(dtype, expected):
    @triton.jit
    def narrow(out, x):
        tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)))

    assert_equal(results_of(narrow, 4, np.array([200.5, -129, 300, 1e9], "float32"), dtype=dtype), expected)


@triton.jit
def over_listed_rows(out, q_ptr, table, rows_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * D + tl.arange(0, D)
    q, total = tl.load(q_ptr + at), tl.zeros((16, D), tl.float32)
    for start in range(0, n, BLOCK):
        places = start + tl.arange(0, BLOCK)
        rows = tl.load(rows_ptr + places, mask=places < n, other=-1)
        starts, is_listed = table + rows[:, None].to(tl.int64) * (D + 16), rows[:, None] >= 0
        keys = tl.load(starts + tl.arange(0, D), mask=is_listed, other=0.0)
        tails = tl.load(starts + D + tl.arange(0, 16), mask=is_listed, other=0.0)
        scores = tl.dot(q, keys.T) + tl.dot(tl.full((16, 16), 1, tl.float16), tails.T)
        total += tl.dot(tl.where(is_listed.T, scores, 1).to(tl.float16), keys)
    tl.store(out + at, total)


@pytest.mark.parametrize("arch", [80, 90])
def test_a_loaded_index_may_place_prefetched_tiles_of_different_layouts(arch, monkeypatch, card_arch):
    if card_arch is not None and card_arch < arch:
        pytest.skip(f"this GPU cannot run code for sm_{arch}")
    monkeypatch.setenv("KT_ARCH", f"sm_{arch}")
    q, table = small_integers((16, 128), "float16", limit=1), small_integers((50, 144), "float16", seed=1, limit=1)
    rows = np.random.default_rng(0).integers(-5, 50, 150, "int32")
    keys, tails = np.split(table[rows[rows >= 0]].astype("float32"), [128], 1)
    actual = results_of(over_listed_rows, (16, 128), q, table, rows, len(rows), 128, 32, dtype="float32")
    assert_equal(actual, (q @ keys.T + tails.sum(1)) @ keys)
