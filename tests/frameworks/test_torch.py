"""Launches under torch.compile, autograd, streams and CUDA graphs, and `kt.torch.op`."""

import pytest

import kt

from .kernels import Job, add, increment, multiply, number, scale, split

torch = pytest.importorskip("torch")


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def every_form(x):
    a, b, c, d = (torch.empty_like(x) for _ in range(4))
    n = x.shape[0]
    scale(x + 1, a, 2.0)
    scale[kt.cdiv(n, 32)](a, b, factor=3.0, TILE=32)
    scale[lambda p: (kt.cdiv(n, p.TILE),)](b, c, 0.5)
    kt.launch(None, (kt.cdiv(n, 64),), scale, (c, d, -1.0, 64))
    increment[lambda p: kt.cdiv(n, p.TILE)](d, n)
    scale(d, d, 2.0)
    return d - a


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_every_form_of_launch_compiles_to_one_graph(device, backend):
    x = torch.arange(200.0, device=device)
    assert torch.equal(compiled(every_form, backend)(x), (200 - 3 * (x + 1)) * 2 - 2 * (x + 1))


def test_inductor_orders_launches_among_its_own_kernels(device):
    x = torch.arange(200.0, device=device)
    assert torch.equal(compiled(every_form, "inductor")(x), every_form(x))


def test_one_dynamic_graph_serves_every_size(device):
    function = compiled(every_form, dynamic=True)
    function(torch.ones(100, device=device))
    with torch.compiler.set_stance("fail_on_recompile"):
        for size in (37, 1000):
            x = torch.arange(float(size), device=device)
            assert torch.equal(function(x), every_form(x))


def test_the_graph_declares_just_the_written_tensors(device):
    def function(x, y, out):
        multiply(x, y, out, 1.0)

    x, y, out = torch.ones(3, 8, device=device).unbind()
    graph = torch.fx.experimental.proxy_tensor.make_fx(function, tracing_mode="fake")(x, y, out).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.kt.launch.default)
    assert [[tensor.name for tensor in group] for group in node.args[2:4]] == [["x_1", "y_1"], ["out_1"]]


def test_a_compiled_launch_writes_through_a_view_of_its_input(device):
    x = torch.ones(2, 100, device=device)
    compiled(lambda x: scale(x[0], x[1], 5.0))(x)
    assert x.sum(dim=1).tolist() == [100, 500]


def test_partitions_dataclasses_and_constants_compile(device):
    def function(x):
        rounded, squares, total = (torch.empty_like(x) for _ in range(3))
        split[1](Job(x, (rounded, squares)), kt.float16, kt.PaddingMode.ZERO, True)
        add(kt.partition(total, (32,)), rounded, squares)
        return total

    x = torch.linspace(0, 1, 100, device=device)
    torch.testing.assert_close(compiled(function)(x), x.half().float() ** 2 - x.half().float())


def test_a_thread_kernel_compiles_whichever_block_is_chosen(device):
    def function(x):
        first, second = torch.empty_like(x), torch.empty_like(x)
        number.over(x.shape)(first)
        number[lambda p: kt.cdiv(x.shape[0], p.block)](second)
        return first + second

    assert compiled(function)(torch.zeros(100, dtype=torch.int32, device=device)).tolist() == list(range(0, 200, 2))


def test_a_launch_in_a_module_survives_a_graph_break_and_inference_mode(device):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.kernel, self.factor = scale, 2.0

        def forward(self, x):
            out = torch.empty_like(x)
            self.kernel(x, out, self.factor)
            self.kernel[2](out, out, factor=out[0].item())
            return out

    with torch.inference_mode():
        assert torch.compile(Model(), backend="aot_eager")(torch.ones(100, device=device)).tolist() == [4] * 100


def test_launches_run_as_usual_in_a_function_that_dynamo_gives_up_on(device):
    x = torch.ones(100, device=device)
    step = scale.bind(None, x, x, 2.0)

    def function():
        for _ in range(2):
            torch._dynamo.graph_break()  # in a loop, it makes Dynamo skip this frame and try those that it calls
            scale(x, x, 2.0)
            increment[lambda p: kt.cdiv(100, p.TILE)](x, 1)
            step()

    torch.compile(function, backend="aot_eager")()
    assert x.tolist() == [26] * 100


@pytest.mark.parametrize(
    "move",
    [
        lambda t: setattr(t, "data", t.clone()),
        lambda t: setattr(t, "data", t.double()),
        lambda t: t.resize_(5000).zero_(),
        lambda t: t.set_(t.new_zeros(7)),
    ],
    ids=["data", "dtype", "resize", "set"],
)
def test_a_bound_launch_follows_a_tensor_to_other_memory(device, move):
    x = torch.zeros(64, device=device)
    step = increment.bind(lambda p: kt.cdiv(p.x.shape[0], 32), x, 10, TILE=32)
    move(x)
    step()
    assert (x == 10).all()


def test_a_bound_launch_refuses_a_tensor_whose_memory_is_gone(device):
    x = torch.zeros(64, device=device)
    step = increment.bind(2, x, 10, TILE=32)
    x.untyped_storage().resize_(0)
    with pytest.raises(kt.LaunchError, match=r"`x`.*no memory"):
        step()


