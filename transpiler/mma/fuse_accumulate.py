"""Lets an MMA add to the accumulator that its loop carries, where the kernel adds its result to that afterwards.

    for k in range(n):                              for k in range(n):
        acc = acc * s + mma(a, b, zeros)     =>         acc = mma(a, b, acc * s)

That frees a second accumulator. It changes the order of the additions, so it is for operands with far fewer digits
than the accumulator. 8-bit floats are left alone, since adding outside the tensor cores is how their sums keep all
their bits, and so are integers, whose MMAs saturate where `+` wraps.
"""

from __future__ import annotations

from kt._core.dtypes import bfloat16, float16, tfloat32
from kt.transpiler.analysis.dependence import fed_by
from kt.transpiler.ir.control import Loop, To, ending
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD
from kt.transpiler.ops.elementwise import applies
from kt.transpiler.ops.mma import Mma, is_zero
from kt.transpiler.passes.dead_code import remove_dead_code

_OPERANDS = (float16, bfloat16, tfloat32)


def fuse_accumulation(kernel: KernelIR) -> None:
    loops = [op for op in kernel.body.walk() if isinstance(op, Loop) and any(isinstance(x, Mma) for x in op.body.ops)]
    for loop in loops:
        jump, users = ending(loop.body), loop.body.users()
        if jump is not None and jump.to is To.NEXT:
            for carried, following in zip(loop.carried, jump.values, strict=True):
                _fold(loop.body, users, carried, following)
    if loops:
        remove_dead_code(kernel)


def _fold(body: Block, users: dict[Value, list[Op]], carried: Value, following: Value) -> None:
    add = applies(following, ADD)
    if add is None or add not in body.ops:
        return
    running = {carried, *(result for op in fed_by([carried], body.ops) for result in op.results)}
    for term, acc in (add.inputs, add.inputs[::-1]):
        mma = term.op
        if not (isinstance(mma, Mma) and mma in body.ops and users[term] == [add]):
            continue
        if is_zero(mma.acc) and mma.a.dtype in _OPERANDS and acc in running and acc.type == term.type:
            folded = Mma(mma.a, mma.b, acc).at(mma)
            folded.results, following.op = [following], folded
            body.replace(add, [folded])
            _fold(body, users, carried, acc)
            return
