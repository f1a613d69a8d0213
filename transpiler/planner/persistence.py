"""Whether one block on each SM can do the work of all in turn, and in which order."""

from __future__ import annotations

from kt.transpiler.analysis.dependence import Dependences
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.analysis.trends import reversed_trend, trends_along_grid
from kt.transpiler.hw.persistent import LongestFirst
from kt.transpiler.hw.pipeline import ProducerAcquire
from kt.transpiler.ir.control import For, Loop, exits_of
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.grid import BlockCount, BlockIndex


def strides_over_grid(kernel: KernelIR) -> bool:
    """A grid that its loop strides over is sized to the GPU, usually at one block for each SM."""
    return any(isinstance(op, For) and isinstance(op.step.op, BlockCount) for op in kernel.body.walk())


def wants_four_blocks(kernel: KernelIR) -> bool:
    """Whether the hint asks for a cluster of four that can share loads. Only a pair exchanges what is handed over."""
    return (kernel.options.num_ctas or 1) >= 4 and kernel.target.has_multicast and not kernel.schedule.handovers


def against_persistence(kernel: KernelIR) -> str:
    """Why not, or nothing if it can."""
    ops = list(kernel.body.walk())
    indices = [op for op in ops if isinstance(op, BlockIndex)]
    if strides_over_grid(kernel) or not indices:
        return "the kernel strides over its grid itself" if indices else "the kernel does not read its block index"
    if kernel.schedule.resident_blocks != 1:
        return "several blocks share an SM, and hide each other's start and end"
    if wants_four_blocks(kernel):
        return "`num_ctas` asks for more than a pair of blocks"
    if kernel.options.checked:
        return "checked mode reports the block that it was launched as"
    if any(op.may_read_grid for op in ops):
        return "the kernel calls C++ or PTX that may read `blockIdx` or `gridDim`"
    if EffectAnalysis(kernel).orders_blocks:
        return "blocks may wait for each other, and so count on the order in which they start"
    if any(jump.target is None for op in ops if isinstance(op, Loop) for jump in exits_of(op)):
        return "a loop returns from the kernel"  # `continue` could not reach the new loop
    return "" if _pipelined_loops(kernel) else "no loop is pipelined"


def plan_scheduler(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if schedule.is_persistent:
        needed = Dependences(kernel.body).slice(_pipelined_loops(kernel))
        schedule.draws_ahead = not any(isinstance(node, BlockIndex) for node in needed)
        schedule.block_order = _block_order(kernel)


def _block_order(kernel: KernelIR) -> LongestFirst | None:
    """The order of the blocks, if their trip counts go one way along one axis of the grid."""
    loops = [op for op in _pipelined_loops(kernel) if isinstance(op, For)]
    trends = trends_along_grid(kernel.body)
    lengths = [trends[op.stop] | reversed_trend(trends[op.start]) for op in loops]
    # Loops that share one range out between them, such as the masked and the other iterations, go both ways.
    clear = {slope for length in lengths if len(length) == 1 for slope in length}
    if len(clear) != 1:
        return None
    ((axis, sign),) = clear
    is_paired = axis == 0 and kernel.schedule.multicast_blocks > 1  # a pair's blocks are neighbours along x
    return None if is_paired else LongestFirst(axis, grows=sign > 0)


def _pipelined_loops(kernel: KernelIR) -> list[Loop]:
    loops = (op for op in kernel.body.walk() if isinstance(op, Loop))
    return [op for op in loops if any(isinstance(each, ProducerAcquire) for each in op.walk())]
