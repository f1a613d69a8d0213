"""Launch kernels from JAX, inside `jax.jit` or outside it. The names are cuTile's.

JAX's arrays are immutable, so a call declares what the kernel writes, and gets that back as new arrays. The launch is a
custom call of XLA's foreign function interface, which supplies the buffers and the stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from kt import _grids
from kt._annotations import DeclaredScalar
from kt._dtypes import DType
from kt._errors import CallError, LaunchError, SetupError
from kt._kernel import GridLike, Kernel
from kt._leaves import flatten
from kt._signatures import constant_key
from kt._skeletons import Skeleton, put_together, take_apart
from kt.runtime import frames
from kt.runtime.arrays import ArrayLike

__all__ = ["InputOutput", "OutputPlaceholder", "cutile_call"]

_GPU_DEVICE_TYPE = 2  # DLPack's


@dataclass
class OutputPlaceholder:
    """An array that JAX allocates, with undefined contents, and that the call returns."""

    shape: tuple[int, ...]
    dtype: Any


@dataclass
class InputOutput:
    """An array that the kernel updates. The call returns the new contents; XLA copies only if the old are needed."""

    array: Any


@dataclass(frozen=True)
class _Launch:
    """What XLA calls. Equal launches compare equal, so that calls outside `jit` share one XLA program."""

    kernel: Kernel
    grids: tuple[Any, ...]  # for each candidate of the kernel, or one for all
    key: object
    skeleton: Skeleton = field(compare=False)
    places: tuple[int, ...]  # of each hole's buffer, among the inputs and then the outputs

    def __call__(self, context: Any, outputs: Sequence[Any], *inputs: Any) -> None:
        buffers = [*inputs, *outputs]
        arguments = put_together(self.skeleton, [buffers[place] for place in self.places])
        stream = context.stream if outputs[0].__dlpack_device__()[0] == _GPU_DEVICE_TYPE else None
        grid = _grids.row_of(self.grids, self.kernel._settings, self.kernel._parameters.names[: len(arguments)])
        self.kernel._launch(grid, stream, *arguments)


def cutile_call(grid: GridLike | None, kernel: Kernel, args: Sequence[Any], *, vmap_method: str = "sequential") -> Any:
    """Launch a kernel, and return its one output or a tuple of them in order.

    Args:
        grid: None is the grid that the kernel declares, or that its partitions make.
        kernel: Any kernel, tuned or not.
        args: A JAX array is read only, and an `OutputPlaceholder` or `InputOutput` can be written. Scalars must be
            Python's, and so static under `jax.jit`.
        vmap_method: How `jax.vmap` treats the call, as for `jax.ffi.ffi_call`.
    """
    try:
        import jax
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError as error:
        raise SetupError(f"kt.jax needs JAX 0.6.1 or later: {error}", help="pip install --upgrade jax") from None
    import numpy

    if not isinstance(kernel, Kernel) or not isinstance(args, tuple | list):
        raise CallError(
            f"cutile_call takes a grid, a kernel and a tuple, but got {kernel!r} and a {type(args).__name__}",
            help="write cutile_call(grid, kernel, (x, OutputPlaceholder(x.shape, x.dtype)))",
        )
    arrays: list[Any] = []
    kinds = jax.Array, numpy.ndarray, OutputPlaceholder, InputOutput
    skeleton = take_apart(tuple(args), lambda value: isinstance(value, kinds), arrays)

    given = {i: jax.numpy.asarray(_array_of(a)) for i, a in enumerate(arrays) if not isinstance(a, OutputPlaceholder)}
    examples = [
        ArrayLike(given[i].dtype, given[i].shape) if i in given else ArrayLike(_dtype_in(jax, a.dtype), a.shape)
        for i, a in enumerate(arrays)
    ]
    declared = [index for index, array in enumerate(arrays) if isinstance(array, OutputPlaceholder | InputOutput)]
    _check(kernel, put_together(skeleton, examples), {id(examples[index]) for index in declared})
    shapes = [jax.ShapeDtypeStruct(each.shape, _dtype_in(jax, each.dtype)) for each in examples]
    grids = _grids_of(kernel, kernel._grid if grid is None else grid, put_together(skeleton, shapes))

    inputs = list(given)
    places = [len(inputs) + declared.index(i) if i in declared else inputs.index(i) for i in range(len(arrays))]
    results = buffer_callback(
        _Launch(kernel, grids, constant_key(skeleton), skeleton, tuple(places)),
        tuple(shapes[index] for index in declared),
        vmap_method=vmap_method,
        input_output_aliases={inputs.index(i): declared.index(i) for i in declared if i in given},
    )(*given.values())
    return results[0] if len(results) == 1 else results


def _array_of(value: Any) -> Any:
    return value.array if isinstance(value, InputOutput) else value


def _dtype_in(jax: Any, dtype: object) -> Any:
    """Return the dtype that JAX would allocate: 32 bits wide in place of 64, unless its x64 mode is on."""
    try:
        return jax.dtypes.canonicalize_dtype(dtype.name.rstrip("_") if isinstance(dtype, DType) else dtype)
    except TypeError:
        raise LaunchError(f"an OutputPlaceholder has the dtype {dtype!r}, which JAX lacks") from None


def _grids_of(kernel: Kernel, grid: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Call a grid function now, so that it sees what the trace sees, and its errors are not XLA's."""
    if grid is frames.DERIVED:
        if not any(leaf.partition for leaf in flatten(kernel._parameters, kernel._given(arguments, {}))[0]):
            raise LaunchError(f"`{kernel.__name__}` declares no grid, so cutile_call needs one in place of None")
        return (grid,)
    if not callable(grid):
        return (frames.normalize_grid(grid),)
    named = dict(zip(kernel._parameters.names, arguments, strict=False))
    grids = [grid(SimpleNamespace(**(each | named))) for each in kernel._settings()]
    if len(grids) == 1:
        return (frames.normalize_grid(grids[0]),)
    return tuple(tuple(each) if isinstance(each, list) else each for each in grids)  # a pruned one may be invalid


def _check(kernel: Kernel, arguments: Sequence[Any], declared: set[int]) -> None:
    """Compile now, so that errors are kt's own and not XLA's, and refuse a write that JAX would not know of."""
    leaves, values = flatten(kernel._parameters, kernel._given(arguments, {}))
    for index, (leaf, value) in enumerate(zip(leaves, values, strict=True)):
        if isinstance(value, ArrayLike) and (leaf.is_constant or isinstance(leaf.annotation, DeclaredScalar)):
            help = "list it in static_argnums of jax.jit, or have the kernel load it from an array"
            raise leaves.error(index, "is traced by JAX or is an array, but must be a Python number", help)
    help = "pass OutputPlaceholder(shape, dtype) for a new array, or InputOutput(array) to update one"
    undeclared = kernel._accessed(arguments, {})[1] - declared
    for index, value in enumerate(values):
        if id(value) in undeclared:
            raise leaves.error(index, "is written by the kernel, but JAX's arrays are immutable", help)
    if not declared:
        raise LaunchError(f"this call of `{kernel.__name__}` has no output, so XLA would drop it", help=help)
