"""Chooses how each loop's asynchronous MMAs overlap its other work, from the loop's dependences. Assumes layouts.

| The loop | What overlaps |
|---|---|
| Every MMA only adds to a carried accumulator | They stay in flight into the next iteration |
| The last MMA feeds only the next iteration, and its left operand comes from the first | It runs an iteration late |
| Any other | Each MMA runs until its result is first used |
"""

from __future__ import annotations

from kt.transpiler.analysis.dependence import fed_by, feeding
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.analysis.smem import Lifetimes
from kt.transpiler.hw.mma import MmaInstruction, Wgmma, accumulator_registers
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, Pipeline, PipelineOp
from kt.transpiler.hw.smem import PackedType, PackOperand, StoreToSmem
from kt.transpiler.ir.control import For, Jump, To, ending, escapes
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer, Request
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS
from kt.transpiler.ops.views import underlying
from kt.transpiler.passes.loop_utils import counts_up, runs_every_iteration
from kt.transpiler.planner.memory import could_fit
from kt.transpiler.schedule import InFlight

_FEW_REGISTERS = 8


def plan_overlap(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not kernel.has_async_mma or schedule.shares_memory:
        return
    effects = EffectAnalysis(kernel)
    for loop in [
        op for op in kernel.body.walk() if isinstance(op, For) and any(isinstance(x, Wgmma) for x in op.body.ops)
    ]:
        if tail := _find_tail(kernel, loop):
            head = effects.of(op for op in loop.body.ops if op not in tail)
            if all(effects.can_move(op, head, later=True) for op in tail):
                schedule.rotated[loop] = tail
        elif plan := _in_flight(loop):
            if reason := _cannot_hold(kernel, plan):
                schedule.declined["Overlap", loop.location] = reason
                continue
            schedule.in_flight[loop] = plan
            for pipeline in plan.pipelines:
                pipeline.held, pipeline.stages = 2, _stages_to_hold(pipeline)


# MMAs that stay in flight


def _in_flight(loop: For) -> InFlight | None:
    *ops, jump = loop.body.ops
    if not isinstance(jump, Jump) or jump.to is not To.NEXT or any(map(escapes, ops)):
        return None
    users, mmas = loop.body.users(), [op for op in loop.body.walk() if isinstance(op, MmaInstruction)]
    chains = {slot: chain for slot, pair in enumerate(jump.merges()) if (chain := _chain(*pair, users))}
    if {op for chain in chains.values() for op in chain if op in ops} != set(mmas):
        return None
    makers = dict.fromkeys(value.op for op in mmas for value in (op.a, op.b) if value.op in ops)
    # ptxas does not keep a running MMA's operand registers alive round a loop's back edge: the next iteration would
    # overwrite them, with no warning.
    if any(isinstance(op, PackOperand) for op in makers):
        return None
    waits = [op for op in makers if isinstance(op, ConsumerWait)]
    staged = [op for op in makers if isinstance(op, StoreToSmem)]
    if staged:  # the loop then waits just before its first MMA, so all operands must be ready there
        is_ready = all(ops.index(op) < ops.index(mmas[0]) for op in (*waits, *staged))
        if not (counts_up(loop) and is_ready and all(set(users[op.result]) <= set(mmas) for op in staged)):
            return None
    return InFlight({slot: chain[0] for slot, chain in chains.items()}, [op.pipeline for op in waits], staged)


def _chain(carried: Value, following: Value, users: dict[Value, list[Op]]) -> list[Wgmma]:
    """The MMAs that lead from `carried` to `following`, the last first, if nothing else sees the accumulator."""
    chain: list[Wgmma] = []
    while isinstance(op := following.op, Wgmma) and op.acc is not None and len(users.get(following, ())) == 1:
        chain.append(op)
        following = op.acc
    return chain if following is carried and len(users[carried]) == 1 else []


def _stages_to_hold(pipeline: Pipeline) -> int:
    """TMA fills the older of two stages as soon as its MMA is done. cp.async starts before that, so needs a third."""
    return 2 if pipeline.copy_kind is CopyKind.TMA else 3


def _cannot_hold(kernel: KernelIR, plan: InFlight) -> str:
    """Why the operands of two iterations cannot be held at once, or nothing if they can."""
    hint = kernel.options.num_stages
    if hint and (least := max(map(_stages_to_hold, plan.pipelines), default=1)) > hint:
        return f"that takes {least} stages, and `num_stages` is {hint}"
    staged = [op for each in (*kernel.schedule.in_flight.values(), plan) for op in each.staged]
    more_bytes = sum(op.type.size_bytes for op in staged)
    more_bytes += sum(each.size_bytes(_stages_to_hold(each)) - each.size_bytes(each.stages) for each in plan.pipelines)
    if plan.staged:  # a second buffer gains less than the stages that it would crowd out
        more_bytes += sum(each.stage_bytes for each in kernel.schedule.pipelines if each not in plan.pipelines)
    is_roomy = could_fit(kernel, Lifetimes(kernel).needs(), [Request(Buffer(), more_bytes)], shares=False)
    return "" if is_roomy else "shared memory has no room for two iterations' operands"


# Rotation


def _find_tail(kernel: KernelIR, loop: For) -> list[Op] | None:
    """The last MMA, with the work that serves it alone; or None if the loop cannot be rotated."""
    ops, jump = loop.body.ops[:-1], ending(loop.body)
    mmas = [op for op in loop.body.walk() if isinstance(op, MmaInstruction)]
    if jump is None or not runs_every_iteration(loop):
        return None
    if len(mmas) < 2 or not all(isinstance(op, Wgmma) and op in ops for op in mmas):
        return None
    if any(isinstance(op, ConsumerWait) and not op.is_tma for op in ops):
        return None
    users, last = loop.body.users(), mmas[-1]
    if users[last.result] != [jump] or not isinstance(last.a.type, PackedType) or last.acc is None:
        return None
    if mmas[0] not in feeding([last.a], ops) or not _fits_in_registers(kernel, mmas):
        return None
    # Only register arithmetic on the way to the last MMA may need its previous result.
    waiting = fed_by([loop.carried[jump.values.index(last.result)]], ops)
    if not all(op is last or (isinstance(op, Expression) and jump not in users[op.result]) for op in waiting):
        return None
    wait, scaling = last.b.op, _light_scaling([op for op in waiting if op is not last], last, ops)
    if wait not in ops:
        return [*scaling, last]
    if not isinstance(wait, ConsumerWait) or any(users[tile] != [last] for tile in wait.results):
        return None
    return [*scaling, *(op for op in ops if isinstance(op, PipelineOp) and op.pipeline is wait.pipeline), last]


def _light_scaling(scaling: list[Op], last: MmaInstruction, ops: list[Op]) -> list[Op]:
    """The arithmetic on the last MMA's accumulator, if the rest of what it reads is small enough to carry."""
    made = {op.result for op in scaling}
    read = {underlying(value) for op in scaling for value in op.operands()} - made
    kept = [value for value in read if value.is_distributed and (value.op in ops or value.op is None)]
    if any(value.layout is None for value in kept):
        return []
    is_light = sum(value.assigned_layout.registers for value in kept) <= last.layout.registers + _FEW_REGISTERS
    return scaling if is_light else []


def _fits_in_registers(kernel: KernelIR, mmas: list[MmaInstruction]) -> bool:
    """The last MMA's left operand stays live beside every accumulator."""
    operand = mmas[-1].a.type
    assert isinstance(operand, PackedType)
    registers = sum(
        accumulator_registers(op.dtype, (op.layout.shape[0], op.columns), kernel.group.count) for op in mmas
    )
    return registers + operand.layout.registers * operand.dtype.itemsize // 4 <= MAX_ACCUMULATOR_REGISTERS
