"""Waits for each `wgmma` as late as possible, and hands each stage back as soon as its last reader is done.

    s = wgmma(q, k)                      s = wgmma(q, k)
    o = wgmma(p, v, o)            =>     o = wgmma(p, v, o)
    m = max(s)                           s = wait(pending=1, s); release k
    ...                                  m = max(s)

Assumes layouts. Products that stay in flight between iterations have their waits already.
"""

from __future__ import annotations

from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.hw.mma import SchedulingFence, Wgmma, wait_for
from kt.transpiler.hw.pipeline import ConsumerWait, Copy, CopyKind, ProducerAcquire, Signal
from kt.transpiler.hw.smem import LoadFromSmem, PackOperand, packing_for
from kt.transpiler.ir.control import If, Jump, escapes, exits_of
from kt.transpiler.ir.core import Block, Expression, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.reduce import Combine, Fold

# What can run while products are in flight without making ptxas serialise them.
_HARMLESS = (
    Expression,
    Fold,
    Combine,
    PackOperand,
    LoadFromSmem,
    ConsumerWait,
    ProducerAcquire,
    Copy,
    Wgmma,
    SchedulingFence,
)


def insert_waits(kernel: KernelIR) -> None:
    for block in list(kernel.body.walk_blocks()):
        if not any(isinstance(op, Wgmma) and op.stays_in_flight for op in block.ops):
            _wait_at_first_use(block, one_at_a_time=bool(kernel.thrift))
        _release_after_last_uses(block)


def _is_harmless(op: Op) -> bool:
    if isinstance(op, If) and not escapes(op):
        return all(isinstance(inner, Expression | If | Jump) for inner in op.walk())
    return isinstance(op, _HARMLESS)


def _wait_at_first_use(block: Block, *, one_at_a_time: bool) -> None:
    if not any(isinstance(op, Wgmma) for op in block.ops):
        return
    users = block.users()
    # The next iteration's left operand goes into the registers that this iteration's product is still reading.
    repacking = packing_for(block.ops[-1], block.ops, users)
    in_flight: list[Wgmma] = []
    ops: list[Op] = []
    for place, op in enumerate(block.ops):
        used = set(inputs_of(op))
        if isinstance(op, Wgmma) and op.acc and len(users.get(op.acc, ())) == 1:
            used.discard(op.acc)  # products on the same sums run in order
        if op in repacking:
            used.update(each.result for each in in_flight if each.a in block.parameters)
        needs_all = not _is_harmless(op) or (one_at_a_time and isinstance(op, ConsumerWait))
        needed = [count for count, each in enumerate(in_flight, 1) if needs_all or each.result in used]
        if needed:
            done, in_flight = in_flight[: needed[-1]], in_flight[needed[-1] :]
            continued = {each.acc for each in (*done, *in_flight)}
            sums = {each.result: each for each in done if each.result not in continued}
            sources = [operand for each in done for operand in (each.a, each.b)]
            ops.append(wait_for(len(in_flight), sums, sources, block.ops[place:]))
        if isinstance(op, Wgmma):
            op.stays_in_flight = any(each.result is op.acc for each in in_flight)
            in_flight.append(op)
        ops.append(op)
    block.ops = ops


def _release_after_last_uses(block: Block) -> None:
    acquires = [
        op
        for op in block.ops
        if isinstance(op, ConsumerWait) and op.pipeline.engine is CopyKind.TMA and op.pipeline.held == 1
    ]
    if not acquires:
        return
    ops = list(block.ops)
    places = {op: place for place, op in enumerate(ops)}
    last_uses = {value: place for place, op in enumerate(ops) for value in (*inputs_of(op), *op.results)}
    for acquire in acquires:
        last = max(last_uses[tile] for tile in acquire.results)
        for op in ops[places[acquire] + 1 : last + 1]:
            for jump in exits_of(op):
                block.replace(jump, [Signal(acquire.pipeline, "consumer_release").at(acquire), jump])
        if last + 1 < len(ops):
            block.replace(ops[last], [ops[last], Signal(acquire.pipeline, "consumer_release").at(ops[last])])
