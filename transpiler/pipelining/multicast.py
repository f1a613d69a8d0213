"""Lets the two blocks of a cluster share the tiles that both want, each loading half and sending it to both.

Which blocks want the same tile depends on run-time sizes, so the producer computes its neighbour's tile index beside
its own and compares them at each load. That needs the two to go round their pipelines in step: all the producer's
control flow must be the same for neighbouring blocks, but for the start of one outermost loop, as in a persistent grid.
That loop's trip counts are compared when the kernel starts, and blocks whose counts differ each load alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kt._core.dtypes import bool_, int32
from kt.transpiler import cpp
from kt.transpiler.analysis.dependence import feeding, inputs_of
from kt.transpiler.analysis.speculation import can_speculate
from kt.transpiler.hw.pipeline import CopyTile, PipelineOp
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import For, If, Jump, Loop, To, enclosing, escapes
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.arithmetic import add, sub
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.ops.logic import bitwise_and, equal
from kt.transpiler.pipelining.persistent import X_OF_TURN, GridQuery

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


class NeighbourIndex(BlockIndex):
    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.from_unsigned("int", cpp.binary(cpp.Expr("blockIdx.x"), "^", cpp.number(1)))

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(0, int32.limits[1])


@dataclass(eq=False)
class PeerHasSameTripCount(Expression):
    """Whether the block has a neighbour in its cluster; and, given a loop's bounds, one with the same trip count."""

    bounds: tuple[Value, ...] = ()  # its start, its neighbour's start, the stop and the step

    def result_types(self) -> Sequence[Type]:
        return [TileType(bool_)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("tma_pipeline")
        return cpp.call("kt::peer_has_same_trip_count", *map(out.scalar, self.bounds))


@dataclass
class Pairing:
    ops: list[Op]  # that every thread runs first, to find `paired`
    paired: Value
    shared: dict[Op, Value] = field(default_factory=dict)  # for each copy, whether the neighbour's is the same


def pair_blocks(kernel: KernelIR, producer: Block) -> Pairing | None:
    """Add the neighbour's indices to the producer, if it has loads in a loop and the blocks can keep in step."""
    paths = enclosing(producer)
    repeated = [op for op in paths if isinstance(op, CopyTile) and any(isinstance(each, Loop) for each in paths[op])]
    repeated = [op for op in repeated if not any(map(_is_own_index, op.index))]
    varying: set[Value] = set()
    strided: list[For] = []
    if kernel.options.num_ctas == 1 or not repeated or not _find_varying(producer, varying, strided, top=True):
        return None
    if len(strided) > 1:
        return None
    entry = feeding([v for loop in strided for v in (loop.start, loop.stop, loop.step)], producer.ops)
    if any(_has_loads(op) or escapes(op) or not _can_run_first(op, producer, varying) for op in entry):
        return None

    mine: dict[Value, Value] = {}
    theirs: dict[Value, Value] = {}
    ops = [op.clone(mine) for op in entry]
    theirs.update(mine)
    ops += [_neighbours(op, theirs) for op in entry if not varying.isdisjoint(op.results)]
    bounds = [
        side.get(v, v)
        for loop in strided
        for side, v in ((mine, loop.start), (theirs, loop.start), (mine, loop.stop), (mine, loop.step))
    ]
    with building(kernel, producer.ops[0]) as deciding:
        paired = build(PeerHasSameTripCount(tuple(bounds)))
    for value in (value for op in ops for value in op.results):
        value.name = None
    paired.name = "paired"
    pairing = Pairing(ops + deciding, paired)
    _add_neighbour(kernel, producer, varying, {}, pairing, set(repeated))
    kernel.cluster = 2
    return pairing


def _can_run_first(op: Op, producer: Block, varying: set[Value]) -> bool:
    """Whether `op` can run before any `return`, and for a neighbour that may not exist."""
    earlier = producer.ops[: producer.ops.index(op)]
    return can_speculate(op) or (varying.isdisjoint(op.results) and not any(map(escapes, earlier)))


def _is_own_index(value: Value) -> bool:
    op = value.op
    return (isinstance(op, BlockIndex) and op.axis == 0) or (isinstance(op, GridQuery) and op.function == X_OF_TURN)


def _has_loads(op: Op) -> bool:
    return any(isinstance(inner, PipelineOp) for inner in op.walk())


def _reads_block_index(op: Op) -> bool:
    return any(isinstance(inner, BlockIndex) and inner.axis == 0 for inner in op.walk())


def _find_varying(block: Block, varying: set[Value], strided: list[For], *, top: bool) -> bool:
    """Collect the values that differ between neighbours, and return whether the control flow is free of them."""
    for op in block.ops:
        if isinstance(op, PipelineOp):
            continue
        if not _has_loads(op) and not isinstance(op, Jump):
            if _reads_block_index(op) or not varying.isdisjoint(inputs_of(op)):
                if escapes(op):
                    return False
                varying.update(op.results)
            continue
        steering = set(op.operands()) & varying
        if top and isinstance(op, For) and steering == {op.start} and op.start not in (op.stop, op.step, *op.initial):
            strided.append(op)
            varying.add(op.counter)
        elif steering:
            return False
        if not all(_find_varying(inner, varying, strided, top=False) for inner in op.blocks()):
            return False
    return True


def _neighbours(op: Op, theirs: dict[Value, Value]) -> Op:
    """Return `op` as the neighbour computes it."""
    twin = op.clone(theirs)
    for inner in twin.walk():
        if type(inner) is BlockIndex and inner.axis == 0:
            inner.__class__ = NeighbourIndex
    for result in twin.results:
        result.name = result.name and f"their_{result.name}"
    return twin


def _neighbours_if(paired: Value, op: Op, theirs: dict[Value, Value]) -> Op:
    """The same, but a block that loads alone skips it and takes its own results."""
    twin = _neighbours(op, theirs)
    guard = If(paired, Block([], [twin]), Block()).at(op)
    guard.set_results(result.like() for result in twin.results)
    for side, source in ((guard.then, twin), (guard.otherwise, op)):
        side.ops.append(Jump(guard, To.END, tuple(source.results)).at(op))
    theirs.update(zip(op.results, guard.results, strict=True))
    return guard


def _add_neighbour(
    kernel: KernelIR, block: Block, varying: set[Value], theirs: dict[Value, Value], pairing: Pairing, repeated: set[Op]
) -> None:
    ops: list[Op] = []
    for op in block.ops:
        if isinstance(op, CopyTile) and op in repeated:
            with building(kernel, op) as comparing:
                tests = [equal(value, theirs[value]) for value in op.index if value in varying]
                pairing.shared[op] = functools.reduce(bitwise_and, tests) if tests else constant(True, bool_)
            ops += comparing
        ops.append(op)
        if isinstance(op, For) and op.counter in varying:
            with building(kernel, op) as first:
                theirs[op.counter] = add(op.counter, sub(theirs[op.start], op.start))
            theirs[op.counter].name = f"their_{op.counter.name or 'iteration'}"
            _add_neighbour(kernel, op.body, varying, theirs, pairing, repeated)
            op.body.ops[:0] = first
        elif _has_loads(op):
            for inner in op.blocks():
                _add_neighbour(kernel, inner, varying, theirs, pairing, repeated)
        elif not varying.isdisjoint(op.results):
            ops.append(_neighbours(op, theirs) if can_speculate(op) else _neighbours_if(pairing.paired, op, theirs))
    block.ops = ops
