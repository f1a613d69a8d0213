"""Lets one block on each SM do the work of many, where the schedule says so.

                                   for turn in range(first, blocks, sms):
    m = bid(0)              =>         m = index_of(turn, 0)
    ...                                ...

A block that fills an SM leaves the tensor cores idle while it starts and ends. In a loop, the next one's loads run
under this one's epilogue. The launch stays as it is, and its further blocks exit at once.
"""

from __future__ import annotations

from kt._core.dtypes import int32
from kt.transpiler.hw.persistent import ExitIfIdleCta, GridQuery
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import For, Jump, To, capture_call_arguments
from kt.transpiler.ir.core import Block, Statement, Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.grid import BlockIndex

_MAX_BLOCKS = 1 << 30  # as in the header


def make_persistent(kernel: KernelIR) -> None:
    if not kernel.schedule.is_persistent:
        return
    indices = [op for op in kernel.body.walk() if isinstance(op, BlockIndex)]
    origin = Jump(None).at(kernel.body.ops[-1])
    origin.location, origin.statement = kernel.location, Statement(kernel.location)
    turn = Value(TileType(int32), "turn")
    turn.layout = Layout.whole()
    with building(kernel, origin) as ops:
        builder().add(ExitIfIdleCta())
        numbers = Interval(0, _MAX_BLOCKS)
        first = build(GridQuery("block_number", numbers, (build(BlockIndex(0)),)))
        first.name = "first_turn"
        stop, step = build(GridQuery("block_count", numbers)), build(GridQuery("worker_count", Interval(1, 1 << 16)))
        loop = builder().add(For(first, stop, step, (), Block([turn], kernel.body.ops)))
        builder().add(Jump(None))
    loop.unroll = False
    for op in loop.body.walk():
        if isinstance(op, Jump) and op.target is None:
            op.target, op.to = loop, To.NEXT
    for op in indices:
        bounds = op.interval(lambda value: numbers)
        assert bounds is not None
        loop.body.replace(op, [GridQuery(f"block_index<{op.axis}>", bounds, (turn,)).in_place_of(op)])
    capture_call_arguments(loop.body)
    kernel.body.ops = ops
