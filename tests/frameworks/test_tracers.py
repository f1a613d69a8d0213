"""Each of PyTorch's tracers keeps a launch, with the meaning that it has outside a graph."""

import contextlib
import math

import numpy as np
import pytest

import kt

from .kernels import flip, increment, number, scale

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "real": lambda f, x: make_fx(f)(x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "pre_dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "export": lambda f, x: torch.export.export(Calls(f), (x,), strict=False).module(),
    "strict export": lambda f, x: torch.export.export(Calls(f), (x,), strict=True).module(),
    "functional export": lambda f, x: torch.export.export(Calls(f), (x,)).run_decompositions().module(),
    "inductor": lambda f, x: torch.compile(f, fullgraph=True),
}


def several_launches(x):
    first, second, places = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(x, dtype=torch.int32)
    scale(x, first, 2.0)
    before = first + 1
    scale[kt.cdiv(x.shape[0], 32)](x, second, 3.0, TILE=32)
    increment[lambda p: kt.cdiv(p.x.shape[0], p.TILE)](first, 5)
    number.over(x.shape)(places)
    return before * 1000 + (first + 1) * 10 + second + places


def expected(x):
    return (2 * x + 1) * 1000 + (2 * x + 6) * 10 + 3 * x + torch.arange(len(x), device=x.device)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_keeps_each_launch_however_warm(device, tracer):
    for _ in range(3):
        several_launches(torch.ones(100, device=device))
    traced = TRACERS[tracer](several_launches, torch.ones(100, device=device))
    x = torch.arange(100.0, device=device)
    assert torch.equal(traced(x), expected(x))


def test_a_symbolic_trace_serves_other_sizes(device):
    traced = TRACERS["symbolic"](several_launches, torch.ones(100, device=device))
    x = torch.arange(300.0, device=device)
    assert torch.equal(traced(x), expected(x))


def test_torchscript_refuses_a_bare_launch_however_warm(device):
    x, out = torch.ones(4, device=device), torch.zeros(4, device=device)
    step = scale.bind(None, x, out, 2.0)
    for launch in (step, lambda: scale(x, out, 2.0), lambda: increment[1](out, 1)):
        launch(), launch(), out.zero_()
        with pytest.raises(kt.LaunchError, match=r"(?s)torch\.jit\.trace.*`(scale|increment)`.*kt\.torch\.op"):
            torch.jit.trace(lambda x, launch=launch: (launch(), x + out)[1], x)
        assert not out.any()


@pytest.mark.parametrize("tracer", ["real", "pre_dispatch"])
def test_a_trace_keeps_a_bound_launch(device, tracer):
    def function(x):
        out = torch.zeros_like(x)
        scale.bind(None, x, out, 2.0)()
        return out

    assert TRACERS[tracer](function, torch.ones(4, device=device))(torch.full((4,), 3.0, device=device))[0] == 6


def test_a_trace_keeps_a_launch_that_was_bound_before_it(device):
    source, out = torch.zeros(4, device=device), torch.zeros(4, device=device)
    step = scale.bind(None, source, out, 2.0)

    def function(x):
        source.copy_(x)
        step()
        return out + 0

    assert make_fx(function)(torch.ones(4, device=device))(torch.full((4,), 3.0, device=device)).tolist() == [6] * 4


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.zeros_like(x)
        scale(x, out, 3.0)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return Triple.forward(ctx, gradient)


def triple(x: torch.Tensor) -> torch.Tensor:
    return Triple.forward(None, x)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", [*TRACERS, "jit"])
@pytest.mark.parametrize("function", [Triple.apply, kt.torch.op(triple)], ids=["Function", "op"])
def test_a_trace_keeps_a_launch_inside_a_function_or_an_operator(device, tracer, function):
    traced = TRACERS.get(tracer, torch.jit.trace)(lambda x: function(x) + 1, torch.ones(4, device=device))
    for value in range(5):  # TorchScript optimises after a few runs
        assert traced(torch.full((4,), float(value), device=device)).tolist() == [3 * value + 1] * 4


