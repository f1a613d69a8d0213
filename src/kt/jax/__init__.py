"""Launch kernels from JAX, inside `jax.jit` or outside it. The names are cuTile's.

JAX's arrays are immutable, so a call declares what the kernel writes, and gets that back as new arrays. The launch is a
custom call of XLA's foreign function interface, which supplies the buffers and the stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from kt._arguments.annotations import DeclaredScalar
from kt._arguments.flatten import flatten
from kt._arguments.pytree import flatten_tree, unflatten_tree
from kt._arguments.specialize import constant_key
from kt._core.dtypes import DType
from kt._core.errors import CallError, LaunchError, SetupError
from kt._kernel import GridLike, Kernel
from kt.jax._snapshots import Snapshot
from kt.runtime.arrays.recognize import ArrayLike
from kt.runtime.launch import param_buffer

__all__ = ["InputOutput", "OutputPlaceholder", "cutile_call"]

_VMAP_METHODS = ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all", "legacy_vectorized", None)


@dataclass
class OutputPlaceholder:
    """An array that JAX allocates, with undefined contents, and that the call returns."""

    shape: tuple[int, ...]
    dtype: Any


@dataclass
class InputOutput:
    """An array that the kernel updates. The call returns the new contents; XLA copies only if the old are needed."""

    array: Any


def cutile_call(
    grid: GridLike | None, kernel: Kernel, args: Sequence[Any], *, vmap_method: str | None = "sequential"
) -> Any:
    """Launch a kernel, and return its one output or a tuple of them in order.

    Args:
        grid: None is the grid that the kernel declares, or that its partitions make.
        kernel: Any kernel, tuned or not.
        args: A JAX array is read only, and an `OutputPlaceholder` or `InputOutput` can be written. Scalars must be
            Python's, and so static under `jax.jit`.
        vmap_method: Under `jax.vmap`, "sequential" and "sequential_unrolled" launch once for each item of the batch.
            The other methods of `jax.ffi.ffi_call` raise an error there.
    """
    try:
        import jax

        from kt.jax import _primitive
    except ImportError as error:
        raise SetupError(f"kt.jax needs JAX 0.7 or later: {error}", help="pip install --upgrade jax") from None
    import numpy

    if not isinstance(kernel, Kernel) or not isinstance(args, tuple | list):
        raise CallError(
            f"cutile_call takes a grid, a kernel and a tuple, but got {kernel!r} and a {type(args).__name__}",
            help="write cutile_call(grid, kernel, (x, OutputPlaceholder(x.shape, x.dtype)))",
        )
    if vmap_method not in _VMAP_METHODS:
        raise CallError(
            f"the call of `{kernel.__name__}` has vmap_method={vmap_method!r}, which JAX lacks",
            help=f"choose from {', '.join(map(repr, _VMAP_METHODS))}",
        )
    arrays: list[Any] = []
    kinds = jax.Array, numpy.ndarray, OutputPlaceholder, InputOutput
    spec = flatten_tree(tuple(args), lambda value: isinstance(value, kinds), arrays)

    given = {i: _array_of(jax, a) for i, a in enumerate(arrays) if not isinstance(a, OutputPlaceholder)}
    examples = [
        ArrayLike(given[i].dtype, given[i].shape) if i in given else ArrayLike(_dtype_in(jax, a.dtype), a.shape)
        for i, a in enumerate(arrays)
    ]
    declared = [index for index, array in enumerate(arrays) if isinstance(array, OutputPlaceholder | InputOutput)]
    snapshot = Snapshot.of(kernel)
    kinds_of_leaves = _check(snapshot, unflatten_tree(spec, examples), {id(examples[index]) for index in declared})
    shapes = [jax.ShapeDtypeStruct(each.shape, _dtype_in(jax, each.dtype)) for each in examples]
    grids = _grids_of(kernel, kernel._grid if grid is None else grid, unflatten_tree(spec, shapes))

    inputs = list(given)
    places = [len(inputs) + declared.index(i) if i in declared else inputs.index(i) for i in range(len(arrays))]
    launch = _primitive.Launch(
        snapshot.kernel,
        grids,
        (constant_key(spec), kinds_of_leaves),
        spec,
        tuple(places),
        tuple((shapes[index].shape, shapes[index].dtype) for index in declared),
        tuple((inputs.index(index), declared.index(index)) for index in declared if index in given),
        vmap_method,
    )
    results = _primitive.bind(launch, list(given.values()))
    return results[0] if len(results) == 1 else tuple(results)


def _array_of(jax: Any, value: Any) -> Any:
    array = value.array if isinstance(value, InputOutput) else value
    try:
        return jax.numpy.asarray(array)
    except (TypeError, ValueError) as error:
        raise LaunchError(f"cutile_call needs an array that JAX can hold, but got {value!r}: {error}") from None


def _dtype_in(jax: Any, dtype: object) -> Any:
    """Return the dtype that JAX would allocate: 32 bits wide in place of 64, unless its x64 mode is on."""
    try:
        return jax.dtypes.canonicalize_dtype(dtype.name.rstrip("_") if isinstance(dtype, DType) else dtype)
    except TypeError:
        raise LaunchError(f"an OutputPlaceholder has the dtype {dtype!r}, which JAX lacks") from None


def _grids_of(kernel: Kernel, grid: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Call a grid function now, so that it sees what the trace sees, and its errors are not XLA's."""
    if grid is param_buffer.DERIVED:
        if not any(leaf.partition for leaf in flatten(kernel._parameters, kernel._given(arguments, {}))[0]):
            raise LaunchError(f"`{kernel.__name__}` declares no grid, so cutile_call needs one in place of None")
        return (grid,)
    if not callable(grid):
        return (param_buffer.normalize_grid(grid),)
    named = dict(zip(kernel._parameters.names, arguments, strict=False))
    grids = [grid(SimpleNamespace(**(each | named))) for each in kernel._settings()]
    if len(grids) == 1:
        return (param_buffer.normalize_grid(grids[0]),)
    return tuple(tuple(each) if isinstance(each, list) else each for each in grids)  # a pruned one may be invalid


def _check(snapshot: Snapshot, arguments: Sequence[Any], declared: set[int]) -> tuple[type, ...]:
    """Compile now, so that errors are kt's own and not XLA's, and refuse a write that JAX would not know of.

    Return the type of each leaf, which tells apart numbers that are equal but that a kernel gets as different dtypes.
    """
    kernel = snapshot.kernel
    leaves, values = flatten(kernel._parameters, kernel._given(arguments, {}))
    for index, (leaf, value) in enumerate(zip(leaves, values, strict=True)):
        if isinstance(value, ArrayLike) and (leaf.is_constant or isinstance(leaf.annotation, DeclaredScalar)):
            help = "list it in static_argnums of jax.jit, or have the kernel load it from an array"
            raise leaves.error(index, "is traced by JAX or is an array, but must be a Python number", help)
    help = "pass OutputPlaceholder(shape, dtype) for a new array, or InputOutput(array) to update one"
    undeclared = snapshot.compile(arguments) - declared
    for index, value in enumerate(values):
        if id(value) in undeclared:
            raise leaves.error(index, "is written by the kernel, but JAX's arrays are immutable", help)
    if not declared:
        raise LaunchError(f"this call of `{kernel.__name__}` has no output, so XLA would drop it", help=help)
    return tuple(map(type, values))
