"""Shares an SM out: how many blocks it holds, and how many stages each pipeline gets. Assumes waits."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from kt._core.abi import VECTOR_BYTES
from kt._core.target import MAX_REGISTERS, REGISTER_FILE, WARPGROUP
from kt.transpiler.cpp.shared_memory import SCRATCH
from kt.transpiler.hw.mma import MmaAtom, Wgmma
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, Pipeline, pipelines_of
from kt.transpiler.hw.smem import LoadFromSmem, StoreToSmem
from kt.transpiler.hw.tma import TmaStore
from kt.transpiler.ir.control import For, Loop, enclosing
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.grid import BlockCount
from kt.transpiler.ops.memory import Load
from kt.transpiler.simt.buffers import Allocate

_MAX_STAGES = {CopyKind.TMA: 6, CopyKind.CP_ASYNC: 4}
_ENOUGH_STAGES = 3
_MAX_BLOCKS = 3
_SPARE_REGISTERS = 40  # beside the sums: for addresses, operands and the epilogue
_MIN_SCRATCH_BYTES = 2048
_INSTRUCTION_SPARE = 32  # ptxas wants a wgmma's sums and so many more within the count at launch
PRODUCER_REGISTERS = 24


def choose_num_stages(kernel: KernelIR) -> None:
    """Prefer several blocks on an SM, so that one's start and end run under the others' products."""
    if not kernel.products:
        return
    pipelines = pipelines_of(kernel)
    hot, memory = _hot_pipelines(kernel, pipelines), _Memory(kernel, pipelines)
    for pipeline in pipelines:
        pipeline.stages = pipeline.held + (pipeline.engine is CopyKind.CP_ASYNC)
    useful = {pipeline: max(pipeline.stages, pipeline.held + 1) for pipeline in hot}
    wanted = kernel.options.occupancy or (1 if is_persistent(kernel) else _MAX_BLOCKS)
    blocks = next((n for n in range(wanted, 1, -1) if memory.fits(n, useful) and _has_registers(kernel, n)), 1)
    _squeeze(kernel, pipelines, memory)
    _grow(hot, _ENOUGH_STAGES, memory, blocks)
    if blocks == 1:  # the block will go on to another tile, whose first loads can then start early
        _grow([pipeline for pipeline in pipelines if pipeline not in useful], 2, memory, blocks)
    _grow(hot, max(_MAX_STAGES.values()), memory, blocks)
    kernel.resident_blocks = blocks if pipelines else None


def _hot_pipelines(kernel: KernelIR, pipelines: list[Pipeline]) -> list[Pipeline]:
    """Those that feed an innermost loop, or what was one until it was unrolled."""
    paths = enclosing(kernel.body)
    nests: dict[Pipeline, list[list[Loop]]] = {pipeline: [] for pipeline in pipelines}  # the loops round each use
    for op in paths:
        if isinstance(op, ConsumerWait):
            nests[op.pipeline].append([each for each in paths[op] if isinstance(each, Loop)])
    deepest = {pipeline: max(nests[pipeline], key=len) for pipeline in pipelines}
    outer = {loop for nest in deepest.values() for loop in nest[:-1]}
    unrolled = {pipeline for pipeline in pipelines if kernel.thrift and len(nests[pipeline]) > 1}
    return [
        pipeline
        for pipeline in pipelines
        if pipeline in unrolled or (deepest[pipeline] and deepest[pipeline][-1] not in outer)
    ]


class _Memory:
    """An estimate of a block's shared memory, which errs on the high side."""

    def __init__(self, kernel: KernelIR, pipelines: list[Pipeline]) -> None:
        self._kernel, self._pipelines = kernel, pipelines
        ops = list(kernel.body.walk())
        memories = {access.memory for op in ops for access in op.accesses() if isinstance(access.memory, str)}
        store_buffers = {op.store_buffer for op in ops if isinstance(op, TmaStore)}
        self._has_scratch = SCRATCH in memories
        self._fixed_bytes = (
            _overlaid_bytes((op.memory, op.size_bytes) for op in ops if isinstance(op, StoreToSmem))
            + sum(box.size_bytes(kernel.group.count) for box in store_buffers)
            + sum(op.type.size_bytes + VECTOR_BYTES for op in ops if isinstance(op, Allocate) and op.is_shared)
            + 1024 * sum(name.startswith("reduction") for name in memories)
        )

    def fits(self, blocks: int, stages: Mapping[Pipeline, int]) -> bool:
        """Whether an SM holds so many blocks, if some of the pipelines had these `stages` instead."""
        pipelines = (
            (pipeline.place or pipeline, pipeline.size_bytes(stages.get(pipeline, pipeline.stages)))
            for pipeline in self._pipelines
        )
        needed = _overlaid_bytes(pipelines) + self._fixed_bytes + self._kernel.scratch_bytes * self._has_scratch
        target = self._kernel.target
        return needed <= (target.shared_bytes + target.reserved_bytes) // blocks - target.reserved_bytes


