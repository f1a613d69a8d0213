"""Presence as tiles of bools, and which lines of a tile have any element."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kt._dtypes import bool_, int32
from kt.transpiler.emit import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape
from kt.transpiler.ops.arithmetic import add, floordiv, mod, mul, negative
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.logic import bitwise_and, bitwise_not, bitwise_or, greater, less, not_equal
from kt.transpiler.ops.reduce import max_
from kt.transpiler.ops.shapes import broadcast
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


@functools.cache
def _is_before(run: int) -> Function:
    """`<`, where the right side is a multiple of `run`: one test then serves a whole vector."""

    def spell(out: Emitter, op: Elementwise, place: cpp.Expr, room: cpp.Expr) -> cpp.Expr:
        out.include("room")
        return cpp.call("kt::is_before", place, room, template=[cpp.labelled("Run", run)])

    return Function("is_before", spell)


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
        return test
    place = functools.reduce(add, [_digit(digit, shape) for digit in bound.digits])
    run = math.gcd(rooms.factor(bound.room), 16)
    return apply(_is_before(run), bool_, place, room) if run > 1 and room is bound.room else less(place, room)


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
        return [*kept, *(_at_best(edge, axes, rooms) for edge in edges)]
    rest = (frozenset(crossing),)
    found = rooms.once((rest, shape, axes), lambda: any_along(as_mask(rest, shape, rooms).tile, axes), "has_elements")
    return [*kept, Mask(found, axes_of(crossing) - axes)]


def _spans(bound: Bound, rank: int) -> Axes:
    """The axes that a bound takes up. The tile of a mask may have some along which it does not vary."""
    if isinstance(bound, Edge):
        return bound.axes
    return long_axes((1,) * (rank - len(bound.tile.shape)) + bound.tile.shape)


def _at_best(edge: Edge, axes: Axes, rooms: Rooms) -> Edge:
    least = sum(min(0, digit.weight * (digit.count - 1)) for digit in edge.digits if digit.axis in axes)
    return Edge(edge.without(axes).digits, rooms.shifted(edge.room, least, 1))


def taking_part(presence: Presence, shape: Shape, axes: Axes, lines: Presence, rooms: Rooms) -> Value:
    """The present elements, and all those of the lines along `axes` that `lines` leaves out."""
    if len(presence) == 1:  # the other bounds hold throughout the lines that are left
        presence = (frozenset(bound for bound in presence[0] if bound.axes & axes),)

    def make() -> Value:
        mask = is_present(presence, shape, rooms)
        if lines == WHOLE:
            return mask
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
        empty = rooms.once(("empty", lines, kept), lambda: bitwise_not(is_present(lines, kept, rooms)), "is_empty")
        either: Value = bitwise_or(mask, empty)
        return either

    return broadcast(rooms.once(("part", presence, lines, shape, axes), make, "takes_part"), shape)