def test_a_compiled_function_follows_the_kernel_that_it_is_given(device):
    @kt.transpile(grid=1)
    def negate(x, out, factor: float):
        kt.store(out, (0,), -kt.load(x, (0,), (64,)))

    def function(kernel, x):
        out = torch.empty_like(x)
        kernel(x, out, 2.0)
        return out

    function, x = compiled(function), torch.ones(4, device=device)
    assert [function(kernel, x)[0].item() for kernel in (scale, negate, scale)] == [2, -1, 2]


def test_export_records_a_launch(device):
    class Model(torch.nn.Module):
        def forward(self, x):
            return every_form(x)

    x = torch.arange(200.0, device=device)
    assert torch.equal(torch.export.export(Model(), (torch.ones_like(x),), strict=False).module()(x), every_form(x))


def test_autograd_notices_that_a_launch_overwrote_what_it_saved(device):
    x = torch.ones(8, device=device, requires_grad=True)
    y = x.exp()
    scale(x, y, 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autograd_notices_that_in_a_compiled_function_too(device):
    def function(x):
        y = x.exp()
        scale(x, y, 2.0)
        return y.sum()

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        compiled(function)(torch.ones(8, device=device, requires_grad=True)).backward()


def product(x: torch.Tensor, y: torch.Tensor, factor: float = 1.0) -> torch.Tensor:
    out = x.new_empty(x.shape)
    multiply(x, y, out, factor)
    return out


def product_backward(grad, x, y, factor):
    return product(grad, y, factor), product(grad, x, factor)


product_op = kt.torch.op(product, product_backward)


def test_an_operator_passes_opcheck_and_gradcheck(device):
    x, y = (torch.randn(70, dtype=torch.float64, device=device, requires_grad=True) for _ in range(2))
    assert set(torch.library.opcheck(product_op, (x, y, 3.0)).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(product_op, (x, y), fast_mode=True)


def test_an_operator_refuses_forward_mode(device):
    x = torch.ones(8, device=device)
    with pytest.raises(kt.Error, match="forward-mode"):
        torch.func.jvp(product_op, (x, x), (x, x))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(kt.Error, match="forward-mode"):
        product_op(torch.autograd.forward_ad.make_dual(x, x), x)


def test_an_operator_trains_under_torch_compile(device):
    x, y = (torch.randn(70, device=device, requires_grad=True) for _ in range(2))
    compiled(lambda x, y: product_op(x.sin(), y, factor=2.0).sum())(x, y).backward()
    torch.testing.assert_close((x.grad, y.grad), (2 * y * x.cos(), 2 * x.sin()))


def test_an_autograd_function_that_launches_compiles(device):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return product(x, y)

        @staticmethod
        def backward(ctx, grad):
            return product_backward(grad, *ctx.saved_tensors, 1.0)

    x, y = (torch.randn(70, device=device, requires_grad=True) for _ in range(2))
    compiled(lambda x, y: Product.apply(x, y).sum())(x, y).backward()
    torch.testing.assert_close((x.grad, y.grad), (y, x))


def test_backward_gets_several_gradients_the_output_and_keywords(device):
    def powers(x: torch.Tensor, *, factor: float) -> tuple[torch.Tensor, torch.Tensor]:
        return product(x, torch.ones_like(x), factor), product(x, x, factor)

    def backward(linear, square, output, factor):
        return linear * factor + product(square, output[0], 2.0)

    x = torch.randn(10, device=device, requires_grad=True)
    sum(kt.torch.op(powers, backward)(x, factor=3.0)).sum().backward()
    torch.testing.assert_close(x.grad, 3 + 6 * x)


def test_misuse_of_an_operator_is_explained(device):
    x = torch.ones(4, device=device, requires_grad=True)
    with pytest.raises(kt.CallError, match="annotate each parameter"):
        kt.torch.op(lambda x: x)
    with pytest.raises(kt.CallError, match="allocates the outputs"):
        kt.torch.op(scale)
    with pytest.raises(kt.CallError, match="1 gradient, and then any of x, y, factor, output"):
        kt.torch.op(product, lambda grad, z: grad, name="kt_tests::unknown")
    with pytest.raises(kt.CallError, match="for each of x, y"):
        kt.torch.op(product, lambda grad: grad, name="kt_tests::short")(x, x).sum().backward()
    with pytest.raises(kt.CallError, match="create_graph"):
        torch.autograd.grad(product_op(x, x).sum(), x, create_graph=True)


@pytest.mark.gpu
def test_a_launch_and_its_backward_follow_a_side_stream():
    x = torch.zeros(1 << 20, device="cuda", requires_grad=True)
    product_op(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        y = x + 3
        total = product_op(y, y).mean()
        total.backward()
    torch.cuda.synchronize()
    assert total.item() == 9 and (x.grad == 6 / (1 << 20)).all()


@pytest.mark.gpu
def test_cutiles_form_compiles_with_the_current_stream(device):
    x = torch.ones(100, device=device)
    compiled(lambda x: kt.launch(torch.cuda.current_stream(), (2,), scale, (x, x, 2.0, 64)))(x)
    assert x.tolist() == [2] * 100


@pytest.mark.gpu
def test_compiled_launches_replay_in_cuda_graphs():
    torch.compiler.reset()
    function = torch.compile(every_form, fullgraph=True, mode="reduce-overhead")
    for step in range(4):
        x = torch.arange(200.0, device="cuda") + step
        assert torch.equal(function(x), every_form(x))
