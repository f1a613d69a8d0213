"""Loads the slices of a tile one by one where only MMAs use them, so that each can go through a pipeline.

    keys = load(k, (j, 0), (64, 128))            first = load(k, (j, 0), (64, 64))
    s = mma(q, keys[:, :64].T, ...)       =>     second = load(k, (j, 1), (64, 64))
    t = mma(q, keys[:, 64:].T, ...)              s = mma(q, first.T, ...); t = mma(q, second.T, ...)

The tile's index must be a constant along each axis that is cut, since a run-time one could wrap when it is scaled.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from kt._core.dtypes import int32
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.shapes import permuted, reshaped
from kt.transpiler.ops.subtiles import Section
from kt.transpiler.ops.views import View, positions, through_views
from kt.transpiler.passes.dead_code import remove_dead_code


@dataclasses.dataclass(frozen=True)
class _Slice:
    axes: list[int]  # for each long axis of the sliced tile, the load's
    shape: tuple[int, ...]  # in the load's order
    index: dict[int, int]  # along the axes that are cut


def split_loads(kernel: KernelIR) -> None:
    ops = list(kernel.body.walk())
    if not (any(isinstance(op, Mma) for op in ops) and any(isinstance(op, Section) for op in ops)):
        return
    users, replaced = kernel.body.users(), dict[Value, Value]()
    for load in [op for op in ops if isinstance(op, Load)]:
        found = {op: _as_tile(load, op, users) for op in _readers(load.result, users)}
        slices = {op: each for op, each in found.items() if each}
        if len(slices) == len(found):
            with building(kernel, load) as loads:
                replaced |= {op.result: _loaded(load, each, op.result) for op, each in slices.items()}
            kernel.body.replace(load, [*loads, load])
    kernel.body.replace_uses(replaced)
    remove_dead_code(kernel)


def _readers(tile: Value, users: dict[Value, list[Op]]) -> Iterator[Op]:
    """The operations that use a tile, or a view of it."""
    for op in users.get(tile, ()):
        yield from _readers(op.result, users) if isinstance(op, View) else [op]


def _as_tile(load: Load, op: Op, users: dict[Value, list[Op]]) -> _Slice | None:
    """If `op` is a slice that only MMAs use, and one whole tile of the array in a tiling of its own: which."""
    if not (isinstance(op, Section) and all(isinstance(each, Mma) for each in _readers(op.result, users))):
        return None
    places = positions(op.source.shape)
    _, at = through_views(op.source, places)
    axes, shape, index = [], list(load.shape), {}
    for bits, extent, start, step, length in zip(places.axes, op.source.shape, op.starts, op.steps, op.shape):
        if extent == 1:
            continue
        if bits not in at.axes or load.shape[axis := at.axes.index(bits)] != extent:
            return None
        axes.append(axis)
        offset, tile = constant_of(start), constant_of(load.index[axis])
        if (offset, step, length) == (0, 1, extent):
            continue
        if offset is None or tile is None or step != 1 or not 0 <= offset <= extent - length:
            return None
        first = int(tile * extent + offset)
        if first % length or not 0 <= first <= int32.limits[1]:
            return None
        shape[axis], index[axis] = length, first // length
    return _Slice(axes, tuple(shape), index) if op.result.is_distributed else None


def _loaded(whole: Load, part: _Slice, like: Value) -> Value:
    index = tuple(constant(part.index[k], old.dtype) if k in part.index else old for k, old in enumerate(whole.index))
    tile = build(dataclasses.replace(whole, index=index, shape=part.shape, is_argument=False))
    tile.name = like.name or whole.result.name
    units = [axis for axis in range(len(part.shape)) if axis not in part.axes]
    return reshaped(permuted(tile, (*units, *part.axes)), like.shape)
