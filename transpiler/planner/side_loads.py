"""Chooses the stage in which each side load arrives: a small tile, such as a row of scales, that threads read.

It goes with the operands of the MMA under which it is read, so that it holds no stage for longer than they do.
"""

from __future__ import annotations

from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.effects import can_speculate
from kt.transpiler.hw.mma import MmaInstruction
from kt.transpiler.hw.pipeline import CopyKind, Slot
from kt.transpiler.hw.side_tile import SideType
from kt.transpiler.ir.control import escapes
from kt.transpiler.mma.async_loads import AsyncLoads, before_first_use
from kt.transpiler.schedule import AsyncLoad, StagePlan


def add_side_loads(stages: list[StagePlan], loads: AsyncLoads) -> None:
    taken = loads.needed_by(each.load.op for stage in stages for each in stage.loads)  # which run ahead already
    handovers = {handover for stage in stages for each in stage.loads for handover in each.load.handovers}
    hosts = [stage for stage in stages if stage.pipeline.copy_kind is CopyKind.TMA]
    for block in dict.fromkeys(stage.block for stage in hosts):
        for load in filter(None, (loads.on_the_side(op) for op in block.ops if op not in taken)):
            joinable = [stage for stage in hosts if stage.block is block and _can_join(load, stage)]
            if joinable and handovers.issuperset(load.handovers):
                stage = _nearest(load, joinable)
                stage.side_loads.append(load)
                stage.pipeline.slots.append(Slot(load.name, SideType(load.tile.dtype, *load.matrix), load.matrix))


def _can_join(load: AsyncLoad, stage: StagePlan) -> bool:
    """The stage is waited for before the tile is used, and the tile's place can be found when the stage is filled."""
    ops = stage.block.ops
    between = ops[ops.index(stage.loads[-1].load.op) : ops.index(load.op)]
    placing = feeding(load.op.operands(), between)
    is_placed = not any(map(escapes, between)) and all(can_speculate(op) and not op.blocks() for op in placing)
    return is_placed and stage.loads[0].load.op in before_first_use(load.op, ops)


def _nearest(load: AsyncLoad, stages: list[StagePlan]) -> StagePlan:
    """The last of the stages that an MMA has begun to read when the tile is used, or else the first of them all."""
    earlier = before_first_use(load.op, stages[0].block.ops)
    read = {value.op for op in earlier if isinstance(op, MmaInstruction) for value in (op.a, op.b)}
    begun = [stage for stage in stages if any(read.intersection(each.replaces) for each in stage.loads)]
    return begun[-1] if begun else stages[0]
