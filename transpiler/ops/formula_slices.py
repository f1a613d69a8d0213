"""A part of a formula is the same formula of other coordinates: `(8 + arange(64))[1::2]` is `8 + (1 + 2 * arange(32))`.

So it takes no registers, and a gather can still see which of its elements are neighbours.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

from kt._core.dtypes import int32
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.registers import bit_count
from kt.transpiler.ops.arithmetic import add, floordiv, mod, mul
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.logic import bitwise_and
from kt.transpiler.ops.shapes import broadcast, common_shape, reshaped
from kt.transpiler.ops.subtiles import Repeat
from kt.transpiler.ops.views import Broadcast, Permute, Reshape, inverse

Coordinates = tuple[Value, ...]


def is_formula(x: Value) -> bool:
    """Whether `x` is computed from its own coordinates and from scalars alone."""
    pending, seen = [x], set[Value]()
    while pending:
        value = pending.pop()
        if value.is_distributed and value not in seen:
            if not isinstance(value.op, Iota | Elementwise | Broadcast | Permute | Reshape | Repeat):
                return False
            seen.add(value)
            pending += value.op.operands()
    return True


def resampled(x: Value, at: Coordinates) -> Value:
    """The elements of a formula at these int32 coordinates: one tile for each axis, all broadcast together."""

    @functools.cache
    def visit(value: Value, at: Coordinates) -> Value:
        if not value.is_distributed:
            return reshaped(value, ())
        match op := value.op:
            case Iota():
                return at[0]
            case Elementwise():
                inputs = [visit(each, at) for each in op.inputs]
                shape = common_shape(*inputs)
                spread = tuple(broadcast(each, shape) if each.shape else each for each in inputs)
                return build(dataclasses.replace(op, inputs=spread))
            case Permute():
                return visit(op.source, tuple(at[axis] for axis in inverse(op.axes)))
            case Broadcast():
                return visit(op.source, at[len(at) - len(op.source.shape) :])
            case Reshape():
                return visit(op.source, _regrouped(at, op.shape, op.source.shape))
            case Repeat():
                masks = ((1 << bit_count(extent)) - 1 for extent in op.source.shape)
                return visit(op.source, tuple(map(bitwise_and, at, masks)))
        raise AssertionError(f"{op} makes no formula")

    return visit(x, at)


def _regrouped(at: Coordinates, shape: Shape, other: Shape) -> Coordinates:
    """The coordinates in `other` of the same row-major position. Those along axes of extent 1 are never read."""
    axes = [(place, extent) for place, extent in zip(at, shape, strict=True) if extent > 1]
    extents = [extent for extent in other if extent > 1]
    if extents == [extent for _, extent in axes]:
        places: Sequence[Value] = [place for place, _ in axes]
    else:
        position = axes[0][0]
        for place, extent in axes[1:]:
            position = add(mul(position, extent), place)
        places = [mod(floordiv(position, math.prod(extents[k + 1 :])), extent) for k, extent in enumerate(extents)]
    remaining = iter(places)
    return tuple(next(remaining) if extent > 1 else cast(0, int32) for extent in other)
