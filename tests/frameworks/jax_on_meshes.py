"""`cutile_call` on four of XLA's host devices. `test_jax_transformations.py` runs this file."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import kt
from kt.jax import InputOutput, OutputPlaceholder, cutile_call
from support import assert_equal

from .kernels import increment, multiply, scale

jnp, lax = jax.numpy, jax.lax
X = np.arange(8, dtype=np.float32)
both_checks = pytest.mark.parametrize("check", [True, False])


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind, kind))


def mapped(function, in_specs, out_specs, check=True, **options):
    return jax.shard_map(function, mesh=mesh(), in_specs=in_specs, out_specs=out_specs, check_vma=check, **options)


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def doubled(x):
    return cutile_call(None, scale, (x, like(x), 2.0))


def product(x, y):
    return cutile_call(None, multiply, (x, y, like(x), 1.0))


def bumped(x):
    return cutile_call(1, increment, (InputOutput(x), 1))


@kt.transpile
def accumulate(total, x):
    kt.store(total, 0, kt.load(total, 0, 8) + kt.load(x, 0, 8))


@kt.transpile
def running_sum(x, out):
    """Needs the whole array, so a result from shards would differ."""
    kt.store(out, 0, kt.cumsum(kt.load(x, 0, 8, padding_mode=kt.PaddingMode.ZERO), 0))


def varying(x):
    kind = jax.typeof(x)
    return set(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def test_outputs_vary_over_the_axes_of_all_inputs_together():
    def shard(a, b, w):
        assert varying(doubled(w)) == varying(bumped(w)) == set()
        assert varying(doubled(a)) == varying(bumped(a)) == varying(product(w, a)) == {"a"}
        assert varying(cutile_call(1, accumulate, (InputOutput(w), b))) == {"b"}
        assert varying(result := product(a, b)) == {"a", "b"}
        return result[None], doubled(w)

    function = mapped(shard, (P("a"), P("b"), P()), (P("a", "b"), P()))
    for run in (function, jax.jit(function)):
        outer, twice = run(X, X + 1, X[:4])
        assert_equal(outer, np.tile(X.reshape(2, 4), 2) * (X + 1))
        assert_equal(twice, 2 * X[:4])


def test_a_varying_output_cannot_pass_for_a_replicated_one():
    with pytest.raises(ValueError, match="replication"):
        jax.jit(mapped(doubled, P("a"), P()))(X)


@pytest.mark.parametrize("axes", ["a", ("a", "b")])
@pytest.mark.parametrize("call, total", [(doubled, 56), (bumped, 36)])
def test_a_gradient_inside(axes, call, total):
    function = mapped(lambda w, x: jax.grad(lambda w: lax.psum((w * call(x)).sum(), axes))(w), (P(), P(axes)), P())
    assert function(1.0, X) == jax.jit(function)(1.0, X) == total


@both_checks
def test_a_gradient_outside(check):
    function = mapped(lambda w, x: lax.psum((w * doubled(x)).sum(), "a"), (P(), P("a")), P(), check)
    assert jax.jit(jax.grad(function))(1.0, X) == 56


@both_checks
def test_scan_cond_while_and_vmap(check):
    def shard(x):
        x, steps = lax.scan(lambda x, _: (doubled(x), bumped(x)), x, length=2)
        x = lax.cond(x[0] > 0, doubled, lambda x: x - 1, x)
        x = lax.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, bumped(state[1])), (0, x))[1]
        return x + jax.vmap(doubled)(steps).sum(0)

    expected = np.where(X < 4, 4 * X - 1, 8 * X) + 3 + 2 * (3 * X + 2)
    assert_equal(jax.jit(mapped(shard, P("a"), P("a"), check))(X), expected)


@both_checks
def test_a_custom_gradient_for_a_shared_weight(check):
    times = jax.custom_vjp(product)
    times.defvjp(lambda w, x: (product(w, x), (w, x)), lambda saved, g: (product(g, saved[1]), product(g, saved[0])))

    def shard(w, x):
        return lax.psum(jax.checkpoint(times)(w + 0 * x, x).sum(), "a")

    for_w, for_x = jax.jit(jax.grad(mapped(shard, (P(), P("a")), P(), check), (0, 1)))(X[:4], X)
    assert_equal(for_w, X[:4] + X[4:])
    assert_equal(for_x, np.tile(X[:4], 2))


def test_a_custom_gradient_that_sums_over_the_devices():
    times = jax.custom_vjp(product)
    times.defvjp(
        lambda w, x: (product(w, x), (w, x)),
        lambda saved, g: (lax.psum(product(g, saved[1]), "a"), product(g, saved[0])),
    )
    function = mapped(lambda w, x: lax.psum(times(w, x).sum(), "a"), (P(), P("a")), P())
    assert_equal(jax.jit(jax.grad(function))(X[:4], X), X[:4] + X[4:])


@both_checks
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_some_axes_manual_and_then_the_rest(check, kind):
    if kind is AxisType.Explicit and not hasattr(lax, "pcast"):
        pytest.skip("this JAX cannot split one dimension along a manual and an explicit axis")

    def outer(x):
        sums = cutile_call(1, running_sum, (x, like(x)))
        inner = jax.shard_map(doubled, in_specs=P("b"), out_specs=P("b"), axis_names={"b"}, check_vma=check)(x)
        assert not check or varying(sums) == varying(inner) == {"a"}
        return sums + inner + bumped(x)

    function = jax.shard_map(
        outer, mesh=mesh(kind), in_specs=P("a"), out_specs=P("a"), axis_names={"a"}, check_vma=check
    )
    x = jax.device_put(X, NamedSharding(mesh(kind), P(("a", "b"))))
    assert_equal(jax.jit(function)(x), X.reshape(2, 4).cumsum(1).ravel() + 3 * X + 1)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P(), P("a"), P(("a", "b"))])
def test_outside_shard_map_the_kernel_gets_whole_arrays(kind, spec):
    def function(x):
        return cutile_call(1, running_sum, (x, like(x))) + lax.fori_loop(0, 2, lambda _, x: bumped(x), x) + bumped(x)

    x = jax.device_put(X, NamedSharding(mesh(kind), spec))
    assert_equal(jax.jit(function)(x), X.cumsum() + 2 * X + 3)
    assert_equal(function(x), X.cumsum() + 2 * X + 3)
    with jax.sharding.set_mesh(mesh(kind)) if hasattr(jax, "set_mesh") else jax.sharding.use_mesh(mesh(kind)):
        assert_equal(jax.jit(function)(x), X.cumsum() + 2 * X + 3)
        assert_equal(function(x), X.cumsum() + 2 * X + 3)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P("a"), P(None, "b"), P("a", "b")])
def test_a_sharded_batch(kind, spec):
    x = jax.device_put(X.reshape(2, 4), NamedSharding(mesh(kind), spec))
    function = jax.vmap(lambda x: cutile_call(1, running_sum, (x, like(x))) + bumped(x))
    assert_equal(jax.jit(function)(x), np.cumsum(np.asarray(x), 1) + np.asarray(x) + 1)


def test_pmap():
    function = jax.pmap(lambda x: bumped(x) + lax.psum(doubled(x), "i"), "i")
    x = X.reshape(4, 2)
    assert_equal(function(x), x + 1 + 2 * x.sum(0))


@pytest.mark.skipif(not hasattr(lax, "pcast"), reason="this JAX cannot make a partial sum")
def test_a_partial_sum_is_refused():
    function = mapped(lambda x: doubled(lax.pcast(x, "a", to="unreduced")), P("a"), P("a"))
    with pytest.raises(kt.LaunchError, match="`scale` is unreduced"):
        jax.jit(function)(X)


def test_a_plain_launch_refuses_a_sharded_array():
    with pytest.raises(kt.LaunchError, match="argument `x` of `scale`"):
        scale(jax.device_put(X, NamedSharding(mesh(), P("a"))), np.zeros_like(X), 2.0)
