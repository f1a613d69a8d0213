"""A launch never loses a gradient in silence, and programs that need none keep working."""

import functools
import gc

import pytest

import kt

from .kernels import Job, adam, add, add_up, count, flip, increment, largest, scale, split

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


def doubled(x):
    out = torch.zeros_like(x)
    scale(x, out, 2.0)
    return out


def refused(name="scale"):
    return pytest.raises(kt.Error, match=rf"(?s)no derivative.*`{name}`.*kt\.torch\.op")


def leaf(device, *shape):
    return torch.ones(shape or 8, device=device, requires_grad=True)


FORMS = {
    "declared": ("scale", lambda x, out: scale(x, out, 2.0)),
    "grid": ("scale", lambda x, out: scale[1](x, out, factor=2.0)),
    "launch": ("scale", lambda x, out: kt.launch(None, (1,), scale, (x, out, 2.0, 64))),
    "bound": ("scale", lambda x, out: scale.bind(None, x, out, 2.0)()),
    "partition": ("add", lambda x, out: add(kt.partition(out, (8,)), x, x)),
    "dataclass": ("split", lambda x, out: split[1](Job(x, (out, out)), kt.float32, kt.PaddingMode.ZERO, False)),
    "list": ("add_up", lambda x, out: add_up([x.detach(), x], out)),
    "thread": ("flip", flip),
    "tuned": ("increment", lambda x, out: increment[1](out.copy_(x), 1)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("checked", ["0", "1"])
def test_backward_through_any_launch_is_refused(device, form, checked, monkeypatch):
    monkeypatch.setenv("KT_CHECK", checked)
    name, launch = FORMS[form]
    for needs_grad in (False, False, True, True, True):  # a launch that repeats goes through other code
        x, out = leaf(device).requires_grad_(needs_grad), torch.zeros(8, device=device)
        launch(x, out)
        assert out.requires_grad == needs_grad
        if needs_grad:
            with refused(name):
                (x + out).sum().backward()


def test_a_launch_that_was_warm_under_no_grad_leaves_its_node(device):
    x, out = leaf(device), torch.zeros(8, device=device)
    with torch.no_grad():
        step = scale.bind(None, x, out, 2.0)
        for launch in (step, step, *[lambda: scale(x, out, 2.0)] * 3):
            launch()
    assert not out.requires_grad and doubled(x).requires_grad
    step()
    assert out.requires_grad


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[:], lambda t: t.requires_grad_().requires_grad_(False)])
def test_a_bound_launch_sees_a_tensor_that_has_come_to_require_grad(device, part):
    whole, out = torch.ones(8, device=device), torch.zeros(8, device=device)
    x = part(whole)
    step = scale.bind(None, x, out, 2.0)
    step()
    whole.requires_grad_()
    step()
    with refused():
        out.sum().backward()


def test_a_gradient_for_chosen_inputs_does_not_pass_the_launch_by(device):
    x, other = leaf(device), leaf(device)
    view = (x * 3)[:4]
    middle = doubled(view)
    loss = (view + middle + doubled(middle)).sum() + (5 * other).sum()
    for wanted in (x, view, middle):
        with refused():
            torch.autograd.grad(loss, wanted, retain_graph=True)
    assert torch.autograd.grad(loss, other)[0].tolist() == [5] * 8


def no_grad_view(buffer):
    with torch.no_grad():
        return buffer[1]


@pytest.mark.parametrize("view_of", [lambda b: b[1], lambda b: b.unbind()[1], lambda b: b.view(-1)[8:], no_grad_view])
def test_a_write_to_a_view_reaches_the_base(device, view_of):
    x, buffer = leaf(device), torch.zeros(2, 8, device=device)
    view = view_of(buffer)
    scale(x, view, 2.0)
    assert (view + 1).tolist() == [3] * 8
    for result in (view, buffer, buffer[1]):
        with refused():
            result.sum().backward()


