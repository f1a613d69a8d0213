"""Shares an SM out: how many blocks it holds, whether they persist, and each pipeline's stages. Assumes waits.

Several blocks on an SM come before deep pipelines, since one's start and end then run under the others' MMAs.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from kt._core.target import MAX_REGISTERS, MAX_THREADS, REGISTER_FILE, WARPGROUP
from kt.transpiler.analysis.row_gathers import gathers_along_a_row
from kt.transpiler.analysis.smem import Lifetimes
from kt.transpiler.hw.copiers import COPIER_REGISTERS
from kt.transpiler.hw.mma import MmaInstruction, Wgmma
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, Pipeline, pipelines_of
from kt.transpiler.hw.realigned_store import BAND_UNIT, RealignedStore
from kt.transpiler.hw.smem import LoadFromSmem
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.legality import NARROW_COLUMNS
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.planner.memory import MIN_SCRATCH_BYTES, USUAL_BLOCKS, fits
from kt.transpiler.planner.persistence import against_persistence, strides_over_grid

_MAX_STAGES = {CopyKind.TMA: 6, CopyKind.CP_ASYNC: 4}  # unless a hint asks for more
_MAX_SMALL_STAGES = 16  # of TMA, as far as they fill no more than `_MAX_STAGES` usual ones
_USUAL_STAGE_BYTES = 16 * 1024
_ENOUGH_STAGES = 3
_STREAMING_BYTES = 48 * 1024  # on their way to each SM, for the memory's full speed
_STAGES_AFTER_REGISTERS = 2  # one is enough to load ahead, and a second saves a barrier
_MOST_BANDS = 6
_MAX_BLOCKS = 16
_SPARE_REGISTERS = 40  # beside the accumulators: for addresses, operands and the epilogue
_INSTRUCTION_SPARE = 32  # ptxas wants a wgmma's accumulator and so many more within the count at launch
PRODUCER_REGISTERS = 24


def plan_resources(kernel: KernelIR) -> None:
    schedule, hint = kernel.schedule, kernel.options.occupancy
    if not (schedule.mmas or hint):
        # Unless one block will do, ptxas saves registers by parting the reads of a line, which L1 then drops too soon.
        schedule.resident_blocks = 1 if any(map(gathers_along_a_row, kernel.body.walk())) else None
        return
    pipelines, memory = pipelines_of(kernel), _Memory(kernel)
    hot = _hot_pipelines(kernel, pipelines)
    schedule.wanted_stages = _hinted_stages(kernel, hot)
    limits = {each: max(each.held, schedule.wanted_stages.get(each, _most_stages(each))) for each in pipelines}
    for pipeline in pipelines if not kernel.target.has_async_copy else ():
        pipeline.through_registers, limits[pipeline] = True, min(limits[pipeline], _STAGES_AFTER_REGISTERS)
    for pipeline in pipelines:
        needs_second = pipeline.copy_kind is CopyKind.CP_ASYNC or (pipeline in hot and not kernel.has_async_mma)
        pipeline.stages = min(limits[pipeline], pipeline.least_ahead if needs_second else pipeline.held)

    further = 0 if hint else _stages_ahead(kernel, hot) - 1
    if schedule.mmas:
        memory.squeeze_scratch(schedule.room_for)
        memory.make_room({each: min(limits[each], 2) for each in hot if each.stages < 2})
    is_deep = kernel.options.num_stages and not hint  # then the stages come before the blocks
    useful = {each: limits[each] if is_deep else min(limits[each], each.least_ahead + further) for each in hot}
    most = hint or (1 if strides_over_grid(kernel) else USUAL_BLOCKS)
    reasons = {n: _against_blocks(kernel, n, memory.fits(n, useful)) for n in range(2, most + 1)}
    blocks = max((n for n, reason in reasons.items() if not reason), default=1)
    schedule.resident_blocks, schedule.fewer_blocks = blocks if hint or pipelines else None, reasons.get(blocks + 1, "")
    if not schedule.mmas:
        return
    if schedule.has_producer and (reason := against_persistence(kernel)):
        schedule.declined["Persistence", None] = reason
    schedule.is_persistent = schedule.has_producer and ("Persistence", None) not in schedule.declined
    memory.squeeze(pipelines)
    memory.grow({each: min(limits[each], _ENOUGH_STAGES) for each in hot}, blocks)
    memory.grow(schedule.wanted_stages, blocks)
    if blocks == 1:  # where the block goes on to another tile, its first loads can then start early
        loads = ((stage.pipeline, stage.loads[0].load) for stage in schedule.stages if stage.pipeline not in hot)
        memory.grow({pipeline: 2 for pipeline, load in loads if load.loop or schedule.is_persistent}, blocks)
    memory.grow({each: limits[each] for each in hot}, blocks)
    if blocks == 1 and schedule.has_producer:
        memory.widen_bands()


def _most_stages(pipeline: Pipeline) -> int:
    most = _MAX_STAGES[pipeline.copy_kind]
    if pipeline.copy_kind is CopyKind.TMA:
        return max(most, min(_MAX_SMALL_STAGES, most * _USUAL_STAGE_BYTES // pipeline.stage_bytes))
    return most


def _stages_ahead(kernel: KernelIR, hot: list[Pipeline]) -> int:
    """Those that come before a further block. A grid that streams its operands often has just one for each SM."""
    mmas = (op for op in kernel.body.walk() if isinstance(op, MmaInstruction))
    if len(hot) != 1 or not all(isinstance(op, Wgmma) and op.layout.shape[-1] <= NARROW_COLUMNS for op in mmas):
        return 1
    return -(-_STREAMING_BYTES // hot[0].stage_bytes)


def _against_blocks(kernel: KernelIR, blocks: int, has_memory: bool) -> str:
    if not kernel.schedule.stages and (blocks * kernel.threads > MAX_THREADS or blocks > _MAX_BLOCKS):
        return f"kt limits registers for no more than {MAX_THREADS:,} threads, or {_MAX_BLOCKS} blocks"
    if not has_memory:
        return "an SM lacks the shared memory for more"
    return "an SM lacks the registers for more" if kernel.schedule.mmas and not _has_registers(kernel, blocks) else ""


def _hot_pipelines(kernel: KernelIR, pipelines: list[Pipeline]) -> list[Pipeline]:
    """Those that feed an innermost loop, or what was one until it was unrolled."""
    paths = enclosing(kernel.body)
    nests: dict[Pipeline, list[list[Loop]]] = {pipeline: [] for pipeline in pipelines}  # the loops round each use
    for op in paths:
        if isinstance(op, ConsumerWait):
            nests[op.pipeline].append([each for each in paths[op] if isinstance(each, Loop)])
    deepest = {pipeline: max(nests[pipeline], key=len) for pipeline in pipelines}
    outer = {loop for nest in deepest.values() for loop in nest[:-1]}
    unrolled = {each for each in pipelines if kernel.schedule.shares_memory and len(nests[each]) > 1}
    return [each for each in pipelines if each in unrolled or (deepest[each] and deepest[each][-1] not in outer)]


def _hinted_stages(kernel: KernelIR, hot: list[Pipeline]) -> dict[Pipeline, int]:
    """The load that wants the most stages decides. cuTile's programs set `latency` freely, so it costs no overlap."""
    wanted, hint = {}, kernel.options.num_stages
    for pipeline in hot:
        loads = (each.load.op for stage in kernel.schedule.stages if stage.pipeline is pipeline for each in stage.loads)
        latencies, usual = [kernel.latencies.get(op.location) for op in loads], hint or _most_stages(pipeline)
        if hint or any(latencies):
            wanted[pipeline] = max(max(each, pipeline.held + 1) if each else usual for each in latencies)
    return wanted


