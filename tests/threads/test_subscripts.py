"""Indices, subscripts, control flow and helpers in thread kernels."""

import math
import re

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_close, assert_equal, poisoned, refused, sample


def test_indices():
    @kt.transpile(block=(8, 4, 2))
    def places(out):
        z, y, x = simt.indices()
        found = (
            *(simt.thread_idx(axis) for axis in range(3)),
            *(simt.block_idx(axis) for axis in range(3)),
            *(simt.block_dim(1), simt.grid_dim(2), simt.lane(), simt.warp(), simt.index(1)),
        )
        for k, value in enumerate(found):
            out[z, y, x, k] = value

    out = poisoned((6, 8, 16, 11), "int32")
    places.over(out.shape[:3])(out)
    z, y, x = np.indices(out.shape[:3])
    number = z % 2 * 32 + y % 4 * 8 + x % 8
    expected = np.broadcast_arrays(x % 8, y % 4, z % 2, x // 8, y // 4, z // 2, 4, 3, number % 32, number // 32, y)
    assert_equal(out, np.stack(expected, -1))


@kt.transpile(block=64)
def copy(x, out):
    i = simt.index()
    if i < out.shape[0]:
        out[i, 0] = x[i, 1]
        out[i, -1] = x[-1 - i, -2]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "bfloat16", "int64", "float64"])
def test_every_width_of_element(dtype):
    x, out = sample((70, 5), dtype), np.zeros((70, 2), dtype)
    copy.over(70)(x, out)
    assert_equal(out, np.stack([x[:, 1], x[::-1, -2]], 1))


def test_strided_views_and_rank_zero():
    @kt.transpile(block=32)
    def scaled(x, factor, out):
        i = simt.index()
        out[i] = x[i, kt.uint32(1), kt.int64(-1)] * factor[()]

    x, out = sample((3, 4, 64)).T[::-2], poisoned(64)
    scaled[1](x, np.array(2, "float32"), out[::2])
    assert_equal(out[::2], x[:, 1, -1] * 2)
    assert np.isnan(out[1::2]).all()


def test_negative_subscripts_count_from_the_end_and_cost_nothing_where_there_are_none():
    @kt.transpile(block=32)
    def may_be_negative(x, out):
        i = simt.index()
        out[i, 0] = x[i - 1]
        out[i, 1] = x[i - 2] if i > 0 else 0.0
        k, total = 2, 0.0
        while k > -2:
            total += x[k]
            k -= 1
        out[i, 2] = total
        if i < 5 or i > 9:
            out[i, 3] = x[i - 7]

    def last(x, out):
        out[0, 0] = x[-1]

    @kt.transpile(block=32)
    def never_negative(x, out):
        i, step = simt.index(), 16
        if i == 0 or i >= x.shape[0] - 1:
            return
        total = x[i - 1] + x[i + 1]
        while step > 0:
            if i >= step and i < 32:
                total += x[i - 1] * x[step]
            step //= 2
        for j in range(i, 0, -1):
            total += x[j - 1]
        out[i, 0] = total

    x, out, i = np.arange(32, dtype="float32"), np.zeros((32, 4), "float32"), np.arange(32)
    may_be_negative[1](x, out)
    assert_equal(out.T, [x[i - 1], x[i - 2] * (i > 0), [34] * 32, x[i - 7] * ((i < 5) | (i > 9))])
    assert "x[x.shape[0] - 1]" in kt.transpile(block=32, check_bounds=False)(last).emit(x, out)
    source = never_negative.replace_hints(check_bounds=False).emit(x, out, standalone=False)
    assert not re.search("wraparound|wrap_negative", source)


def test_an_accessor_counts_from_the_end_where_nothing_is_tested():
    @kt.transpile(block=4, check_bounds=False)
    def shifted(u, at, out):
        i = simt.index()
        out[at[i], i] = u[at[i], at[i - 1]] + u[-1, at[i]]
        simt.atomic_add(out, (4, at[i]), 1.0)

    u, at, out = sample((5, 7)), np.array([-1, 0, -4, 3], "int32"), np.zeros((6, 4), "float32")
    expected = out.copy()
    expected[at, range(4)] = u[at, np.roll(at, 1)] + u[-1, at]
    np.add.at(expected[4], at, 1)
    shifted[1](u, at, out)
    assert_equal(out, expected)
    source = shifted.emit(u, at, out, standalone=False)
    assert "kt::wraparound(at)[i - 1]" in source and "wrap_negative" not in source


