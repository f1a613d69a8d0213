"""Carries a tile's presence through a branch or round a loop, in as few run-time values as will do."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kt._core.dtypes import bool_, int32
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.casts import cast
from kt.transpiler.padding.masks import as_mask
from kt.transpiler.padding.presence import (
    Axes,
    Bound,
    Box,
    Digits,
    Edge,
    Mask,
    Presence,
    Room,
    axes_of,
    bounds_of,
    full_room,
    shared_bounds,
)
from kt.transpiler.padding.rooms import Rooms


@dataclass(frozen=True)
class Merge:
    """The bounds that every path has, and those that each sets: a room for each of `edges`, or else a mask."""

    fixed: Presence
    edges: tuple[Digits, ...] = ()
    mask: Axes | None = None

    @staticmethod
    def of(presences: Sequence[Presence], inner: Collection[Value]) -> Merge:
        """The values of `inner` are not visible where the paths meet."""

        def is_visible(bound: Bound) -> bool:
            return (bound.tile if isinstance(bound, Mask) else bound.room) not in inner

        if len(set(map(frozenset, presences))) == 1 and all(map(is_visible, bounds_of(presences[0]))):
            return Merge(presences[0])
        fixed = frozenset(filter(is_visible, shared_bounds(presences)))
        others = [bound for presence in presences for bound in bounds_of(presence) if bound not in fixed]
        edges = [bound for bound in others if isinstance(bound, Edge)]
        if edges == others and all(len(presence) == 1 for presence in presences):
            return Merge((fixed,), tuple(sorted({edge.digits for edge in edges})))
        return Merge((fixed,), mask=axes_of(others))

    def slots(self, tile: Value) -> list[Value]:
        """New values for what the paths set."""
        name = tile.name or "tile"
        if self.mask is not None:
            return [Value(TileType(bool_, tile.shape), f"{name}_is_present")]
        return [Value(TileType(int32), f"{name}_room") for _ in self.edges]

    def presence(self, slots: Sequence[Value]) -> Presence:
        own = [Mask(slots[0], self.mask)] if self.mask is not None else list(map(Edge, self.edges, slots))
        return tuple(box.union(own) for box in self.fixed)

    def values(self, presence: Presence, tile: Value, rooms: Rooms) -> list[Value]:
        """What a path on which the tile has this presence gives to the slots."""
        rest = tuple(box - self.fixed[0] for box in presence)
        if self.mask is not None:
            return [as_mask(rest, tile.shape, rooms).tile]
        return [cast(_room(rest[0], digits, rooms), int32) for digits in self.edges]


def _room(box: Box, digits: Digits, rooms: Rooms) -> Room:
    found = [bound.room for bound in bounds_of((box,)) if isinstance(bound, Edge) and bound.digits == digits]
    return functools.reduce(rooms.lesser, found) if found else full_room(digits)
