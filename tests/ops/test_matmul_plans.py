"""Each kind of plan multiplies rightly, and the model chooses as it says."""

import math
from functools import partial
from random import Random

import pytest

import kt
from kt import ops
from kt._core.target import Target
from kt.ops import _matmul_launch, kernels
from kt.ops._device import Device
from kt.ops._matmul_model import Layout, Problem
from kt.ops._matmul_plan import choose_plan, make_plan
from kt.ops._matmul_tiles import OPERAND_BYTES, Tile, pipelined_tiles, unaligned_tiles
from ops.fixtures import compare, randn, torch
from support import needs_nvrtc

ALIGNED, UNALIGNED = Layout(True, 128), Layout(True, 2)


def device(arch, num_sms=132):
    return Device(Target(arch), num_sms, Target(arch).shared_bytes, 50 << 20)


def problem(m, n, k, kind="half", batch=1, layout=ALIGNED):
    return Problem(kind, batch, m, n, k, layout, layout, 2)


@pytest.fixture
def force(monkeypatch):
    """Return a function that makes every matmul take one tile, on a GPU of four SMs."""

    def force(tile, splits=1, copies=(False, False)):
        def plan(_, problem):
            return make_plan(device(90, 4), problem, tile, splits, copies)

        monkeypatch.setattr(_matmul_launch, "choose_plan", plan)
        monkeypatch.setattr(_matmul_launch, "_launches", _matmul_launch._launches.__wrapped__)

    return force


@pytest.mark.parametrize(
    ("tile", "splits", "batch"),
    [
        (Tile(64, 64, 64, 1, cluster=2, is_persistent=True), 1, ()),
        (Tile(96, 64, 64, 1, cluster=2, is_persistent=True), 3, (3,)),
        (Tile(96, 64, 64, 1, cluster=2), 1, ()),
        (Tile(96, 64, 64, 1, cluster=4, is_across=True), 1, ()),
        (Tile(64, 64, 64, 1, cluster=4, is_persistent=True, is_across=True), 1, ()),
        (Tile(64, 128, 32, 1, stages=2, is_light=True), 2, (3,)),
    ],
    ids=["persistent", "persistent and split", "paired", "four across", "four persistent", "light and split"],
)
def test_odd_counts_of_tiles(force, tile, splits, batch):
    force(tile, splits)
    a, b = randn(*batch, 270, 264, dtype=torch.float16), randn(*batch, 136, 264, dtype=torch.float16, seed=1)
    compare(ops.matmul, torch.matmul, a, b.mT)


