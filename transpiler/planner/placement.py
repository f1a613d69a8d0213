"""Fits a block to its tiles, where one CTA is too much or too little. Assumes that the threads have been chosen.

| The largest tile | The block is |
|---|---|
| is tiny | a part of a warp, and `map_blocks_to_ctas` later puts several in a CTA |
| would crowd a CTA's registers | a cluster of CTAs |
| would crowd those too | a loop over chunks of the tile, in each CTA |

Each is a `Group` with fewer or more bits in a thread's number, so layouts and most operations need not know.
"""

from __future__ import annotations

import copy
import math

from kt._core.target import MAX_THREADS, WARP
from kt.transpiler.analysis.effects import EffectAnalysis, prints
from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.cdiv import cdiv
from kt.transpiler.hw.cluster_reduce import Reducer, words_sent
from kt.transpiler.ir.control import Loop, Region
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.ops.combiners import Reduction
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.views import underlying
from kt.transpiler.passes.layouts import assign_layouts
from kt.transpiler.passes.loop_utils import constant_count
from kt.transpiler.passes.stream_chunks import against_streaming
from kt.transpiler.passes.threads import ELEMENTS_A_THREAD, MAX_FITTED_ELEMENTS, TileSizes

_BYTES_A_THREAD = 32  # of a tiny tile: with less, too few loads are on their way to keep the memory busy
_MAX_IN_WARP_BYTES = 2 * 1024  # of a tile that is reduced, which in one warp needs no barrier
_MAX_BRIEF_ITERATIONS = 16

_CTA_THREADS = 256  # with more, an SM has too few CTAs for one to load while others work
_MAX_REDUCED_IN_CTA = _CTA_THREADS * MAX_FITTED_ELEMENTS
_MIN_IN_CTA = 2 * 1024  # elements, however many CTAs a hint asks for
_MAX_IN_REGISTERS = MAX_THREADS * MAX_FITTED_ELEMENTS  # that one CTA can hold without spilling
_MAX_KEPT_BYTES = 192 * 1024  # of the 256 KB of registers
_MAX_THREAD_BYTES = 192  # that one thread keeps in a loop, beside what the C++ compiler keeps to use again
_PORTABLE_CTAS = 8  # that every GPU with clusters can run together, even when it is partitioned
_MAX_REDUCER_BYTES = 8 * 1024
_STREAMING_THREADS = 512
_WORD_BYTES = 4