def _overlaid_bytes(buffers: Iterable[tuple[Hashable, int]]) -> int:
    """The size of buffers, given each one's place and size."""
    places: dict[Hashable, int] = {}
    for place, size_bytes in buffers:
        places[place] = max(places.get(place, 0), size_bytes)
    return sum(places.values())


def _grow(chosen: list[Pipeline], most: int, memory: _Memory, blocks: int) -> None:
    """Add stages to the shortest of the `chosen` pipelines, while all the pipelines fit."""
    while growing := [pipeline for pipeline in chosen if pipeline.stages < min(most, _MAX_STAGES[pipeline.engine])]:
        fewest = min(pipeline.stages for pipeline in growing)
        grown = {pipeline: fewest + 1 for pipeline in growing if pipeline.stages == fewest}
        if not memory.fits(blocks, grown):
            return
        for pipeline in grown:
            pipeline.stages += 1


def _squeeze(kernel: KernelIR, pipelines: list[Pipeline], memory: _Memory) -> None:
    """Where even the fewest useful stages do not fit, shrink the scratch memory, and then stop copying ahead."""
    while not memory.fits(1, {}) and kernel.scratch_bytes > _MIN_SCRATCH_BYTES:
        kernel.scratch_bytes //= 2
    for pipeline in pipelines:
        if pipeline.stages > pipeline.held and not memory.fits(1, {}):
            pipeline.stages = pipeline.held


def is_persistent(kernel: KernelIR) -> bool:
    """A grid that its loop strides over is sized to the GPU, usually at one block for each SM."""
    return any(isinstance(op, For) and isinstance(op.step.op, BlockCount) for op in kernel.body.walk())


def member_registers(kernel: KernelIR, blocks: int, producer_registers: int) -> int:
    """The most registers that a thread of the group can have beside a producer. Counts go in steps of 8."""
    threads = kernel.group.count + WARPGROUP
    launched = min(REGISTER_FILE // (blocks * threads), 255) // 8 * 8
    return min((launched * threads - producer_registers * WARPGROUP) // kernel.group.count // 8 * 8, 240)


def _has_registers(kernel: KernelIR, blocks: int) -> bool:
    """Whether an SM's registers suffice for so many blocks."""
    ops, has_producer = list(kernel.body.walk()), bool(pipelines_of(kernel, CopyKind.TMA))
    plain = REGISTER_FILE // (blocks * kernel.group.count)
    available = member_registers(kernel, blocks, PRODUCER_REGISTERS) if has_producer else plain
    products = {(op.location, op.layout): op for op in ops if isinstance(op, MmaAtom)}.values()
    sums = sum(op.layout.registers * max(1, op.dtype.itemsize // 4) for op in products)
    needed = sums + _SPARE_REGISTERS + (sums // 4 if len(products) > 1 and kernel.has_wgmma else 0)
    moved = [op.result for op in ops if isinstance(op, Load | Gather | LoadFromSmem | ConvertLayout)]
    needed += max((value.assigned_layout.registers * value.dtype.itemsize // 4 for value in moved), default=0)
    widest = max((op.columns // 2 for op in products if isinstance(op, Wgmma)), default=0)
    launched = REGISTER_FILE // (blocks * (kernel.group.count + WARPGROUP * has_producer)) // 8 * 8
    return available >= MAX_REGISTERS or (needed <= available and widest + _INSTRUCTION_SPARE <= launched)
