"""Reshape, permute and broadcast. They move no data: each only renames the bits of a layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Convert, Expression, Link, Value
from kt.transpiler.ir.facts import Interval, Strides
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.registers import Bit, Layout, bit_count, is_power_of_two

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


class View(Expression):
    source: Value

    def source_layout(self, layout: Layout) -> Layout:
        """Which element of the source lies at each place of the result's `layout`."""
        raise NotImplementedError

    def result_layout(self, layout: Layout) -> Layout | None:
        """The inverse of `source_layout`, where there is one."""
        return None

    def sizing(self, place: int) -> Sizing:
        return self.source.sizing

    def operand_layout(self, operand: Value, at: Layout) -> Layout:
        return self.source_layout(at)

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return out.element(self.source, self.source_layout(at))

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return of(self.source)

    def element_strides(self, of: Callable[[Value], Strides]) -> Strides | None:
        places = positions(self.result.shape)
        source = of(self.source)
        by_bit = dict(zip(self.source_layout(places).flat, source.bits, strict=True))
        return Strides(tuple(by_bit.get(bit, 0) for bit in places.flat), source.proven)

    def links(self) -> Iterable[Link]:
        return [Link(self.source, self.result, self.result_layout, lambda at: self.source_layout(at).compacted())]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if self.result.layout is not None:
            self.source = convert(self.source, self.source_layout(self.result.layout))


def positions(shape: Shape) -> Layout:
    """A layout whose bits stand for themselves, to see what a chain of views does to them."""
    return Layout.from_flat(shape, [Bit("position", k) for k in range(sum(map(bit_count, shape)))])


def underlying(value: Value) -> Value:
    """The value that a chain of views shows."""
    while isinstance(value.op, View):
        value = value.op.source
    return value


def name_value(value: Value, name: str) -> None:
    """Give a value its variable's name. A view has no storage of its own, so what it shows takes the name."""
    root = underlying(value)
    if root.name is None:
        root.name = name


def through_views(value: Value, at: Layout) -> tuple[Value, Layout]:
    """The value that a chain of views shows, and which of its elements lies at each place of `at`."""
    while isinstance(view := value.op, View):
        value, at = view.source, view.source_layout(at)
    return value, at


@dataclass(eq=False)
class Reshape(View):
    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def source_layout(self, layout: Layout) -> Layout:
        return layout.reshaped(self.source.shape)

    def result_layout(self, layout: Layout) -> Layout | None:
        return layout.reshaped(self.shape)


def regroups_bits(before: Shape, after: Shape) -> bool:
    """Whether a reshape leaves every element at the same place among the padding, so that it is a `Reshape`."""

    def gaps(shape: Shape) -> list[int]:
        ends = [k for k, extent in enumerate(shape) if not is_power_of_two(extent)]
        return [math.prod(shape[k:]) for k in ends]

    return gaps(before) == gaps(after)


@dataclass(eq=False)
class Permute(View):
    source: Value
    axes: tuple[int, ...]

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, tuple(self.source.shape[axis] for axis in self.axes))]

    def source_layout(self, layout: Layout) -> Layout:
        return layout.permuted(inverse(self.axes))

    def result_layout(self, layout: Layout) -> Layout | None:
        return layout.permuted(self.axes)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


@dataclass(eq=False)
class Broadcast(View):
    source: Value
    shape: Shape

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def source_layout(self, layout: Layout) -> Layout:
        return layout.projected(self.source.shape)
