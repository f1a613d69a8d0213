"""Where a scan's running value stands in for its absent elements.

    c = cumsum(t, axis=1)       1 2 3 4      5 9 . .      . . . .       (a dot is absent)
    c[:, 3]                     4            9            .

A reduction of `c` skips the dots. A subscript that takes one position of each line takes the running value, which is
present if the line has an element at that position or before it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kt.transpiler.ir.control import Jump, Region, passed
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.types import Shape
from kt.transpiler.ops.combiners import Scan
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.exchange import Repack
from kt.transpiler.ops.logic import not_equal
from kt.transpiler.ops.scans import cumsum
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.subtiles import Repeat, Section
from kt.transpiler.ops.views import Broadcast, Permute, Reshape
from kt.transpiler.padding.data import moved_axes
from kt.transpiler.padding.masks import as_mask, at_best
from kt.transpiler.padding.presence import Bound, Box, Edge, Mask, Presence, axes_of, sorted_bounds, union
from kt.transpiler.padding.rooms import Rooms


@dataclass(frozen=True, order=True)
class Line:
    """A scan ran over `coordinate // unit % count` of the coordinate along `axis`."""

    axis: int
    unit: int
    count: int
    reverse: bool


def find_lines(body: Block) -> dict[Value, frozenset[Line]]:
    """Return the results of scans, their views and what is computed from them on some path, with the scans' lines."""
    lines: dict[Value, frozenset[Line]] = {}
    changed = any(isinstance(op, Scan) for op in body.walk())
    while changed:
        changed = False
        for op in body.walk():
            for value, line in list(_found(op, lines)):
                if line not in (known := lines.get(value, frozenset())):
                    lines[value], changed = known | {line}, True
    return lines


def _found(op: Op, lines: dict[Value, frozenset[Line]]) -> Iterator[tuple[Value, Line]]:
    if isinstance(op, Region | Jump):
        yield from ((destination, line) for destination, source in passed(op) for line in lines.get(source, ()))
        return
    given = [line for value in op.operands() for line in lines.get(value, ())]
    if isinstance(op, Scan):
        given += [Line(axis, 1, op.sources[0].shape[axis], op.reverse) for axis in op.axes]
    yield from ((result, moved) for line in given if (moved := _moved(op, line)) for result in op.results)


def _moved(op: Op, line: Line) -> Line | None:
    match op:
        case Elementwise() | Scan() | Repeat():
            return line
        case Broadcast() | Permute():
            return replace(line, axis=min(moved_axes(op, [line.axis])))
        case Reshape() | Repack():
            step = line.unit * math.prod(op.source.shape[line.axis + 1 :])
            for axis, extent in enumerate(op.shape):
                stride = math.prod(op.shape[axis + 1 :])
                if step % stride == 0 and stride * extent % (step * line.count) == 0:
                    return replace(line, axis=axis, unit=step // stride)
        case Section():
            before, after, step = op.source.shape[line.axis], op.shape[line.axis], op.steps[line.axis]
            if (after, step) == (before, 1):
                return line
            if line.count == before and after > 1:
                return Line(line.axis, 1, after, line.reverse != (step < 0))
    return None


def held(op: Section, presence: Presence, lines: frozenset[Line], rooms: Rooms) -> Presence:
    """The presence of the source, with the running values of those of its lines that `op` takes one position of."""
    for line in sorted(lines):
        if op.shape[line.axis] == 1 or op.steps[line.axis] % (line.unit * line.count) == 0:
            presence = union([_reached(box, line, op.source.shape, rooms) for box in presence], rooms.greater)
    return presence


def _reached(box: Box, line: Line, shape: Shape, rooms: Rooms) -> list[Bound]:
    """The positions that have an element of the box at or before them."""
    axis = line.axis
    crossing = [bound for bound in sorted_bounds(box) if axis in bound.axes]
    edges = [bound for bound in crossing if isinstance(bound, Edge)]
    digits = [digit for edge in edges for digit in edge.digits if digit.axis == axis]
    kept = [bound for bound in box if bound not in crossing]
    if not crossing:
        return kept
    if edges == crossing and line.count == shape[axis] and all(digit.is_whole(shape) for digit in digits):
        come_first = {(digit.weight > 0) != line.reverse for digit in digits}
        if come_first == {True}:
            return [*kept, *(at_best(edge, frozenset([axis]), rooms) for edge in edges)]
        if come_first == {False}:
            return list(box)
    step = line.unit * math.prod(shape[axis + 1 :])
    split = math.prod(shape) // (line.count * step), line.count, step
    counts = cumsum(reshaped(as_mask((frozenset(crossing),), shape, rooms).tile, split), 1, reverse=line.reverse)
    counts.name = "elements_so_far"
    return [*kept, Mask(not_equal(reshaped(counts, shape), 0), axes_of(crossing))]