def test_every_band_of_tiles_is_covered_and_checked_mode_finds_no_fault(force, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    force(Tile(16, 16, 32, 1, is_light=True, is_persistent=True))
    compare(ops.matmul, torch.matmul, randn(16 * 19, 32, dtype=torch.float16), randn(32, 40, dtype=torch.float16))


def test_a_split_adds_the_bias_and_activates_once(force, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    force(Tile(16, 32, 64, 1, is_light=True), splits=5)
    x, weight, bias = (randn(*shape, dtype=torch.float16, seed=len(shape)) for shape in ((3, 7, 200), (9, 200), (9,)))
    compare(partial(ops.linear, activation="relu"), lambda x, w, b: (x @ w.T + b).relu(), x, weight, bias)


def test_a_plan_is_not_reused_for_operands_that_lie_otherwise():
    rows = randn(24, 48, dtype=torch.float16)
    for a in (rows[:, :24], rows[:, 1:25], rows[:, :24].T, rows[:, :24].bfloat16()):
        compare(ops.matmul, torch.matmul, a, a)


@pytest.mark.parametrize(
    ("left", "right"), [((2**31,), (2**31,)), ((2**31 - 1,), (2**31 - 1,)), ((1, 1, 2**31), (1, 2**31, 1))], ids=str
)
def test_extents_that_int32_could_not_count_past_are_refused(left, right):
    one = randn(1, dtype=torch.float16)
    with pytest.raises(kt.LaunchError, match="too large to multiply"):
        ops.matmul(one.expand(left), one.expand(right))


def test_copies_keep_a_batch_and_the_contiguous_axis(force):
    force(Tile(16, 32, 64, 1, is_light=True), copies=(True, True))
    a, b = randn(2, 521, 19, dtype=torch.float16).mT, randn(1, 13, 521, dtype=torch.float16, seed=1).mT
    compare(ops.matmul, torch.matmul, a, b)


@pytest.mark.gpu
@pytest.mark.parametrize(("left", "right"), [((70000, 3, 8), (70000, 8, 8)), ((1, 8), (8, 1 << 23))], ids=str)
def test_more_tiles_than_a_grid_has_along_y_and_z(left, right):
    compare(ops.matmul, torch.matmul, randn(*left, dtype=torch.float16), randn(*right, dtype=torch.float16))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_random_large_shapes(seed):
    random = Random(seed)
    m, n, k = (random.randrange(100, 3000, random.choice([1, 4])) for _ in range(3))
    a, b = randn(m, k, dtype=torch.bfloat16, grad=True), randn(n, k, dtype=torch.bfloat16, seed=1, grad=True)
    compare(ops.linear, torch.nn.functional.linear, a, b, randn(n, dtype=torch.bfloat16, grad=True))


def test_k_is_split_only_where_the_tiles_would_not_fill_the_gpu():
    long, large = (choose_plan(device(90), problem(size, size, 32768)) for size in (512, 8192))
    assert long.splits > 1 and math.prod(long.grid) > 100
    assert large.splits == 1 and large.grid == (132,)


def test_neighbours_share_the_larger_operand_if_the_other_has_few_tiles():
    wide, tall = (choose_plan(device(90), problem(*shape, 4096)).tile for shape in ((300, 20000), (20000, 300)))
    assert wide.goes_down and not tall.goes_down


def test_an_operand_that_lies_across_k_gets_rows_that_tma_can_load():
    plan = choose_plan(device(90), Problem("half", 1, 8, 4096, 4096, Layout(False, 16), Layout(False, 128), 2))
    assert plan.tile.rows >= 16


def test_only_a_large_operand_that_is_read_once_is_streamed():
    shapes = (1, 8192, 4096), (8192, 16, 4096), (1, 512, 512), (8192, 8192, 4096)
    assert [choose_plan(device(90), problem(*shape)).streamed for shape in shapes] == ["b", "a", None, None]


def test_only_a_large_matmul_copies_unaligned_operands():
    small, large = (choose_plan(device(90), problem(size, size, size, layout=UNALIGNED)) for size in (33, 4099))
    assert small.copies == (False, False) and large.copies == (True, True)


@pytest.mark.parametrize("arch", [75, 80, 86, 90, 100, 120])
def test_every_problem_has_a_grid_that_can_be_launched(arch):
    random = Random(arch)
    for kind in OPERAND_BYTES:
        for _ in range(10):
            m, n, batch = (round(2 ** random.uniform(0, most)) for most in (24, 12, 1))
            plan = choose_plan(device(arch), problem(*random.sample([m, n], 2), random.randrange(5000), kind, batch))
            assert all(0 < extent <= limit for extent, limit in zip(plan.grid, (2**31 - 1, 65535, 65535)))


@pytest.mark.parametrize("num_sms", [1, 3, 16, 114])
def test_a_small_gpu_and_an_empty_problem_have_plans(num_sms):
    for *shape, batch in [(900, 900, 900, 1), (900, 900, 0, 1), (0, 900, 900, 2), (900, 900, 900, 0), (1, 1, 1, 1)]:
        for is_grouped in (False, True):
            plan = choose_plan(device(90, num_sms), problem(*shape, batch=batch), is_grouped)
            assert plan.grid[0] > 0 and (is_grouped or plan.grid[0] % plan.tile.cluster == 0)


@needs_nvrtc
@pytest.mark.parametrize("name", ["sm_75", "sm_120"])
@pytest.mark.parametrize(("kind", "dtype"), [("half", kt.bfloat16), ("float64", kt.float64)], ids=str)
def test_the_largest_tile_fits_a_small_gpu(name, kind, dtype):
    arch = int(name.removeprefix("sm_"))
    tiles = pipelined_tiles(kind, Target(arch)) + unaligned_tiles(kind)
    tile, matrix = max(tiles, key=lambda each: each.rows * each.columns), kt.ArrayLike(dtype, (512, 512))
    kernel = _matmul_launch.with_hints(kernels.dense_matmul, tile)
    built = kernel.compile(matrix, matrix, None, matrix, tile.rows, tile.columns, tile.depth, None, True, arch=arch)
    assert built.shared_bytes <= Target(arch).shared_bytes
