"""Splits a kernel whose pipelines TMA fills into a producer and consumers.

                                            producer:                                consumers:
    for k in range(n):                          for k in range(n):                       for k in range(n):
        producer_acquire; copy(a, k)    =>          producer_acquire; tma_load(a, k)         tile = consumer_wait
        tile = consumer_wait                                                                 ...
        ...

The producer is the backward slice of the copies, with all the control flow round them; scalars are computed in both
roles. A pipeline's position lives outside every loop, so the producer runs on into the next iteration of an outer one.
"""

from __future__ import annotations

import functools
import itertools

from kt._core.target import WARPGROUP
from kt.transpiler.hw.mailbox import DeclareMailbox, Receive, Send
from kt.transpiler.hw.peer import DeclarePeer
from kt.transpiler.hw.persistent import DealBlocks, DeclareScheduler, ForEachBlock
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, CopyTile, DeclarePipeline, ProducerTail, pipelines_of
from kt.transpiler.hw.tma import InitPipelines, TensorMapType, TmaLoad, argument_of, describe_array, usable_in
from kt.transpiler.ir.control import If, Jump, Role, Scope, WarpSpecialize
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.mma.async_loads import tma_box_rows
from kt.transpiler.passes.dead_code import keep_only, remove_dead_code
from kt.transpiler.pipelining.copiers import slice_out_copiers
from kt.transpiler.pipelining.producer import is_producers, producer_slice
from kt.transpiler.pipelining.rotate import PEELED


def warp_specialize(kernel: KernelIR) -> None:
    if not (pipelines := pipelines_of(kernel, CopyKind.TMA)):
        return
    body, end = kernel.body, Jump(None).at(kernel.body.ops[-1])
    end.statement = Statement(kernel.location)
    opening = body.ops[:1] if isinstance(body.ops[0], DeclarePeer) else []
    peer = opening[0].result if opening else None
    given, taken = kernel.schedule.registers or (None, None)
    consumers = Role(name="consumers", group=Group(kernel.group.count, first=WARPGROUP, barrier=1), registers=taken)
    producer = Role(name="producer", group=Group(WARPGROUP, barrier=2), registers=given, is_single_thread=True)
    producer.comment, consumers.comment = "one thread starts every load, ahead of its use", "the consumers compute"
    consumers.ops = body.ops[len(opening) :]
    copiers = slice_out_copiers(consumers)
    _slice_out(consumers, producer)
    _comment_on_rotation(kernel, producer)
    shared = dict.fromkeys(op.pipeline for op in producer.walk() if isinstance(op, CopyTile) and op.is_multicast)
    maps = _load_by_tma(kernel, producer)
    exits = [op for op in producer.walk() if isinstance(op, Jump) and op.target is None]
    producer.insert_before({op: [ProducerTail(each).at(end) for each in shared] for op in exits})

    schedulers = [op.scheduler for op in consumers.ops if isinstance(op, ForEachBlock)]
    dealers = [_dealer(producer, DealBlocks(each, maps[0], kernel.schedule.draws_ahead).at(end)) for each in schedulers]
    roles = WarpSpecialize((producer, *dealers, *copiers, consumers)).at(end)
    for role in roles.roles:
        role.ops[len(role.ops) - isinstance(role.ops[-1], Jump) :] = [Jump(roles).at(end)]
    setup: list[Op] = [DeclarePipeline(each, peer if each in shared else None) for each in pipelines]
    setup += [DeclareMailbox(op.mailbox, peer) for op in consumers.walk() if isinstance(op, Send)]
    setup += [DeclareScheduler(each, pipelines[0], peer) for each in schedulers]
    setup.append(InitPipelines(tuple(map for map in maps if isinstance(map.type, TensorMapType)), peer is not None))
    body.ops = [*opening, *(op.at(end) for op in setup), roles, end]
    kernel.threads = kernel.group.count + WARPGROUP
    remove_dead_code(kernel)


def _dealer(producer: Role, deal: DealBlocks) -> Role:
    comment = "another finds out which block's work comes next"
    return Role(ops=[deal], name="dealer", group=producer.group, is_aside=True, comment=comment)


def _slice_out(consumers: Block, producer: Block) -> None:
    mapping: dict[Value, Value] = {}
    producer.ops = [op.clone(mapping) for op in consumers.ops]
    keep_only(producer, producer_slice(producer))
    without_comments = functools.cache(lambda statement: Statement(statement.location))  # which are about computing
    for op in list(producer.walk()):
        op.statement = without_comments(op.statement)
        if isinstance(op, Send):
            producer.replace(op, [Receive(op.mailbox).in_place_of(op)])
        elif isinstance(op, ForEachBlock):
            op.draws = True
    for block in consumers.walk_blocks():
        block.ops = [op for op in block.ops if not is_producers(op)]


def _comment_on_rotation(kernel: KernelIR, producer: Block) -> None:
    for loop, tail in kernel.schedule.rotated.items():
        guards = (op for op in producer.walk() if isinstance(op, If) and op.location == loop.location)
        for guard, wait in itertools.product(guards, (op for op in tail if isinstance(op, ConsumerWait))):
            text = f"The loads go in the consumers' order, so `{wait.pipeline}` is an iteration behind."
            guard.statement = Statement(guard.statement.location, ["", text])
    for peeled in (op for op in producer.walk() if isinstance(op, Scope) and op.name == PEELED):
        peeled.name = "the first iteration"


def _load_by_tma(kernel: KernelIR, producer: Block) -> tuple[Value, ...]:
    maps = []
    for op in [op for op in producer.walk() if isinstance(op, CopyTile)]:
        slot, argument = op.pipeline.slots[op.slot], argument_of(op.array)
        filled = len(op.rows) if op.rows else slot.matrix[0]
        rows = tma_box_rows(filled, halved=bool(op.is_multicast) and slot.matrix[1] == slot.type.box_columns)
        assert rows is not None
        map, index = describe_array(kernel, op.array, op.index, op.axes, rows, slot.type, op.counting)
        how = rows, op.counting, op.rows, op.is_multicast, op.item, op.evict_first
        load = TmaLoad(op.pipeline, op.slot, argument, usable_in(producer, map), index, *how)
        producer.replace(op, [load.at(op)])
        maps.append(map)
    return tuple(dict.fromkeys(maps))
