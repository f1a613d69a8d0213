"""The schedule in words, and why a hint did not take effect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from kt._core.errors import Location
from kt._core.target import WARP
from kt.transpiler.explain.remarks import Remark
from kt.transpiler.hw.mma import MmaInstruction
from kt.transpiler.hw.pipeline import Pipeline
from kt.transpiler.ir.kernel import KernelIR


@dataclass(frozen=True)
class Choice:
    subject: str
    text: str
    location: Location | None = None


def tiles_of(pipeline: Pipeline) -> str:
    return " and ".join(f"`{slot.name}`" for slot in pipeline.slots)


def choices(kernel: KernelIR) -> Iterator[Choice]:
    yield from _for_mmas(kernel) if kernel.schedule.mmas else _for_memory(kernel)
    for (subject, location), reason in kernel.schedule.declined.items():
        yield Choice(subject, f"No, because {reason}.", location)


def _for_memory(kernel: KernelIR) -> Iterator[Choice]:
    schedule, group = kernel.schedule, kernel.group
    if kernel.mapping.blocks_per_cta > 1:
        threads = f"{group.count} thread{'s' * (group.count > 1)}"
        yield Choice(
            "Packing", f"The tiles are tiny, so {kernel.mapping.blocks_per_cta} blocks of {threads} share each CTA."
        )
    if group.ctas > 1:
        yield Choice("Spreading", f"Each block is a cluster of {group.ctas} CTAs, which hold its tiles between them.")
    if group.chunks > 1:
        how = f"they stream in {group.chunks} chunks, and are loaded again after each reduction"
        yield Choice("Spreading", f"The tiles are too large for the registers, so {how}.")
    for early in schedule.early_tiles.values():
        for load in early.queued:
            yield Choice("Pipeline", f"`cp.async` brings this tile, in {early.stages} stages.", load.location)
        for each in early.prefetched:
            yield Choice("Prefetch", "The iteration before brings this tile into L2.", each.location)
    for each in schedule.for_later_block:
        yield Choice("Prefetch", f"The block {schedule.blocks_ahead} before brings this tile into L2.", each.location)


def _for_mmas(kernel: KernelIR) -> Iterator[Choice]:
    schedule = kernel.schedule
    roles = f"{kernel.group.count // WARP} warps compute" + ", and a producer starts the loads" * schedule.has_producer
    registers = "; their threads have {1} and {0} registers".format(*schedule.registers) if schedule.registers else ""
    yield Choice("Roles", f"{roles}{registers}.")
    for op, plan in schedule.mmas.items():
        yield Choice("MMA", f"It uses `{plan.atom}`{', with its operands swapped' * plan.swapped}.", op.location)
    for stage in schedule.stages:
        pipeline = stage.pipeline
        gathered = "".join(f"; two spare warps gather `{slot.name}`" for slot in pipeline.slots if slot.is_gathered)
        depth = f"{pipeline.stages} stage{'s' * (pipeline.stages > 1)} of {pipeline.stage_bytes:,} bytes"
        yield Choice(
            "Pipeline",
            f"{pipeline.carrier} brings {tiles_of(pipeline)}, in {depth}{gathered}.",
            stage.loads[0].load.op.location,
        )
    for handover in schedule.handovers:
        what = "needs this value from them" if handover.value else "may not load ahead of this"
        yield Choice(
            "Handover", f"The producer waits for the consumers here, since it {what}.", handover.after.location
        )
    for mma in schedule.halved:
        yield Choice("MMA", "It runs in two halves, so that its result fits beside the accumulator.", mma.location)
    for early in (op for each in schedule.early_starts for op in each.ops if isinstance(op, MmaInstruction)):
        yield Choice("Overlap", "This MMA starts before the work that is written above it.", early.location)
    for loop in schedule.in_flight:
        yield Choice("Overlap", "The loop's MMAs stay in flight into its next iteration.", loop.location)
    for loop in schedule.staggered:
        yield Choice("Overlap", "One warpgroup ends the loop first, so each epilogue runs under MMAs.", loop.location)
    for turn in schedule.turns.values():
        yield Choice("Overlap", "The two warpgroups take turns at this MMA.", turn.mma.location)
    for tail in schedule.rotated.values():
        yield Choice("Overlap", "This MMA runs an iteration late, under the next one's vector work.", tail[-1].location)
    for store, how in schedule.tma_stores.items():
        yield Choice(
            "TMA store", f"The warps go on while TMA {'adds' if how.adds else 'writes'} the tile.", store.location
        )
    for store in schedule.realigned_stores:
        yield Choice("Store", "The rows are not aligned, so shared memory shifts them into vectors.", store.location)
    if schedule.is_persistent:
        order = ", the longest first" * bool(schedule.block_order)
        yield Choice("Persistence", f"One block is launched on each SM, and those do the work of all in turn{order}.")
    if schedule.multicast_blocks == 2:
        yield Choice("Multicast", "Pairs of blocks each load half of any tile that both want.")
    elif schedule.multicast_blocks > 2:
        yield Choice("Multicast", "In each cluster, the blocks that want a tile take turns to load it for all.")


def unmet_hints(kernel: KernelIR) -> Iterator[Remark]:
    options, schedule = kernel.options, kernel.schedule

    def unmet(hint: str, outcome: str, location: Location = kernel.location) -> Remark:
        return Remark(location, f"The hint `{hint}` {outcome}.", "")

    queued = {load.location: early.stages for early in schedule.early_tiles.values() for load in early.queued}
    turns_queues_off = options.num_stages == 1 and not schedule.mmas
    if options.num_stages and not (schedule.wanted_stages or queued or turns_queues_off):
        yield unmet(f"num_stages={options.num_stages}", "has no effect, because no loop has a pipeline")
    for location, stages in queued.items():
        if stages < (wanted := kernel.latencies.get(location) or options.num_stages or 0):
            name = "latency" if location in kernel.latencies else "num_stages"
            outcome = f"gives this load {stages} stages, because shared memory has no room for more"
            yield unmet(f"{name}={wanted}", outcome, location)
    pipelines = {each.load.op.location: stage.pipeline for stage in schedule.stages for each in stage.loads}
    for location, latency in kernel.latencies.items():
        if pipelines.get(location) not in schedule.wanted_stages and location not in queued:
            yield unmet(
                f"latency={latency}", "has no effect, because this is no pipelined load of an inner loop", location
            )
    for location, pipeline in pipelines.items():
        hint = (
            ("latency", kernel.latencies[location])
            if location in kernel.latencies
            else ("num_stages", options.num_stages)
        )
        if pipeline in schedule.wanted_stages and hint[1] and pipeline.stages != hint[1]:
            blocks = schedule.resident_blocks or 1
            reason = "shared memory has no room for more" + f", with {blocks} blocks on an SM" * (blocks > 1)
            if pipeline.through_registers and pipeline.stages > 1:
                reason = f"{kernel.target} loads through registers, and only one iteration ahead"
            if pipeline.stages > hint[1]:
                is_least = pipeline.stages <= pipeline.held + 1
                reason = "with fewer it could not run ahead" if is_least else "another load shares its pipeline"
            yield unmet("{}={}".format(*hint), f"gives this load {pipeline.stages} stages, because {reason}", location)
    if options.occupancy and options.occupancy != schedule.resident_blocks:
        reason = schedule.fewer_blocks
        yield unmet(f"occupancy={options.occupancy}", f"is lowered to {schedule.resident_blocks}, because {reason}")
    if options.num_ctas and options.num_ctas != kernel.cluster:
        reason = schedule.declined.get(
            ("Multicast", None), "a kernel with MMAs forms clusters only to share TMA loads, and it has none"
        )
        if kernel.cluster > 1:
            most = "two blocks, if its loads wait for threads" if schedule.handovers else "four blocks at most"
            reason = f"a kernel with MMAs shares its loads between {most}"
        if not schedule.mmas:
            too_small = "the tiles are too small for more" if kernel.target.has_clusters else "the GPU has no clusters"
            reason = schedule.declined.get(("Spreading", None), too_small)
        outcome = f"gives clusters of {kernel.cluster}" if kernel.cluster > 1 else "has no effect"
        yield unmet(f"num_ctas={options.num_ctas}", f"{outcome}, because {reason}")
