"""The generated launches must notice everything that the slow path would."""

import functools
import itertools
import weakref

import numpy as np
import pytest
from sample_kernels import fresh, scale, shift

import kt
from kt._launch import dispatch, fast_path_body
from kt.runtime.arrays import tensors
from kt.runtime.launch import words

torch = pytest.importorskip("torch")

OFFSET = 1.0


@kt.transpile
def add_offset(x, out):
    kt.store(out, (0,), kt.load(x, (0,), (8,)) + OFFSET)


@pytest.fixture(autouse=True, params=["C guard", "Python guard"])
def every_buffer_kept(request, monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")
    monkeypatch.setattr(fast_path_body, "_turns", itertools.repeat(0))
    if request.param == "Python guard":
        monkeypatch.setattr(tensors, "guard_maker", lambda: None)


def test_the_quick_tests_pass_their_trials(monkeypatch):
    """A launch is right without them, so nothing else would show that one has been given up."""
    monkeypatch.undo()
    assert tensors.guard_maker() and words._tensor_spans() and words._code_span()


def in_the_dispatcher(call):
    class Calling(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            call()
            return function(*args, **kwargs or {})

    with Calling():
        torch.ones(1)


def test_a_trial_inside_the_dispatcher_does_not_cost_later_launches_the_c_guard(monkeypatch):
    monkeypatch.undo()
    tensors.guard_maker.cache_clear()
    in_the_dispatcher(tensors.guard_maker)
    assert tensors.guard_maker()


@pytest.mark.parametrize("is_warmed_inside", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_lazily_negated_view_is_refused_inside_the_dispatcher(mode, is_warmed_inside):
    with mode():
        kernel, x, out = fresh(scale), torch.ones(64), torch.zeros(64)
        negated = x._neg_view()
        for _ in range(3):
            in_the_dispatcher(lambda: kernel[1](x, out, 2.0)) if is_warmed_inside else kernel[1](x, out, 2.0)
        with pytest.raises(kt.Error, match="negated"):
            in_the_dispatcher(lambda: kernel[1](negated, out, 2.0))


def warm(kernel, *arguments):
    kernel = fresh(kernel)
    for _ in range(3):
        kernel[1](*arguments)
    return kernel


def test_launches_that_repeat_stay_off_the_slow_path(monkeypatch):
    x, out, other = torch.ones(64), torch.zeros(64), torch.zeros(32)
    kernel = warm(scale, x[:32], other, 2.0)
    kernel[1](x, out, 2.0)
    monkeypatch.setattr(dispatch, "Call", None)
    version = out._version
    kernel[np.int64(1)](x + 1, out, factor=3.0)
    kt.launch(0, (1, 1), kernel, (x[32:], other, 4.0))
    assert (out == 6).all() and (other == 4).all() and out._version == version + 1


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.t_(),
        lambda x: x.resize_(4, 8),
        lambda x: x.set_(torch.rand(8, 8)),
        lambda x: x.set_(torch.rand(65)[1:].view(8, 8)),
        lambda x: setattr(x, "data", torch.arange(64, dtype=torch.int32).view(8, 8)),
    ],
)
def test_a_tensor_that_changed_in_place_is_read_again(change):
    x, out = torch.rand(8, 8), torch.zeros(8, 8)
    kernel = warm(shift, x, out, 1.0)
    change(x)
    kernel[1](x, out, 1.0)
    assert torch.equal(out[: len(x)], x + 1.0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x._neg_view(),
        lambda x: x.to("meta"),
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: torch.nested.nested_tensor(list(x)),
        lambda x: (x.untyped_storage().resize_(0), x)[1],
        lambda x: "text",
    ],
)
def test_a_lookalike_without_plain_memory_is_refused(make):
    x, out = torch.rand(8, 8), torch.zeros(8, 8)
    kernel = warm(shift, x, out, 1.0)
    with pytest.raises(kt.LaunchError, match="`x`"):
        kernel[1](make(x), out, 1.0)


@pytest.mark.parametrize("kept_bytes", [0, 64, 508])
def test_a_storage_that_shrank_under_the_same_tensor_is_refused(kept_bytes):
    flat, out = torch.ones(128), torch.zeros(8, 8)
    x = flat[64:].view(8, 8)
    kernel = warm(shift, x, out, 1.0)
    flat.untyped_storage().resize_(0)
    flat.untyped_storage().resize_(kept_bytes)
    with pytest.raises(kt.LaunchError, match="`x`.*(no memory|holds only)"):
        kernel[1](x, out, 1.0)