def test_the_rows_of_a_tensor_can_be_written_one_by_one(device):
    x, out = leaf(device, 3, 8), torch.zeros(3, 8, device=device)
    for source, target in zip(x * 2, out):
        scale(source, target, 2.0)
        target += 1
    assert out.sum().item() == 120
    with refused():
        out.sum().backward()


def test_an_overwritten_tensor_loses_its_old_gradient(device):
    x = leaf(device)
    y = x * 3
    scale(torch.ones(8, device=device), y, 2.0)
    with refused():
        y.sum().backward()


def test_each_kernel_that_wrote_a_buffer_is_named(device):
    x, out = leaf(device), torch.zeros(8, device=device)
    scale(x, out, 2.0)
    flip(x, out)
    with refused("scale` and `flip"):
        out.sum().backward()


def test_a_buffer_that_is_written_again_leads_to_its_new_source(device):
    first, second, out = leaf(device), leaf(device), torch.zeros(8, device=device)
    scale(first, out, 2.0)
    scale(second, out, 2.0)
    with refused():
        torch.autograd.grad((out + second).sum(), second)


def test_a_launch_between_two_results_of_another_leads_from_one_to_the_other(device):
    x, first, second = leaf(device), torch.zeros(8, device=device), torch.zeros(8, device=device)
    split[1](Job(x, (first, second)), kt.float32, kt.PaddingMode.ZERO, False)
    scale(second, first, 2.0)
    with refused():
        torch.autograd.grad((first + second).sum(), second)


def test_a_view_that_was_made_to_require_grad_does_not_hide_the_launch(device):
    x, out = leaf(device), torch.zeros(2, 4, device=device).view(8).requires_grad_()
    scale(x, out, 2.0)
    with refused():
        (x + out).sum().backward()


def test_indices_and_shapes_carry_no_gradient(device):
    x = torch.arange(8.0, device=device, requires_grad=True)
    index, size = torch.zeros(1, dtype=torch.int64, device=device), torch.zeros(1, device=device)
    largest(x, index)
    count(x, size)
    (x[index] * size).sum().backward()
    assert x.grad.tolist() == [0] * 7 + [8]


def test_a_result_that_the_loss_does_not_use_is_no_obstacle(device):
    x = leaf(device)
    result = doubled(x)
    (x * result.detach()).sum().backward()
    assert x.grad.tolist() == [2] * 8
    with pytest.raises(RuntimeError, match="detach"):
        result.cpu().numpy()


def nodes_behind(tensor):
    found, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            pending += [following for following, _ in node.next_functions]
    return len(found)


@pytest.mark.parametrize("flat", [lambda t: t, lambda t: t.view(-1)], ids=["whole", "view"])
def test_an_optimiser_updates_leaves_with_gradients_enabled(device, flat):
    weight = torch.nn.Parameter(torch.linspace(1, 2, 8, device=device))
    mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
    want, m, v = weight.detach().clone(), 0, 0
    for _ in range(20):
        weight.grad = None
        (weight * weight).sum().backward()
        adam(*map(flat, (weight, weight.grad, mean, square)), 0.01)
        m, v = 0.9 * m + 0.1 * 2 * want, 0.99 * v + 0.01 * 4 * want * want
        want = want - 0.01 * m / (v.sqrt() + 1e-8)
    assert weight.is_leaf and not mean.requires_grad
    torch.testing.assert_close(weight.detach(), want)


def test_a_buffer_that_is_written_in_a_loop_has_one_node(device):
    x, out = leaf(device), torch.zeros(8, device=device)
    for _ in range(5):
        scale(x, out.view(-1), 2.0)
    assert nodes_behind(out) == 2


def test_a_result_beside_an_update_takes_a_history(device):
    x, out = leaf(device), torch.zeros(8, device=device)
    split[1](Job(x, (x, out)), kt.float32, kt.PaddingMode.ZERO, False)
    assert x.is_leaf
    with refused("split"):
        (x + out).sum().backward()


