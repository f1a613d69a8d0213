"""The ways to launch a kernel, and the calls that are refused."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from sample_kernels import fresh, scale, shift

import kt
from kt._launch import dispatch, fast_path


@pytest.fixture
def x():
    return np.arange(200, dtype=np.float32)


@pytest.fixture
def out():
    return np.zeros(200, np.float32)


@pytest.mark.parametrize(
    "launch",
    [
        lambda x, out: scale[4](x, out, 2.0),
        lambda x, out: scale[4,](x, out, 2),
        lambda x, out: scale[4, 1](x, out, np.float32(2)),
        lambda x, out: scale[[np.int64(4), 1, 1]](x, out, 2.0),
        lambda x, out: scale[2](x, out, 2.0, 128),
        lambda x, out: scale[2](x, TILE=np.int32(128), factor=2.0, out=out),
        lambda x, out: scale[lambda p: kt.cdiv(p.x.shape[0], p.TILE)](x, out, 2.0),
        lambda x, out: kt.launch(None, (4,), scale, (x, out, 2.0, 64)),
        lambda x, out: kt.launch(0, 4, scale, [x, out, 2.0]),
        lambda x, out: scale.bind(4, x, out, factor=2.0)(),
        lambda x, out: kt.kernel(scale._pyfunc, grid=lambda p: kt.cdiv(len(p.x), p.TILE))(x, out, 2.0),
        lambda x, out: kt.kernel(grid=4)(scale._pyfunc).bind(None, x, out, 2.0)(),
    ],
)
def test_each_form_of_launch_is_right_the_first_time_and_again(launch, x, out):
    for _ in range(2):
        x += 1
        launch(x, out)
        np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda x, out: scale[4](x, out), "no argument for `factor`"),
        (lambda x, out: scale[4](x, TILE=64), "no argument for `out`, `factor`"),
        (lambda x, out: scale[4](x, out, 2.0, 64, 1), "takes 4 arguments, but got 5"),
        (lambda x, out: scale[4](x, out, 2.0, x=x), "two values for `x`"),
        (lambda x, out: scale[4](x, out, 2.0, tile=64), "no parameter `tile`"),
        (lambda x, out: scale(x, out, 2.0), "without a grid"),
        (lambda x, out: scale[3.125](x, out, 2.0), "grid is 3.125"),
        (lambda x, out: scale[4.0,](x, out, 2.0), r"grid is \(4.0,\)"),
        (lambda x, out: scale[None](x, out, 2.0), "grid is None"),
        (lambda x, out: scale[-1](x, out, 2.0), "axis 0 of the grid is -1"),
        (lambda x, out: scale[1, 70000](x, out, 2.0), "axis 1 of the grid is 70000.*65535"),
        (lambda x, out: scale[1, 1, 1, 1](x, out, 2.0), "4 axes"),
        (lambda x, out: scale[4](x, out, 1e300), "`factor`.*overflows float32"),
        (lambda x, out: scale[4](x, out, "2"), "`factor`.*type str"),
        (lambda x, out: scale[4](x, out, x), "`factor`.*is an array"),
        (lambda x, out: scale[4](x, None, 2.0), "`out`.*not optional"),
        (lambda x, out: scale[4](x.tolist(), out, 2.0), "`x`.*must be an array.*list"),
        (lambda x, out: scale[4](x, out, 2.0, [64]), "`TILE`.*type list"),
        (lambda x, out: scale[4](x.astype("f8"), out, 2.0), "`out`.*dtype float32.*`x` has set T to float64"),
        (lambda x, out: scale[4](x[:100], out, 2.0), "`out`.*extent 200.*`x` has set N to 100"),
        (lambda x, out: scale[4](x.reshape(2, 100), out, 2.0), "`x`.*rank 2.*says 1"),
        (lambda x, out: scale[4](kt.ArrayLike("float32", 200), out, 2.0), "`x`.*no memory"),
        (lambda x, out: kt.launch("stream", 4, scale, (x, out, 2.0)), "not a CUDA stream"),
        (lambda x, out: kt.launch(None, 4, scale._pyfunc, (x, out, 2.0)), "takes a kernel"),
        (lambda x, out: kt.launch(None, 4, scale, x), "one tuple"),
    ],
)
def test_a_bad_call_is_refused_even_after_a_good_one(launch, message, x, out):
    scale[4](x, out, 0.0)
    with pytest.raises(kt.LaunchError, match=message):
        launch(x, out)
    assert not out.any()


def test_an_empty_grid_does_nothing(x, out):
    scale[4](x, out, 0.0)
    scale[0](x, out, 2.0)
    scale.bind((4, 0), x, out, 2.0)()
    assert not out.any()


def test_an_integer_that_overflows_names_its_parameter():
    x, out = np.zeros((2, 2), np.int32), np.zeros((2, 2), np.int32)
    shift[1](x, out, 2**31 - 1)
    assert (out == 2**31 - 1).all()
    with pytest.raises(kt.LaunchError, match="`by`.*2147483648.*int32"):
        shift[1](x, out, 2**31)


def test_a_bound_launch_keeps_its_arrays_alive(out):
    x = np.ones(200, np.float32)
    step, alive = scale.bind(4, x, out, 3.0), weakref.ref(x)
    del x
    gc.collect()
    step()
    assert alive() is not None and (out == 3).all()


def test_threads_that_start_together_compile_once_and_keep_their_arguments_apart(transpiled, x):
    kernel, barrier, wrong = fresh(scale), threading.Barrier(8), []

    def work(factor):
        out = np.zeros_like(x)
        barrier.wait()
        for _ in range(50):
            out[:] = 0
            kernel[4](x, out, factor)
            wrong.append(not np.array_equal(out, x * factor))

    threads = [threading.Thread(target=work, args=(float(factor),)) for factor in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 400 and len(transpiled) == 1


def test_new_lengths_take_few_compilations_and_bounded_memory(transpiled, monkeypatch, x, out):
    monkeypatch.setattr(dispatch, "_MAX_GEOMETRIES", 16)
    monkeypatch.setattr(fast_path, "_MAX_KEYS", 16)
    kernel = fresh(scale)
    for length in range(1, 200):
        kernel[4](x[:length], out[:length], 2.0)
        assert out[length - 1] == 2 * x[length - 1] and out[length] == 0
    assert len(transpiled) == 2
    assert len(kernel._dispatcher._plans) <= 16 and len(kernel._dispatcher._quick._known) <= 16


@pytest.mark.parametrize(
    "hints",
    [
        {"num_ctas": 3},
        {"occupancy": 33},
        {"opt_level": None},
        {"num_worker_warps": True},
        {"max_tier": "tma"},
        {"x": 1},
    ],
)
def test_a_bad_hint_is_a_value_error(hints):
    for attempt in (lambda: kt.kernel(**hints), lambda: scale.replace_hints(**hints)):
        with pytest.raises(ValueError, match=next(iter(hints))) as caught:
            attempt()
        assert isinstance(caught.value, kt.Error)


def test_hints_reach_the_compiler(transpiled, x, out):
    scale.replace_hints(occupancy=2).replace_hints(fast_math=True).emit(x, out, 2.0, arch="8.0")
    ((_, options),) = transpiled
    assert (options.arch, options.occupancy, options.fast_math) == (80, 2, True)


def test_a_kernel_is_pickled_by_name(x, out):
    scale[4](x, out, 2.0)
    assert pickle.loads(pickle.dumps(scale)) is scale


def test_only_a_function_can_be_a_kernel():
    with pytest.raises(kt.Error, match="takes a Python function"):
        kt.transpile(scale)
