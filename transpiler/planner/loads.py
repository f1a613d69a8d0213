"""Chooses the loads that go through pipelines, which of them share a stage, and which stages share a pipeline.

Each operand normally has shared memory of its own, and so has each side load. If that does not fit, the side loads stay
plain. Next, operands take turns and alike stages share one pipeline. Failing that, there are no pipelines.
Operands also take turns to make room for more blocks on an SM.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from kt._core.target import MAX_REGISTERS, REGISTER_FILE
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.hw.copiers import COPIER_REGISTERS
from kt.transpiler.hw.mailbox import MAILBOX_BYTES
from kt.transpiler.hw.mma import MmaInstruction
from kt.transpiler.hw.pipeline import CopyKind, Pipeline, Slot
from kt.transpiler.hw.smem import PackOperand, SharedType, StoreToSmem
from kt.transpiler.ir.control import Call, Loop
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.numbers import spelt_as
from kt.transpiler.ir.smem import Request
from kt.transpiler.mma.async_loads import AsyncLoads
from kt.transpiler.mma.memory_maps import against_memory_map
from kt.transpiler.mma.operands import matrix_in
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.planner.memory import could_fit
from kt.transpiler.planner.resources import consumer_registers
from kt.transpiler.planner.side_loads import add_side_loads
from kt.transpiler.schedule import AsyncLoad, PipelinedLoad, StagePlan

_LEAST_REUSE = 128  # products with each gathered element; with fewer, two warps could not keep up with the MMAs
_SPARE_REGISTERS = 64  # that the consumers keep beside their accumulator

_Found = dict[Op, tuple[PipelinedLoad, MmaInstruction]]  # by load, with the first MMA that needs it


def plan_loads(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not schedule.mmas:
        return
    loads = AsyncLoads(kernel, with_tma=schedule.may_use_tma)
    found = _find_loads(kernel, loads)
    if {each.load.copy_kind for each, _ in found.values() if each.load.loop} == {CopyKind.CP_ASYNC}:
        # A few single loads are not worth a producer's registers.
        found = _find_loads(kernel, AsyncLoads(kernel, with_tma=False))
    _give_to_copiers(kernel, found, loads)
    for op in found if schedule.may_use_tma else ():
        view = op.array.op if isinstance(op, Load) else None
        if isinstance(view, PointerView) and (reason := against_memory_map(kernel, view)):
            schedule.declined["TMA", op.location] = reason
    groups, lifetimes = list(_groups(kernel, found)), Lifetimes(kernel)
    replaced = {op for each, _ in found.values() for op in each.replaces}
    needs = [need for need in lifetimes.needs() if need.op not in replaced]
    for has_side_loads, schedule.shares_memory in ((True, False), (False, False), (False, True)):
        stages = [_stage(*group) for group in groups]
        if has_side_loads:
            add_side_loads(stages, loads)
        schedule.stages = _merged(stages, lifetimes, schedule.shares_memory)
        requests = [pipeline.request for pipeline in schedule.pipelines]
        requests += [Request(each, MAILBOX_BYTES) for each in schedule.handovers]
        if could_fit(kernel, needs, requests, shares=schedule.shares_memory):
            if schedule.shares_memory and (groups or kernel.has_async_mma):
                schedule.concession = "its operands take turns in it, so less of its work overlaps"
            _share_for_occupancy(kernel, needs)
            _overrule_stages(kernel)
            return
    schedule.stages, schedule.concession = [], "no load is prefetched" * bool(groups)


def _overrule_stages(kernel: KernelIR) -> None:
    if kernel.options.hints_are_advice and (stages := kernel.options.num_stages) and kernel.schedule.has_producer:
        kernel.schedule.declined[f"Using {stages} stages", None] = "a producer does best with those that kt counts"
        kernel.options = replace(kernel.options, num_stages=None)


def _share_for_occupancy(kernel: KernelIR, needs: list[Need]) -> None:
    """Let operands take turns if only that leaves room for the blocks that the hint asks for.

    With no hint and no pipeline, a second block is all that can run while one waits for its loads.
    """
    schedule, has_registers = kernel.schedule, 2 * kernel.group.count * MAX_REGISTERS <= REGISTER_FILE
    blocks = kernel.options.occupancy or (2 if has_registers and not schedule.stages else 1)
    requests = [replace(pipeline, stages=pipeline.held + 1).request for pipeline in schedule.pipelines]
    apart, in_turns = (could_fit(kernel, needs, requests, shares=shares, blocks=blocks) for shares in (False, True))
    if blocks > 1 and in_turns and not apart:
        schedule.shares_memory, schedule.room_for = True, blocks


def _find_loads(kernel: KernelIR, loads: AsyncLoads) -> _Found:
    """An MMA reads a tile that is its operand in the stage. Threads read any that an operand is computed from."""
    found = _Found()
    for mma in [op for op in kernel.body.walk() if isinstance(op, MmaInstruction)]:
        for op in (mma.a.op, mma.b.op):
            assert isinstance(op, StoreToSmem | PackOperand)
            root, axes = matrix_in(op.tile)
            load = loads.of(root)
            if isinstance(op, StoreToSmem) and load and load.axes == axes and _can_fill(load, op):
                found.setdefault(load.op, (PipelinedLoad(load), mma))[0].replaces.append(op)
                continue
            for load in loads.behind(op.tile, mma):
                found.setdefault(load.op, (PipelinedLoad(load), mma))
    return found


def _give_to_copiers(kernel: KernelIR, found: _Found, loads: AsyncLoads) -> None:
    """Copiers gather an operand that all of a loop's MMAs share, if TMA brings the other and registers are to spare."""
    beside_tma = {mma for each, mma in found.values() if each.load.copy_kind is CopyKind.TMA and each.load.loop}
    largest = max((op.layout.registers for op in kernel.body.walk() if isinstance(op, MmaInstruction)), default=0)
    for each, mma in found.values() if kernel.has_async_mma else ():
        loop, is_operand = each.load.loop, each.replaces and not any(op.pads_depth for op in each.replaces)
        if loop and is_operand and each.load.copy_kind is CopyKind.CP_ASYNC and mma in beside_tma:
            mmas = [op for op in loop.walk() if isinstance(op, MmaInstruction)]
            is_shared = all(op.a.op in each.replaces or op.b.op in each.replaces for op in mmas)
            reuse = sum(op.layout.shape[-1 if op.a.op in each.replaces else -2] for op in mmas)
            needed = max(largest, sum(op.layout.registers for op in mmas)) + _SPARE_REGISTERS
            if is_shared and reuse >= _LEAST_REUSE and needed <= consumer_registers(kernel, 1, COPIER_REGISTERS):
                each.load = loads.by_copiers(each.load) or each.load


