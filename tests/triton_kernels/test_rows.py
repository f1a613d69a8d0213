"""What makes a kernel with no `dot` fast, and keeps its values: vectors, threads, early loads and few fences."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned

triton = pytest.importorskip("triton")
tl = triton.language


def whole(*shape):
    """Numbers whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-8, 9, shape).astype("f4")


def source_of(function, *arguments, **options):
    return kt.from_triton(function).emit(*arguments, arch=90, standalone=False, **options)


@triton.jit
def pick_rows(x_ptr, rows_ptr, y_ptr, stride, n):
    rows, cols = tl.load(rows_ptr + tl.arange(0, 8)), tl.arange(0, 64)
    x = tl.load(x_ptr + rows[:, None] * stride + (cols + 16) % 64, mask=cols < n, other=-1.0)
    tl.store(y_ptr + tl.arange(0, 8)[:, None] * 64 + cols, x)


@pytest.mark.parametrize(
    ("stride", "n", "text"),
    [(64, 48, "kt::whole_runs("), (64, 47, "kt::whole_runs_if(n % 4 == 0"), (67, 48, "/*Run=*/1")],
)
def test_a_gather_tests_only_what_the_launch_leaves_open(stride, n, text):
    x, rows, y = whole(9, stride), np.array([8, 0, 3, 3, 1, 7, 2, 5], "i4"), poisoned((8, 64))
    kt.from_triton(pick_rows)[(1,)](x, rows, y, stride, n)
    assert_equal(y, np.pad(x[rows][:, (np.arange(n) + 16) % 64], ((0, 0), (0, 64 - n)), constant_values=-1))
    assert text in source_of(pick_rows, x, rows, y, stride, n)


@triton.jit
def sum_of_steps(x_ptr, y_ptr, n, step):
    offsets, total = tl.arange(0, 128), tl.zeros([128], tl.float32)
    for _ in range(3):
        total += tl.load(x_ptr + offsets, mask=offsets < n)
        offsets += step
    tl.store(y_ptr + tl.arange(0, 128), total)


@pytest.mark.parametrize("step", [128, 66])
def test_offsets_that_go_round_a_loop_stay_whole_runs_if_each_step_is(step):
    x, y = whole(400), poisoned(128)
    kt.from_triton(sum_of_steps)[(1,)](x, y, 240, step)
    assert_equal(y, sum(np.where(np.arange(400) < 240, x, 0)[k * step :][:128] for k in range(3)))
    assert ("kt::whole_runs(" in source_of(sum_of_steps, x, y, 240, step)) == (step == 128)


@triton.jit
def center(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n)
    tl.store(y_ptr + tl.program_id(0) * n + cols, x - tl.max(x) + tl.sum(x - tl.max(x)), mask=cols < n)


@pytest.mark.parametrize(
    ("block", "warps", "group"),
    [
        (16, 8, "kt::PackedGroup<"),
        (1024, 32, "kt::Group<256>"),
        (4096, 8, "kt::Group<256>"),
        (8192, 1, "kt::Group<64>"),
        (32768, 32, "kt::ClusterGroup<"),
    ],
)
def test_num_warps_is_followed_where_it_suits_the_tile(block, warps, group):
    x, y = whole(3, block), poisoned((3, block))
    kt.from_triton(center)[(3,)](x, y, block, block, num_warps=warps)
    shifted = x - x.max(1, keepdims=True)
    assert_equal(y, shifted + shifted.sum(1, keepdims=True))
    assert group in source_of(center, x, y, block, block, num_warps=warps)


@triton.jit
def powers(x_ptr, y_ptr, TIMES: tl.constexpr):
    cols = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + cols)
    for _ in range(TIMES):
        x = tl.sin(x)
    tl.store(y_ptr + cols, x)


@pytest.mark.parametrize(
    ("times", "texts"), [(1, ["kt::PackedGroup<", "Run=*/4"]), (12, ["kt::Group<128>", "Run=*/1"])]
)
def test_a_small_tile_keeps_its_threads_if_they_have_much_to_do(times, texts):
    x, y = whole(3, 128), poisoned((3, 128))
    kt.from_triton(powers)[(3,)](x, y, times, num_warps=4)
    source = source_of(powers, x, y, times, num_warps=4)
    for _ in range(times):
        x = np.sin(x)
    np.testing.assert_allclose(y, x, atol=1e-6)
    assert all(text in source for text in texts)


def test_a_repeated_reduction_or_extent_is_computed_once():
    source = source_of(center, whole(4096), whole(4096), 4096, 4096)
    assert source.count("kt::Max{}") == source.count("kt::count_below") == 1


@triton.jit
def maxima(x_ptr, y_ptr, first):
    x = tl.load(x_ptr + tl.arange(0, 64))
    if first:
        tl.store(y_ptr, tl.max(x * 0.0))
    tl.store(y_ptr + 1, tl.max(x * 0.0))
    tl.store(x_ptr, 100.0)
    tl.store(y_ptr + 2, tl.max(x) + tl.max(tl.load(x_ptr + tl.arange(0, 64))))


def test_a_reduction_in_a_branch_or_before_a_store_serves_no_later_one():
    x, y = np.arange(64, dtype="f4"), np.full(3, -1, "f4")
    kt.from_triton(maxima)[(1,)](x, y, 0)
    assert_equal(y, np.array([-1, 0, 163], "f4"))


