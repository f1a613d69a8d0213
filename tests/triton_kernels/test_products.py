"""Matmuls and attention through pointers, block pointers and descriptors get pipelines, and give PyTorch's values."""

import functools

import pytest

import kt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

from bench import triton_product_kernels as kernels  # noqa: E402
from bench import triton_products as products  # noqa: E402
from bench.triton_products import Tiles  # noqa: E402
from pipelining.test_tma_at_edges import mapped  # noqa: E402

SMALL = Tiles(64, 64, 32, 4, 3)


def source_of(launch, arch=90):
    return kt.from_triton(launch.kernel).emit(*launch.arguments, **launch.options, arch=arch, standalone=False)


def check(launch):
    assert launch.error(kt.from_triton(launch.kernel)) < 1e-3


@pytest.mark.parametrize(
    ("style", "layout"),
    [
        ("masked", "tn"),
        ("wrapped", "nn"),
        ("indexed", "nt"),
        ("persistent", "nt"),
        ("blocked", "nn"),
        ("described", "nn"),
    ],
)
def test_each_style_of_matmul_loads_by_tma(style, layout):
    launch = products.matmul(getattr(kernels, style), (104, 80, 72), layout, SMALL, torch.float16, "cpu")
    check(launch)
    assert source_of(launch).count("pipeline.load") == 2
    assert source_of(launch, arch=80).count("kt::copy_async") >= 2


def test_a_matmul_of_unaligned_rows_is_right():
    check(products.matmul(kernels.wrapped, (70, 67, 45), "nn", SMALL, torch.float16, "cpu"))


def test_each_launch_has_the_map_for_its_own_stride(card_arch):
    """A stride of zero has a map too. A negative or a huge one takes another variant."""
    random = functools.partial(torch.randn, dtype=torch.float16, device="cuda" if card_arch else "cpu")
    kernel, memory, b, c = kt.from_triton(kernels.masked), random(4096, 16), random(32, 64), random(40, 64)
    for stride, rows in [(32, 40), (48, 40), (32, 40), (0, 40), (-64, 40), (2**36, 1)] + [(48, 40), (32, 40)] * 3:
        kernel[(1,)](memory[2048:], b, c, rows, 64, 32, stride, 1, 64, 1, 64, 1, 64, 64, 32)
        a = memory.flatten()[2048 * 16 + torch.arange(rows)[:, None] * stride + torch.arange(32)]
        torch.testing.assert_close(c[:rows].float(), a.float() @ b.float(), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(("kernel", "causal"), [(kernels.attention, False), (kernels.attention_in_two_loops, True)])
def test_attention_loads_by_tma(kernel, causal):
    launch = products.attention(kernel, 2, 100, causal, Tiles(64, 32, 32, 4, 2), "cpu")
    check(launch)
    assert "kt::load" not in source_of(launch) and "kt::gather" not in source_of(launch)


def test_backward_attention_is_right():
    check(products.backward(True, 1, 80, True, Tiles(32, 64, 32, 4, 2), "cpu"))


def test_a_loop_that_runs_once_becomes_its_body():
    launch = products.linear_attention(False, 1, 100, 2, Tiles(64, 32, 32, 4, 2), "cpu")
    check(launch)
    assert "for (int part" not in source_of(launch)


def test_warps_and_stages_are_only_advice():
    launch = products.matmul(kernels.masked, (256, 256, 256), "nn", Tiles(128, 128, 64, 2, 2), torch.float16, "cpu")
    assert "kt::wgmma_async" in source_of(launch) and "kStages = 2" not in source_of(launch)


def test_a_relaxed_sum_goes_by_tma():
    launch = products.matmul(kernels.split, (72, 80, 600), "nn", SMALL, torch.float16, "cpu")
    check(launch)
    assert "kt::tma_add_tile" in source_of(launch)


def test_the_copiers_gather_rows_from_a_table():
    launch = products.routed((100, 144, 80), 2, Tiles(64, 128, 64, 4, 3), "cpu")
    check(launch)
    assert "kt::gather_vectors_async" in source_of(launch)


def test_scales_are_read_ahead_but_never_past_the_last():
    launch = products.block_scaled((72, 64, 256), Tiles(64, 64, 128, 4, 3), "cpu")
    check(launch)
    assert "next_of_rows" in source_of(launch) and "kt::gather" not in source_of(launch)


@triton.jit
def overwritten(a, b, c, starts, ends, count):
    """Each product covers some rows of the last."""
    at = tl.arange(0, 64)
    for k in range(count):
        rows, end = tl.load(starts + k) + at[:, None], tl.load(ends + k)
        product = tl.dot(tl.load(a + rows * 64 + at, mask=rows < end, other=0.0), tl.load(b + at[:, None] * 64 + at))
        tl.store(c + rows * 64 + at, product + k, mask=rows < end)


def test_tiles_that_a_table_places_are_stored_in_order():
    a, b, c = torch.randn(100, 64).half(), torch.randn(64, 64).half(), torch.zeros(100, 64)
    starts, ends = torch.tensor([[0, 21, 90, 3], [64, 97, 80, 40]], dtype=torch.int32)
    kernel, wanted = kt.from_triton(overwritten), c.clone()
    kernel[(1,)](a, b, c, starts, ends, 4)
    for k, rows in enumerate(map(slice, starts, torch.minimum(ends, starts + 64))):
        wanted[rows] = a[rows].float() @ b.float() + k
    torch.testing.assert_close(c, wanted, atol=1e-3, rtol=0)
    assert "kt::tma_store_tile" in kernel.emit(a, b, c, starts, ends, 4, arch=90, standalone=False)


@triton.jit
def counted_down(a, b, c, K):
    at = tl.arange(0, 32)
    a_tile, b_tile, acc = a + at[:, None] * K + at, b + at[:, None] * 32 + at, tl.zeros((32, 32), tl.float32)
    for left in range(K, 0, -32):
        is_inside = tl.where(at < left, 1, 0).to(tl.int1)
        acc += tl.dot(tl.load(a_tile, is_inside[None, :], 0.0), tl.load(b_tile, is_inside[:, None], 0.0))
        a_tile, b_tile = a_tile + 32, b_tile + 32 * 32
    tl.store(c + at[:, None] * 32 + at, acc)


def test_a_loop_that_counts_down_has_a_pipeline():
    a, b, c = torch.randn(32, 80).half(), torch.randn(80, 32).half(), torch.zeros(32, 32)
    kernel = kt.from_triton(counted_down)
    kernel[(1,)](a, b, c, 80)
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=0)
    assert kernel.emit(a, b, c, 80, arch=80, standalone=False).count("kt::copy_async") == 4