def _can_fill(load: AsyncLoad, op: StoreToSmem) -> bool:
    """A pipeline that cp.async fills can be cleared just before its loop. Its copies then leave the zeros alone."""
    return not op.pads_depth or load.copy_kind is CopyKind.CP_ASYNC


def _groups(kernel: KernelIR, found: _Found) -> Iterator[tuple[Block, list[PipelinedLoad]]]:
    """A loop runs all its cp.async copies ahead together. TMA's tiles share a stage if one MMA waits for both."""
    groups: defaultdict[tuple[Block, Op | None], list[PipelinedLoad]] = defaultdict(list)
    homes = kernel.body.homes()
    for each, mma in [found[op] for op in kernel.body.walk() if op in found]:
        is_tma, loop = each.load.copy_kind is CopyKind.TMA, each.load.loop
        groups[(homes[each.load.op], mma) if is_tma or loop is None else (loop.blocks()[0], None)].append(each)
    waits = {*found, *(handover.after for each, _ in found.values() for handover in each.load.handovers)}
    for (block, first_mma), group in groups.items():
        yield from ((block, part) for part in (_uninterrupted(block, group, waits) if first_mma else [group]))


def _uninterrupted(block: Block, group: list[PipelinedLoad], waits: Container[Op]) -> list[list[PipelinedLoad]]:
    """Cut a group wherever control flow, an MMA, or a meeting of the roles comes between two of its loads."""
    parts = [[group[0]]]
    for before, each in itertools.pairwise(group):
        between = block.ops[block.ops.index(before.load.op) + 1 : block.ops.index(each.load.op)]
        has_control_flow = any(op.blocks() and not isinstance(op, Call) for op in between)
        if has_control_flow or any(isinstance(op, MmaInstruction) or op in waits for op in between):
            parts.append([])
        parts[-1].append(each)
    return parts