def test_make_fx_keeps_the_launches_of_a_backward_pass(device):
    def gradient(x):
        return torch.autograd.grad((Triple.apply(x) ** 2).sum(), x)[0]

    x = torch.ones(4, device=device, requires_grad=True)
    gradient(x), gradient(x)
    assert make_fx(gradient)(x)(torch.full((4,), 2.0, device=device)).tolist() == [36] * 4


def test_a_trace_refuses_an_array_that_its_graph_cannot_hold(device):
    with pytest.raises(kt.LaunchError, match="`scale`.*PyTorch graph"):
        make_fx(lambda x: scale(x, np.zeros(4, np.float32), 2.0))(torch.ones(4, device=device))


def test_symbolic_trace_is_refused():
    with pytest.raises(kt.LaunchError, match="`scale`"):
        torch.fx.symbolic_trace(lambda x, out: scale[1](x, out, 2.0))


def test_a_mode_that_only_watches_is_no_tracer(device):
    from torch.utils.flop_counter import FlopCounterMode

    out = np.zeros(4, np.float32)
    with FlopCounterMode(display=False), torch.device(device):
        for _ in range(3):
            scale(torch.ones(4), out, 2.0)
    assert out.tolist() == [2] * 4


def from_a_clone(x):
    flip(x.clone(), x)
    return x + 1


def into_a_clone(x):
    source = x + 1
    target = source.clone()
    flip(source, target)
    return target * 2


def from_a_clone_of_a_view(x):
    both = torch.cat([x, x * 2])
    flip(both[2:10].clone(), both[:8])
    return both + 1


def from_a_product_by_one(x):
    target = x + 1
    flip(target * 1, target)
    return target * 2


def from_a_copy(x):
    flip(torch.empty_like(x).copy_(x), x)
    return x + 1


def between_equal_tensors(x):
    source, target = x.cumsum(0), x.cumsum(0)
    flip(source, target)
    return target * 2


def on_itself(x):
    flip(x, x)
    return x + 1


def between_overlapping_views(x):
    both = x + 1
    flip(both[:6], both[2:])
    return both * 2


def between_overlapping_views_of_an_input(x):
    flip(x[:6], x[2:])
    return x * 2


def between_two_data(x):
    flip(x.data, x.data)
    return x * 2


def from_a_detached_tensor(x):
    both = x + 1
    flip(both.detach()[:6], both[2:])
    return both * 2


def between_detached_columns(x):
    both = (x + 1).view(4, 2)
    flip(both[:, 1].detach(), both[:, 1].detach())
    return (both * 2).flatten()


def in_a_detached_part(x):
    both = x + 1
    part = both[4:].detach()
    increment[1](part[:2], 10)
    bump(part[:1], part[3:])
    return both * 2


def in_a_clone_of_a_part(x):
    whole, part = x[4:].clone(), x.view(2, 4)[1].clone().clone()
    increment[1](whole, 10)
    bump(part[1:], whole[2:])
    return torch.cat([whole, part]) * 2


def in_a_copy_of_a_part(x):
    part = torch.empty_like(x[4:]).copy_(x[4:])
    increment[1](part, 10)
    return part * 2


def in_a_row_of_a_symbolic_length(x):
    rows = x.new_zeros(2, x.shape[0] // 2)
    increment[1](rows[1], 10)
    return rows.flatten()


def in_a_clone_and_its_input(x):
    copy = x.clone()
    bump(copy, x)
    return copy


def after_a_snapshot(x):
    increment[1](x, 10)
    snapshot = x[2:].clone()
    increment[1](x, 10)
    return snapshot


def in_a_stack_of_one_part(x):
    stack = torch.stack([(x * 2)[4:]])
    increment[1](stack[0, 1:], 10)
    return stack.flatten()


def in_a_row_of_a_clone(x):
    copy = (x * 2)[4:].clone()
    increment[1](copy.view(2, -1)[1], 10)
    return copy


def in_what_only_looks_like_a_copy(x):
    shifted, floors = torch.nn.functional.pad(x, (1, -1)), torch.div(x / 2, 1, rounding_mode="floor")
    bump(shifted, floors)
    return shifted * floors


def between_interleaved_views(x):
    both = x + 1
    flip(both[::2].detach(), both[1::2])
    return both * 2


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        *(from_a_clone, into_a_clone, from_a_clone_of_a_view, from_a_product_by_one, from_a_copy),
        *(between_equal_tensors, on_itself, between_overlapping_views, between_overlapping_views_of_an_input),
        *(between_two_data, from_a_detached_tensor, between_detached_columns, in_a_detached_part),
        *(between_interleaved_views, in_a_clone_of_a_part, in_a_copy_of_a_part),
        *(in_a_row_of_a_symbolic_length, in_a_clone_and_its_input, after_a_snapshot, in_a_stack_of_one_part),
        *(in_a_row_of_a_clone, in_what_only_looks_like_a_copy),
    ],
)
def test_arguments_overlap_in_a_graph_just_where_they_do_outside(device, function, backend, dynamic):
    x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
    result = torch.compile(function, fullgraph=True, backend=backend, dynamic=dynamic)(x)
    assert result.tolist() == function(other).tolist() and x.tolist() == other.tolist()


