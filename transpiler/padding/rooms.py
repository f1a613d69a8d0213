"""The scalars that say how far a tile's elements go. Each is made once, so that equal edges are seen to be equal."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator

from kt._core.dtypes import DType, int32
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ops.arithmetic import add, maximum, minimum, mul, sub
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Function, header_function, known_number
from kt.transpiler.padding.presence import Room

_KEY_DEPTH = 6


def _counting(name: str) -> Function:
    """A function of an array's extent, a tile's place and the tile's extent, which it does not exceed."""

    def interval(extent: Interval, place: Interval, size: Interval) -> Interval:
        return Interval(0, size.high)

    return header_function("room", name, interval=interval)


_INSIDE_TILE, _INSIDE_FROM = _counting("elements_inside"), _counting("elements_before_end")


def key_of(item: object, depth: int = _KEY_DEPTH) -> Hashable:
    """Equal for scalars that are computed alike, such as two calls of `bid(0)`."""
    if isinstance(item, tuple):
        return tuple(key_of(part, depth) for part in item)
    if isinstance(item, Value) and isinstance(item.op, Expression) and depth:
        return type(item.op), *(key_of(field, depth - 1) for _, field in item.op.fields())
    return item if isinstance(item, Hashable) else id(item)


class Rooms:
    def __init__(self) -> None:
        self._made: ChainMap[Hashable, Value] = ChainMap()
        self._factors: dict[Value, int] = {}
        self._greatest_of: dict[Room, frozenset[Room]] = {}

    @contextlib.contextmanager
    def scope(self, *, sees_outside: bool = True) -> Iterator[None]:
        """What is made within it is not used afterwards."""
        outer = self._made
        self._made = outer.new_child() if sees_outside else ChainMap()
        yield
        self._made = outer

    def once(self, key: Hashable, make: Callable[[], Value], name: str | None = None) -> Value:
        if key not in self._made:
            made = self._made[key] = make()
            made.name = made.name or name
        return self._made[key]

    def factor(self, room: Room) -> int:
        """A number that divides it."""
        return room if isinstance(room, int) else self._factors.get(room, 1)

    def in_tile(self, extent: Room, index: Value, size: int, name: str, vector: int = 1) -> Room:
        """How many elements of the tile at `index` lie in the array, whose extent is a multiple of `vector`."""
        place = known_number(index)
        if isinstance(extent, int) and place is not None:
            return min(max(extent - int(place) * size, 0), size) if place >= 0 else 0
        room = self._counted(_INSIDE_TILE, extent, index, size, name)
        self._factors[room] = math.gcd(size, extent if isinstance(extent, int) else vector)
        return room

    def before_end(self, extent: Room, start: Value, size: int, name: str) -> Room:
        """How many of `size` elements from `start` on come before the array's end; none if the array is empty."""
        return self._counted(_INSIDE_FROM, extent, start, size, name)

    def after_start(self, start: Value, size: int, name: str) -> Room:
        """The room of an edge of weight -1 that leaves out the elements before the array's start."""
        if (known := known_number(start)) is not None:
            return min(max(int(known), -size), 0) + 1
        return self.once(key_of(("start", start, size)), lambda: add(_clamped(start, -size, 0, int32), 1), name)

    def _counted(self, function: Function, extent: Room, place: Value, size: int, name: str) -> Value:
        def make() -> Value:
            return apply(function, int32, cast(extent, place.dtype), place, cast(size, int32))

        return self.once(key_of((function, extent, place, size)), make, name)

    def greater(self, a: Room, b: Room) -> Room:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        first, second = (self._greatest_of.get(room, frozenset([room])) for room in (a, b))
        if first <= second or second <= first:
            return b if first <= second else a
        room = self.once(first | second, lambda: maximum(a, b), _name_of_either(a, b))
        self._greatest_of[room], self._factors[room] = first | second, math.gcd(self.factor(a), self.factor(b))
        return room

    def lesser(self, a: Room, b: Room) -> Room:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.once((min, a, b), lambda: minimum(a, b))

    def shifted(self, room: Room, start: Room, weight: int) -> Room:
        """`room - start * weight`"""
        known = constant_of(start)
        if known is not None and (known == 0 or isinstance(room, int)):
            return room - int(known) * weight if isinstance(room, int) else room

        def make() -> Value:
            moved: Value = sub(room, int(known) * weight if known else start if weight == 1 else mul(start, weight))
            self._factors[moved] = math.gcd(self.factor(room), int(known or 1) * weight)
            return moved

        name = f"{room.name}_left" if isinstance(room, Value) and room.name else None
        return self.once(("shifted", room, key_of(start), weight), make, name)


def _clamped(value: Value, low: int, high: int, dtype: DType) -> Value:
    return cast(minimum(maximum(value, low), high), dtype)


def _name_of_either(a: Room, b: Room) -> str | None:
    """`x_cols` and `y_cols` give `most_cols`."""
    names = [room.name for room in (a, b) if isinstance(room, Value) and room.name]
    return f"most_{names[0].rpartition('_')[2]}" if names else None
