"""Shares a multiprocessor out: how many blocks it holds, and how many stages each ring gets. Assumes waits."""

from __future__ import annotations

from kt._abi import VECTOR_BYTES
from kt.transpiler.ir.control import For, Loop, enclosing
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ops.exchange import SCRATCH, Exchange
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.grid import BlockCount
from kt.transpiler.ops.memory import Load
from kt.transpiler.products.instructions import Product, Wgmma
from kt.transpiler.products.rings import Acquire, Engine, Ring, rings_of
from kt.transpiler.products.shared import Stage, Unstage
from kt.transpiler.products.tma import Send
from kt.transpiler.simt.buffers import Allocate
from kt.transpiler.target import MAX_REGISTERS, REGISTER_FILE, WARPGROUP

_MOST_STAGES = {Engine.TMA: 6, Engine.CP_ASYNC: 4}
_ENOUGH_STAGES = 3
_MOST_BLOCKS = 3
_RESERVED_BYTES = 1024  # by the system, for each block
_SPARE_REGISTERS = 40  # beside the sums: for addresses, operands and the epilogue
_LEAST_SCRATCH_BYTES = 2048
_INSTRUCTION_SPARE = 32  # ptxas wants a wgmma's sums and so many more within the count at launch
PRODUCER_REGISTERS = 24


def count_stages(kernel: Kernel) -> None:
    """Prefer several blocks on a multiprocessor, so that one's start and end run under the others' products."""
    rings = rings_of(kernel)
    if not kernel.products:
        return
    paths = enclosing(kernel.body)
    loops: dict[Ring, list[Loop]] = {ring: [] for ring in rings}  # round its deepest use
    for op in paths:
        if isinstance(op, Acquire):
            loops[op.ring] = max(loops[op.ring], [each for each in paths[op] if isinstance(each, Loop)], key=len)
    outer = {loop for nest in loops.values() for loop in nest[:-1]}
    hot = [ring for ring in rings if loops[ring] and loops[ring][-1] not in outer]
    has_producer = any(ring.engine is Engine.TMA for ring in rings)

    for ring in rings:
        ring.stages = ring.held + (ring.engine is Engine.CP_ASYNC)
    wanted = kernel.options.occupancy or (1 if is_persistent(kernel) else _MOST_BLOCKS)
    blocks = next((n for n in range(wanted, 1, -1) if _fits(kernel, n, rings, hot, has_producer)), 1)
    _squeeze(kernel, rings)
    room = _room(kernel, blocks)
    _grow(hot, _ENOUGH_STAGES, rings, room)
    if blocks == 1:  # the block will go on to another tile, whose first loads can then start early
        _grow([ring for ring in rings if ring not in hot], 2, rings, room)
    _grow(hot, max(_MOST_STAGES.values()), rings, room)
    kernel.resident_blocks = blocks if rings else None


def _grow(chosen: list[Ring], most: int, rings: list[Ring], room: int) -> None:
    """Add stages to the shortest of the `chosen` rings, while all the rings fit."""
    while growing := [ring for ring in chosen if ring.stages < min(most, _MOST_STAGES[ring.engine])]:
        fewest = min(ring.stages for ring in growing)
        growing = [ring for ring in growing if ring.stages == fewest]
        if sum(ring.size_bytes(ring.stages + (ring in growing)) for ring in rings) > room:
            return
        for ring in growing:
            ring.stages += 1


def _squeeze(kernel: Kernel, rings: list[Ring]) -> None:
    """Where even the fewest useful stages do not fit, shrink the scratch memory, and then stop copying ahead."""

    def is_over() -> bool:
        return sum(ring.size_bytes(ring.stages) for ring in rings) > _room(kernel, 1)

    while is_over() and kernel.scratch_bytes > _LEAST_SCRATCH_BYTES:
        kernel.scratch_bytes //= 2
    for ring in rings:
        if is_over():
            ring.stages = ring.held


def is_persistent(kernel: Kernel) -> bool:
    """A grid that its loop strides over is sized to the card, usually at one block for each multiprocessor."""
    return any(isinstance(op, For) and isinstance(op.step.op, BlockCount) for op in kernel.body.walk())


def member_registers(kernel: Kernel, blocks: int, producer_registers: int) -> int:
    """The most registers that a thread of the group can have beside a producer. Counts go in steps of 8."""
    threads = kernel.group.count + WARPGROUP
    launched = min(REGISTER_FILE // (blocks * threads), 255) // 8 * 8
    return min((launched * threads - producer_registers * WARPGROUP) // kernel.group.count // 8 * 8, 240)


def _fits(kernel: Kernel, blocks: int, rings: list[Ring], hot: list[Ring], has_producer: bool) -> bool:
    plain = REGISTER_FILE // (blocks * kernel.group.count)
    available = member_registers(kernel, blocks, PRODUCER_REGISTERS) if has_producer else plain
    by_place = {(op.location, op.layout): op for op in kernel.body.walk() if isinstance(op, Product)}
    sums = sum(op.layout.registers * max(1, op.dtype.itemsize // 4) for op in by_place.values())
    needed = sums + _SPARE_REGISTERS + (sums // 4 if len(by_place) > 1 and kernel.has_wgmma else 0)
    moved = [op.result for op in kernel.body.walk() if isinstance(op, Load | Gather | Unstage | Exchange)]
    needed += max((value.placed.registers * value.dtype.itemsize // 4 for value in moved), default=0)
    least = sum(ring.size_bytes(max(ring.stages, ring.held + 1) if ring in hot else ring.stages) for ring in rings)
    widest = max((op.columns // 2 for op in by_place.values() if isinstance(op, Wgmma)), default=0)
    launched = REGISTER_FILE // (blocks * (kernel.group.count + WARPGROUP * has_producer)) // 8 * 8
    has_registers = available >= MAX_REGISTERS or (needed <= available and widest + _INSTRUCTION_SPARE <= launched)
    return has_registers and least <= _room(kernel, blocks)


def _room(kernel: Kernel, blocks: int) -> int:
    """The bytes of shared memory that are left for rings."""
    ops = list(kernel.body.walk())
    taken = sum(op.size_bytes for op in ops if isinstance(op, Stage))
    taken += sum(box.size_bytes(kernel.group.count) for box in {op.outbox for op in ops if isinstance(op, Send)})
    taken += sum(op.type.size_bytes + VECTOR_BYTES for op in ops if isinstance(op, Allocate) and op.is_shared)
    memories = {access.memory for op in ops for access in op.accesses() if isinstance(access.memory, str)}
    taken += kernel.scratch_bytes * (SCRATCH in memories) + 1024 * sum(
        name.startswith("reduction") for name in memories
    )
    return (kernel.target.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES - taken
