"""Launches of Triton kernels inside `torch.compile`."""

import pytest

import kt
from triton_kernels.launching import add, ramp, tl, torch, triton

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@triton.autotune([triton.Config({"BLOCK": size}, num_warps=1) for size in (64, 128)], key=["n"])
@triton.heuristics({"IS_WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def rounded(x_ptr, out_ptr, n, DTYPE: tl.constexpr, BLOCK: tl.constexpr, IS_WHOLE: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if IS_WHOLE else offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask).to(DTYPE), mask)


def test_a_tuned_kernel_is_one_node_of_a_graph_with_dynamic_sizes():
    kernel, graphs = kt.from_triton(rounded), []

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def truncate(x):
        out, n = torch.empty_like(x), x.numel()
        kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x / 4, out, n, DTYPE=tl.int32)
        return out + 1

    for n in (101, 301, 256):
        assert torch.equal(truncate(ramp(n)), ramp(n) // 4 + 1)
    assert len(graphs) == 2  # the heuristic has two values


def test_a_function_with_a_backward_of_its_own_is_compiled():
    kernel = kt.from_triton(add)

    def shifted(x, step):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), step, num_warps=1)
        return out

    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return shifted(x, 1.0)

        @staticmethod
        def backward(ctx, gradient):
            return shifted(gradient.contiguous(), 10.0)

    x = ramp(101).requires_grad_()
    y = torch.compile(lambda x: 2 * Shift.apply(x), fullgraph=True, backend="aot_eager")(x)
    y.sum().backward()
    assert torch.equal(y, 2 * x + 2) and (x.grad == 12).all()


def test_a_store_that_the_example_does_not_reach_is_declared():
    @triton.jit
    def mark_ragged(out_ptr, n):
        if n % 16 != 0:
            tl.store(out_ptr, -1.0)

    kernel = kt.from_triton(mark_ragged)

    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def marked(x):
        out = x + 1
        kernel[(1,)](out, x.numel())
        return out[0] * 2

    assert [marked(ramp(n)).item() for n in (32, 33)] == [2, -2]


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_keeps_the_strides_that_the_kernel_is_told(mode):
    @triton.jit
    def first_column(x_ptr, out_ptr, row_stride, column_stride):
        row = tl.program_id(0)
        tl.store(out_ptr + row, tl.load(x_ptr + row * row_stride + column_stride))

    kernel = kt.from_triton(first_column)

    @torch.compile(fullgraph=True, mode=mode)
    def pick(x):
        y, out = (x + 1).t() * 2, x.new_empty(x.shape[1])
        kernel[(len(out),)](y, out, *y.stride())
        return out + y.sum(1)

    for shift in range(4):
        x = ramp(5, 1031) + shift
        assert torch.equal(pick(x), (x[1] + 1) * 2 + ((x + 1) * 2).sum(0))