def test_reads_keep_their_place_among_writes():
    @kt.transpile(block=32)
    def shuffled(x, count):
        i = simt.index()
        x[i, 0], x[i, 1] = x[i, 1], x[i, 0]
        x[i, 2] = x[i, 3] + bump(x, i) + x[i, 3]
        for _ in range(x[i, 4]):
            x[i, 4] += 1
        x[i, 5 + simt.atomic_add(count, i, 1)] += 10
        x[i, 6] = peek(x, i) + bump(x, i) + peek(x, i)

    def bump(x, i):
        x[i, 3] += 100
        return 0

    def peek(x, i):
        return x[i, 3] * 2

    x, count = np.tile(np.arange(7, dtype="int32"), (32, 1)), np.zeros(32, "int32")
    shuffled[1](x, count)
    assert_equal(x, [[1, 0, 106, 203, 8, 15, 612]] * 32)
    assert_equal(count, [1] * 32)


def collatz(n: int) -> tuple[int, int]:
    steps, peak = 0, n
    while True:
        if n == 1:
            return steps, peak
        n = 3 * n + 1 if n % 2 else n // 2
        steps, peak = steps + 1, max(peak, n)


def first_factor(n: int) -> int:
    found = -1
    for d in range(2, n):
        if d == 3:
            continue
        if n % d == 0:
            found = d
            break
    else:
        found = n * 100
    while found < 50:
        found *= 3
        if found % 10 == 5:
            break
    else:
        found += 1
    return found


def sign_of(n: int) -> int:
    if n < 20:
        return -1
    elif n // 2 < 15:
        return n // 2
    return 1


def test_threads_take_their_own_paths():
    @kt.transpile(block=48)
    def paths(out):
        n = simt.index() + 1
        if n > out.shape[0]:
            return
        out[n - 1, 0], out[n - 1, 1] = collatz(n)
        out[n - 1, 2] = first_factor(n)
        out[n - 1, 3] = sign_of(n)
        out[n - 1, 4] = sum(k * n for k in range(3)) + abs(5 - n) + round(n / 2) + n**2 + math.floor(-n / 4)

    out = poisoned((90, 5), "int32")
    paths.over(90)(out)
    last = [3 * n + abs(5 - n) + round(n / 2) + n**2 + math.floor(-n / 4) for n in range(1, 91)]
    assert_equal(out, [[*collatz(n), first_factor(n), sign_of(n), last[n - 1]] for n in range(1, 91)])


def test_sizes_logarithms_and_angles():
    @kt.transpile(block=1)
    def compute(x, out):
        v = x[1, 2]
        for k, value in enumerate((x.size, out.size, math.log(v, 3), math.log(7, v), math.degrees(v), math.radians(v))):
            out[k] = value

    out = poisoned(6, "float64")
    compute[1](np.full((3, 5), 2.5), out)
    assert_close(out, [15, 6, math.log(2.5, 3), math.log(7, 2.5), math.degrees(2.5), math.radians(2.5)], ulps=4)


def test_a_loop_near_the_greatest_int_ends():
    @kt.transpile(block=32)
    def iterations(out, stop: int):
        count = 0
        for _ in range(simt.index(), max(stop, 0), 2**30):
            count += 1
        out[simt.index()] = count

    out = poisoned(32, "int32")
    iterations[1](out, 2**31 - 1)
    assert_equal(out, [2] * 32)


def test_helpers_are_device_functions():
    def row_norm(x: kt.In[kt.float32, int, int]) -> float:
        total = 0.0
        for k in range(x.shape[1]):
            total += x[simt.index(), k] ** 2
        return math.sqrt(total)

    def reverse(value: float, out: kt.Out[kt.float32, int]) -> None:
        board = simt.shared(32, kt.float32)
        board[simt.thread_idx()] = value
        simt.sync()
        out[simt.index()] = board[-1 - simt.thread_idx()]

    @kt.transpile(block=32)
    def norms(x, out):
        reverse(row_norm(x), out)

    x, out = sample((32, 9)), poisoned(32)
    norms[1](x, out)
    assert_close(out, np.linalg.norm(x.astype("float64"), axis=1)[::-1], ulps=4)
    assert re.findall(r"KT_DEVICE \w+ (\w+)", norms.emit(x, out, standalone=False)) == ["row_norm", "reverse"]


