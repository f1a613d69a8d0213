"""A launch, bound or repeated, sees an array as it is now."""

import numpy as np
import pytest

import kt

from .kernels import add_up, increment, scale

torch = pytest.importorskip("torch")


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


@kt.transpile(grid=1, block=1)
def count_up(out):
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = 1 + row * out.shape[1] + column


class Subclass(torch.Tensor):
    pass


CHANGES = {
    "shrunk": lambda t: t.resize_(2, 3),
    "reshaped": lambda t: t.resize_(8, 2),
    "transposed": lambda t: t.t_(),
    "strided": lambda t: t.as_strided_((4, 4), (8, 2)),
    "shifted": lambda t: t.as_strided_((4, 4), (4, 1), 4),
    "data": lambda t: setattr(t, "data", t.data[:2]),
    "swapped": lambda t: torch.utils.swap_tensors(t, t.detach().resize_(2, 2)),
    "emptied": lambda t: t.resize_(0, 4),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_bound_launch_sees_a_tensor_that_changed_at_the_same_address(device, change, kind, autocast):
    memory = torch.zeros(64, device=device)
    out = memory.detach().as_subclass(kind).detach().resize_(4, 4)
    step = count_up.bind(None, out)
    with torch.autocast(device, enabled=autocast):
        step()
        assert memory.sum().item() == 136
        memory.zero_()
        CHANGES[change](out)
        step()
    assert out.flatten().tolist() == list(range(1, out.numel() + 1))
    assert memory.count_nonzero().item() == out.numel()


@pytest.mark.parametrize("rank", [5, 6])
def test_a_bound_launch_sees_the_last_stride_of_many(device, rank):
    @kt.transpile(grid=1, block=1)
    def mark(out):
        out[(0,) * (out.ndim - 1) + (1,)] = 1

    memory = torch.zeros(8, device=device)
    out = memory.detach().resize_((1,) * (rank - 1) + (2,))
    step = mark.bind(None, out)
    out.as_strided_(out.shape, (*out.stride()[:-1], 3))
    step()
    assert memory.tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_a_bound_launch_sees_another_dtype_or_sign_at_the_same_address(device):
    out = torch.zeros(2, 2, device=device)
    step = count_up.bind(None, out)
    out.data = out.view(torch.int32)
    step()
    assert out.tolist() == [[1, 2], [3, 4]]
    out.data = out.view(torch.float32)
    torch._C._set_neg(out, True)
    with pytest.raises(kt.LaunchError, match="negated"):
        step()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("attribute, value", [("shape", (8, 2)), ("dtype", np.int32), ("strides", (4, 16))])
def test_a_bound_launch_sees_a_numpy_array_that_changed(attribute, value):
    out = np.zeros((4, 4), np.float32)
    step = count_up.bind(None, out)
    setattr(out, attribute, value)
    step()
    assert out.flatten().tolist() == list(range(1, 17))
    out.flags.writeable = False
    with pytest.raises(kt.LaunchError, match="`out`.*read-only"):
        step()


@pytest.mark.gpu
def test_a_bound_launch_sees_a_cupy_array_that_changed():
    out = pytest.importorskip("cupy").zeros((4, 4), np.float32)
    step = count_up.bind(None, out)
    out.shape = (8, 2)
    step()
    assert out.flatten().tolist() == list(range(1, 17))


@pytest.mark.parametrize("offset", [0, 1, 4, 16, 56])
@pytest.mark.parametrize("kept", [0, 1, 7, 8])
def test_a_view_that_its_storage_no_longer_covers_is_refused(device, offset, kept):
    """`kept` is in elements, and the view has nine."""
    flat, out = torch.ones(128, device=device), torch.zeros(9, device=device)
    view = flat[offset : offset + 9]
    launches = [
        scale.bind(None, view, out, 2.0),
        lambda: scale(view, out, 2.0),
        lambda: scale(out, view, 1.0),  # takes the place of the last one as the quickest
        lambda: increment[1](view, 1),
        lambda: add_up([view], out),
    ]
    for launch in launches * 3:
        launch()
    for size in (kept, offset + kept):
        flat.untyped_storage().resize_(0)
        flat.untyped_storage().resize_(4 * size)  # often at the same address again
        for launch in launches:
            with pytest.raises(kt.LaunchError, match=r"argument `(x|out|arrays\[0\])`.*(no memory|holds only)"):
                launch()
    flat.untyped_storage().resize_(4 * 128)
    flat.fill_(5)
    launches[0]()
    assert out.tolist() == [10] * 9


def test_a_view_of_a_meta_tensor_is_not_taken_for_a_real_one():
    x, out = torch.ones(16)[4:], torch.zeros(12)
    for _ in range(3):
        scale(x, out, 2.0)
    with pytest.raises(kt.LaunchError, match="`x`.*meta"):
        scale(torch.ones(16, device="meta")[4:], out, 2.0)
