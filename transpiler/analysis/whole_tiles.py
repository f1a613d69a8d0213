"""Finds the accesses by element indices that address one whole tile, as `i * 64 + arange(64)` does along an axis."""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.dtypes import int32
from kt.transpiler.ir.core import Value
from kt.transpiler.layout.registers import Bits, Layout
from kt.transpiler.ops.arithmetic import ADD, MUL
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import COPY, applies
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.logic import AND, LESS_EQUAL, WHERE
from kt.transpiler.ops.views import positions, through_views


@dataclass(frozen=True)
class TileAxis:
    """How an access addresses one axis of its array."""

    index: Value | int  # in tiles
    axis: int | None  # of the tile that runs along it, unless the tile has one element there


def whole_tile(op: Indexed) -> list[TileAxis] | None:
    """An item for each of the array's axes, if the access takes every element of one tile once."""
    if op.mask is not None or any(index.dtype is not int32 for index in op.indices):
        return None
    places, found = positions(op.shape), []
    for element_index in op.indices:
        terms = _terms(element_index, places)
        starts, counts = [t for t in terms if isinstance(t, Value)], [t for t in terms if not isinstance(t, Value)]
        if len(starts) > 1 or len(counts) > 1 or (counts and counts[0] not in places.axes):
            return None
        axis = places.axes.index(counts[0]) if counts else None
        index = _in_tiles(starts[0], 1 if axis is None else op.shape[axis]) if starts else 0
        if index is None:
            return None
        found.append(TileAxis(index, axis))
    long_axes = [axis for axis, extent in enumerate(op.shape) if extent > 1]
    return found if sorted(each.axis for each in found if each.axis is not None) == long_axes else None


def _terms(value: Value, at: Layout) -> list[Value | Bits]:
    """What an index is the sum of. A count is given as the bits of the element's position that make it up."""
    value, at = through_views(value, at)
    if value.is_distributed and isinstance(value.op, Iota):
        return [at.axes[0]]
    if value.is_distributed and (op := applies(value, ADD) or applies(value, COPY)):
        return [term for each in op.inputs for term in _terms(each, op.operand_layout(each, at))]
    return [value]


def _in_tiles(start: Value, extent: int) -> Value | int | None:
    if start.is_distributed:
        return None
    if (known := constant_of(start)) is not None:
        return None if known % extent else int(known // extent)
    if extent == 1:
        return start
    if (choice := applies(start, WHERE)) and constant_of(choice.inputs[2]) == int32.limits[0]:
        index = _multiplied_by(extent, choice.inputs[1])
        return index if _only_avoids_wrapping(choice.inputs[0], index, extent) else None
    # A sized product may be meant to wrap into the array, whereas a far tile lies outside it.
    return _multiplied_by(extent, start) if start.sizing.is_unsized else None


def _multiplied_by(factor: int, value: Value) -> Value | None:
    product = applies(value, MUL)
    orders = (product.inputs, product.inputs[::-1]) if product else ()
    return next((a for a, b in orders if constant_of(b) == factor), None)


def _only_avoids_wrapping(condition: Value, index: Value | None, extent: int) -> bool:
    """Whether it is the test by which `first_element` keeps a far tile outside the array, as TMA's stores do too."""
    both, most = applies(condition, AND), int32.limits[1] // extent
    tests = [applies(each, LESS_EQUAL) for each in both.inputs] if both else []
    sides = [side if side is index else constant_of(side) for test in tests if test for side in test.inputs]
    return sides == [-most, index, index, most]
