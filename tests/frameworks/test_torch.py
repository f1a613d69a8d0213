"""Launches under torch.compile, and in its CUDA graphs."""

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
