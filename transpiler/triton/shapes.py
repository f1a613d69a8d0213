"""The functions that make tensors, and those that change their shapes."""

from __future__ import annotations

import math
from typing import Any

from kt._core.dtypes import int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments, shapes, slicing
from kt.transpiler.ops.constants import constant
from kt.transpiler.triton import dtypes
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor
from kt.transpiler.triton.pointers import mixed, rearranged, shape_of


def _listed(items: tuple[Any, ...], keyword: Any = None) -> tuple[Any, ...]:
    """Extents or axes, which may be given one by one, as one tuple, or by keyword."""
    items = items if keyword is None else (keyword,)
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], tuple) else items


@provides()
def to_tensor(x: Any) -> Any:
    return rearranged(x, tensor)


@provides()
def arange(start: Any, end: Any) -> Value:
    first, stop = arguments.extent(start, "`start`"), arguments.extent(end, "`end`")
    if stop <= first:
        raise TileValueError(f"`arange` needs an end above its start, but got {first} and {stop}")
    return tensor(language.arange(stop - first if first else stop, dtype=int32, start=first))


@provides()
def full(shape: Any, value: Any, dtype: Any) -> Value:
    target = dtypes.scalar_type(dtype)
    scalar = constant(value, target) if isinstance(value, int | float) else shapes.item(converted(value, target))
    return shapes.broadcast(scalar, arguments.shape(shape))


@provides()
def zeros(shape: Any, dtype: Any) -> Value:
    return full(shape, 0, dtype)


@provides()
def zeros_like(input: Any) -> Value:
    return zeros(shape_of(input), tensor(input).dtype)


@provides()
def broadcast_to(input: Any, *extents: Any, shape: Any = None) -> Any:
    return rearranged(input, lambda x: language.broadcast_to(x, _listed(extents, shape)))


@provides()
def broadcast(input: Any, other: Any) -> tuple[Any, Any]:
    shape = shapes.common_shape(*(zeros(shape_of(each), int32) for each in (input, other)))
    return broadcast_to(input, shape), broadcast_to(other, shape)


@provides("reshape", "view")
def reshape(input: Any, *extents: Any, shape: Any = None, can_reorder: Any = False) -> Any:
    return rearranged(input, lambda x: language.reshape(x, _listed(extents, shape)))


@provides()
def ravel(x: Any, can_reorder: Any = False) -> Any:
    return reshape(x, math.prod(shape_of(x)))


@provides()
def item(input: Any) -> Any:
    return rearranged(input, shapes.item)


@provides()
def expand_dims(input: Any, axis: Any) -> Any:
    listed, extents = _listed((axis,)), iter(shape_of(input))
    rank = len(shape_of(input)) + len(listed)
    new = {arguments.axis(each, rank) for each in listed}
    if len(new) != len(listed):
        raise TileValueError(f"`expand_dims` got the same axis twice, in {listed}")
    return reshape(input, tuple(1 if place in new else next(extents) for place in range(rank)))


@provides()
def unsqueeze(x: Any, dim: Any) -> Any:
    return expand_dims(x, dim)


@provides()
def squeeze(x: Any, dim: Any) -> Any:
    shape = shape_of(x)
    axis = arguments.axis(dim, len(shape), "`dim`")
    return reshape(x, shape[:axis] + shape[axis + 1 :])


@provides()
def permute(input: Any, *axes: Any, dims: Any = None) -> Any:
    return rearranged(input, lambda x: language.permute(x, _listed(axes, dims)))


@provides()
def trans(input: Any, *axes: Any, dims: Any = None) -> Any:
    if listed := _listed(axes, dims):
        return permute(input, listed)
    return rearranged(input, lambda x: language.transpose(x, -2, -1))


def subscript(input: Any, key: Any) -> Any:
    """A colon may have no axis left to stand for, as in `scalar[:, None]`."""
    keys = key if isinstance(key, tuple) else (key,)
    spare = [place for place, each in enumerate(keys) if each == slice(None)][len(shape_of(input)) :]
    kept = tuple(each for place, each in enumerate(keys) if place not in spare)
    return rearranged(input, lambda x: slicing.subscript(x, kept))


@provides()
def cat(input: Any, other: Any, can_reorder: Any = False, dim: Any = 0) -> Any:
    return mixed(input, other, lambda x, y: language.cat((x, y), dim))


@provides()
def join(a: Any, b: Any) -> Any:
    return mixed(a, b, lambda x, y: language.stack(broadcast(x, y), -1))


@provides()
def split(a: Any) -> tuple[Any, Any]:
    if shape_of(a)[-1:] != (2,):
        raise TileTypeError(f"`split` needs a last axis of extent 2, but got {arguments.describe(a)}")
    return subscript(a, (..., 0)), subscript(a, (..., 1))


@provides()
def interleave(a: Any, b: Any) -> Any:
    shape = shape_of(pairs := join(a, b))
    return reshape(pairs, (*shape[:-2], math.prod(shape[-2:])))