class _Memory:
    def __init__(self, kernel: KernelIR) -> None:
        self._kernel, self._lifetimes = kernel, Lifetimes(kernel)
        self._needs = self._lifetimes.needs()

    def fits(self, blocks: int, stages: Mapping[Pipeline, int]) -> bool:
        """Whether an SM holds so many blocks, if some of the pipelines had these `stages` instead."""
        needs = [
            replace(need, request=replace(own, stages=stages.get(own, own.stages)).request)
            if isinstance(own := need.request.buffer, Pipeline)
            else need
            for need in self._needs
        ]
        return fits(self._kernel, needs, shares=self._kernel.schedule.shares_memory, blocks=blocks)

    def grow(self, limits: Mapping[Pipeline, int], blocks: int) -> None:
        """Add stages to the shortest of some pipelines, while all fit."""
        while growing := [pipeline for pipeline, limit in limits.items() if pipeline.stages < limit]:
            fewest = min(pipeline.stages for pipeline in growing)
            grown = {pipeline: fewest + 1 for pipeline in growing if pipeline.stages == fewest}
            if not self.fits(blocks, grown):
                return
            for pipeline in grown:
                pipeline.stages += 1

    def widen_bands(self) -> None:
        """Give the memory that is left to realigned stores, whose warps take turns with a band of rows each."""
        for op in (op for op in self._kernel.body.walk() if isinstance(op, RealignedStore)):
            for rounds in range(1, _MOST_BANDS + 1):
                op.band = -(-op.rows // (rounds * BAND_UNIT)) * BAND_UNIT
                self._needs = self._lifetimes.needs()
                if self.fits(1, {}):
                    break
            else:
                op.band = None

    def squeeze_scratch(self, blocks: int, stages: Mapping[Pipeline, int] | None = None) -> None:
        while not self.fits(blocks, stages or {}) and self._kernel.scratch_bytes > MIN_SCRATCH_BYTES:
            self._kernel.scratch_bytes //= 2
            self._needs = self._lifetimes.needs()

    def make_room(self, stages: Mapping[Pipeline, int]) -> None:
        """Give up scratch memory for these stages, if that is enough."""
        before = self._kernel.scratch_bytes, self._needs
        self.squeeze_scratch(1, stages)
        if not self.fits(1, stages):
            self._kernel.scratch_bytes, self._needs = before

    def squeeze(self, pipelines: list[Pipeline]) -> None:
        """Where even the fewest useful stages do not fit, stop prefetching."""
        for pipeline in pipelines:
            if pipeline.stages > pipeline.held and not self.fits(1, {}):
                pipeline.stages = pipeline.held


def producer_registers(kernel: KernelIR) -> int:
    """The fewest that a thread of the producer's warpgroup needs."""
    return COPIER_REGISTERS if kernel.schedule.has_copiers else PRODUCER_REGISTERS


def consumer_registers(kernel: KernelIR, blocks: int, producer_registers: int) -> int:
    """The most registers that a consumer's thread can have beside a producer. Counts go in steps of 8."""
    threads = kernel.group.count + WARPGROUP
    launched = min(REGISTER_FILE // (blocks * threads), MAX_REGISTERS) // 8 * 8
    return min((launched * threads - producer_registers * WARPGROUP) // kernel.group.count // 8 * 8, 240)


def _distinct_mmas(kernel: KernelIR) -> list[MmaInstruction]:
    """Each MMA once, though it was cloned, and none of a loop that only goes on with the work of the one before."""
    mmas = {(op.location, op.layout): op for op in kernel.body.walk() if isinstance(op, MmaInstruction)}
    loops = (op for op in kernel.body.walk() if isinstance(op, Loop))
    keys = [[(op.location, op.layout) for op in loop.body.ops if isinstance(op, MmaInstruction)] for loop in loops]
    for earlier, later in itertools.pairwise(filter(None, keys)):
        if [layout for _, layout in earlier] == [layout for _, layout in later]:
            mmas = {key: op for key, op in mmas.items() if key not in earlier or key in later}
    return list(mmas.values())


def _has_registers(kernel: KernelIR, blocks: int) -> bool:
    """Whether an SM's registers suffice for so many blocks."""
    ops, has_producer = list(kernel.body.walk()), kernel.schedule.has_producer
    plain = REGISTER_FILE // (blocks * kernel.group.count)
    available = consumer_registers(kernel, blocks, producer_registers(kernel)) if has_producer else plain
    mmas = _distinct_mmas(kernel)
    accumulators = sum(op.layout.registers * max(1, op.dtype.itemsize // 4) for op in mmas)
    needed = accumulators + _SPARE_REGISTERS + (accumulators // 4 if len(mmas) > 1 and kernel.has_async_mma else 0)
    needed += max((op.operand_registers for op in mmas), default=0)
    moved = [op.result for op in ops if isinstance(op, Load | Gather | LoadFromSmem | ConvertLayout)]
    needed += max((value.assigned_layout.registers * value.dtype.itemsize // 4 for value in moved), default=0)
    needed += sum(each.filled_bytes for each in pipelines_of(kernel) if each.through_registers) // (4 * kernel.threads)
    widest = max((op.columns // 2 for op in mmas if isinstance(op, Wgmma)), default=0)
    launched = REGISTER_FILE // (blocks * (kernel.group.count + WARPGROUP * has_producer)) // 8 * 8
    return available >= MAX_REGISTERS or (needed <= available and widest + _INSTRUCTION_SPARE <= launched)
