"""Splits a kernel whose pipelines TMA fills into a producer and consumers. Assumes that stages have been counted.

                                       if producer:                       else:
    for k in range(n):                     for k in range(n):                 for k in range(n):
        claim; copy(a, k)       =>             claim; fetch(a, k)                 tile = acquire
        tile = acquire                                                            ...
        ...

The producer is the backward slice of the copies, with all the control flow round them; scalars are computed in both
roles. A pipeline's position lives outside every loop, so the producer runs on into the next iteration of an outer one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import bool_
from kt._core.target import WARPGROUP
from kt.transpiler import cpp
from kt.transpiler.analysis.dependence import Dependences
from kt.transpiler.hw.pipeline import CopyKind, CopyTile, DeclarePipeline, ProducerAcquire, Signal, pipelines_of
from kt.transpiler.hw.tma import Intrinsic, TmaLoad, describe_array
from kt.transpiler.ir.control import If, Jump, Region, WarpSpecialize
from kt.transpiler.ir.core import Block, Expression, Op, Statement, Value
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.mma.async_loads import tma_box_rows
from kt.transpiler.passes.dead_code import keep_only, remove_dead_code
from kt.transpiler.pipelining import multicast
from kt.transpiler.pipelining.persistent import ExitIfIdleCta
from kt.transpiler.pipelining.plan_smem import PRODUCER_REGISTERS, member_registers

if TYPE_CHECKING:
    from collections.abc import Sequence

    from kt.transpiler.emit.emitter import Emitter

_ROOMY_PRODUCER_REGISTERS = 40  # enough for the divisions that place a tile


@dataclass(eq=False)
class IsFirstThread(Expression):
    is_trivial = True

    def result_types(self) -> Sequence[Type]:
        return [TileType(bool_)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.call("kt::is_producer")


def warp_specialize(kernel: KernelIR) -> None:
    pipelines = pipelines_of(kernel, CopyKind.TMA)
    if not pipelines:
        return
    body, end = kernel.body, kernel.body.ops[-1]
    leaving = [body.ops.pop(0)] if isinstance(body.ops[0], ExitIfIdleCta) else []  # before any set-up
    mapping: dict[Value, Value] = {}
    producer = Block([], [op.clone(mapping) for op in body.ops])
    keep_only(producer, Dependences(producer).slice(op for op in producer.walk() if _is_producers(op)))
    consumers = Block([], body.ops)
    for block in consumers.walk_blocks():
        block.ops = [op for op in block.ops if not _is_producers(op)]

    pairing = multicast.pair_blocks(kernel, producer)
    maps = _describe_arrays(kernel, producer, pairing)
    claims = [op for op in producer.walk() if isinstance(op, ProducerAcquire)]
    for jump in [op for op in producer.walk() if isinstance(op, Jump) and op.target is None] if pairing else ():
        producer.replace(jump, [*(Signal(pipeline, "producer_tail").at(claims[0]) for pipeline in pipelines), jump])

    start = end.clone({})
    start.statement = Statement(kernel.location)
    roles = _roles(kernel, producer, consumers, start)
    setup = [*pairing.ops] if pairing else []
    for pipeline in pipelines:
        declaration = DeclarePipeline(pipeline, pairing.paired if pairing else None).at(start)
        declaration.statement = Statement(
            next(claim for claim in claims if claim.pipeline is pipeline).statement.location
        )
        setup.append(declaration)
    body.ops = [
        *leaving,
        *setup,
        _start_pipelines(maps, in_cluster=bool(pairing)).at(start),
        roles,
        Jump(None).at(start),
    ]
    kernel.group = Group(kernel.group.count, first=WARPGROUP, barrier=1)
    kernel.threads = kernel.group.count + WARPGROUP
    remove_dead_code(kernel)


def _start_pipelines(maps: tuple[Value, ...], *, in_cluster: bool) -> Op:
    if in_cluster:
        return Intrinsic(
            "kt::init_pipelines</*InCluster=*/true>", "tma_pipeline", "both blocks' barriers are set up", maps
        )
    return Intrinsic("kt::init_pipelines", "tma_pipeline", "the barriers are set up before anyone uses them", maps)


def _is_producers(op: Op) -> bool:
    return isinstance(op, ProducerAcquire | CopyTile) and op.pipeline.engine is CopyKind.TMA


def _describe_arrays(kernel: KernelIR, producer: Block, pairing: multicast.Pairing | None) -> tuple[Value, ...]:
    maps = []
    for op in [op for op in producer.walk() if isinstance(op, CopyTile)]:
        slot, shared = op.pipeline.slots[op.slot], pairing.shared.get(op) if pairing else None
        is_one_box = slot.matrix[1] == slot.type.box_columns
        rows = tma_box_rows(slot.matrix[0], halved=shared is not None and is_one_box)
        assert rows is not None
        map, index = describe_array(kernel, op.array, op.index, op.axes, rows, slot.type)
        producer.replace(op, [TmaLoad(op.pipeline, op.slot, map, index, rows, shared).at(op)])
        maps.append(map)
    return tuple(dict.fromkeys(maps))


def _roles(kernel: KernelIR, producer: Block, consumers: Block, origin: Op) -> WarpSpecialize:
    blocks = kernel.resident_blocks or 1
    spare = member_registers(kernel, blocks, _ROOMY_PRODUCER_REGISTERS) >= 232 and _computes_much(producer)
    given = _ROOMY_PRODUCER_REGISTERS if spare else PRODUCER_REGISTERS
    taken = member_registers(kernel, blocks, given)

    first = IsFirstThread().at(origin)
    alone = If(first.result, producer, Block()).at(origin)
    roles = WarpSpecialize(
        Block([], [first, alone]), consumers, "the producer starts every load", "the consumers compute"
    ).at(origin)
    if taken > given and kernel.group.count * blocks > WARPGROUP:  # else every thread has all that it can use
        roles.others.ops.insert(
            0, Intrinsic(f"kt::setmaxnreg_dec<{given}>", "ptx/roles", "for the consumers").at(origin)
        )
        consumers.ops.insert(0, Intrinsic(f"kt::setmaxnreg_inc<{taken}>", "ptx/roles", "from the producer").at(origin))
    for block, region in ((producer, alone), (alone.otherwise, alone), (roles.others, roles), (consumers, roles)):
        _end_in(block, region)
    return roles


def _computes_much(producer: Block) -> bool:
    return sum(isinstance(op, Expression) and not op.is_trivial for op in producer.walk()) > 12


def _end_in(block: Block, region: Region) -> None:
    last = block.ops[-1] if block.ops else None
    if isinstance(last, Jump):
        block.ops.pop()
    block.ops.append(Jump(region).at(region))
