"""Lets a sum that goes round a loop stay spread over its threads, and combines it once, after the loop.

    for ... carrying (total):                          for ... carrying (total):
        next total * alpha + combine(part)      =>         next total * alpha + part
                                                       total = combine(total)

Adding, and scaling by a value that those threads share, both commute with the combining. Assumes split reductions.
"""

from __future__ import annotations

from kt.transpiler.analysis.uniformity import Uniformity
from kt.transpiler.ir.control import For, To, jumps_to
from kt.transpiler.ir.core import Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD, MUL
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import COPY, applies
from kt.transpiler.ops.reduce import Combine, Spread
from kt.transpiler.ops.views import Reshape, underlying


def keep_sums_partial(kernel: KernelIR) -> None:
    # In a thread kernel a scalar may be each thread's own sum, by its start or its scaling, and no part of the block's.
    own = Uniformity(kernel.body).varying if kernel.options.block else {}
    for loop in reversed([op for op in kernel.body.walk() if isinstance(op, For)]):  # inner loops first
        jumps = jumps_to(loop)
        if jumps != loop.body.ops[-1:] or jumps[0].to is not To.NEXT:
            continue
        users = loop.body.users()
        for slot, (carried, following) in enumerate(jumps[0].merges()):
            if carried not in own and (combine := _added_combine(loop, carried, following, users)):
                _defer(kernel, loop, slot, combine)


def _added_combine(loop: For, carried: Value, following: Value, users: dict[Value, list[Op]]) -> Combine | None:
    """The reduction that is added to `carried` to make `following`, if nothing else sees any of them."""
    addition = applies(following, ADD)
    if addition is None or len(users[following]) != 1 or len(users[carried]) != 1:
        return None
    for kept, added in (addition.inputs, addition.inputs[::-1]):
        while (scaling := applies(kept, MUL)) and len(users[kept]) == 1:
            kept = carried if carried in scaling.inputs else scaling.inputs[0]
        while isinstance(added.op, Reshape) and len(users[added]) == 1:
            added = added.op.source
        combine = added.op
        if kept is carried and isinstance(combine, Combine) and combine in loop.body.ops and len(users[added]) == 1:
            is_plain = combine.combiner.function is ADD and not (combine.combiner.rounding or combine.combiner.flush)
            if is_plain and added.assigned_layout.flat == carried.assigned_layout.flat:
                return combine
    return None


def _defer(kernel: KernelIR, loop: For, slot: int, combine: Combine) -> None:
    loop.body.ops.remove(combine)
    loop.body.replace_uses({combine.result: combine.partial})
    partial, start = loop.results[slot], loop.initial[slot]
    after = Combine(partial, combine.combiner, combine.threads, combine.buffer_elements).at(combine)
    comment = "Each thread has kept its own part of this sum, so the parts are added up now."
    after.statement = Statement(combine.statement.location, ["", comment])
    after.result.layout, after.result.name = partial.layout, partial.name
    kernel.body.replace_uses({partial: after.result})

    before: list[Op] = []
    filled = applies(start, COPY)
    if constant_of(underlying(filled.inputs[0] if filled else start)) != 0:
        before.append(Spread(start, combine.threads).at(loop))
        before[0].result.layout = start.layout
        loop.initial = (*loop.initial[:slot], before[0].result, *loop.initial[slot + 1 :])
    kernel.body.replace(loop, [*before, loop, after])