@pytest.mark.parametrize("function", [between_overlapping_views, in_a_clone_of_a_part])
def test_an_exported_graph_that_is_compiled_keeps_that_too(device, function):
    x = torch.arange(8.0, device=device)
    assert torch.compile(TRACERS["export"](function, x), fullgraph=True)(x).tolist() == function(x).tolist()


@pytest.mark.parametrize("function", [between_overlapping_views_of_an_input, in_a_clone_of_a_part, from_a_clone])
def test_overlap_is_kept_in_inference_mode(device, function):
    with torch.inference_mode():
        x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
        assert torch.compile(function, fullgraph=True)(x).tolist() == function(other).tolist()


def test_views_come_to_overlap_as_a_symbol_changes(device):
    def function(x, start):
        both = x + 1
        flip(both[:4], both[start : start + 4])
        return both

    x, compiled = torch.arange(12.0, device=device), torch.compile(function, fullgraph=True, backend="aot_eager")
    for start in (6, 5, 2):
        assert compiled(x, start).tolist() == function(x, start).tolist()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_slice_of_an_input_is_written_wherever_that_input_lies(device, backend):
    function = torch.compile(lambda row: increment[1](row[1:3], 1), fullgraph=True, backend=backend)
    cache = torch.zeros(3, 6, device=device)
    for layer in (1, 2, 0):
        function(cache[layer])
    assert cache.tolist() == [[0, 1, 1, 0, 0, 0]] * 3


def test_a_clone_of_an_input_that_is_a_part_has_its_elements(device):
    def function(x):
        copy = x.clone()
        increment[1](copy, 10)
        return copy * 2

    assert torch.compile(function, fullgraph=True)(torch.arange(8.0, device=device)[4:]).tolist() == [28, 30, 32, 34]


def before_snapshots_of_an_input_that_pytorch_overwrites(x):
    increment[1](x, 10)
    whole, part, converted = x.clone(), x[2:].clone(), x.to(copy=True)
    x.add_(1)
    return whole, part, converted


def before_a_snapshot_of_a_scattered_input(x):
    x[torch.tensor([0], device=x.device)] = x.new_ones(1)
    increment[1](x[1:], 10)
    snapshot = x.clone()
    x.zero_()
    return (snapshot,)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function", [before_snapshots_of_an_input_that_pytorch_overwrites, before_a_snapshot_of_a_scattered_input]
)
def test_a_copy_of_what_a_launch_left_in_an_input_takes_no_later_write(device, function, dynamic):
    x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
    results = torch.compile(function, fullgraph=True, dynamic=dynamic)(x)
    assert [each.tolist() for each in (x, *results)] == [each.tolist() for each in (other, *function(other))]


def test_an_input_that_is_copied_from_another_takes_no_later_write(device):
    def save(x, saved):
        increment[1](x, 10)
        saved.copy_(x)
        x.add_(1)

    x, saved = torch.arange(4.0, device=device), torch.zeros(4, device=device)
    torch.compile(save, fullgraph=True)(x, saved)
    assert (x.tolist(), saved.tolist()) == ([11, 12, 13, 14], [10, 11, 12, 13])


@pytest.mark.parametrize("launches", [1, 2])
def test_inputs_that_come_to_overlap_keep_program_order(device, launches):
    def function(source, target):
        for _ in range(launches):
            flip(source, target)

    compiled = torch.compile(function, fullgraph=True)
    compiled(torch.zeros(4, device=device), torch.zeros(4, device=device))
    x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
    compiled(x[:4], x[:4])
    function(other[:4], other[:4])
    assert x.tolist() == other.tolist()


