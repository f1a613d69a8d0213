"""Pointers, their arithmetic and the accesses through them, against NumPy."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def shifted_rows(x_ptr, y_ptr, stride, n, shift, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_ptr += row * stride + shift
    cols = tl.arange(0, BLOCK)
    values = tl.load(x_ptr + (cols - shift), mask=cols < n, other=-1.0)
    tl.store(y_ptr + row * BLOCK + cols, values)


@pytest.mark.parametrize(("stride", "n", "shift"), [(64, 48, 16), (50, 50, 3), (64, 61, 0)])
def test_offsets_may_be_negative_and_rows_unaligned(stride, n, shift):
    x, y = sample((3, stride), "float16"), poisoned((3, 64))
    kt.from_triton(shifted_rows)[(3,)](x, y, stride, n, shift, 64)
    assert_equal(y, np.pad(x[:, :n], ((0, 0), (0, 64 - n)), constant_values=-1).astype("f4"))


@triton.jit
def reversed_by_steps(x_ptr, y_ptr, n):
    y_ptr += n
    for _ in range(n):
        y_ptr -= 1
        tl.store(y_ptr, tl.load(x_ptr))
        x_ptr += 1


@pytest.mark.parametrize("checked", ["0", "1"])
def test_a_pointer_moves_by_single_elements(monkeypatch, checked):
    monkeypatch.setenv("KT_CHECK", checked)
    x, y = sample(5), poisoned(5)
    kt.from_triton(reversed_by_steps)[(1,)](x, y, 5)
    assert_equal(y, x[::-1])


def test_pointer_arithmetic_reads_as_written():
    source = kt.from_triton(shifted_rows).emit(sample((3, 64)), sample((3, 64)), 64, 48, 16, 64, standalone=False)
    assert "kt::Pointer<const float> x_ptr" in source
    assert "x_ptr += " in source


@triton.jit
def walk(x_ptr, y_ptr, steps, step, BY_TILE: tl.constexpr):
    at = tl.arange(0, 32)
    ptrs = x_ptr + at
    total = tl.zeros([32], tl.float32)
    for _ in range(steps):
        for _ in range(2):
            total += tl.load(ptrs)
            ptrs += at * 0 + step if BY_TILE else step
    tl.store(y_ptr + at, total + tl.load(ptrs))


@pytest.mark.parametrize(("step", "by_tile"), [(32, False), (3, False), (5, True)])
def test_pointers_advance_in_loops(step, by_tile):
    x, y = np.arange(256, dtype="f4"), poisoned(32)
    kt.from_triton(walk)[(1,)](x, y, 3, step, by_tile)
    assert_equal(y, sum(x[k * step :][:32] for k in range(7)))


@triton.jit
def choose(a_ptr, b_ptr, y_ptr, z_ptr):
    at = tl.arange(0, 32)
    if tl.program_id(0) == 0:
        source, target = a_ptr + at, y_ptr
    else:
        source, target = b_ptr + 1 + at.to(tl.int64), z_ptr
    mixed = tl.where(at % 2 == 0, a_ptr + at, b_ptr)
    own = tl.where(at < 9, a_ptr + at, a_ptr + 32)
    tl.store(target + at, tl.load(source) + 1000 * tl.load(mixed) + 1000000 * tl.load(own))


def test_pointers_are_chosen_at_run_time():
    a, b, y, z = np.arange(33, dtype="i4"), np.arange(100, 133, dtype="i4"), np.zeros(32, "i4"), np.zeros(32, "i4")
    kt.from_triton(choose)[(2,)](a, b, y, z)
    at = np.arange(32, dtype="i4")
    rest = (1000 * np.where(at % 2, 100, at) + 1000000 * np.where(at < 9, at, 32)).astype("i4")
    assert_equal(y, a[:32] + rest)
    assert_equal(z, b[1:] + rest)


@triton.jit
def recast(bytes_ptr, words_ptr, table_ptr, out_ptr):
    at = tl.arange(0, 8)
    as_words = (bytes_ptr + 1 + (4 * at + 3)).to(tl.pointer_type(tl.int32))
    as_bytes = (words_ptr + at).to(tl.pointer_type(tl.uint8)) + 1
    tl.store(table_ptr + at, (words_ptr + (7 - at)).to(tl.int64))
    listed = tl.load(table_ptr + at).to(tl.pointer_type(tl.int32))
    first = tl.load(table_ptr).to(words_ptr.dtype)
    tl.store(out_ptr + at, tl.load(as_words))
    tl.store(out_ptr + 8 + at, tl.load(as_bytes))
    tl.store(out_ptr + 16 + at, tl.load(listed))
    tl.store(first - at, 5 * at)
    tl.store(out_ptr + 24 + at, tl.load(words_ptr + at))


def test_pointers_are_cast_and_stored():
    data, words, out = np.arange(40, dtype="u1"), np.arange(8, dtype="i4") * 257 + 512, np.zeros((4, 8), "i4")
    expected = np.stack([data.view("i4")[1:9], words.view("u1")[1::4], words[::-1], 5 * np.arange(7, -1, -1)])
    kt.from_triton(recast)[(1,)](data, words, np.zeros(8, "i8"), out)
    assert_equal(out, expected.astype("i4"))


@triton.jit
def broadcasts(x_ptr, y_ptr, flags_ptr, bias_ptr):
    at = tl.arange(0, 8)
    ptrs = (x_ptr + at)[:, None]
    values = tl.load(ptrs, mask=at[None, :] < 3, other=at[None, :])
    if bias_ptr is not None:
        values += tl.load(bias_ptr, volatile=True)
    tl.store(tl.trans(y_ptr + at[:, None] * 8 + at[None, :]), values)
    tl.store(flags_ptr + at, at // 2, mask=tl.program_id(0) == 0)


@pytest.mark.parametrize("bias", [None, np.array([10], "f4")])
def test_pointers_masks_and_values_broadcast(bias):
    x, y, flags = sample(8), poisoned((8, 8)), np.zeros(8, bool)
    kt.from_triton(broadcasts)[(1,)](x, y, flags, bias)
    at = np.arange(8, dtype="f4")
    assert_equal(y, np.where(at < 3, x[:, None], at).T + (0 if bias is None else bias))
    assert_equal(flags, at > 1)


@triton.jit
def under_lock(lock_ptr, total_ptr, counts_ptr, best_ptr):
    at, pid = tl.arange(0, 256), tl.program_id(0)
    while tl.atomic_cas(lock_ptr, 0, 1) == 1:
        pass
    tl.store(total_ptr + at, tl.load(total_ptr + at) + pid)
    tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0)
    tl.atomic_add(counts_ptr + at % 4, 1, mask=at < 10, sem="relaxed")
    tl.atomic_max(best_ptr, -1.5 - pid)


def test_atomics():
    total, counts, best = np.zeros(256, "f4"), np.zeros(4, "i8"), np.array([-9], "f4")
    kt.from_triton(under_lock)[(5,)](np.zeros(1, "i4"), total, counts, best)
    assert_equal(total, np.full(256, 10, "f4"))
    assert counts.tolist() == [15, 15, 10, 10]
    assert best[0] == -1.5


@triton.jit
def doubled(x_ptr, y_ptr, n, MASKS_LOAD: tl.constexpr, MASKS_STORE: tl.constexpr):
    x_ptr += tl.program_id(0) * 64
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    x = tl.load(x_ptr + tl.arange(0, 64), mask=at < n if MASKS_LOAD else None)
    tl.store(y_ptr + at, 2 * x, mask=at < n if MASKS_STORE else None)


@pytest.mark.parametrize(("masks", "line", "name"), [((False, True), 4, "x_ptr"), ((True, False), 5, "y_ptr")])
def test_checked_mode_finds_a_missing_mask(monkeypatch, masks, line, name):
    monkeypatch.setenv("KT_CHECK", "1")
    x, room = sample(100), np.zeros(128, "f4")
    kernel = kt.from_triton(doubled)
    kernel[(2,)](x, room[:100], 100, True, True)
    assert_equal(room[:100], 2 * x)
    with pytest.raises(kt.Error, match=rf"{name}\[1[0-2]\d\]") as caught:
        kernel[(2,)](x, room[:100], 100, *masks)
    assert f"test_pointers.py:{doubled.fn.__code__.co_firstlineno + line}" in str(caught.value)
    assert not room[100:].any()


@triton.jit
def hinted(x_ptr, y_ptr, start):
    start = tl.multiple_of(start + 0, 64)
    at = tl.max_contiguous(tl.multiple_of(tl.arange(0, 32), 32), 32)
    tl.assume(start > 0)
    assert start > 100, "start is small"
    tl.store(y_ptr + at, tl.load(tl.multiple_of(x_ptr, 16) + start + at) + start)


def test_hints_change_no_value_and_checked_mode_tests_them(monkeypatch):
    x, y = np.arange(256, dtype="f4"), poisoned(32)
    monkeypatch.delenv("KT_CHECK", raising=False)
    kt.from_triton(hinted)[(1,)](x, y, 20)
    assert_equal(y, x[20:52] + 20)
    monkeypatch.setenv("KT_CHECK", "1")
    for start, message in (120, "is not a multiple of 64"), (64, "start is small"):
        with pytest.raises(kt.Error, match=message):
            kt.from_triton(hinted)[(1,)](x, y, start)


@triton.jit
def hashed(x_ptr, y_ptr, n, size, DIVIDES: tl.constexpr):
    at = tl.arange(0, 256)
    index = n * 1103515248 + at
    tl.store(y_ptr + at, tl.load(x_ptr + 64 + ((index // 8) % size if DIVIDES else index % size)))


@pytest.mark.parametrize("divides", [False, True])
def test_an_index_that_has_overflowed_is_divided_toward_zero(divides):
    x, y, kernel = np.arange(128, dtype="f4"), poisoned(256), kt.from_triton(hashed)
    for n in (2, 3, 4):  # the first two make it negative
        kernel[(1,)](x, y, n, 32, divides)
        index = (n * 1103515248 + np.arange(256)).astype("i4")
        assert_equal(y, x[64 + np.fmod(np.trunc(index / 8).astype("i4") if divides else index, 32)])
