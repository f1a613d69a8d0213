"""The functions that change a tile's shape."""

from __future__ import annotations

import math
from typing import Any

from kt._core.dtypes import DType
from kt._core.errors import TileTypeError
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import spelt_as
from kt.transpiler.ir.types import Shape, TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import Operand, describe, origins, shape_of
from kt.transpiler.ops.exchange import Repack
from kt.transpiler.ops.registry import attribute, builtin
from kt.transpiler.ops.views import Broadcast, Permute, Reshape, regroups_bits


@attribute(TileType, "shape")
def _shape(x: Value) -> Shape:
    return x.shape


@attribute(TileType, "ndim")
def _ndim(x: Value) -> int:
    return len(x.shape)


@attribute(TileType, "size")
def _size(x: Value) -> int:
    return x.tile.size


@attribute(TileType, "T")
def _reversed_axes(x: Value) -> Value:
    return permuted(x, tuple(reversed(range(len(x.shape)))))


@attribute(TileType, "dtype")
def _dtype(x: Value) -> DType:
    return x.shown_dtype


def reshaped(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    return build(Reshape(x, shape) if regroups_bits(x.shape, shape) else Repack(x, shape))


def permuted(x: Value, axes: tuple[int, ...]) -> Value:
    return x if list(axes) == sorted(axes) else build(Permute(x, axes))


def broadcast(x: Value, shape: Shape, what: str = "the tile") -> Value:
    if len(x.shape) > len(shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise TileTypeError(f"{what} has shape {x.shape}, which does not broadcast to {shape}", notes=origins(x))
    return reshaped(x, shape) if x.tile.size == math.prod(shape) else build(Broadcast(x, shape))


def common_shape(*items: Operand) -> Shape:
    """The shape that all of `items` broadcast to."""
    shapes = [shape_of(item) for item in items]
    rank = max(map(len, shapes), default=0)
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len(set(extents) - {1}) > 1 for extents in columns):
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise TileTypeError(f"the shapes {listed} do not broadcast together", notes=origins(*items))
    return arguments.within_limit(tuple(map(_common_extent, columns)))


def _common_extent(extents: Shape) -> int:
    """The greatest, under its name if it has just one."""
    size = max(extents)
    spelt = [extent for extent in extents if extent == size and type(extent) is not int]
    return spelt_as(size, *spelt) if spelt else size


@builtin
def reshape(x: Any, /, shape: Any) -> Any:
    """Return the elements of `x`, in row-major order, in another shape. One extent may be -1, to take the rest."""
    value = arguments.tile(x, "the tile to reshape")
    extents = [arguments.extent(n, "each extent of `shape`") for n in (shape if isinstance(shape, tuple) else (shape,))]
    wanted = tuple(extents)
    if extents.count(-1) == 1 and all(extents):
        extents[extents.index(-1)] = max(1, value.tile.size // abs(math.prod(extents)))
    if math.prod(arguments.shape(tuple(extents))) != value.tile.size:
        raise TileTypeError(
            f"cannot reshape the {value.tile.size} elements of shape {value.shape} to {wanted}", notes=origins(x)
        )
    return reshaped(value, tuple(extents))


@builtin
def item(x: Any, /) -> Any:
    """Return the one element of a tile as a scalar."""
    value = arguments.tile(x, "the tile")
    if value.is_distributed:
        raise TileTypeError(f"`item` needs a tile of one element, but got {describe(x)}")
    return reshaped(value, ())


@builtin
def expand_dims(x: Any, /, axis: Any) -> Any:
    """Return `x` with a new axis of extent 1 at position `axis`."""
    value = arguments.tile(x, "the tile")
    place = arguments.axis(axis, len(value.shape) + 1)
    return reshaped(value, (*value.shape[:place], 1, *value.shape[place:]))


@builtin
def broadcast_to(x: Any, /, shape: Any) -> Any:
    """Return `x` repeated to fill `shape`, by NumPy's rules."""
    return broadcast(arguments.tile(x, "the tile"), arguments.shape(shape))


@builtin
def permute(x: Any, /, axes: Any) -> Any:
    """Return `x` with its axes reordered: axis `k` of the result is axis `axes[k]` of `x`."""
    value = arguments.tile(x, "the tile")
    return permuted(value, arguments.permutation(axes, len(value.shape), "`axes`"))


@builtin
def transpose(x: Any, /, axis0: Any = None, axis1: Any = None) -> Any:
    """Return `x` with two axes swapped. At rank 2 they need not be named."""
    value = arguments.tile(x, "the tile")
    rank = len(value.shape)
    if rank < 2:
        raise TileTypeError(f"`transpose` needs a tile of rank 2 or more, but got {describe(x)}")
    if axis0 is None and axis1 is None and rank == 2:
        axis0, axis1 = 0, 1
    if axis0 is None or axis1 is None:
        raise TileTypeError(f"`transpose` needs both `axis0` and `axis1` for a tile of rank {rank}")
    first, second = arguments.axis(axis0, rank, "`axis0`"), arguments.axis(axis1, rank, "`axis1`")
    return permuted(value, tuple({first: second, second: first}.get(axis, axis) for axis in range(rank)))