@pytest.mark.parametrize("compiled", [False, True])
def test_parameters_and_their_gradients_stay_as_they_are(device, compiled):
    weight, copy, average = (torch.nn.Parameter(leaf(device), requires_grad=each) for each in (True, True, False))
    bucket = torch.zeros(16, device=device)
    weight.grad = bucket[8:]

    def update():
        for target in (copy, average, weight.grad):
            scale(weight, target, 2.0)

    (torch.compile(update, fullgraph=True, backend="aot_eager") if compiled else update)()
    assert copy.is_leaf and copy.requires_grad and not average.requires_grad and not bucket.requires_grad
    (copy * average * weight).sum().backward()
    assert weight.grad.tolist() == [6] * 8


@pytest.mark.parametrize("compiled", [False, True])
def test_a_result_that_was_made_to_require_grad_does_not_hide_the_launch(device, compiled):
    launch, x, out = lambda x, out: scale(x, out[:], 2.0), leaf(device), leaf(device)
    with pytest.raises((kt.Error, RuntimeError), match="`scale`"):
        (torch.compile(launch, fullgraph=True, backend="aot_eager") if compiled else launch)(x, out)
        assert out.tolist() == [2] * 8
        (x + out).sum().backward()


def test_a_launch_on_other_tensors_works_inside_a_transform(device):
    weight, out = leaf(device), torch.zeros(8, device=device)
    result = torch.func.vmap(lambda row: (scale(weight, out, 2.0), row * out)[1])(torch.ones(2, 8, device=device))
    with refused():
        result.sum().backward()


def test_a_written_part_of_a_split_gets_pytorchs_own_refusal(device):
    _, second = (leaf(device, 16) * 2).chunk(2)
    increment[1](second, 1)
    with pytest.raises(RuntimeError, match="is a view and its base"):
        second * 2


def test_a_view_that_is_a_leaf_stays_one(device):
    weight = torch.ones(16, device=device)[:8].requires_grad_()
    scale(weight.view(-1), weight.view(-1), 2.0)
    (weight * weight).sum().backward()
    assert weight.grad.tolist() == [4] * 8


def test_a_long_forward_only_run_can_be_let_go(device):
    a, b = leaf(device) * 1, torch.zeros(8, device=device)
    for _ in range(20_000):
        scale(a, b, -1.0)
        a, b = b, a
    assert a.tolist() == [1] * 8
    del a, b
    gc.collect()


def test_a_tensor_from_inference_mode_cannot_take_a_history(device):
    with torch.inference_mode():
        out = torch.zeros(8, device=device)
        scale(leaf(device), out, 3.0)
    with pytest.raises(kt.LaunchError, match="`scale`.*inference mode"):
        scale(leaf(device), out, 2.0)
    assert out.tolist() == [3] * 8


class Double(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return doubled(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return doubled(gradient)

    @staticmethod
    def jvp(ctx, tangent):
        return doubled(tangent)


def test_a_function_gives_launches_both_derivatives(device):
    x = leaf(device)
    (x + Double.apply(x)).sum().backward()
    assert x.grad.tolist() == [3] * 8
    with forward_ad.dual_level():
        result = Double.apply(forward_ad.make_dual(x.detach(), x.grad))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [6] * 8


def test_a_second_derivative_through_a_backward_launch_is_refused(device):
    x = leaf(device)
    (gradient,) = torch.autograd.grad((Double.apply(x) ** 2).sum(), x, create_graph=True)
    assert gradient.tolist() == [8] * 8
    with refused():
        (gradient + x).sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_keeps_the_refusal(device, reentrant):
    from torch.utils.checkpoint import checkpoint

    with refused():
        checkpoint(lambda x: x.sin() + doubled(x), leaf(device), use_reentrant=reentrant).sum().backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_tangent_is_refused_before_anything_is_written(device, mode):
    x, out = torch.ones(8, device=device), torch.zeros(8, device=device)
    for _ in range(3):
        doubled(x)
    with forward_ad.dual_level(), mode():
        dual, written = forward_ad.make_dual(x, x), forward_ad.make_dual(out, x)
        for arguments in ((dual, out), (dual[:], out), (x, written)):
            for launch in (functools.partial(scale, *arguments, 2.0), scale.bind(None, *arguments, 2.0)):
                with pytest.raises(kt.LaunchError, match="`scale`.*forward-mode"):
                    launch()
        assert doubled(x).tolist() == [2] * 8
    assert not out.any()


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,))[1],
    "vmap": lambda f, x: torch.func.vmap(f)(x.view(2, 4)),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_torch_func_is_refused_by_name(device, transform):
    x = torch.ones(8, device=device)
    doubled(x), doubled(x)
    with pytest.raises(kt.LaunchError, match=r"`x` of `scale`.*torch\.func"):
        TRANSFORMS[transform](lambda x: x + doubled(x), x)