def test_a_clone_of_a_part_is_right_in_training(device):
    def function(x):
        copy = x[4:].clone()
        increment[1](copy, 10)
        return copy * 2

    result = torch.compile(function, fullgraph=True)(torch.arange(8.0, device=device, requires_grad=True))
    assert result.tolist() == [28, 30, 32, 34]
    with pytest.raises(kt.Error, match="no derivative.*`increment`"):
        result.sum().backward()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_inputs_that_overlap_still_do_in_the_graph(device, backend):
    x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
    torch.compile(lambda a, b: flip(a, b), fullgraph=True, backend=backend)(x[:6], x[2:])
    flip(other[:6], other[2:])
    assert x.tolist() == other.tolist()


def test_make_fx_leaves_overlapping_inputs_together(device):
    x, other = torch.arange(8.0, device=device), torch.arange(8.0, device=device)
    make_fx(lambda a, b: flip(a, b), tracing_mode="fake")(x[:6], x[2:])(x[:6], x[2:])
    flip(other[:6], other[2:])
    assert x.tolist() == other.tolist()


@kt.transpile(grid=1, block=1)
def bump(first, second):
    first[0] += 1
    second[0] += 10


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_writes_through_two_aliases_both_arrive(device, backend):
    x = torch.zeros(4, device=device)
    torch.compile(lambda x: bump(x.data[:2], x.data[2:]), fullgraph=True, backend=backend)(x)
    assert x.tolist() == [1, 0, 10, 0]


def test_overlap_that_a_graph_cannot_keep_is_refused(device):
    function = torch.compile(lambda x: flip(x[:6].detach(), x[2:].detach()), fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="`flip` writes tensors that overlap"):
        function(torch.arange(8.0, device=device))


def test_two_written_arguments_stay_distinct(device):
    def function(x):
        copy = x.clone()
        bump(copy, x)
        return copy * 2

    x = torch.zeros(1, device=device)
    assert (torch.compile(function, fullgraph=True)(x).item(), x.item()) == (2, 10)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_changing_float_makes_no_new_graph(device, backend, dynamic):
    def function(x, out, rate):
        scale(x, out[0], rate)
        scale(x, out[1], 1 - rate / 4)

    function = torch.compile(function, fullgraph=True, backend=backend, dynamic=dynamic)
    x, out = torch.ones(4, dtype=torch.float64, device=device), torch.zeros(2, 4, dtype=torch.float64, device=device)
    for step, rate in enumerate([0.5, 0.25, 0.1, 1e-300, 0.0, 1.0, -3.3, 1e300, math.pi]):
        # Dynamo takes a float for a constant until it has seen it change.
        with torch.compiler.set_stance("fail_on_recompile") if step > 1 else contextlib.nullcontext():
            function(x, out, rate)
        assert out[:, 0].tolist() == [rate, 1 - rate / 4]


def test_a_float_constant_still_ties_the_graph_to_its_value(device):
    @kt.transpile(grid=1)
    def choose(first, second, SIDE: kt.Constant[float]):
        if SIDE < 1.5:
            first[0] = SIDE
        else:
            second[0] = SIDE

    def function(x, side):
        first, second = x.clone(), x.clone()
        choose(first, second, side)
        return torch.cat([first, second])

    function = torch.compile(function, fullgraph=True, backend="aot_eager")
    results = [function(torch.zeros(1, device=device), side).tolist() for side in (0.5, 1.25, 2.5)]
    assert results == [[0.5, 0], [1.25, 0], [0, 2.5]]


@pytest.mark.gpu
def test_a_changing_float_is_not_frozen_in_a_cuda_graph(device):
    def function(x, rate):
        out = torch.empty_like(x)
        scale(x + 1, out, rate)
        return out + 1

    function, x = torch.compile(function, fullgraph=True, mode="reduce-overhead"), torch.ones(4, device=device)
    rates = [0.5 * step for step in range(1, 13)]
    assert [function(x, rate)[0].item() for rate in rates] == [2 * rate + 1 for rate in rates]
