"""Sends the loads that feed products through rings. Runs before layouts.

    lhs = stage(load(a))                 claim; copy(a); copy(b)
    rhs = stage(load(b))          =>     lhs, rhs = acquire
    acc = wgmma(lhs, rhs, acc)           acc = wgmma(lhs, rhs, acc)

A load that is staged just as it lies never passes through registers. One that an operand is computed from is read out
of its ring, so that it too arrives ahead of its use.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import Call, For
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.shapes import permuted, reshaped
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.products.instructions import Product
from kt.transpiler.products.operands import matrix_in
from kt.transpiler.products.rings import Acquire, Claim, CopyGathered, CopyTile, Engine, Ring, Slot
from kt.transpiler.products.shared import Pack, SharedType, Stage, Unstage
from kt.transpiler.products.sources import Source, Sources, can_use_tma


@dataclass
class _Feed:
    source: Source
    first_product: Product
    replaces: list[Stage] = field(default_factory=list)

    @property
    def type(self) -> SharedType:
        rows, columns = self.source.matrix
        extents = [(rows, columns), *((stage.type.rows, stage.type.columns) for stage in self.replaces)]
        most_rows, most_columns = map(max, zip(*extents, strict=True))
        return SharedType.covering(self.source.tile.dtype, most_rows, most_columns, columns)


def feed_from_rings(kernel: Kernel) -> None:
    if not kernel.products:
        return
    feeds = _find_feeds(kernel, with_tma=can_use_tma(kernel))
    if {feed.source.engine for feed in feeds.values() if feed.source.loop} == {Engine.CP_ASYNC}:
        feeds = _find_feeds(kernel, with_tma=False)  # a few single loads are not worth a producer's registers

    # A loop runs all its cp.async copies ahead together. TMA's tiles share a stage if one product waits for both.
    groups: defaultdict[tuple[Block, Product | None], list[_Feed]] = defaultdict(list)
    homes = kernel.body.homes()
    for feed in [feeds[op] for op in kernel.body.walk() if op in feeds]:
        if feed.source.engine is Engine.TMA:
            groups[homes[feed.source.op], feed.first_product].append(feed)
        elif isinstance(feed.source.loop, For):
            groups[feed.source.loop.body, None].append(feed)
    replaced: dict[Value, Value] = {}
    for (block, product), group in groups.items():
        for part in _uninterrupted(block, group, feeds) if product else [group]:
            replaced |= _make_ring(kernel, block, part)
    kernel.body.replace_uses(replaced)
    remove_dead_code(kernel)


def _find_feeds(kernel: Kernel, *, with_tma: bool) -> dict[Op, _Feed]:
    sources = Sources(kernel, with_tma=with_tma)
    feeds: dict[Op, _Feed] = {}
    for product in [op for op in kernel.body.walk() if isinstance(op, Product)]:
        for op in (product.a.op, product.b.op):
            assert isinstance(op, Stage | Pack)
            root, axes = matrix_in(op.tile)
            source = sources.of(root)
            if isinstance(op, Stage) and source and source.axes == axes and _can_fill(source, op):
                feeds.setdefault(source.op, _Feed(source, product)).replaces.append(op)
                continue
            for source in sources.behind(op.tile, product):
                feeds.setdefault(source.op, _Feed(source, product))
    return feeds


def _can_fill(source: Source, stage: Stage) -> bool:
    """A ring that cp.async fills can be cleared just before its loop. Its copies then leave the zeros alone."""
    return stage.repeats == 1 and (not stage.pads_depth or source.engine is Engine.CP_ASYNC)


def _uninterrupted(block: Block, group: list[_Feed], fed: Container[Op]) -> list[list[_Feed]]:
    """Cut a group wherever control flow, or another ring or product, comes between two of its loads."""
    parts = [[group[0]]]
    for before, feed in itertools.pairwise(group):
        between = block.ops[block.ops.index(before.source.op) + 1 : block.ops.index(feed.source.op)]
        has_control_flow = any(op.blocks() and not isinstance(op, Call) for op in between)
        if has_control_flow or any(isinstance(op, Product | Acquire) or op in fed for op in between):
            parts.append([])
        parts[-1].append(feed)
    return parts


def _make_ring(kernel: Kernel, block: Block, group: list[_Feed]) -> dict[Value, Value]:
    """Return what takes the place of each load and staged operand."""
    loads = [feed.source.op for feed in group]
    ring = Ring(group[0].source.engine, pads_depth=any(stage.pads_depth for feed in group for stage in feed.replaces))
    for feed, load in zip(group, loads, strict=True):
        name = feed.source.tile.name or f"{load.array.name or 'array'}_tile"
        ring.slots.append(Slot(name, feed.type, feed.source.matrix))
    copies = [_copy(kernel, ring, slot, feed.source) for slot, feed in enumerate(group)]
    acquire = Acquire(ring, kernel.has_wgmma).at(loads[0])
    claim = Claim(ring).at(loads[0])
    if ring.engine is Engine.TMA:  # it is acquired where its first load stood, and filled where its last did
        block.replace(loads[0], [acquire, loads[0]])
        block.replace(loads[-1], [claim, *copies, loads[-1]])
    else:  # every trip takes a stage, and each copy keeps the conditions round its load
        block.ops[:0] = [acquire, claim]
        for load, copy in zip(loads, copies, strict=True):
            block.replace(load, [copy, load])

    replaced: dict[Value, Value] = {}
    for feed, load, tile in zip(group, loads, acquire.results, strict=True):
        tile.name = feed.source.tile.name
        with building(kernel, load) as ops:
            matrix = build(Unstage(tile, feed.source.matrix))
            in_order = permuted(matrix, (0, 1) if feed.source.axes[0] < feed.source.axes[1] else (1, 0))
            whole = reshaped(in_order, load.result.shape)
        matrix.name = tile.name and f"{tile.name}_tile"
        block.replace(load, ops)
        replaced |= {feed.source.tile: whole} | {stage.result: tile for stage in feed.replaces}
    return replaced


def _copy(kernel: Kernel, ring: Ring, slot: int, source: Source) -> Op:
    op = source.op
    layout = op.pattern.preferred(kernel.group.count)
    if isinstance(op, Load):
        return CopyTile(ring, slot, op.array, op.index, source.axes, layout).at(op)
    return CopyGathered(op.array, op.indices, op.shape, op.mask, ring, slot, source.axes, layout, runs=op.runs).at(op)