def test_the_same_tensor_is_followed_to_another_offset_or_address():
    flat, out = torch.arange(128.0), torch.zeros(8, 8)
    x = flat[:64].view(8, 8)
    kernel = warm(shift, x, out, 1.0)
    for move in (
        lambda: x.as_strided_((8, 8), (8, 1), 64),
        lambda: flat.untyped_storage().resize_(1 << 20),
        lambda: flat.share_memory_(),
        lambda: torch.utils.swap_tensors(x, torch.rand(8, 8)),
    ):
        move()
        x.mul_(2)
        for _ in range(3):
            kernel[1](x, out, 1.0)
            assert torch.equal(out, x + 1)


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[:]])
def test_the_same_tensor_comes_to_require_grad(part):
    whole, out = torch.ones(8, 8), torch.zeros(8, 8)
    x = part(whole)
    kernel = warm(shift, x, out, 1.0)
    whole.requires_grad_()
    with torch.no_grad():
        kernel[1](x, out, 1.0)
    assert not out.requires_grad
    kernel[1](x, out, 1.0)
    assert out.requires_grad


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_tracers_see_a_launch_on_the_same_tensors(pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, out = torch.ones(8, 8), torch.zeros(8, 8)
    kernel = warm(shift, x, out, 1.0)
    graph = make_fx(lambda x, out: kernel[1](x, out, 1.0), pre_dispatch=pre_dispatch)(x, out)
    graph(x * 5, other := torch.zeros(8, 8))
    assert (other == 6).all()
    with pytest.raises(kt.LaunchError, match="torch.jit.trace"):
        torch.jit.trace(lambda x: (kernel[1](x, out, 1.0), out)[1], x)


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_tensor_that_moves_just_before_it_is_watched_is_followed(monkeypatch, is_bound):
    x, out, watch = torch.ones(8, 8), torch.zeros(8, 8), words.watch
    old = x.data

    def move_first(*arguments, **keywords):  # as another thread can
        if x.data_ptr() == old.data_ptr():
            x.data = old * 5
        return watch(*arguments, **keywords)

    monkeypatch.setattr(words, "watch", move_first)
    (shift.bind(1, x, out, 1.0) if is_bound else functools.partial(warm(shift, x, out, 1.0)[1], x, out, 1.0))()
    assert (out == 6).all()


def test_a_repeated_launch_keeps_no_memory_alive():
    memory = np.ones((8, 8), np.float32)
    reference, out = weakref.ref(memory), torch.zeros(8, 8)
    kernel = warm(shift, torch.from_numpy(memory), out, 1.0)
    del memory
    assert reference() is None
    for value in range(20):  # new tensors take the addresses of the old
        kernel[1](torch.full((8, 8), float(value)), out, 1.0)
        assert (out == value + 1).all()


def test_overlap_is_refused_however_warm_the_kernel():
    memory = torch.ones(128)
    kernel = warm(scale, memory[:64], memory[64:], 2.0)
    for x in (memory[64:], memory[4:68]):
        with pytest.raises(kt.LaunchError, match="`out`.*overlaps `x`"):
            kernel[1](x, memory[64:], 2.0)


def test_one_tensor_passed_twice_and_then_two():
    x, out = torch.zeros(8, 8), torch.zeros(8, 8)
    kernel = warm(shift, x, x, 1.0)
    kernel[1](x, out, 1.0)
    assert (x == 3).all() and (out == 4).all()


def test_scalars_that_compare_equal_are_told_apart():
    x, out = torch.ones(64), torch.ones(64)
    warm(scale, x, out, 0.0)[1](x, out, -0.0)
    assert np.signbit(out.numpy()).all()


def test_a_rebound_global_and_a_changed_setting_take_effect(monkeypatch):
    x, out = torch.zeros(8), torch.zeros(8)
    kernel = warm(add_offset, x, out)
    monkeypatch.setitem(globals(), "OFFSET", 5.0)
    kernel[1](x, out)
    assert (out == 5).all()
    monkeypatch.setenv("KT_CHECK", "perhaps")
    with pytest.raises(kt.SetupError, match="KT_CHECK"):
        kernel[1](x, out)


@pytest.mark.gpu
def test_repeated_launches_on_a_gpu_follow_pointers_streams_and_dependency(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    monkeypatch.setenv("KT_BACKEND", "cuda")
    x, outs = torch.ones(64, device="cuda"), torch.zeros(3, 64, device="cuda")
    kernel, side = warm(scale, x, outs[0], 2.0), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        kernel[1](x, outs[1], 3.0)
    kt.launch(side, (1,), kernel, (x, outs[2], 4.0), programmatic_dependent_launch=True)
    torch.cuda.synchronize()
    assert outs.cpu().tolist() == [[factor] * 64 for factor in (2.0, 3.0, 4.0)]
