"""`kt.torch.op`."""

import copy
import functools
import pickle
import subprocess
import sys

import cloudpickle
import pytest

import kt

from .kernels import multiply, scale

torch = pytest.importorskip("torch")

compiled = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")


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


def through_a_launch(x: torch.Tensor) -> torch.Tensor:
    scale(x, x, 2.0)
    return x.sum()


def through_a_view(x: torch.Tensor) -> torch.Tensor:
    scale(x + 1, x.detach().view(-1)[4:], 2.0)
    return x.sum()


def through_a_list(x: list[torch.Tensor]) -> torch.Tensor:
    scale(x[0], x[1], 2.0)
    return x[0].sum()


def through_pytorch(x: torch.Tensor) -> torch.Tensor:
    return x[2:].mul_(2).sum()


@pytest.mark.parametrize("forward", [through_a_launch, through_a_view, through_a_list])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_operator_may_not_launch_a_write_of_its_argument(device, forward, mode):
    with mode():
        x = torch.ones(8, device=device)
        argument = [torch.ones(8, device=device), x] if forward is through_a_list else x
        for _ in range(3):
            forward(copy.deepcopy(argument))
        operator = kt.torch.op(forward)
        with pytest.raises(kt.CallError, match=f"`{forward.__name__}` launches `scale`, which writes its argument `x`"):
            operator(argument)
        with pytest.raises(RuntimeError, match="launches `scale`"):
            compiled(lambda x: operator(x))(argument)
        assert x.tolist() == [1] * 8
        scale(x, x, 2.0)  # the refusal has ended with the operator
        assert x.tolist() == [2] * 8


def test_an_operator_may_not_change_its_argument_in_any_other_way(device):
    operator = kt.torch.op(through_pytorch)
    with pytest.raises(kt.CallError, match="has changed its argument `x`"):
        operator(torch.ones(8, device=device))
    with pytest.raises(RuntimeError, match="has changed its argument `x`"):
        compiled(lambda x: operator(x + 1))(torch.ones(8, device=device))


def test_an_operator_may_write_memory_beside_its_argument(device):
    pool = torch.ones(16, device=device)

    def forward(x: torch.Tensor) -> torch.Tensor:
        scale(x, pool[8:], 2.0)
        return pool[8:] + 1

    assert kt.torch.op(forward)(pool[:8]).tolist() == [3] * 8


def test_an_operator_takes_meta_tensors():
    x = torch.empty(70, device="meta", requires_grad=True)
    result = product_op(x, x)
    assert (result.shape, result.device.type) == ((70,), "meta")
    result.sum().backward()
    assert (x.grad.shape, x.grad.device.type) == ((70,), "meta")


def test_an_empty_name_is_the_default_one():
    assert kt.torch.op(product, product_backward, name="") is product_op


def scaling(factor, name=None):
    def forward(x: torch.Tensor) -> torch.Tensor:
        return product(x, torch.ones_like(x), factor)

    return kt.torch.op(forward, lambda gradient: gradient * factor, name=name)


@pytest.mark.parametrize("name", [None, "kt_tests::scaling"])
def test_the_operators_of_a_factory_stay_apart(device, name):
    operators = [scaling(factor, name) for factor in (2.0, 3.0, 4.0)]
    x = torch.ones(1, device=device, requires_grad=True)
    assert [operator(x).item() for operator in operators] == [2, 3, 4]
    assert [torch.autograd.grad(operator(x), x)[0].item() for operator in operators] == [2, 3, 4]
    assert compiled(lambda x: torch.cat([operator(x) for operator in operators]))(x).tolist() == [2, 3, 4]


@kt.torch.op
def decorated(x: torch.Tensor) -> torch.Tensor:
    return product(x, x)


@pytest.mark.parametrize("operator", [product_op, decorated])
def test_an_operator_is_copied_as_a_function_is(operator):
    layer = torch.nn.Module()
    layer.operator = operator
    for duplicate in (copy.deepcopy, *(lambda x, by=by: pickle.loads(by.dumps(x)) for by in (pickle, cloudpickle))):
        assert duplicate(layer).operator is operator


SENDER = """
import sys, cloudpickle, torch, kt

@kt.transpile(grid=1)
def triple(x, out):
    out[0] = 3 * x[0]

def forward(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    triple(x, out)
    return out

sys.stdout.buffer.write(cloudpickle.dumps(kt.torch.op(forward, lambda gradient: forward(gradient))))
"""


def test_an_operator_travels_from_a_script(device, tmp_path):
    (script := tmp_path / "sender.py").write_text(SENDER)
    sent = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    operator, x = pickle.loads(sent), torch.ones(1, device=device, requires_grad=True)
    assert operator(x).item() == torch.autograd.grad(operator(x), x)[0].item() == 3
    assert pickle.loads(sent) is operator