def test_local_and_large_shared_arrays():
    @kt.transpile(block=64)
    def buffers(x, out):
        t = simt.thread_idx()
        counts = simt.local(4, kt.int32)
        for k in range(x.shape[1]):
            counts[x[t, k] % len(counts)] += 1
        front, back = simt.shared((64, 120), kt.int32), simt.shared((64, 120), kt.int32)  # 60 KiB
        for k in range(4):
            front[t, -1 - k] = counts[k]
        for _ in range(3):
            simt.sync()
            for k in range(116, front.shape[1]):
                back[t, k] = front[t - 1, k]
            front, back = back, front
        for k in range(4):
            out[t, k] = front[t, -1 - k]

    x, out = sample((64, 10), "int32"), poisoned((64, 4), "int32")
    buffers[1](x, out)
    assert_equal(out, np.roll([np.bincount(row % 4, minlength=4) for row in x], 3, axis=0))


@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "misaligned"])
def test_vectors(offset):
    @kt.transpile(block=32)
    def vectors(x, halves, out):
        i, board = simt.index(), simt.shared((32, 4), kt.float32)
        simt.store_vector(board, (i, 0), simt.load_vector(x, i))
        simt.sync()
        a, b = simt.load_vector(board, (31 - i, 1), 2)
        simt.store_vector(out, i, (b, a, sum(simt.load_vector(halves, i)), 7))

    x, out = sample(132)[offset:][:128], poisoned(132)[offset:][:128]
    vectors[1](x, np.ones(256, "float16"), out)
    assert_equal(out.reshape(32, 4), [[row[3], row[2], 8, 7] for row in x.reshape(32, 4)[::-1]])
    source = vectors.emit(x, np.ones(256, "float16"), out)
    assert bool(re.search(r"read_vector<kt::Space::ReadOnly,\s+4>", source)) == (offset == 0)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_narrow_index_of_a_vector_does_not_wrap(offset):
    @kt.transpile(block=1)
    def copy(x, out, i: int):
        simt.store_vector(out, kt.int8(i), simt.load_vector(x, kt.uint8(i), 4))

    x, out = np.arange(404, dtype="float32")[offset:], np.zeros(404, "float32")[offset:]
    copy[1](x, out, 70)
    assert_equal(out, np.where(np.arange(len(x)) // 4 == 70, x, 0))


def test_the_elements_of_a_vector_are_counted_in_64_bits_where_the_array_is():
    @kt.transpile(block=1)
    def copy(x: kt.IndexedWithInt64, i: int):
        simt.store_vector(x, 0, simt.load_vector(x, i, 4))

    assert re.search(r"long long\W+i\W+\* 4", copy.emit(np.zeros(8, "float32"), 1, standalone=False))


def test_each_thread_prints(capfd):
    @kt.transpile(block=3)
    def speak(x):
        if simt.index() != 1:
            print(f"thread {simt.index()} has {complex(x[simt.index()], -1):.1f}")
        assert x[simt.index()] >= 0
        x[simt.index()] = 0

    speak[1](np.arange(3, dtype="float32"))
    assert sorted(capfd.readouterr().out.splitlines()) == ["thread 0 has (0.0-1.0j)", "thread 2 has (2.0-1.0j)"]


def writes_an_input(x: kt.In[kt.float32]):
    x[0, 0] += 1.0  # <-


def adds_to_an_input(x: kt.In[kt.float32]):
    simt.atomic_add(x, (0, 0), 1.0)  # <-


def too_few_indices(x):
    simt.atomic_add(x, 0, 1.0)  # <-


def float_index(x):
    x[0, 0] = x[0, 1.0]  # <-


def drops_a_fraction(x):
    simt.shared(4, kt.int32)[0] = x[0, 0]  # <-


def constant_out_of_range(x):
    x[0, 0] = simt.local(4, kt.float32)[4]  # <-


def run_time_shape(x):
    simt.local(x.shape[0], kt.float32)  # <-


def odd_vector(x):
    simt.load_vector(x, (0, 0), 3)  # <-


def vector_from_the_end(x):
    simt.load_vector(x, (-1, 0), 4)  # <-


def chosen_local_array(x):
    mine = simt.local(2, kt.float32) if simt.lane() else simt.local(2, kt.float32)  # <-
    x[0, 0] = mine[0]


def reversed_copy(old):
    new = simt.shared(32, kt.float32)  # <-
    new[simt.lane()] = old[31 - simt.lane()]
    simt.sync()
    return new


def shared_array_of_an_earlier_iteration(x):
    row = simt.shared(32, kt.float32)
    for k in range(len(x)):
        if k % 2:
            row = reversed_copy(row)
    x[0, 0] = row[0]


def too_much_shared_memory(x):
    x[0, 0] = simt.shared(100_000, kt.float32)[0]  # <-


@pytest.mark.parametrize(
    "function, message",
    [
        (writes_an_input, "read-only"),
        (adds_to_an_input, "read-only"),
        (too_few_indices, "each of the 2 axes"),
        (float_index, "must be an integer"),
        (drops_a_fraction, "must be int32"),
        (constant_out_of_range, "out of range"),
        (run_time_shape, "constant integer"),
        (odd_vector, "power of two"),
        (vector_from_the_end, "cannot count from the end"),
        (chosen_local_array, "different local array"),
        (shared_array_of_an_earlier_iteration, "same memory on every iteration"),
        (too_much_shared_memory, "400,000 bytes"),
    ],
)
def test_refusals(function, message):
    with refused(match=message):
        kt.transpile(block=32)(function).emit(sample((4, 4)))


def test_simt_needs_a_block():
    @kt.transpile
    def tiles(x):
        x[simt.index()] = 1.0  # <-

    with refused(match="for thread kernels"):
        tiles.emit(sample(4))


def test_a_grid_whose_indices_would_wrap_is_refused():
    with pytest.raises(kt.LaunchError, match="wrap"):
        copy[2**25](sample((1, 2)), sample((1, 2)))


@kt.transpile(block=32)
def reassigned_in_threads(counts, out):
    i = simt.thread_idx()
    old = simt.atomic_add(counts, i, 1)
    old = counts[i] if i < 5 else counts[i] * 2
    total = simt.atomic_add(counts, i, 1)
    if i < 5:
        total = counts[i] + 1
    else:
        total = counts[i] - 1
    out[i] = old * 100 + total


@kt.transpile
def reassigned_in_tiles(counts, out):
    i = kt.arange(32, dtype=kt.int32)
    old = kt.atomic_add(counts, i, 1)
    if kt.bid(0) == 0:
        old = kt.atomic_add(counts, i, 1) + 5
    else:
        old = kt.atomic_add(counts, i, 2) - 5
    kt.store(out, 0, old)


@pytest.mark.parametrize(
    ("kernel", "expected"), [(reassigned_in_threads, [103] * 5 + [201] * 27), (reassigned_in_tiles, [6] * 32)]
)
def test_the_name_of_an_unused_result_is_reassigned_in_branches(kernel, expected):
    counts, out = np.zeros(32, np.int32), np.zeros(32, np.int32)
    kernel[1](counts, out)
    assert out.tolist() == expected
    assert counts.tolist() == [2] * 32


@pytest.mark.parametrize(
    ("place", "has_registers"),
    [
        (lambda i, k, n: (i, k), True),
        (lambda i, k, n: (0, i * n + k), True),
        (lambda i, k, n: (k, i), False),
        (lambda i, k, n: (0, k * n + i), False),
    ],
)
def test_a_thread_that_walks_its_own_indices_may_take_more_registers(place, has_registers):
    @kt.transpile(block=64)
    def sums(indices, x, out, n: int):
        i, total = simt.index(), 0.0
        for k in range(n):
            total += x[indices[place(i, k, n)]]
        out[i] = total

    arguments = np.zeros((64, 64), np.int32), np.zeros(64), np.zeros(64), 5
    assert ("__launch_bounds__(64, 1)" in sums.emit(*arguments)) == has_registers
    assert "__launch_bounds__(64, 8)" in sums.replace_hints(occupancy=8).emit(*arguments)
