"""Asks for tiles early in a kernel with no MMA, as the schedule says.

                                if start < stop: fill(x, start)
for i in range(start, stop):    for i in range(start, stop):
    t = load(x, i)         =>       if i + 1 < stop: fill(x, i + 1); prefetch(y, i + 1)
    u = load(y, i)                  t = take()
    store(y, i, t + u)              u = load(y, i)
                                    store(y, i, t + u)
"""

from __future__ import annotations

from collections.abc import Sequence

from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.effects import can_speculate
from kt.transpiler.hw.load_queue import CommitFills, DeclareQueue, FillQueue, LoadQueue, TakeFromQueue, slots_of
from kt.transpiler.hw.prefetch import prefetch_of
from kt.transpiler.ir.builder import build, builder, building, remark
from kt.transpiler.ir.control import For, Jump, To
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.arithmetic import add
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.grid import BlockCount, BlockIndex
from kt.transpiler.ops.logic import bitwise_and, greater, less, less_equal, where
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_utils import add_guarded, counter_ahead
from kt.transpiler.schedule import EarlyTiles


def ask_for_tiles_early(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    slots = max((plan.stages * sum(map(slots_of, plan.queued)) for plan in schedule.early_tiles.values()), default=0)
    for loop, plan in schedule.early_tiles.items():
        _pipeline(kernel, loop, plan, slots)
    if schedule.for_later_block:
        _prefetch_for_later_block(kernel)
    if schedule.early_tiles or schedule.for_later_block:
        remove_dead_code(kernel)


def _add_if(condition: Value, requests: Sequence[Op], among: list[Op], mapping: dict[Value, Value]) -> None:
    """Add clones of the `requests`, and of those `among` the operations that place them, under a condition."""
    placing = feeding((value for op in requests for value in op.operands()), among)
    ops = [op.clone(mapping) for op in (*placing, *requests) if mapping.keys().isdisjoint(op.results)]
    for op in ops:
        op.statement = builder().statement
    add_guarded(condition, ops)


def _pipeline(kernel: KernelIR, loop: For, plan: EarlyTiles, slots: int) -> None:
    steps, body = Bounds(kernel.body)(loop.step), list(loop.body.ops)

    def ask(requests: Sequence[Op], base: Value, counter: Value) -> None:
        """A counter that wrapped on its way from `base` asks for a tile that nothing uses, unless that may fault."""
        up, down = less(counter, loop.stop), greater(counter, loop.stop)
        if counter is not base and not all(map(can_speculate, requests)):
            up, down = bitwise_and(up, less_equal(base, counter)), bitwise_and(down, less_equal(counter, base))
        comes = up if steps.low >= 0 else down if steps.high < 0 else where(greater(loop.step, 0), up, down)
        _add_if(comes, requests, body, {loop.counter: counter})

    if plan.prefetched:
        with building(kernel, remark(loop.location, "", "The next iteration's tiles start on their way to L2.")) as ops:
            prefetches = [prefetch_of(load, kernel.group.count) for load in plan.prefetched]
            ask(prefetches, loop.counter, counter_ahead(loop, loop.counter, 1))
        loop.body.ops[:0] = ops
    if not plan.queued:
        return

    fills, ahead, first_slot = [], plan.stages - 1, 0
    for load in plan.queued:
        queue = LoadQueue.of(load, plan.stages, first_slot)
        first_slot += plan.stages * slots_of(load)
        fills.append(FillQueue(queue, load.array, load.index).at(load))
        taken = TakeFromQueue(queue, *() if load.pads_with_zeros else (load.padding, load.array, load.index))
        loop.body.replace(load, [taken.in_place_of(load)])
    with building(
        kernel, remark(loop.location, "", "Start a later iteration's loads, and wait for this one's.")
    ) as ops:
        ask(fills, loop.counter, counter_ahead(loop, loop.counter, ahead))
        builder().add(CommitFills(pending=ahead))
    loop.body.ops[:0] = ops

    early = Value(loop.counter.type, "early")
    early.layout = Layout.whole()
    opening = remark(
        loop.location, "", f"The loop's loads run {ahead} iteration{'s' * (ahead > 1)} ahead, through shared memory."
    )
    with building(kernel, opening) as first:
        ask(fills, loop.start, counter_ahead(loop, loop.start, early) if ahead > 1 else loop.start)
        builder().add(CommitFills())
    with building(kernel, opening) as before:
        for fill in fills:
            builder().add(DeclareQueue(fill.queue, slots))
        if ahead > 1:
            start, stop, step = (constant(number, early.dtype) for number in (0, ahead, 1))
            warm_up = builder().add(For(start, stop, step, (), Block([early], first)))
            first.append(Jump(warm_up, To.NEXT).at(warm_up))
        else:
            before += first
    drain = CommitFills(pending=0).at(loop)
    drain.statement = Statement(loop.location)
    kernel.body.replace(loop, [*before, loop, drain])


def _prefetch_for_later_block(kernel: KernelIR) -> None:
    loads, ops = kernel.schedule.for_later_block, kernel.body.ops
    indices = [op.result for op in ops if isinstance(op, BlockIndex) and op.axis == 0]
    with building(
        kernel, remark(loads[-1].location, "", "The tiles of a block that is yet to start go on their way to L2.")
    ) as new:
        later = add(indices[0], kernel.schedule.blocks_ahead)
        later.name = "later_block"
        exists = less(later, build(BlockCount(0)))
        _add_if(exists, [prefetch_of(load, kernel.group.count) for load in loads], ops, dict.fromkeys(indices, later))
    kernel.body.replace(loads[-1], [loads[-1], *new])
