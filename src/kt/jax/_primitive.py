"""The operation that stands for a launch in JAX's programs, and what each of JAX's transformations makes of it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from kt._arguments.pytree import TreeSpec, unflatten_tree
from kt._core.errors import LaunchError
from kt._kernel import Kernel
from kt._launch import grids

_GPU_DEVICE_TYPE = 2  # DLPack's


@dataclass(frozen=True, repr=False)
class Launch:
    """What XLA calls. Equal launches compare equal, so that calls outside `jit` share one XLA program."""

    kernel: Kernel
    grids: tuple[Any, ...]  # for each candidate of the kernel, or one for all
    key: object
    spec: TreeSpec = field(compare=False)
    places: tuple[int, ...]  # of each hole's buffer, among the inputs and then the outputs
    outputs: tuple[tuple[tuple[int, ...], Any], ...]  # the shape and the dtype of each
    aliases: tuple[tuple[int, int], ...]  # each input that is updated, with its output
    vmap_method: str | None

    def __call__(self, context: Any, outputs: Sequence[Any], *inputs: Any) -> None:
        buffers = [*inputs, *outputs]
        arguments = unflatten_tree(self.spec, [buffers[place] for place in self.places])
        stream = context.stream if outputs[0].__dlpack_device__()[0] == _GPU_DEVICE_TYPE else None
        grid = grids.row_of(self.grids, self.kernel._settings, self.kernel._parameters.names[: len(arguments)])
        self.kernel._launch(grid, stream, *arguments)

    def __repr__(self) -> str:
        return self.kernel.__name__


_launch_p = Primitive("kt_launch")
_launch_p.multiple_results = True


def bind(launch: Launch, inputs: Sequence[Any]) -> list[Any]:
    """Return the outputs of a launch. An updated array keeps the sharding that its type has."""
    results = list(_launch_p.bind(*inputs, launch=launch))
    for source, output in launch.aliases:
        results[output] = _resharded(results[output], jax.typeof(inputs[source]).sharding.spec)
    return results


def _resharded(array: Any, spec: Any) -> Any:
    """Change the sharding that is part of an array's type, which is that along a mesh's explicit axes."""
    current = jax.typeof(array).sharding
    if not any(spec) and not any(current.spec):
        return array
    mesh = current.mesh if isinstance(array, jax.core.Tracer) else array.sharding.mesh
    return jax.sharding.reshard(array, NamedSharding(mesh, spec))


def _output_types(*inputs: Any, launch: Launch) -> list[Any]:
    """Each output varies over every manual axis that an input does, and is whole along the mesh's other axes."""
    meshes = [jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in inputs)]
    mesh = next((each for each in meshes if not each.empty), meshes[0])
    manual_types = [getattr(each, "manual_axis_type", None) for each in inputs]
    if any(getattr(each, "unreduced", None) for each in (*manual_types, *(each.sharding.spec for each in inputs))):
        raise LaunchError(
            f"an argument of `{launch}` is unreduced, so each device holds only a part of its sum",
            help="finish the sum first, with jax.lax.psum or jax.sharding.reshard",
        )
    if hasattr(jax.sharding, "ManualAxisType"):
        axes = frozenset[str]().union(*(each.manual_axis_type.varying for each in inputs))
        varying = {"manual_axis_type": jax.sharding.ManualAxisType(varying=axes)}
    else:
        varying = {"vma": frozenset[str]().union(*(each.vma for each in inputs))}
    whole = NamedSharding(mesh, PartitionSpec())
    return [jax.core.ShapedArray(shape, dtype, sharding=whole, **varying) for shape, dtype in launch.outputs]


@functools.lru_cache(maxsize=1024)
def _compiled(launch: Launch) -> Any:
    return jax.jit(functools.partial(_launch_p.bind, launch=launch))


def _run(*inputs: Any, launch: Launch) -> Any:
    with jax.disable_jit(False):
        return _compiled(launch)(*inputs)


def _call_back(*inputs: Any, launch: Launch) -> Any:
    shapes = tuple(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in launch.outputs)
    return buffer_callback(launch, shapes, input_output_aliases=dict(launch.aliases))(*inputs)


def _batched(inputs: Sequence[Any], axes: Sequence[int | None], *, launch: Launch) -> tuple[Any, list[int]]:
    """Launch once for each item. The grid and the kernel are those of one item, and nothing says how to widen them."""
    if launch.vmap_method not in ("sequential", "sequential_unrolled"):
        raise LaunchError(
            f"`{launch}` cannot be called under jax.vmap with vmap_method={launch.vmap_method!r}, "
            "since its grid and its kernel are those of one item",
            help='pass "sequential"; for one launch over the whole batch, use jax.custom_batching.custom_vmap',
        )
    stacks = {i: jax.numpy.moveaxis(inputs[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    batch_spec = PartitionSpec(*jax.typeof(next(iter(stacks.values()))).sharding.spec[:1])
    stacks = {i: _resharded(stack, PartitionSpec()) for i, stack in stacks.items()}  # as a launch needs them anyway

    def step(_: None, items: dict[int, Any]) -> tuple[None, Any]:
        return None, _launch_p.bind(*(items.get(i, each) for i, each in enumerate(inputs)), launch=launch)

    is_empty = not len(next(iter(stacks.values())))
    _, results = jax.lax.scan(step, None, stacks, unroll=launch.vmap_method == "sequential_unrolled" and not is_empty)
    return [_resharded(each, batch_spec) for each in results], [0] * len(results)


def _refuse_derivative(*_: Any, launch: Launch) -> NoReturn:
    raise LaunchError(
        f"JAX is differentiating through `{launch}`, which has no derivative",
        help="give the function that calls it one with jax.custom_vjp or jax.custom_jvp, or pass the kernel's inputs "
        "through jax.lax.stop_gradient",
    )


_launch_p.def_abstract_eval(_output_types)
_launch_p.def_impl(_run)
mlir.register_lowering(_launch_p, mlir.lower_fun(_call_back, multiple_results=True))
batching.primitive_batchers[_launch_p] = _batched
ad.primitive_jvps[_launch_p] = ad.primitive_transposes[_launch_p] = _refuse_derivative
