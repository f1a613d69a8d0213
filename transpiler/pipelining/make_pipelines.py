"""Sends the loads that feed products through pipelines. Runs before layouts.

    lhs = stage(load(a))                 claim; copy(a); copy(b)
    rhs = stage(load(b))          =>     lhs, rhs = acquire
    acc = wgmma(lhs, rhs, acc)           acc = wgmma(lhs, rhs, acc)

A load that is staged just as it lies never passes through registers. One that an operand is computed from is read out
of its pipeline, so that it too arrives ahead of its use.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from kt.transpiler.hw.mma import MmaAtom
from kt.transpiler.hw.pipeline import ConsumerWait, CopyGathered, CopyKind, CopyTile, Pipeline, ProducerAcquire, Slot
from kt.transpiler.hw.smem import LoadFromSmem, PackOperand, SharedType, StoreToSmem
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import Call, For
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.async_loads import AsyncLoad, AsyncLoads, can_use_tma
from kt.transpiler.mma.operands import matrix_in
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.shapes import permuted, reshaped
from kt.transpiler.passes.dead_code import remove_dead_code


@dataclass
class PipelinedLoad:
    source: AsyncLoad
    first_product: MmaAtom
    replaces: list[StoreToSmem] = field(default_factory=list)

    @property
    def type(self) -> SharedType:
        rows, columns = self.source.matrix
        extents = [(rows, columns), *((stage.type.rows, stage.type.columns) for stage in self.replaces)]
        most_rows, most_columns = map(max, zip(*extents, strict=True))
        return SharedType.covering(self.source.tile.dtype, most_rows, most_columns, columns)


def pipeline_loads(kernel: KernelIR) -> None:
    if not kernel.products:
        return
    feeds = _find_feeds(kernel, with_tma=can_use_tma(kernel))
    if {feed.source.engine for feed in feeds.values() if feed.source.loop} == {CopyKind.CP_ASYNC}:
        feeds = _find_feeds(kernel, with_tma=False)  # a few single loads are not worth a producer's registers

    # A loop runs all its cp.async copies ahead together. TMA's tiles share a stage if one product waits for both.
    groups: defaultdict[tuple[Block, MmaAtom | None], list[PipelinedLoad]] = defaultdict(list)
    homes = kernel.body.homes()
    for feed in [feeds[op] for op in kernel.body.walk() if op in feeds]:
        if feed.source.engine is CopyKind.TMA:
            groups[homes[feed.source.op], feed.first_product].append(feed)
        elif isinstance(feed.source.loop, For):
            groups[feed.source.loop.body, None].append(feed)
    replaced: dict[Value, Value] = {}
    for (block, product), group in groups.items():
        for part in _uninterrupted(block, group, feeds) if product else [group]:
            replaced |= _make_pipeline(kernel, block, part)
    kernel.body.replace_uses(replaced)
    remove_dead_code(kernel)


def _find_feeds(kernel: KernelIR, *, with_tma: bool) -> dict[Op, PipelinedLoad]:
    sources = AsyncLoads(kernel, with_tma=with_tma)
    feeds: dict[Op, PipelinedLoad] = {}
    for product in [op for op in kernel.body.walk() if isinstance(op, MmaAtom)]:
        for op in (product.a.op, product.b.op):
            assert isinstance(op, StoreToSmem | PackOperand)
            root, axes = matrix_in(op.tile)
            source = sources.of(root)
            if isinstance(op, StoreToSmem) and source and source.axes == axes and _can_fill(source, op):
                feeds.setdefault(source.op, PipelinedLoad(source, product)).replaces.append(op)
                continue
            for source in sources.behind(op.tile, product):
                feeds.setdefault(source.op, PipelinedLoad(source, product))
    return feeds


def _can_fill(source: AsyncLoad, stage: StoreToSmem) -> bool:
    """A pipeline that cp.async fills can be cleared just before its loop. Its copies then leave the zeros alone."""
    return stage.repeats == 1 and (not stage.pads_depth or source.engine is CopyKind.CP_ASYNC)


def _uninterrupted(block: Block, group: list[PipelinedLoad], fed: Container[Op]) -> list[list[PipelinedLoad]]:
    """Cut a group wherever control flow, or another pipeline or product, comes between two of its loads."""
    parts = [[group[0]]]
    for before, feed in itertools.pairwise(group):
        between = block.ops[block.ops.index(before.source.op) + 1 : block.ops.index(feed.source.op)]
        has_control_flow = any(op.blocks() and not isinstance(op, Call) for op in between)
        if has_control_flow or any(isinstance(op, MmaAtom | ConsumerWait) or op in fed for op in between):
            parts.append([])
        parts[-1].append(feed)
    return parts


def _make_pipeline(kernel: KernelIR, block: Block, group: list[PipelinedLoad]) -> dict[Value, Value]:
    """Return what takes the place of each load and staged operand."""
    loads = [feed.source.op for feed in group]
    pipeline = Pipeline(
        group[0].source.engine, pads_depth=any(stage.pads_depth for feed in group for stage in feed.replaces)
    )
    for feed, load in zip(group, loads, strict=True):
        name = feed.source.tile.name or f"{load.array.name or 'array'}_tile"
        pipeline.slots.append(Slot(name, feed.type, feed.source.matrix))
    copies = [_copy(kernel, pipeline, slot, feed.source) for slot, feed in enumerate(group)]
    acquire = ConsumerWait(pipeline, kernel.has_wgmma).at(loads[0])
    claim = ProducerAcquire(pipeline).at(loads[0])
    if pipeline.engine is CopyKind.TMA:  # it is acquired where its first load stood, and filled where its last did
        block.replace(loads[0], [acquire, loads[0]])
        block.replace(loads[-1], [claim, *copies, loads[-1]])
    else:  # every iteration takes a stage, and each copy keeps the conditions round its load
        block.ops[:0] = [acquire, claim]
        for load, copy in zip(loads, copies, strict=True):
            block.replace(load, [copy, load])

    replaced: dict[Value, Value] = {}
    for feed, load, tile in zip(group, loads, acquire.results, strict=True):
        tile.name = feed.source.tile.name
        with building(kernel, load) as ops:
            matrix = build(LoadFromSmem(tile, feed.source.matrix))
            in_order = permuted(matrix, (0, 1) if feed.source.axes[0] < feed.source.axes[1] else (1, 0))
            whole = reshaped(in_order, load.result.shape)
        matrix.name = tile.name and f"{tile.name}_tile"
        block.replace(load, ops)
        replaced |= {feed.source.tile: whole} | {stage.result: tile for stage in feed.replaces}
    return replaced


def _copy(kernel: KernelIR, pipeline: Pipeline, slot: int, source: AsyncLoad) -> Op:
    op = source.op
    layout = op.pattern.preferred(kernel.group.count)
    if isinstance(op, Load):
        return CopyTile(pipeline, slot, op.array, op.index, source.axes, layout).at(op)
    return CopyGathered(op.array, op.indices, op.shape, op.mask, pipeline, slot, source.axes, layout, runs=op.runs).at(
        op
    )
