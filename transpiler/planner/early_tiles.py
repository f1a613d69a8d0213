"""Which tiles a kernel with no MMA asks for early, and how. Assumes layouts.

| Load | Is asked for | Into |
|---|---|---|
| In an innermost loop, of whole vectors that the loop does not write | Some iterations early | Shared memory |
| Any other in such a loop, if that strides over the grid | One iteration early | L2 |
| Outside loops, by a block that takes a whole SM or a cluster | By an earlier block | L2 |
"""

from __future__ import annotations

from collections.abc import Collection

from kt._core.abi import VECTOR_BYTES
from kt._core.target import MAX_THREADS
from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.effects import EffectAnalysis, can_speculate, may_stop
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.hw.load_queue import slots_of
from kt.transpiler.ir.control import For, Loop
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer, Request
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.grid import BlockCount, BlockIndex
from kt.transpiler.ops.memory import Load
from kt.transpiler.passes.loop_utils import constant_count, runs_whole_body
from kt.transpiler.planner.memory import fits
from kt.transpiler.schedule import EarlyTiles

_QUEUED_BYTES = 128  # of one thread in all stages, where two stages are not more already
# An SM keeps room for so many threads. A grid that its loop strides over is sized for few.
_MIN_RESIDENT_THREADS, _MIN_STRIDING_THREADS = 1536, 512
_MAX_WAITING_THREADS = 256  # of a block that has too few to hide their waits for memory
_MIN_STAGES, _MAX_STAGES = 2, 4
_MIN_ITERATIONS = 4  # the C++ compiler unrolls shorter loops, and starts their loads together
_MIN_PREFETCH_BYTES, _MAX_PREFETCH_BYTES = 1024, 64 * 1024  # with more for each SM, L2 drops some before their use
_PREFETCH_DISTANCE_BYTES = 4 << 20  # what an H200 reads in two microseconds; from 8 MB on, it is slower


def plan_early_tiles(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if kernel.options.block or schedule.mmas or schedule.packs_blocks or kernel.group.chunks > 1:
        return
    loops = [op for op in kernel.body.walk() if isinstance(op, Loop)]
    if not loops and kernel.target.has_clusters and (kernel.group.ctas > 1 or kernel.threads == MAX_THREADS):
        _for_later_block(kernel)
    effects = EffectAnalysis(kernel)
    is_small = kernel.group.count <= _MAX_WAITING_THREADS
    for loop in loops if kernel.options.num_stages != 1 else ():
        if not isinstance(loop, For) or not _is_worthwhile(loop):
            continue
        is_strided = _shares_out_work(kernel, loop)
        loads = _placed_by([loop.counter], loop.body.ops, loop.carried)
        queued = [op for op in loads if isinstance(op, Load) and _can_queue(kernel, op, loop)]
        # Blocks that wait for each other may count on all being resident, so they get no more shared memory.
        queued = [op for op in queued if effects.can_move(op, effects.of([loop])) and not effects.orders_blocks]
        is_slower_queued = kernel.takes_pointers and not (is_strided or is_small) and len(loops) > 1
        stages = _stages(kernel, queued, is_strided=is_strided) if queued and not is_slower_queued else 0
        queued = queued if stages else []
        fills_sm = kernel.threads == MAX_THREADS and sum(map(_bytes, loads)) <= _MAX_PREFETCH_BYTES
        is_alone = is_strided or (fills_sm and kernel.takes_pointers)
        prefetched = [op for op in loads if is_alone and op not in queued and _bytes(op) >= _MIN_PREFETCH_BYTES]
        if queued or prefetched or (kernel.takes_pointers and is_small):
            schedule.early_tiles[loop] = EarlyTiles(queued, stages, prefetched)


def _shares_out_work(kernel: KernelIR, loop: For) -> bool:
    """Whether the blocks take turns at the iterations, or each takes a range of them. Such grids are small."""
    ops = list(kernel.body.walk())
    takes_turns = any(isinstance(op, BlockCount) for op in feeding([loop.step], ops))
    starting = feeding([loop.start], ops)
    is_computed = all(isinstance(op, Expression) for op in starting)
    return takes_turns or (is_computed and any(isinstance(op, BlockIndex) for op in starting))


def _for_later_block(kernel: KernelIR) -> None:
    """Such blocks are too few on an SM for one to load while another works."""
    indices = [op.result for op in kernel.body.ops if isinstance(op, BlockIndex) and op.axis == 0]
    loads = [op for op in _placed_by(indices, kernel.body.ops, ()) if _bytes(op) >= _MIN_PREFETCH_BYTES]
    if loads:
        kernel.schedule.for_later_block = loads
        kernel.schedule.blocks_ahead = max(_PREFETCH_DISTANCE_BYTES // sum(map(_bytes, loads)), 1)


def _is_worthwhile(loop: For) -> bool:
    is_innermost = not any(isinstance(op, Loop) for op in loop.body.walk())
    count = constant_count(loop)
    return is_innermost and runs_whole_body(loop) and (count is None or count >= _MIN_ITERATIONS)


def _placed_by(counters: Collection[Value], ops: list[Op], carried: Collection[Value]) -> list[Load | Gather]:
    """The loads among `ops` whose places follow from the `counters` by arithmetic, and from nothing that is carried."""
    found: list[Load | Gather] = []
    for load in ops:
        if isinstance(load, Load | Gather) and load.result.is_distributed:
            placing = feeding(load.operands(), ops)
            used = {value for op in (*placing, load) for value in op.operands()}
            is_pure = all(isinstance(op, Expression) and can_speculate(op) for op in placing)
            found += [load] * (is_pure and not used.isdisjoint(counters) and used.isdisjoint(carried))
    return found


def _can_queue(kernel: KernelIR, load: Load, loop: For) -> bool:
    layout = load.result.assigned_layout
    moves_vectors = (
        load.array.spec.whole_vectors and load.pattern.run(layout) * load.array.dtype.itemsize == VECTOR_BYTES
    )
    is_safe = can_speculate(load) or not may_stop(loop)
    return kernel.target.has_async_copy and moves_vectors and not load.has_copies and is_safe


def _stages(kernel: KernelIR, queued: list[Load], *, is_strided: bool) -> int:
    """The depth of a loop's queues, or 0 if they would keep too many threads off an SM. A hint may do that."""
    thread_bytes = VECTOR_BYTES * sum(map(slots_of, queued))
    resident = _MIN_STRIDING_THREADS if is_strided else _MIN_RESIDENT_THREADS
    room = kernel.target.shared_bytes // ((kernel.options.occupancy or 0) * kernel.threads or resident)
    usual = min(max(_QUEUED_BYTES // thread_bytes, _MIN_STAGES), _MAX_STAGES, room // thread_bytes)
    hints = [kernel.latencies.get(op.location) or kernel.options.num_stages for op in queued]
    wanted = max(max(hint, _MIN_STAGES) if hint else usual for hint in hints)
    needs, blocks = Lifetimes(kernel).needs(), kernel.options.occupancy or 1
    for stages in range(wanted, _MIN_STAGES - 1, -1):
        queues = Need(Request(Buffer(), stages * thread_bytes * kernel.threads), kernel.body.ops[-1])
        if fits(kernel, [*needs, queues], shares=False, blocks=blocks):
            return stages
    return 0


def _bytes(load: Load | Gather) -> int:
    return load.result.tile.size * load.result.dtype.itemsize