def test_an_empty_operand_needs_no_memory():
    launch = products.matmul(kernels.masked, (64, 64, 64), "nn", SMALL, torch.float16, "cpu")
    a, b, c, _, _, _, *rest = launch.arguments
    kt.from_triton(kernels.masked)[launch.grid](a.new_empty(0), b.new_empty(0), c, 64, 64, 0, *rest, **launch.options)
    assert not c.any()


@triton.jit
def far_product(a, b, c, distance, m):
    at = tl.arange(0, 64)
    square, is_inside = at[:, None] * 64 + at, at[:, None] < m
    left, right = tl.load(a + distance + square, is_inside), tl.load(b + square)
    tl.store(c + distance + square, tl.dot(left, right, tl.dot(left, right)), is_inside)


@pytest.mark.gpu
@pytest.mark.parametrize("distance", [20 << 30, -20 << 30, 0])
def test_a_tile_may_lie_at_any_distance_from_its_pointer(distance):
    (a, far_a), (c, far_c) = (mapped(0, 40 << 30)[:: -1 if distance < 0 else 1] for _ in range(2))
    b, (source, target) = torch.randint(-2, 3, (64, 64)).half().cuda(), (far_a, far_c) if distance else (a, c)
    wanted = torch.cat([(source[: 40 * 64].view(40, 64) @ b * 2).flatten(), target[40 * 64 :]])
    kernel = kt.from_triton(far_product)
    kernel[(1,)](a, b, c, distance, 40)
    assert torch.equal(target, wanted)
    assert kernel.emit(a, b, c, distance, 40, arch=90, standalone=False).count("kt::corner_in_memory") == 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", list(products.CASES)[::3])
def test_the_benchmarks_cases_are_right(name):
    launch = products.CASES[name]("cuda")
    assert launch.error(kt.from_triton(launch.kernel)) < products.TOLERANCE
