"""Tiles made from nothing. They are formulas: they take no registers until something needs them there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import int32
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Interval, Strides
from kt.transpiler.ir.sizing import UNSIZED, Sizing
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.registers import Layout, bit_count
from kt.transpiler.ops import arguments, rules
from kt.transpiler.ops.arithmetic import add, mul
from kt.transpiler.ops.casts import cast, sized, sized_as
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, reshaped

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Iota(Expression):
    """Each element is its own position."""

    is_trivial = True

    size: int

    def result_types(self) -> Sequence[Type]:
        return [TileType(int32, (self.size,))]

    def sizing(self, place: int) -> Sizing:
        return UNSIZED

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return out.coordinate(at.axes[0])

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(0, (1 << bit_count(self.size)) - 1)  # the padding counts on

    def element_strides(self, of: Callable[[Value], Strides]) -> Strides | None:
        return Strides(tuple(1 << bit for bit in range(bit_count(self.size))))


def coordinate(shape: Shape, axis: int) -> Value:
    """Each element's coordinate along `axis`, as a tile that broadcasts to `shape`."""
    positions = build(Iota(shape[axis])) if shape[axis] > 1 else cast(0, int32, loose=True)
    return reshaped(positions, tuple(extent if k == axis else 1 for k, extent in enumerate(shape)))


@builtin
def arange(size: Any, /, *, dtype: Any, start: Any = 0, step: Any = 1) -> Any:
    """Return the tile `start, start + step, ...` of `size` elements. `start` and `step` may be run-time scalars."""
    (count,) = arguments.shape(arguments.extent(size, "the size of `arange`"), "`arange`")
    target = rules.numeric(arguments.dtype(dtype), "`arange`")
    start, step = arguments.scalar(start, "`start`"), arguments.scalar(step, "`step`")
    result = build(Iota(count)) if target is int32 else sized(build(Iota(count)), target)
    convert = functools.partial(cast, loose=True) if target is int32 else sized
    if isinstance(step, Value) or step != 1:
        result = mul(result, convert(step, target))
    if isinstance(start, Value) or start != 0:
        result = add(convert(start, target), result)
    return result


@builtin
def full(shape: Any, fill_value: Any, dtype: Any) -> Any:
    """Return a tile whose every element is `fill_value`, which may be a run-time scalar."""
    extents = arguments.shape(shape)
    return broadcast(sized_as(arguments.scalar(fill_value, "`fill_value`"), dtype), extents)


@builtin
def zeros(shape: Any, dtype: Any) -> Any:
    """Return a tile of zeros."""
    return full(shape, 0, dtype)


@builtin
def ones(shape: Any, dtype: Any) -> Any:
    """Return a tile of ones."""
    return full(shape, 1, dtype)
