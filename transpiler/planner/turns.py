"""Chooses the MMAs at which two warpgroups take turns. Assumes roles and barriers.

Such an MMA follows a softmax, in a loop that could not be rotated. So a warpgroup cannot overlap the two itself.
"""

from __future__ import annotations

from kt._core.target import WARPGROUP
from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.effects import is_barrier
from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.hw.pipeline import ConsumerRelease, ConsumerWait, PipelineOp
from kt.transpiler.ir.control import Call, For, Versions, enclosing
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.reduce import Combine
from kt.transpiler.pipelining.insert_waits import runs_under_mmas
from kt.transpiler.schedule import EarlyStart, Turn

# A turn must last under half an iteration, or each warpgroup waits for the other. On an H200, turns gave attention up
# to 13 % with these tiles. They cost as much with 224 keys or heads of 96, and 7 % with a soft cap or an exact `exp`.
_SCORES, _ACCUMULATOR_COLUMNS = (128, 256), 64
_MOST_STEPS = 4  # on each score: a scale, a shift, the exponential and a cast


def plan_turns(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not (schedule.has_producer and kernel.group.count == 2 * WARPGROUP and schedule.resident_blocks == 1):
        return
    for loop, outer in enclosing(kernel.body).items():
        if isinstance(loop, For) and not any(isinstance(op, Call | Versions) for op in outer):
            if not any(map(is_barrier, loop.walk())) and (turn := _turn(loop.body.ops)):
                schedule.turns[loop] = turn


def _turn(ops: list[Op]) -> Turn | None:
    mmas = [op for op in ops if isinstance(op, Wgmma)]
    if len(mmas) != 2 or not mmas[1].by_steps:
        return None
    first, last = mmas
    stage, wait, making = last.b.op, ops[ops.index(last) + 1], feeding([last.a], ops)
    if not (isinstance(wait, WgmmaWait) and first in making and any(isinstance(op, Combine) for op in making)):
        return None
    if first.layout.shape != _SCORES or last.columns != _ACCUMULATOR_COLUMNS or not _is_lean(making):
        return None
    if not (isinstance(stage, ConsumerWait) and stage.is_tma and stage.pipeline.stages > 1 and stage in ops):
        return None
    passed = ops[ops.index(first) + 1 : ops.index(stage)]
    if not all(_can_pass(stage, op) for op in passed):
        return None
    return Turn(last, wait, EarlyStart([stage] if passed else [], first))


def _is_lean(softmax: list[Op]) -> bool:
    """Whether its exponential is one instruction, and it does little else to each score."""
    steps = [op for op in softmax if isinstance(op, Elementwise) and op.result.shape == _SCORES]
    return len(steps) <= _MOST_STEPS and any(op.function.name == "exp2" and op.flush for op in steps)


def _can_pass(stage: ConsumerWait, op: Op) -> bool:
    if isinstance(op, PipelineOp):
        return isinstance(op, ConsumerRelease) and op.pipeline is not stage.pipeline
    return isinstance(op, WgmmaWait) or runs_under_mmas(op)
