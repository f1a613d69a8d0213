"""Chooses the loops that two warpgroups end one after the other. Assumes roles and barriers."""

from __future__ import annotations

from kt._core.dtypes import int32
from kt._core.target import WARPGROUP
from kt.transpiler.analysis.effects import is_barrier
from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.hw.pipeline import ConsumerRelease, ConsumerWait
from kt.transpiler.hw.stagger import Stagger
from kt.transpiler.hw.tma import InitPipelines
from kt.transpiler.ir.control import For, Jump
from kt.transpiler.ir.core import Expression
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise

_LEAST_STAGES = 3  # with fewer, the first warpgroup would only wait for its loads
_LEAST_STEPS = 3  # of arithmetic on each element after the loop; hiding a mere cast and store gains nothing


def plan_staggers(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if kernel.group.count != 2 * WARPGROUP or schedule.resident_blocks != 1:  # else another block fills the gaps
        return
    ops = list(kernel.body.walk())
    if any(is_barrier(op) for op in ops if not isinstance(op, InitPipelines)):
        return  # the first warpgroup would lose its lead there
    for loop in (op for op in ops if isinstance(op, For) and op in schedule.in_flight):
        size = max((op.result.tile.size for op in loop.body.ops if isinstance(op, Wgmma)), default=0)
        steps = sum(isinstance(op, Elementwise) and op.result.tile.size >= size for op in ops[ops.index(loop) :])
        if steps >= _LEAST_STEPS and (stages := _stages_of(loop)) >= _LEAST_STAGES:
            schedule.staggered[loop] = Stagger(stages)


def _stages_of(loop: For) -> int:
    """The fewest stages that a pipeline of the loop has, or 0 if the warpgroups may depend on each other in it."""
    is_plain = all(
        isinstance(op, ConsumerWait | Wgmma | WgmmaWait | ConsumerRelease | Expression | Jump) for op in loop.body.ops
    )
    waits = [op for op in loop.body.ops if isinstance(op, ConsumerWait)]
    takes_one_each = all(op.is_tma for op in waits) and len({op.pipeline for op in waits}) == len(waits)
    if not (is_plain and takes_one_each and constant_of(loop.step) == 1 and loop.counter.dtype is int32):
        return 0
    return min((op.pipeline.stages for op in waits), default=0)
