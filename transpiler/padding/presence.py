"""Which elements of a tile are present: a union of boxes, each of which is an intersection of bounds.

    t = load(x, (i, j), (4, 64))       row < x_rows and col < x_cols
    t + load(y, (i, j), (4, 64))       row < x_rows and col < x_cols, or row < y_rows and col < y_cols
    t.reshape((4, 2, 32))              plane < x_rows and 32 * row + col < x_cols
    max(t, axis=1)                     row < x_rows and 0 < x_cols

An `Edge` is a test of an element's coordinates against one scalar, so it takes no registers, serves every layout, and
says without a reduction whether a row has any element. What no edge can say is a `Mask`, a tile of bools.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape

Room = Value | int  # an int32 scalar
Axes = frozenset[int]


@dataclass(frozen=True, order=True)
class Digit:
    """`weight * (coordinate // unit % count)`, of the coordinate along `axis`."""

    axis: int
    count: int
    weight: int = 1
    unit: int = 1

    def is_whole(self, shape: Shape) -> bool:
        return self.unit == 1 and self.count >= shape[self.axis]


Digits = tuple[Digit, ...]


def in_order(digits: Iterable[Digit]) -> Digits:
    return tuple(sorted(digit for digit in digits if digit.count > 1))


def full_room(digits: Digits) -> int:
    """The least room that leaves every element present."""
    return 1 + sum(max(0, digit.weight * (digit.count - 1)) for digit in digits)


@dataclass(frozen=True)
class Edge:
    """The elements for which the sum of the digits is less than `room`. With no digits, that is all or none."""

    digits: Digits
    room: Room

    @property
    def axes(self) -> Axes:
        return frozenset(digit.axis for digit in self.digits)

    @property
    def always_holds(self) -> bool:
        return isinstance(self.room, int) and self.room >= full_room(self.digits)

    @property
    def rises(self) -> bool:
        """Whether the present elements come first along every axis."""
        return all(digit.weight > 0 for digit in self.digits)

    def without(self, axes: Collection[int]) -> Edge:
        """The test at coordinate 0 of `axes`."""
        return Edge(tuple(digit for digit in self.digits if digit.axis not in axes), self.room)

    def moved(self, new_axis: Callable[[int], int]) -> Edge:
        return Edge(in_order(replace(digit, axis=new_axis(digit.axis)) for digit in self.digits), self.room)

    def reshaped(self, before: Shape, after: Shape) -> Edge | None:
        """None if a digit does not fall apart into whole digits of the new axes."""
        digits: list[Digit] = []
        for digit in self.digits:
            low = digit.unit * _stride(before, digit.axis)
            high = low * digit.count
            for axis, extent in enumerate(after):
                stride = _stride(after, axis)
                first, last = max(low, stride), min(high, stride * extent)
                if first < last:
                    if first % low or first % stride or last % first or high % last or stride * extent % last:
                        return None
                    digits.append(Digit(axis, last // first, digit.weight * (first // low), first // stride))
        return Edge(_joined(digits), self.room)


def _joined(digits: list[Digit]) -> Digits:
    """Make one digit of those that follow each other along an axis, as after a reshape and its inverse."""
    joined: list[Digit] = []
    for digit in sorted(digits, key=lambda each: (each.axis, each.unit)):
        low = joined[-1] if joined else None
        if low and (low.axis, low.unit * low.count, low.weight * low.count) == (digit.axis, digit.unit, digit.weight):
            joined[-1] = replace(low, count=low.count * digit.count)
        else:
            joined.append(digit)
    return in_order(joined)


def _stride(shape: Shape, axis: int) -> int:
    return math.prod(shape[axis + 1 :])


def reshaped_axes(axes: Axes, before: Shape, after: Shape) -> Axes:
    """The axes of `after` that a step along `axes` of `before` can move along."""

    def spans(shape: Shape) -> list[tuple[int, int]]:
        return [(_stride(shape, axis), _stride(shape, axis) * extent) for axis, extent in enumerate(shape)]

    moved = [span for axis, span in enumerate(spans(before)) if axis in axes]
    return frozenset(
        axis
        for axis, (first, last) in enumerate(spans(after))
        for low, high in moved
        if first < last and (low % last or high <= first) and (high > first or first % high)
    )


def long_axes(shape: Shape) -> Axes:
    return frozenset(axis for axis, extent in enumerate(shape) if extent > 1)


@dataclass(frozen=True)
class Mask:
    """The elements at which `tile`, which broadcasts to their tile's shape, is true. It varies only along `axes`."""

    tile: Value
    axes: Axes
    seam: Seam | None = field(default=None, compare=False)  # if `cat` made it


@dataclass(frozen=True)
class Seam:
    """The elements of `low` that come before `place` along `axis`, and those of `high` from there on."""

    axis: int
    place: int
    low: Presence
    high: Presence


Bound = Edge | Mask
Box = frozenset[Bound]
Presence = tuple[Box, ...]

WHOLE: Presence = (frozenset(),)


def sorted_bounds(bounds: Iterable[Bound]) -> list[Bound]:
    """An order that is the same in every process, as that of a set is not."""

    def key(bound: Bound) -> tuple[object, ...]:
        if isinstance(bound, Mask):
            return 2, bound.tile.serial
        return (1, bound.digits, bound.room.serial) if isinstance(bound.room, Value) else (0, bound.digits, bound.room)

    return sorted(bounds, key=key)


def bounds_of(presence: Presence) -> list[Bound]:
    return sorted_bounds(frozenset().union(*presence))


def shared_bounds(presences: Iterable[Presence]) -> Box:
    """The bounds that every box has."""
    return frozenset.intersection(*itertools.chain(*presences))


def axes_of(bounds: Iterable[Bound]) -> Axes:
    return frozenset().union(*(bound.axes for bound in bounds))


def union(boxes: Iterable[Iterable[Bound]], greater: Callable[[Room, Room], Room]) -> Presence:
    """Drop the boxes that lie in others, and make one of two that differ only in the room of one edge."""
    kept: list[Box] = []
    for bounds in boxes:
        box = frozenset(bound for bound in bounds if not (isinstance(bound, Edge) and bound.always_holds))
        while found := next(_unions(box, kept, greater), None):
            kept.remove(found[0])
            box = found[1]
        kept.append(box)
    return tuple(kept)


def _unions(box: Box, others: list[Box], greater: Callable[[Room, Room], Room]) -> Iterator[tuple[Box, Box]]:
    for other in others:
        common = box & other
        match list(other - common), list(box - common):
            case ([], _) | (_, []):
                yield other, common
            case [Edge() as theirs], [Edge() as mine] if mine.digits == theirs.digits:
                edge = Edge(mine.digits, greater(theirs.room, mine.room))
                yield other, common if edge.always_holds else common | {edge}


def beside(x: Presence, x_data: Axes, y: Presence, y_data: Axes) -> Iterator[Box]:
    """The boxes of an elementwise result. Each operand has data along its axes, and is a broadcast along the others.

    Where an operand is a broadcast, it takes the other's bounds. One that has no data at all has no boxes of its own.
    """
    if not x_data and not y_data:
        yield from (mine | theirs for mine in x for theirs in y)
    for mine, data, theirs in ((x, x_data, y), (y, y_data, x)):
        for box in mine if data else ():
            sources = [other for other in theirs if box == _outline(other, data)]  # as a row's mean has its row
            for other in sources or theirs:
                yield box | {bound for bound in other if bound.axes - data}


def _outline(box: Box, kept: Axes) -> Box:
    return frozenset(bound.without(bound.axes - kept) if isinstance(bound, Edge) else bound for bound in box)