def _stage(block: Block, group: list[PipelinedLoad]) -> StagePlan:
    pads_depth = any(op.pads_depth for each in group for op in each.replaces)
    return StagePlan(Pipeline(group[0].load.copy_kind, list(map(_slot, group)), pads_depth), block, group)


def _slot(pipelined: PipelinedLoad) -> Slot:
    load = pipelined.load
    extents = [load.matrix, *(op.type.matrix for op in pipelined.replaces)]
    rows, columns = map(max, zip(*extents, strict=True))
    type = SharedType.covering(load.tile.dtype, rows, columns, load.matrix[1]).named_after(load.matrix)
    return Slot(load.name, type, load.matrix, load.is_by_copiers)


@dataclass
class _Span:
    """Where a pipeline is used: each end is an operation, after those that it is nested in."""

    pipeline: Pipeline
    first: tuple[Op, ...]
    last: tuple[Op, ...]
    loop: Op | None  # the innermost round its last stage


def _merged(stages: list[StagePlan], lifetimes: Lifetimes, shares_memory: bool) -> list[StagePlan]:
    """Let alike TMA stages use one pipeline if all uses of one come before the other, so that each gets its depth.

    A pipeline is a queue, and both roles go through the kernel in order. Unless a loop ends or starts in between, the
    second load would have to wait for the first one's MMA, so that is done only to save memory.
    """
    positions, kept = lifetimes.positions, defaultdict[object, list[_Span]](list)
    loops = [op for op in positions if isinstance(op, Loop)]

    def can_follow(earlier: _Span, later: _Span) -> bool:
        ends = zip(earlier.first, earlier.last, later.first, later.last, strict=False)
        depth = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, ends)))
        between = range(positions[earlier.last[depth]], positions[later.first[depth]])
        is_after_loop = later.loop is None and any(positions[loop] in between for loop in loops)
        is_sequel = earlier.loop is not later.loop or is_after_loop
        return bool(between) and (shares_memory or is_sequel)

    for stage in sorted(stages, key=lambda stage: positions[stage.loads[0].load.op]):
        if stage.pipeline.copy_kind is CopyKind.TMA:
            span, alike = (
                _span(stage, lifetimes),
                kept[tuple((s.type, s.matrix, s.is_gathered) for s in stage.pipeline.slots)],
            )
            if earlier := next((each for each in alike if can_follow(each, span)), None):
                for slot, other in zip(earlier.pipeline.slots, stage.pipeline.slots, strict=True):
                    slot.type = slot.type.named_after(slot.type.matrix, other.type.matrix)
                    slot.matrix = tuple(map(spelt_as, slot.matrix, slot.matrix, other.matrix))
                stage.pipeline, earlier.last, earlier.loop = earlier.pipeline, span.last, span.loop
            else:
                alike.append(span)
    return stages


def _span(stage: StagePlan, lifetimes: Lifetimes) -> _Span:
    first = stage.loads[0].load
    outer = lifetimes.paths[first.op]
    uses: list[Op] = [each.load.op for each in stage.loads]
    uses += [mma for each in stage.loads for op in each.replaces for mma in lifetimes.users[op.result]]
    last = max(uses, key=lifetimes.positions.__getitem__)
    return _Span(stage.pipeline, (*outer, first.op), (*lifetimes.paths[last], last)[: len(outer) + 1], first.loop)
