"""Counts `k // n` and `k % n` up with their loop, where a role of few threads would wait for each division.

                                        for k ... carrying (tap = start // n, c = start % n):
    for k in range(start, stop):            copy(x, tap, c)
        copy(x, k // n, k % n)     =>       next (tap + (c + 1 == n), c + 1 if c + 1 < n else 0)

It runs once the roles are split, since the passes before it need each address as a function of the counter.
"""

from __future__ import annotations

from collections import defaultdict

from kt._core.dtypes import int32
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import For, Jump, WarpSpecialize
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import FLOORDIV, MOD, add, floordiv, mod
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.logic import equal, less, where
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_utils import runs_every_iteration


def count_quotients(kernel: KernelIR) -> None:
    roles = [role for op in kernel.body.ops if isinstance(op, WarpSpecialize) for role in op.roles[:-1]]
    loops = [(role, op) for role in roles for op in role.walk() if type(op) is For and constant_of(op.step) == 1]
    found = [(role, loop, *each) for role, loop in loops for each in _divisions(loop).items()]
    if found:
        bounds = Bounds(kernel.body)
        for role, loop, divisor, ops in found:
            if bounds(divisor).low >= 0:  # by zero, the quotient and the remainder are zero, and stay so
                _carry(kernel, role, loop, divisor, ops)
        remove_dead_code(kernel)


def _divisions(loop: For) -> dict[Value, list[Elementwise]]:
    """The divisions of the counter, by each run-time value from outside the loop.

    The bounds of an inner loop stay as they are, so that they can be seen to be the same in every role.
    """
    bounds = {bound for op in loop.body.walk() if isinstance(op, For) for bound in (op.start, op.stop)}
    found: defaultdict[Value, list[Elementwise]] = defaultdict(list)
    for op in loop.body.ops if runs_every_iteration(loop) else ():
        if isinstance(op, Elementwise) and op.function in (FLOORDIV, MOD) and op.result not in bounds:
            dividend, divisor = op.inputs
            is_counted = dividend is loop.counter and op.dtype is int32
            if is_counted and constant_of(divisor) is None and divisor in loop.body.captured():
                found[divisor].append(op)
    return found


def _carry(kernel: KernelIR, role: Block, loop: For, divisor: Value, ops: list[Elementwise]) -> None:
    jump = loop.body.ops[-1]
    assert isinstance(jump, Jump)
    with building(kernel, loop) as before:
        first = {FLOORDIV: floordiv(loop.start, divisor), MOD: mod(loop.start, divisor)}
    carried = {function: value.like() for function, value in first.items()}
    for op in ops:
        carried[op.function].name = op.result.name
    with building(kernel, ops[0]) as stepping:
        quotient, following = carried[FLOORDIV], add(carried[MOD], 1)
        following.name = f"next_{carried[MOD].name or 'remainder'}"
        jump.values += (
            where(equal(following, divisor), add(quotient, 1), quotient),
            where(less(following, divisor), following, 0),
        )
    loop.body.ops[-1:-1] = stepping
    loop.body.replace_uses({op.result: carried[op.function] for op in ops})
    loop.body.parameters += carried.values()
    loop.initial += tuple(first.values())
    loop.set_results([*loop.results, *(value.like() for value in carried.values())])
    role.replace(loop, [*before, loop])
