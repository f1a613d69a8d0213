"""Restates each MMA as one that its atom can take as it stands: swapped, widened, or starting from zero.

                                             acc = transpose(acc)
    for k ... carrying (acc):                for k ... carrying (acc):
        next mma(a, b, acc)         =>           next mma(transpose(b), transpose(a), acc)
                                             acc = transpose(acc)

An accumulator with fewer columns than a fragment is widened, and the further columns of the result are dropped. Where
only MMAs see an accumulator in a loop, the loop carries it as they compute it, so that they can stay in flight.
"""

from __future__ import annotations

from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import For, To, jumps_to
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.ops.arithmetic import add
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.factories import zeros
from kt.transpiler.ops.mma import Mma, is_zero
from kt.transpiler.ops.shapes import permuted
from kt.transpiler.ops.slicing import subscript
from kt.transpiler.ops.subtiles import Repeat
from kt.transpiler.ops.views import underlying
from kt.transpiler.schedule import MmaPlan


def restate_mmas(kernel: KernelIR) -> dict[Mma, MmaPlan]:
    plans, carried = kernel.schedule.mmas, set[Mma]()
    for loop in [op for op in kernel.body.walk() if isinstance(op, For) and not plans.keys().isdisjoint(op.body.ops)]:
        for slot, chain in _chains(loop, plans).items():
            _carry_as_computed(kernel, loop, slot, chain)
            carried.update(chain)
    return {_restated(kernel, op, plan, is_carried=op in carried): plan for op, plan in plans.items()}


def _starts_from_zero(plan: MmaPlan) -> bool:
    return plan.promotes and plan.atom.is_async


def _changes_shape(op: Mma, plan: MmaPlan) -> bool:
    return plan.swapped or plan.shape_of(op) != op.acc.shape


def _as_computed(acc: Value, shape: Shape, swapped: bool) -> Value:
    if is_zero(acc):
        zero: Value = zeros(shape, acc.dtype)
        return zero
    acc = permuted(acc, (1, 0)) if swapped else acc
    return acc if acc.shape == shape else build(Repeat(acc, shape))


def _as_written(acc: Value, shape: Shape, swapped: bool) -> Value:
    columns = shape[0 if swapped else -1]
    acc = acc if columns == acc.shape[-1] else subscript(acc, (..., slice(columns)))
    return permuted(acc, (1, 0)) if swapped else acc


def _chains(loop: For, plans: dict[Mma, MmaPlan]) -> dict[int, list[Mma]]:
    """The MMAs that add to each carried accumulator that changes shape, if nothing else in the loop sees it."""
    jumps, users, chains = jumps_to(loop), loop.body.users(), {}
    if jumps != loop.body.ops[-1:] or jumps[0].to is not To.NEXT:
        return {}
    for slot, (carried, value) in enumerate(jumps[0].merges()):
        chain: list[Mma] = []
        while isinstance(value.op, Mma) and value.op in loop.body.ops and len(users[value]) == 1:
            chain.append(value.op)
            value = value.op.acc
        forms = {(plans[op].swapped, plans[op].shape_of(op)) for op in chain}
        is_plain = all(_changes_shape(op, plans[op]) and not _starts_from_zero(plans[op]) for op in chain)
        if value is carried and len(users[carried]) == 1 and len(forms) == 1 and is_plain:
            chains[slot] = chain
    return chains


def _carry_as_computed(kernel: KernelIR, loop: For, slot: int, chain: list[Mma]) -> None:
    plan, result = kernel.schedule.mmas[chain[0]], loop.results[slot]
    written = result.shape
    with building(kernel, loop) as before:
        initial = _as_computed(loop.initial[slot], plan.shape_of(chain[0]), plan.swapped)
    loop.initial = (*loop.initial[:slot], initial, *loop.initial[slot + 1 :])
    for value in (loop.carried[slot], result, *(op.result for op in chain)):
        value.type = initial.type
    with building(kernel, loop) as after:
        final = _as_written(result, written, plan.swapped)
    kernel.body.replace_uses({result: final})
    kernel.body.replace(loop, [*before, loop, *after])


def _restated(kernel: KernelIR, op: Mma, plan: MmaPlan, *, is_carried: bool) -> Mma:
    wider, promoted = plan.operand_dtype, _starts_from_zero(plan)
    if not (wider or promoted or _changes_shape(op, plan)):
        return op
    with building(kernel, op) as ops:
        a, b = (cast(op.a, wider), cast(op.b, wider)) if wider else (op.a, op.b)
        a, b = (permuted(b, (1, 0)), permuted(a, (1, 0))) if plan.swapped else (a, b)
        acc = zeros(op.acc.shape, op.acc.dtype) if promoted else op.acc
        mma = Mma(a, b, acc if is_carried else _as_computed(acc, plan.shape_of(op), plan.swapped), op.fast_acc)
        result = build(mma) if is_carried else _as_written(build(mma), op.acc.shape, plan.swapped)
        result = add(op.acc, result) if promoted else result
    underlying(result).name = op.result.name
    kernel.body.replace(op, ops)
    kernel.body.replace_uses({op.result: result})
    return mma