def plan_placement(kernel: KernelIR) -> None:
    if kernel.options.block or kernel.schedule.mmas:
        return
    sizes = TileSizes.of(kernel)
    if sizes.accessed_bytes and _is_brief(kernel) and not _against_moving_blocks(kernel):
        few = max(next_power_of_2(sizes.accessed_bytes) // _BYTES_A_THREAD, sizes.padded // ELEMENTS_A_THREAD)
        few = max(few, sizes.sector_threads)
        if sizes.accessed_bytes <= _MAX_IN_WARP_BYTES and _reductions(kernel):
            few = min(few, max(WARP, sizes.padded // ELEMENTS_A_THREAD))
        few = max(few, kernel.fewest_threads)
        if few <= WARP and few < kernel.group.count and not _against(kernel, Group(few)):
            kernel.group, kernel.threads = Group(few), few
        kernel.schedule.packs_blocks = kernel.threads <= WARP
    reason = ""
    for group in _wide_groups(kernel, sizes):
        if not (reason := _against_wide(kernel, group) or _against(kernel, group)):
            kernel.group, kernel.threads, kernel.cluster = group, group.in_cta, group.ctas
            return
    if reason:
        kernel.schedule.declined["Spreading", None] = reason


def _is_brief(kernel: KernelIR) -> bool:
    """Whether a block ends soon. Those that do not may be too few to fill the GPU if they shared CTAs."""
    is_hinted = kernel.options.num_worker_warps or kernel.options.occupancy
    return not is_hinted and _iterations(kernel.body) <= _MAX_BRIEF_ITERATIONS


def _iterations(block: Block) -> float:
    """The most times that any of its operations runs."""
    counts = {op: constant_count(op) if isinstance(op, Loop) else 1 for op in block.ops}
    nested = ((count, inner) for op, count in counts.items() for inner in op.blocks())
    return max(
        (math.inf if count is None else max(count, 1) * _iterations(inner) for count, inner in nested), default=1
    )


def _against_moving_blocks(kernel: KernelIR) -> str:
    """Why each block must be the CTA that has its index, if it must."""
    ops = list(kernel.body.walk())
    if kernel.options.checked:
        return "checked mode reports the block that it was launched as"
    if kernel.options.keeps_grid:
        return "the caller launches one CTA for each block"
    if any(op.may_read_grid or (isinstance(op, Elementwise) and op.function.is_extern) for op in ops):
        return "the kernel calls C++ or PTX, which may read `blockIdx` or `threadIdx`"
    return "the kernel prints" if any(map(prints, ops)) else ""


def _against_wide(kernel: KernelIR, group: Group) -> str:
    if EffectAnalysis(kernel).orders_blocks:
        return "the kernel has a `while` loop, an acquire or a release, and so may wait for other blocks"
    return _against_moving_blocks(kernel) if group.ctas > 1 else ""


def _wide_groups(kernel: KernelIR, sizes: TileSizes) -> list[Group]:
    """The groups that are worth trying, the best first."""
    options, groups = kernel.options, []
    reduces = bool(_reductions(kernel))
    loops = any(isinstance(op, Loop) for op in kernel.body.walk())  # which load ahead, and so need no other CTA to
    in_one_cta = _MAX_IN_REGISTERS if loops else _MAX_REDUCED_IN_CTA * (1 if reduces else 2)
    kept = _bytes_kept(kernel, sizes) if options.num_ctas or sizes.elements > _MAX_REDUCED_IN_CTA else 0
    is_crowded = loops and kept * sizes.elements > _MAX_KEPT_BYTES
    if not options.num_ctas and sizes.elements <= in_one_cta and not is_crowded:
        return []
    hinted_threads = (options.num_worker_warps or 0) * WARP
    # Each CTA idles while it waits for the others, so an SM needs as many elements in its registers as will fit.
    most_each = MAX_FITTED_ELEMENTS * (2 if reduces and kept <= _WORD_BYTES else 1)
    most_each = max(int(_MAX_THREAD_BYTES // kept), 1) if is_crowded else most_each
    if kernel.target.has_clusters:
        most = _PORTABLE_CTAS * (2 if options.num_ctas and kernel.target.has_multicast else 1)
        usual = next_power_of_2(cdiv(sizes.elements, _CTA_THREADS * min(most_each, MAX_FITTED_ELEMENTS)))
        ctas = max(min(options.num_ctas or usual, sizes.padded // _MIN_IN_CTA, most), 1)
        threads = hinted_threads or max(next_power_of_2(cdiv(sizes.elements, ctas * most_each)), WARP)
        threads = min(threads, MAX_THREADS)
        while not hinted_threads and threads < MAX_THREADS and sizes.held(ctas * threads) > most_each:
            threads *= 2  # for the padding
        if ctas > 1 and sizes.elements <= ctas * _MAX_IN_REGISTERS:
            groups.append(Group(ctas * threads, ctas=ctas))
    if sizes.elements > _MAX_IN_REGISTERS:
        count = sizes.padded // ELEMENTS_A_THREAD
        groups.append(Group(count, chunks=count // (hinted_threads or _STREAMING_THREADS)))
    return groups


def _bytes_kept(kernel: KernelIR, sizes: TileSizes) -> float:
    """For each element of the largest tile, the most bytes that stay in registers across a reduction or a load."""
    ops, users = list(kernel.body.walk()), kernel.body.users()
    places, formulas = {op: place for place, op in enumerate(ops)}, find_formulas(kernel.body)
    lives: dict[Value, tuple[int, int]] = {}
    for value in kernel.body.defined():
        root = underlying(value)
        if root.is_distributed and root not in formulas and users[value]:
            last = max(places[user] for user in users[value])
            lives[root] = (places[root.op] if root.op else -1, max(last, lives.get(root, (0, 0))[1]))
    kept = (
        sum(value.tile.size * value.dtype.itemsize for value, (first, last) in lives.items() if first < place < last)
        for place, op in enumerate(ops)
        if isinstance(op, Fold | Reduction | Load)
    )
    return round(max(kept, default=0) / sizes.elements)


def _against(kernel: KernelIR, group: Group) -> str:
    """Why the kernel cannot run on a group, or nothing if it can."""
    if other := next((op for op in kernel.body.walk() if not op.fits_any_group), None):
        return f"the operation on line {other.location.line} needs its tile in one CTA's registers"
    trial = _laid_out(kernel, group)
    reductions = _reductions(trial)
    if other := next((op for op in trial.body.walk() if op.shared_memory(trial) and op not in reductions), None):
        return f"threads exchange elements on line {other.location.line}"
    if group.count < WARP:
        nested = {each for op in trial.body.ops if isinstance(op, Region) for each in op.walk()}
        return "" if nested.isdisjoint(reductions) else "the blocks of a warp could reach different shuffles"
    for op in reductions:
        across = op.layout.thread_mask(op.axes) & group.cta_mask if op.layout else 0
        size_bytes = Reducer(words_sent(op, group.in_cta)).size_bytes(group.ctas)
        if across and (across != group.cta_mask or size_bytes > _MAX_REDUCER_BYTES):
            return f"the reduction on line {op.location.line} has too many results"
    return against_streaming(trial) if group.chunks > 1 else ""


def _reductions(kernel: KernelIR) -> list[Fold | Reduction]:
    return [op for op in kernel.body.walk() if isinstance(op, Fold | Reduction)]


def _laid_out(kernel: KernelIR, group: Group) -> KernelIR:
    """A copy of the kernel, with the layouts that it would have on a group."""
    trial, twins = copy.copy(kernel), dict[Op, Op]()
    mapping: dict[Value, Value] = {value: value.like() for value in kernel.body.parameters}
    trial.body = Block(list(mapping.values()), [op.clone(mapping, twins) for op in kernel.body.ops])
    trial.group = group
    assign_layouts(trial)
    return trial
