"""Along which axes each tile has data of its own. Along the others it is a broadcast or a formula."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kt.transpiler.ir.control import Jump, Region, passed
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.combiners import Sweep
from kt.transpiler.ops.exchange import Repack
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.statistics import Count
from kt.transpiler.ops.subtiles import Section
from kt.transpiler.ops.views import Broadcast, Permute, Reshape
from kt.transpiler.padding.presence import Axes, long_axes, reshaped_axes

Computation = Expression | Section | Repack | Fold | Count | Sweep  # its results have no data but that of its operands


def find_data(body: Block) -> dict[Value, Axes]:
    """Return the tiles and scalars that come from memory on some path, with those axes."""
    data: dict[Value, Axes] = {}
    changed = True
    while changed:
        changed = False
        for op in body.walk():
            for value, axes in _found(op, data):
                if isinstance(value.type, TileType):
                    axes = data.get(value, frozenset()) | (axes & long_axes(value.shape))
                    changed |= data.get(value) != axes
                    data[value] = axes
    return data


def _found(op: Op, data: dict[Value, Axes]) -> Iterator[tuple[Value, Axes]]:
    if isinstance(op, Region | Jump):
        yield from ((destination, data[source]) for destination, source in passed(op) if source in data)
    elif isinstance(op, Computation):
        if sources := [data[value] for value in op.operands() if value in data]:
            yield from ((result, moved_axes(op, frozenset().union(*sources))) for result in op.results)
    else:
        yield from ((result, long_axes(result.shape)) for result in op.results if isinstance(result.type, TileType))


def moved_axes(op: Op, axes: Iterable[int]) -> Axes:
    """Where the axes of an operation's source are in its result."""
    match op:
        case Permute():
            return frozenset(map(op.axes.index, axes))
        case Broadcast():
            return frozenset(axis + len(op.shape) - len(op.source.shape) for axis in axes)
        case Reshape() | Repack():
            return reshaped_axes(frozenset(axes), op.source.shape, op.shape)
    return frozenset(axes)