@triton.jit
def running_sums(x_ptr, y_ptr, stride, n_rows, n, share):
    cols, total = tl.arange(0, 512), tl.zeros([512], tl.float32)
    first = tl.program_id(0) * share
    for row in range(first, min(first + share, n_rows)):
        total += tl.load(x_ptr + row * stride + cols, mask=cols < n)
        tl.store(y_ptr + row * stride + cols, total, mask=cols < n)


@pytest.mark.parametrize(("n", "in_place"), [(496, False), (496, True), (499, False)])
def test_a_block_that_walks_over_its_share_of_rows_asks_for_them_early(n, in_place):
    x = whole(13, n)
    y, expected = x if in_place else poisoned(x.shape), np.concatenate([part.cumsum(0) for part in (x[:7], x[7:])])
    kernel = kt.from_triton(running_sums)
    compiled = kernel[(3,)](x, y, n, 13, n, 7)
    assert_equal(y, expected)
    assert ("kt::prefetch" in compiled.asm["cu"]) == (in_place or n % 16 > 0)
    assert "kt::load_queue" in source_of(running_sums, whole(13, 496), poisoned((13, 496)), 496, 13, 496, 7)


@triton.jit
def weighted_sum(x_ptr, weights_ptr, y_ptr, start, stop, step, STEP: tl.constexpr):
    total = tl.zeros([512], tl.float32)
    for row in range(start + tl.program_id(0), stop, STEP or step):
        total += tl.load(x_ptr + row * 512 + tl.arange(0, 512)) * tl.load(weights_ptr + row)
    tl.store(y_ptr + tl.arange(0, 512), total)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("bounds", [(8, -1, -1), (7, 2, -2), (2, 7, -2), (2, 9, 3), (7, 2, 3)])
def test_small_loads_are_read_ahead_whichever_way_the_loop_counts(bounds, is_constant):
    x, weights, y, rows = whole(9, 512), np.arange(9, dtype="f4"), poisoned(512), list(range(*bounds))
    arguments = x, weights, y, *bounds, bounds[2] * is_constant
    kt.from_triton(weighted_sum)[(1,)](*arguments)
    assert_equal(y, weights[rows] @ x[rows])
    assert "what the next one needs" in source_of(weighted_sum, *arguments)


@triton.jit
def recurrence(x_ptr, y_ptr, n, STEP: tl.constexpr):
    cols, state = tl.arange(0, 64) + (0 if STEP > 0 else (n - 1) * 64), tl.zeros([64], tl.float32)
    x_ptrs, y_ptrs = x_ptr + cols, y_ptr + cols
    for _ in range(0, n * STEP, STEP):
        state += tl.load(x_ptrs)
        tl.store(y_ptrs, state)
        x_ptrs += STEP * 64
        y_ptrs += STEP * 64


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("feeds_itself", [False, True])
def test_a_pointer_that_a_loop_advances_is_read_ahead_unless_the_loop_writes_there(step, feeds_itself):
    x = whole(8, 64)
    sources = (x[::step][:-1])[::step]
    y = (x[::step][1:])[::step] if feeds_itself else poisoned((7, 64))
    expected = 2 ** np.arange(7, dtype="f4")[:, None] * x[::step][0] if feeds_itself else sources[::step].cumsum(0)
    compiled = kt.from_triton(recurrence)[(1,)](sources, y, 7, step)
    assert_equal(y[::step], expected)
    assert ("what the next one needs" in compiled.asm["cu"]) != feeds_itself


@triton.jit
def near_the_end(x_ptr, y_ptr, start, stop):
    total = tl.zeros([512], tl.float32)
    for i in range(start + tl.program_id(0), stop):
        total += tl.load(x_ptr + (i.to(tl.int64) - start) * 512 + tl.arange(0, 512))
    tl.store(y_ptr + tl.arange(0, 512), total)


def test_no_tile_is_read_for_a_counter_that_has_wrapped():
    x, y = whole(5, 512), poisoned(512)
    kt.from_triton(near_the_end)[(1,)](x, y, 2**31 - 6, 2**31 - 1)
    assert_equal(y, x.sum(0))
    assert "kt::load_queue" in source_of(near_the_end, x, y, 2**31 - 6, 2**31 - 1)


@triton.jit
def accumulate(x_ptr, y_ptr, flag_ptr, SIGNALS: tl.constexpr):
    cols = tl.arange(0, 512)
    tl.atomic_add(y_ptr + cols, tl.load(x_ptr + tl.program_id(0) * 512 + cols))
    if SIGNALS:
        tl.atomic_add(flag_ptr, 1, sem="relaxed")


@pytest.mark.parametrize(("signals", "order"), [(False, "Release"), (True, "AcqRel")])
def test_a_sum_that_nothing_reads_is_in_vectors_and_needs_no_acquire(signals, order):
    x, y, flag = whole(3, 512), np.zeros(512, "f4"), np.zeros(1, "i4")
    kt.from_triton(accumulate)[(3,)](x, y, flag, signals)
    assert_equal(y, x.sum(0))
    assert f"/*Run=*/4, /*Proven=*/true, kt::Order::{order}" in source_of(accumulate, x, y, flag, signals)
