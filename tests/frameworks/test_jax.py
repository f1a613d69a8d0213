"""`cutile_call`, inside `jax.jit` and outside it."""

import os

import numpy as np
import pytest

import kt
from kt.jax import InputOutput, OutputPlaceholder, cutile_call
from support import small_integers

from .kernels import Job, add, increment, matmul, scale, split

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")
jnp = jax.numpy


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def doubled(x):
    return cutile_call((kt.cdiv(x.shape[0], 64),), scale, (x, like(x), 2.0, 64))


@pytest.mark.gpu
def test_jax_is_on_the_gpu_too():
    assert {device.platform for device in jax.jit(doubled)(jnp.ones(4)).devices()} == {"gpu"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_runs_between_the_operations_of_a_jitted_function(dtype):
    x = jnp.arange(100, dtype=dtype)
    np.testing.assert_array_equal(jax.jit(lambda x: doubled(x + 1) - 2)(x), 2 * x)


def test_calls_outside_jit_keep_their_scalars_apart():
    x = jnp.ones(10)
    results = [cutile_call(None, scale, (x, like(x), factor))[0] for factor in (2.0, 3.0, 2.0, 0.0, -0.0)]
    assert list(map(str, results)) == ["2.0", "3.0", "2.0", "0.0", "-0.0"]


def test_an_alias_starts_with_its_values_and_leaves_the_original_alone():
    def bump(x):
        return cutile_call(lambda p: kt.cdiv(p.x.shape[0], p.TILE), increment, (InputOutput(x), 5))

    x = jnp.arange(300)
    for function in (bump, jax.jit(bump)):
        np.testing.assert_array_equal(function(x), np.arange(300) + 5)
    np.testing.assert_array_equal(x, np.arange(300))


def test_outputs_inside_dataclasses_and_partitions_come_back_in_order():
    @jax.jit
    def function(x):
        job = Job(x, (like(x), OutputPlaceholder(x.shape, kt.float32)))
        negated, squares = cutile_call(1, split, (job, kt.float32, kt.PaddingMode.ZERO, True))
        return cutile_call(None, add, (kt.partition(like(x), (32,)), negated, 2 * squares))

    x = jnp.arange(100.0)
    np.testing.assert_array_equal(function(x), 2 * x * x - x)


def test_a_product_gets_a_transposed_operand_in_row_major_order():
    a, b = small_integers((128, 64), "float16"), small_integers((128, 64), "float16", seed=1)
    function = jax.jit(lambda a, b: cutile_call((2, 2), matmul, (a, b.T, OutputPlaceholder((128, 128), "float32"))))
    np.testing.assert_array_equal(function(a, b), a.astype(np.float32) @ b.T.astype(np.float32))


def test_vmap_scan_and_a_custom_gradient():
    function = jax.custom_vjp(doubled)
    function.defvjp(lambda x: (doubled(x), None), lambda _, grad: (doubled(grad),))
    x = jnp.arange(30.0).reshape(3, 10)
    np.testing.assert_array_equal(jax.vmap(doubled)(x), 2 * x)
    np.testing.assert_array_equal(jax.lax.fori_loop(0, 3, lambda _, row: doubled(row), x[1]), 8 * x[1])
    np.testing.assert_array_equal(jax.grad(lambda row: (function(row) ** 2).sum())(x[1]), 8 * x[1])


def test_a_plain_launch_reads_a_jax_array_but_does_not_write_one():
    x, out = jnp.arange(10.0), np.zeros(10, np.float32)
    scale(x, out, 2.0)
    np.testing.assert_array_equal(out, 2 * x)
    with pytest.raises(kt.LaunchError, match="`out` of `scale` is read-only"):
        scale(x, x + 1, 2.0)


def test_a_grid_function_is_called_while_tracing():
    x, seen = jnp.arange(10.0), []

    def grid(p):
        seen.append((p.x.size, len(p.out), p.factor))
        return 1

    function = jax.jit(lambda x: cutile_call(grid, scale, (x, like(x), 2.0)))
    for _ in range(2):
        np.testing.assert_array_equal(function(x), 2 * x)
    assert seen == [(10, 10, 2.0)]
    with pytest.raises(kt.LaunchError, match="must be an integer"):
        jax.eval_shape(lambda x: cutile_call(lambda p: p.x.size / 4, scale, (x, like(x), 2.0)), x)
    with pytest.raises(kt.LaunchError, match="declares no grid"):
        jax.eval_shape(lambda x: cutile_call(None, kt.transpile(scale._pyfunc), (x, like(x), 2.0)), x)


def test_each_candidate_of_a_tuned_kernel_gets_its_own_grid():
    tuned = kt.autotune({"TILE": [8, 64, 128]}, prune=lambda p: p.TILE == 8)(scale)
    x = jnp.arange(300.0)
    result = cutile_call(lambda p: [kt.cdiv(p.x.size, p.TILE) if p.TILE > 8 else -1], tuned, (x, like(x), 2.0))
    np.testing.assert_array_equal(result, 2 * x)


def test_mistakes_are_reported_while_tracing():
    x = jnp.ones(4)
    with pytest.raises(kt.LaunchError, match="`out` of `scale` is written by the kernel, but JAX's arrays"):
        jax.jit(lambda x: cutile_call(1, scale, (x, x, 2.0)))(x)
    with pytest.raises(kt.LaunchError, match="`factor` of `scale` is traced by JAX.*\n.*static_argnums"):
        jax.jit(lambda x, factor: cutile_call(1, scale, (x, like(x), factor)))(x, 2.0)
    with pytest.raises(kt.LaunchError, match="(?s)`x` of `scale` is being traced by JAX.*cutile_call"):
        jax.jit(lambda x: scale(x, x, 2.0))(x)
    with pytest.raises(kt.LaunchError, match="grid"):
        cutile_call((1, 1, 1, 1), scale, (x, like(x), 2.0))
    with pytest.raises(kt.LaunchError, match="which JAX lacks"):
        cutile_call(1, scale, (x, OutputPlaceholder((4,), "float33"), 2.0))
    with pytest.raises(kt.LaunchError, match="an array that JAX can hold, but got InputOutput"):
        cutile_call(1, scale, (x, InputOutput(like(x)), 2.0))
    with pytest.raises(kt.CallError, match="a grid, a kernel and a tuple"):
        cutile_call(scale, 1, (x,))