# In a graph

BACKENDS = ["eager", "aot_eager", "inductor"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_launch_runs_forward_and_refuses_backward(device, backend):
    x = leaf(device)
    total, other = torch.compile(lambda x: (x + doubled(x), x * 5), fullgraph=True, backend=backend)(x)
    assert total.tolist() == [3] * 8
    other.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [5] * 8
    with refused():
        total.sum().backward()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("part", [lambda out: out, lambda out: out[:4]], ids=["whole", "view"])
def test_a_compiled_launch_gives_its_input_a_history(device, backend, part):
    x, out = leaf(device), torch.zeros(8, device=device)
    torch.compile(lambda x, out: scale(x, part(out), 2.0), fullgraph=True, backend=backend)(x, out)
    assert out[:4].tolist() == [2] * 4
    with refused():
        (x + out).sum().backward()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_function_after_a_launch_does_not_hide_it(device, backend):
    function = torch.compile(lambda x: x + Double.apply(doubled(x)), fullgraph=True, backend=backend)
    with refused():
        function(leaf(device)).sum().backward()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("flat", [lambda t: t, lambda t: t.view(-1)], ids=["whole", "view"])
def test_a_compiled_optimiser_updates_leaves_with_gradients_enabled(device, backend, flat):
    def step(weight, mean, square):
        adam(*map(flat, (weight, weight.grad, mean, square)), 0.01)
        scale(flat(weight), flat(weight), 0.5)

    results = []
    for function in (step, torch.compile(step, fullgraph=True, backend=backend)):
        weight = torch.nn.Parameter(torch.linspace(1, 2, 8, device=device))
        mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
        for _ in range(3):
            weight.grad = None
            (weight * weight).sum().backward()
            function(weight, mean, square)
        results.append((weight, mean, square))
        assert weight.is_leaf and not mean.requires_grad
    torch.testing.assert_close(*results)


def test_a_compiled_optimiser_keeps_its_state_in_one_buffer(device):
    weights, state = (
        [torch.nn.Parameter(torch.ones(8, device=device)) for _ in range(2)],
        torch.zeros(32, device=device),
    )
    parts, gradient = state.split(8), torch.ones(8, device=device)

    def step():
        for i, weight in enumerate(weights):
            adam(weight, gradient, parts[2 * i], parts[2 * i + 1], 0.5)

    torch.compile(step, fullgraph=True, backend="aot_eager")()
    torch.testing.assert_close(torch.cat(weights).detach(), torch.full((16,), 0.5, device=device))
    assert not state.requires_grad


@pytest.mark.parametrize("compiled", [False, True])
def test_an_exported_launch_refuses_backward(device, compiled):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + doubled(x)

    module = torch.export.export(Model(), (torch.ones(8, device=device),), strict=False).module()
    with refused():
        (torch.compile(module, backend="aot_eager") if compiled else module)(leaf(device)).sum().backward()


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap"])
def test_compiled_torch_func_is_refused(device, transform):
    function = torch.compile(lambda x: TRANSFORMS[transform](lambda x: x + doubled(x), x), backend="aot_eager")
    with pytest.raises((kt.Error, RuntimeError), match="scale"):
        function(torch.ones(8, device=device))
