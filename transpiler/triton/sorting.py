"""The functions that reorder, pick or count the elements of a tensor."""

from __future__ import annotations

from typing import Any

from kt._core.dtypes import int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.layout.registers import bit_count, is_power_of_two
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.statistics import MAX_BINS, Histogram
from kt.transpiler.ops.take import taken
from kt.transpiler.triton import math, shapes
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor
from kt.transpiler.triton.pointers import shape_of


def _axis(x: Any, dim: Any) -> int:
    return arguments.axis(-1 if dim is None else dim, len(shape_of(x)), "`dim`")


def _is_set(descending: Any) -> bool:
    """Triton's kernels write this flag as 0 and 1 too."""
    return bool(descending) if isinstance(descending, int) else arguments.flag(descending, "`descending`")


@provides()
def sort(x: Any, dim: Any = None, descending: Any = False) -> Value:
    return tensor(language.sort(tensor(x), _axis(x, dim), descending=_is_set(descending)))


@provides()
def topk(x: Any, k: Any, dim: Any = None, descending: Any = True) -> Value:
    return tensor(language.topk(tensor(x), k, _axis(x, dim), largest=_is_set(descending))[0])


@provides()
def bitonic_merge(x: Any, dim: Any = None, descending: Any = False) -> Value:
    """The last stage of a bitonic sort: it orders the elements that are half the axis apart, then a quarter, ..."""
    value, axis = tensor(x), _axis(x, dim)
    before, extent, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if not is_power_of_two(extent):
        raise TileValueError(f"`bitonic_merge` needs an axis whose extent is a power of two, but got {describe(x)}")
    is_greater = language.equal(shapes.arange(0, 2), int(not _is_set(descending)))
    for level in range(bit_count(extent)):
        pairs = shapes.reshape(value, (*before, 1 << level, 2, extent >> level + 1, *after))
        ends = (converted(end(pairs, axis + 1, keepdims=True), pairs.dtype) for end in (language.max, language.min))
        value = math.where(shapes.reshape(is_greater, (2, 1, *(1 for _ in after))), *ends)
    return tensor(shapes.reshape(value, (*before, extent, *after)))


@provides()
def flip(x: Any, dim: Any = None) -> Any:
    return shapes.subscript(x, (*[slice(None)] * _axis(x, dim), slice(None, None, -1)))


@provides()
def gather(src: Any, index: Any, axis: Any) -> Value:
    """An index that is out of range gives some value, which a kernel is free to mask afterwards."""
    return tensor(taken(tensor(src), tensor(index, "`index`"), axis, is_tested=False))


@provides()
def histogram(input: Any, num_bins: Any, mask: Any = None) -> Value:
    value, count = tensor(input), arguments.extent(num_bins, "`num_bins`")
    if not value.dtype.is_integer or len(value.shape) != 1:
        raise TileTypeError(f"`histogram` needs a tensor of integers with one axis, but got {describe(input)}")
    if not 1 <= count <= MAX_BINS:
        raise TileValueError(f"`num_bins` must be from 1 to {MAX_BINS:,}, but it is {count}")
    bins = converted(value, int32)
    return build(Histogram(bins if mask is None else math.where(mask, bins, -1), count))
