"""Presence as tiles of bools, and which lines of a tile have any element."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._dtypes import bool_, int32
from kt.transpiler.emit import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.registers import THREAD, Layout
from kt.transpiler.ops.arithmetic import add, floordiv, mod, mul, negative
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.logic import LESS, bitwise_and, bitwise_not, bitwise_or, greater, less, not_equal, where
from kt.transpiler.ops.reduce import max_
from kt.transpiler.ops.shapes import broadcast, common_shape
from kt.transpiler.padding.presence import (
    WHOLE,
    Axes,
    Bound,
    Box,
    Digit,
    Edge,
    Mask,
    Presence,
    axes_of,
    bounds_of,
    long_axes,
    shared_bounds,
    sorted_bounds,
    union,
)
from kt.transpiler.padding.rooms import Rooms

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_LONGEST_RUN = 16


@dataclass(eq=False)
class IsBefore(Elementwise):
    """`coordinate < room` along an axis, spelt with the thread's part of the coordinate on the right.

    Each register then compares a constant with one scalar, where it would otherwise keep its own coordinate: 48
    registers for a softmax of 32 elements to a thread, and not 72.
    """

    axis: int = 0
    run: int = 1  # a power of two that divides the room, so that so many neighbours share one comparison

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        bits, room = at.axes[self.axis], out.element(self.inputs[1], self.operand_layout(self.inputs[1], at))
        of_thread: Any = tuple(bit if bit.source == THREAD else None for bit in bits)
        of_register: Any = tuple(
            None if bit.source == THREAD or 1 << k < self.run else bit for k, bit in enumerate(bits)
        )
        if not any(of_thread) or not any(of_register):
            return cpp.binary(out.coordinate(of_thread if any(of_thread) else of_register), "<", room)
        return cpp.binary(out.coordinate(of_register), "<", cpp.binary(room, "-", out.coordinate(of_thread)))


def _is_before(axis: int, room: Value, factor: int, shape: Shape) -> Value:
    place = coordinate(shape, axis)
    common = common_shape(place, room)
    inputs = broadcast(place, common), broadcast(room, common) if room.shape else room
    return build(IsBefore(LESS, inputs, bool_, axis=axis, run=math.gcd(factor, _LONGEST_RUN)))


def _plain_axis(bound: Bound, shape: Shape) -> int | None:
    """The axis of a bound that is `coordinate < room`."""
    match bound:
        case Edge(digits=[digit]) if digit.weight == 1 and digit.is_whole(shape):
            return digit.axis
    return None


def any_along(tile: Value, axes: Iterable[int]) -> Value:
    """Whether any element along `axes` is true. The result keeps them, with an extent of 1."""
    found: Value = not_equal(max_(tile, tuple(axes), keepdims=True), 0)
    return found


def _digit(digit: Digit, shape: Shape) -> Value:
    place = coordinate(shape, digit.axis)
    place = place if digit.unit == 1 else floordiv(place, digit.unit)
    place = place if digit.unit * digit.count >= shape[digit.axis] else mod(place, digit.count)
    return place if digit.weight == 1 else negative(place) if digit.weight == -1 else mul(place, digit.weight)


def _test(bound: Bound, shape: Shape, rooms: Rooms) -> Value:
    if isinstance(bound, Mask):
        return bound.tile
    room = cast(bound.room, int32)
    if not bound.digits:
        test: Value = greater(room, 0)
    elif (axis := _plain_axis(bound, shape)) is not None:
        test = _is_before(axis, room, rooms.factor(bound.room), shape)
    else:
        test = less(functools.reduce(add, [_digit(digit, shape) for digit in bound.digits]), room)
    return test


def _all(box: Box, shape: Shape, rooms: Rooms) -> Value:
    tests = [_test(bound, shape, rooms) for bound in sorted_bounds(box)]
    return functools.reduce(bitwise_and, tests) if tests else cast(True, bool_)


def is_present(presence: Presence, shape: Shape, rooms: Rooms) -> Value:
    """A tile that broadcasts to `shape`."""
    common = shared_bounds([presence])
    if len(presence) == 1:
        return _all(common, shape, rooms)
    either: Value = functools.reduce(bitwise_or, [_all(box - common, shape, rooms) for box in presence])
    return bitwise_and(_all(common, shape, rooms), either) if common else either


def as_mask(presence: Presence, shape: Shape, rooms: Rooms) -> Mask:
    return Mask(broadcast(is_present(presence, shape, rooms), shape), axes_of(bounds_of(presence)))


def reduced(presence: Presence, shape: Shape, axes: Axes, rooms: Rooms) -> Presence:
    """Which lines along `axes` have an element, for a tile in which those axes have an extent of 1."""
    return union([_reduced(box, shape, axes, rooms) for box in presence], rooms.greater)


def _reduced(box: Box, shape: Shape, axes: Axes, rooms: Rooms) -> list[Bound]:
    crossing = [bound for bound in sorted_bounds(box) if _spans(bound, len(shape)) & axes]
    edges = [bound for bound in crossing if isinstance(bound, Edge)]
    kept = [bound for bound in box if bound not in crossing]
    # Rising edges all hold at coordinate 0 if they hold anywhere, and ranges meet if each pair of them does.
    is_ranges = all([(abs(digit.weight), digit.unit) for digit in edge.digits] == [(1, 1)] for edge in edges)
    if edges == crossing and (is_ranges or all(edge.rises for edge in edges)):
        return [*kept, *(at_best(edge, axes, rooms) for edge in edges)]
    rest = (frozenset(crossing),)
    found = rooms.once((rest, shape, axes), lambda: any_along(as_mask(rest, shape, rooms).tile, axes), "has_elements")
    return [*kept, Mask(found, axes_of(crossing) - axes)]


def _spans(bound: Bound, rank: int) -> Axes:
    """The axes that a bound takes up. The tile of a mask may have some along which it does not vary."""
    if isinstance(bound, Edge):
        return bound.axes
    return long_axes((1,) * (rank - len(bound.tile.shape)) + bound.tile.shape)


def at_best(edge: Edge, axes: Axes, rooms: Rooms) -> Edge:
    """The test at the coordinates along `axes` where it is easiest to pass."""
    least = sum(min(0, digit.weight * (digit.count - 1)) for digit in edge.digits if digit.axis in axes)
    return Edge(edge.without(axes).digits, rooms.shifted(edge.room, least, 1))


def taking_part(presence: Presence, shape: Shape, axes: Axes, lines: Presence, rooms: Rooms) -> Value:
    """The present elements, and all those of the lines along `axes` that `lines` leaves out."""
    if len(presence) == 1:  # the other bounds hold throughout the lines that are left
        presence = (frozenset(bound for bound in presence[0] if bound.axes & axes),)
    if lines == WHOLE:
        return broadcast(is_present(presence, shape, rooms), shape)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    empty = rooms.once(("empty", lines, kept), lambda: bitwise_not(is_present(lines, kept, rooms)), "is_empty")
    edge, *others = bounds_of(presence)
    if (
        others
        or not isinstance(edge, Edge)
        or (axis := _plain_axis(edge, shape)) is None
        or rooms.factor(edge.room) > 1
    ):
        return broadcast(bitwise_or(is_present(presence, shape, rooms), empty), shape)
    # With one test for each register, a choice of rooms spares the predicates that `or` would keep alive.
    room = rooms.once(("room", edge, empty), lambda: where(empty, shape[axis], cast(edge.room, int32)), "taking_part")
    return broadcast(_is_before(axis, room, 1, shape), shape)
