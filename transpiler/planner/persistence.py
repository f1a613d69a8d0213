"""Whether the first block on each SM can do the work of the others in turn."""

from __future__ import annotations

from kt.transpiler.analysis.dependence import Dependences
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.hw.pipeline import ProducerAcquire
from kt.transpiler.ir.control import For, Loop, exits_of
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.grid import BlockCount, BlockIndex


def strides_over_grid(kernel: KernelIR) -> bool:
    """A grid that its loop strides over is sized to the GPU, usually at one block for each SM."""
    return any(isinstance(op, For) and isinstance(op.step.op, BlockCount) for op in kernel.body.walk())


def against_persistence(kernel: KernelIR) -> str:
    """Why not, or nothing if it can. Work is dealt out in turn, so every block must have the same amount."""
    ops = list(kernel.body.walk())
    indices = [op for op in ops if isinstance(op, BlockIndex)]
    loops = [op for op in ops if isinstance(op, Loop) and any(isinstance(each, ProducerAcquire) for each in op.walk())]
    if strides_over_grid(kernel) or not indices:
        return "the kernel strides over its grid itself" if indices else "the kernel does not read its block index"
    if kernel.schedule.resident_blocks != 1:
        return "several blocks share an SM, and hide each other's start and end"
    if kernel.options.checked:
        return "checked mode reports the block that it was launched as"
    if EffectAnalysis(kernel).orders_blocks:
        return "blocks may wait for each other, and so count on the order in which they start"
    if any(jump.target is None for op in ops if isinstance(op, Loop) for jump in exits_of(op)):
        return "a loop returns from the kernel"  # `continue` could not reach the new loop
    if not loops or not Dependences(kernel.body).slice(loops).isdisjoint(indices):
        return "blocks differ in their trip counts" if loops else "no loop is pipelined"
    return ""
