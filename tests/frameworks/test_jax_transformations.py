"""What JAX makes of a `cutile_call` when it batches, differentiates, merges or delays it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kt
from kt.jax import InputOutput, OutputPlaceholder, cutile_call
from kt.jax._snapshots import Snapshot
from support import assert_equal, small_integers

from .kernels import add, increment, multiply, scale

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")
jnp = jax.numpy

METHODS = ["sequential", "sequential_unrolled"]
FACTOR, TILE, TABLE = 2, 8, np.array([1, 2])


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def doubled(x, **options):
    return cutile_call(None, scale, (x, like(x), 2.0), **options)


@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], TILE))
def times(x, out):
    kt.store(out, kt.bid(0), kt.load(x, kt.bid(0), TILE) * FACTOR * kt.static_eval(int(TABLE[0])))


def multiplied(x):
    return cutile_call(None, times, (x, like(x)))


@kt.transpile
def flip(source, target):
    for i in range(source.shape[0]):
        target[target.shape[0] - 1 - i] = source[i]


def test_several_devices():
    """XLA fixes the number of host devices when it starts, so these cases have a process of their own."""
    settings = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    cases = Path(__file__).with_name("jax_on_meshes.py")
    done = subprocess.run([*command, cases], env=os.environ | settings, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("method", METHODS)
def test_each_vmap_method_gives_what_a_loop_does(method):
    def function(x, y):
        product = cutile_call(None, multiply, (x, y, like(x), 1.0), vmap_method=method)
        total = cutile_call(None, add, (kt.partition(like(x), (32,)), product, x), vmap_method=method)
        bumped = cutile_call(
            lambda p: kt.cdiv(p.x.size, p.TILE), increment, (InputOutput(total), 3), vmap_method=method
        )
        return bumped, cutile_call(1, flip, (x, InputOutput(y)), vmap_method=method)

    x, y = small_integers((2, 100)), small_integers((100, 3), seed=1)
    nested = jax.vmap(jax.vmap(function, (None, 1)), (0, None))
    for results in (nested(x, y), jax.jit(nested)(x, y)):
        assert_equal(results[0], x[:, None] * y.T + x[:, None] + 3)
        assert_equal(results[1], np.broadcast_to(x[:, None, ::-1], (2, 3, 100)))
    assert jax.vmap(lambda x: doubled(x, vmap_method=method))(jnp.zeros((0, 4))).shape == (0, 4)


@pytest.mark.parametrize("method", METHODS)
def test_a_kernel_of_any_rank_covers_the_batch_with_the_grid_of_one_item(method):
    @kt.transpile
    def negate(x, out):
        index, shape = (0,) * (x.ndim - 1) + (kt.bid(0),), (1,) * (x.ndim - 1) + (8,)
        kt.store(out, index, -kt.load(x, index, shape))

    x = small_integers((3, 32))
    assert_equal(jax.vmap(lambda x: cutile_call(x.size // 8, negate, (x, like(x)), vmap_method=method))(x), -x)


@pytest.mark.parametrize("method", [None, "expand_dims", "broadcast_all", "legacy_vectorized"])
def test_other_vmap_methods_are_refused_by_name(method):
    x = jnp.ones((2, 4))
    assert_equal(doubled(x[0], vmap_method=method), [2] * 4)
    assert_equal(jax.vmap(lambda y: y + doubled(x[0], vmap_method=method))(x), 3 * x)
    with pytest.raises(kt.LaunchError, match=f"(?s)`scale`.*vmap_method={method!r}.*custom_vmap"):
        jax.vmap(lambda x: doubled(x, vmap_method=method))(x)
    with pytest.raises(kt.CallError, match="`scale` has vmap_method='parallel'"):
        doubled(x[0], vmap_method="parallel")


@pytest.mark.parametrize(
    "derivative",
    [
        lambda f, x: jax.grad(f)(x),
        lambda f, x: jax.grad(jax.jit(f))(x),
        lambda f, x: jax.grad(jax.checkpoint(f))(x),
        lambda f, x: jax.jvp(f, (x,), (x,)),
        lambda f, x: jax.linearize(f, x),
        lambda f, x: jax.linear_transpose(f, x)(1.0),
        lambda f, x: jax.grad(lambda x: jax.lax.map(f, x[None]).sum())(x),
        lambda f, x: jax.grad(lambda x: jax.vmap(f)(x[None]).sum())(x),
    ],
)
def test_a_derivative_that_nobody_gave_is_an_error(derivative):
    with pytest.raises(kt.LaunchError, match="(?s)`scale`.*custom_vjp"):
        derivative(lambda x: (x + doubled(x)).sum(), jnp.ones(4))


def test_a_call_that_is_off_the_path_needs_no_derivative():
    x = jnp.arange(4.0)
    assert_equal(jax.grad(lambda w: (w * doubled(x)).sum())(x), 2 * x)
    assert_equal(jax.jit(jax.grad(lambda w: (w * doubled(jax.lax.stop_gradient(w))).sum()))(x), 2 * x)


def test_custom_derivatives_under_remat_and_vmap():
    backward, forward = jax.custom_vjp(lambda x: doubled(x)), jax.custom_jvp(lambda x: doubled(x))
    backward.defvjp(lambda x: (doubled(x), None), lambda _, grad: (doubled(grad),))
    forward.defjvp(lambda xs, tangents: (doubled(*xs), doubled(*tangents)))
    x = jnp.arange(8.0).reshape(2, 4)
    assert_equal(jax.jit(jax.vmap(jax.grad(jax.checkpoint(lambda x: (backward(x) ** 2).sum()))))(x), 8 * x)
    assert_equal(jax.jacfwd(forward)(x[0]), 2 * np.eye(4))


def test_each_call_keeps_the_globals_that_it_was_traced_with(monkeypatch):
    def function(x):
        results = [multiplied(x)]
        with monkeypatch.context() as patch:
            patch.setitem(globals(), "FACTOR", 3)
            results.append(multiplied(x))
            patch.setitem(globals(), "TILE", 32)
            TABLE[0] = 5
            results.append(multiplied(x))
            TABLE[0] = 1
        return jnp.stack([*results, multiplied(x)])

    x = jnp.arange(64.0)
    for run in (function, jax.jit(function)):
        assert_equal(run(x), np.outer([2, 3, 15, 2], x))


def test_a_new_trace_sees_a_new_global_and_an_old_one_keeps_its_grid_and_its_kernel(monkeypatch):
    x, traced = jnp.arange(64.0), jax.jit(lambda x: multiplied(x))
    assert_equal(traced(x), 2 * x)
    monkeypatch.setitem(globals(), "TILE", 4)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert_equal(traced(x), 2 * x)
    assert_equal(traced(x[:32]), 3 * x[:32])
    assert_equal(jax.jit(lambda x: multiplied(x))(x), 3 * x)


def test_a_variant_that_was_not_traced_is_not_made_from_other_globals(monkeypatch):
    x, traced = jnp.arange(16.0), jax.jit(lambda x: multiplied(x))
    assert_equal(traced(x), 2 * x)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    monkeypatch.setenv("KT_CHECK", "1")
    with pytest.raises(Exception, match="`times` must be compiled for another device or setting"):
        traced(x).block_until_ready()


def test_calls_outside_jit_share_one_program():
    def traced():
        return jax.make_jaxpr(lambda x: multiplied(x))(jnp.ones(8)).eqns[0].params["launch"]

    assert traced() == traced()


def test_a_tuned_kernel_shares_its_winner_with_plain_launches():
    given = increment._given((np.zeros(8), 1), {})
    assert Snapshot.of(increment).kernel._space.problem(given, 90) == increment._space.problem(given, 90)


def test_a_kernel_in_cpp_sees_the_constants_that_python_sets(tmp_path):
    path = tmp_path / "fill.cu"
    path.write_text("__constant__ int value;\n__global__ void fill(int* out) { *out = value; }")
    source = kt.load_cuda(path)
    function = jax.jit(lambda: cutile_call(1, source.kernel("fill", block=1), (OutputPlaceholder((1,), "int32"),)))
    for value in (3, 4):
        kt.set_constant(source, "value", value)
        assert function().tolist() == [value]


def test_equal_numbers_of_different_dtypes_are_different_calls():
    @kt.transpile
    def square(out, n):
        out[0] = n * n

    def function():
        return [cutile_call(1, square, (OutputPlaceholder((1,), "int32"), n))[0] for n in (100, np.uint8(100))]

    assert_equal(function(), [10000, 16])
    assert_equal(jax.jit(function)(), [10000, 16])


@pytest.mark.parametrize("donated", [(), (0,)])
def test_an_array_that_is_both_read_and_updated_is_two_arrays(donated):
    @kt.transpile
    def bump(a, b):
        a[0] += 1
        b[0] += 10

    def run(function):
        return jax.jit(function, donate_argnums=donated)(jnp.arange(8.0))

    x = np.arange(8.0)
    assert_equal(run(lambda x: cutile_call(1, flip, (x, InputOutput(x)))), x[::-1])
    assert_equal(run(lambda x: cutile_call(1, flip, (x + 1, InputOutput(x + 1)))), x[::-1] + 1)
    assert_equal(run(lambda x: cutile_call(1, flip, (x, like(x)))), x[::-1])
    assert_equal(run(lambda x: cutile_call(1, flip, (-x, InputOutput(x))) + x), x - x[::-1])
    in_a_loop = run(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: cutile_call(1, flip, (x, InputOutput(x))), x))
    assert_equal(in_a_loop, x[::-1])
    for twice in (lambda x: (InputOutput(x),) * 2, lambda x: (InputOutput(x + 0), InputOutput(x + 0))):
        assert [each[0] for each in run(lambda x, twice=twice: cutile_call(1, bump, twice(x)))] == [1, 10]


def test_arrays_with_no_elements():
    @kt.transpile
    def count(x, empty, out):
        kt.store(empty, 0, kt.load(x, 0, 8))
        out[0] = x.shape[0] + 7

    def function(x):
        return cutile_call(1, count, (x, InputOutput(x), OutputPlaceholder((1,), "int32")))

    for run in (function, jax.jit(function)):
        empty, out = run(jnp.zeros(0))
        assert empty.shape == (0,) and out.tolist() == [7]
    assert jax.jit(doubled)(jnp.zeros(0)).shape == (0,)


def test_with_jit_disabled():
    with jax.disable_jit():
        assert_equal(jax.vmap(doubled)(jnp.ones((2, 4))), np.full((2, 4), 2))
