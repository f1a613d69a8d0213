"""A persistent kernel's workers do the work of every block once, whatever else runs beside them."""

import math

import numpy as np
import pytest

import kt

ZERO, RELAXED = kt.PaddingMode.ZERO, kt.MemoryOrder.RELAXED
STEPS = 5

pytestmark = pytest.mark.parametrize("arch", ["sm_90"], indirect=True)


def steps_of(block, grid, form):
    x, y, z = block
    if form == "alike":
        return STEPS
    if form == "growing along x":
        return min(STEPS, x)
    return max(0, min(STEPS, grid[1] - y)) if form == "shrinking along y" else (x + y + z) % 3


@kt.transpile(occupancy=1)
def prefixes(a: kt.In, b: kt.In, sums, FORM: kt.Constant[str]):
    """It adds to `sums`, so a block that ran twice would show."""
    block, grid = (kt.bid(0), kt.bid(1), kt.bid(2)), (kt.num_blocks(0), kt.num_blocks(1))
    number = (block[2] * grid[1] + block[1]) * grid[0] + block[0]
    acc = kt.full((64, 32), number, kt.float32)
    for k in range(steps_of(block, grid, FORM)):
        acc = kt.mma(
            kt.load(a, (0, k), (64, 16), padding_mode=ZERO), kt.load(b, (k, 0), (16, 32), padding_mode=ZERO), acc
        )
    sums.tiled_view((1, 64, 32)).atomic_store_add((number, 0, 0), acc[None])


def problem(grid, form):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype("float16") for shape in ((64, 16 * STEPS), (16 * STEPS, 32)))
    partial = [a[:, : 16 * n].astype("float32") @ b[: 16 * n] for n in range(STEPS + 1)]
    blocks = (block[::-1] for block in np.ndindex(grid[::-1]))
    return a, b, np.stack([number + partial[steps_of(block, grid, form)] for number, block in enumerate(blocks)])


@pytest.mark.parametrize(
    ("form", "order", "is_paired"),
    [
        ("alike", "", True),
        ("growing along x", "/*Axis=*/0, /*Grows=*/true", False),
        ("shrinking along y", "/*Axis=*/1, /*Grows=*/false", True),
        ("irregular", "", False),
    ],
)
def test_every_block_runs_once(arch, card_arch, form, order, is_paired):
    grids = [(1, 1, 1), (4, 1, 1), (5, 1, 1), (6, 1, 1), (3, 5, 1), (2, 3, 3)]
    for grid in grids + [(7, 9, 11), (6, 5, 31), (134, 1, 1)] * (card_arch is not None):
        a, b, expected = problem(grid, form)
        sums = np.zeros((math.prod(grid), 64, 32), "float32")
        prefixes[grid](a, b, sums, form)
        np.testing.assert_array_equal(sums, expected, f"{grid}")
    code = prefixes.emit(a, b, sums, form, arch=arch, standalone=False)
    assert (f"kt::scheduler<kt::LongestFirst<{order}>>(" if order else "kt::scheduler(") in code
    assert ("/*Ahead=*/true" in code) == (form == "alike")
    assert ("kt::Peer peer" in code) == is_paired


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["alike", "growing along x"])
def test_launches_that_run_at_once_keep_their_own_tickets(arch, form):
    torch = pytest.importorskip("torch")
    grid, rounds = (6, 5, 20), 40
    a, b, expected = (torch.from_numpy(each).cuda() for each in problem(grid, form))
    sums, graphs = torch.zeros_like(expected), [torch.cuda.CUDAGraph() for _ in range(3)]
    prefixes[grid](a, b, sums, form)
    for graph in graphs:  # all with the same arguments, and captured on the same stream
        with torch.cuda.graph(graph):
            prefixes[grid](a, b, sums, form)
    streams = [torch.cuda.Stream(priority=-(number % 2)) for number in range(6)]
    torch.cuda.synchronize()
    for _ in range(rounds):
        for number, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                graphs[number].replay() if number < len(graphs) else prefixes[grid](a, b, sums, form)
    torch.cuda.synchronize()
    assert torch.equal(sums, expected * (1 + rounds * len(streams)))


def test_a_fault_on_the_cpu_names_no_block_that_the_grid_lacks(arch, monkeypatch):
    @kt.transpile(occupancy=1)
    def multiply(a: kt.In, b: kt.In, scales: kt.In, out: kt.Out):
        acc = kt.zeros((64, 32), kt.float32)
        for k in range(STEPS):
            acc = kt.mma(kt.load(a, (0, k), (64, 16)), kt.load(b, (k, 0), (16, 32)), acc)
        kt.store(out, (kt.bid(1), 0), acc * scales[int(kt.bid(1) == 2)])

    monkeypatch.setenv("KT_BACKEND", "cpu")
    a, b, _ = problem((1, 1, 1), "alike")
    with pytest.raises(kt.Error, match="worker 2, thread"):
        multiply[1, 8](a, b, np.ones(1, "float32"), np.zeros((512, 32), "float32"))
