"""Lets one block on each SM do the work of many, so that its pipelines never run dry between them.

                                   for block in range(first, blocks, multiprocessors):
    m = bid(0)              =>         m = index_of(block, 0)
    ...                                ...

A block that fills an SM leaves the tensor cores idle while it starts and ends. In a loop, the next one's
loads run under this one's epilogue. The launch stays as it is, and its further blocks exit at once. Work is dealt out
in turn, so this applies only where every block has the same amount. Assumes that stages have been counted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import int32
from kt.transpiler import cpp
from kt.transpiler.analysis.dependence import Dependences
from kt.transpiler.hw.pipeline import CopyKind, ProducerAcquire, pipelines_of
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import For, Jump, Loop, To, While, capture_call_arguments, exits_of
from kt.transpiler.ir.core import Block, Expression, Op, Statement, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.pipelining.plan_smem import is_persistent

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class GridQuery(Expression):
    """One of the functions of `kt/persistent.cuh`."""

    function: str
    bounds: Interval
    inputs: tuple[Value, ...] = ()

    def result_types(self) -> Sequence[Type]:
        return [TileType(int32)]

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return self.bounds

    def name_hint(self) -> str:
        return self.function.partition("<")[0]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("persistent")
        return cpp.call(f"kt::{self.function}", *map(out.scalar, self.inputs))


@dataclass(eq=False)
class ExitIfIdleCta(Op):
    has_effect = True

    def emit(self, out: Emitter) -> None:
        out.include("persistent")
        out.note("if (kt::is_idle_cta()) return", "the first block on each SM does this one's work")


X_OF_TURN = "block_index<0>"
_MAX_BLOCKS = 1 << 30  # as in the header


def make_persistent(kernel: KernelIR) -> None:
    ops = list(kernel.body.walk())
    if kernel.resident_blocks != 1 or not pipelines_of(kernel, CopyKind.TMA) or is_persistent(kernel):
        return
    if kernel.options.checked or any(op.orders_memory or isinstance(op, While) for op in ops):
        return
    if any(isinstance(op, Loop) and _returns_from(op) for op in ops):  # `continue` could not reach the new loop
        return
    indices = [op for op in ops if isinstance(op, BlockIndex)]
    loops = [
        op for op in ops if isinstance(op, Loop) and any(isinstance(inner, ProducerAcquire) for inner in op.walk())
    ]
    if loops and indices and Dependences(kernel.body).slice(loops).isdisjoint(indices):
        _wrap(kernel, indices)


def _returns_from(loop: Loop) -> bool:
    return any(jump.target is None for jump in exits_of(loop))


def _wrap(kernel: KernelIR, indices: list[BlockIndex]) -> None:
    origin = kernel.body.ops[-1].clone({})
    origin.location, origin.statement = kernel.location, Statement(kernel.location)
    block = Value(TileType(int32), "turn")
    block.layout = Layout.whole()
    with building(kernel, origin) as ops:
        builder().add(ExitIfIdleCta())
        numbers = Interval(0, _MAX_BLOCKS)
        first = build(GridQuery("block_number", numbers, (build(BlockIndex(0)),)))
        first.name = "first_turn"
        stop, step = build(GridQuery("block_count", numbers)), build(GridQuery("worker_count", Interval(1, 1 << 16)))
        loop = builder().add(For(first, stop, step, (), Block([block], kernel.body.ops)))
        builder().add(Jump(None))
    loop.unroll = False
    for op in loop.body.walk():
        if isinstance(op, Jump) and op.target is None:
            op.target, op.to = loop, To.NEXT
    for op in indices:
        bounds = op.interval(lambda value: numbers)
        assert bounds is not None
        index = GridQuery(f"block_index<{op.axis}>", bounds, (block,)).at(op)
        index.results, op.result.op = op.results, index
        loop.body.replace(op, [index])
    capture_call_arguments(loop.body)
    kernel.body.ops = ops
