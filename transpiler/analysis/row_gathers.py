"""Finds the loops in which a thread gathers along a row of indices, as in a sparse product."""

from __future__ import annotations

from kt.transpiler.analysis.dependence import fed_by
from kt.transpiler.ir.control import For
from kt.transpiler.ir.core import Op
from kt.transpiler.ops.arithmetic import ADD
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.simt.elements import Read


def gathers_along_a_row(op: Op) -> bool:
    """Whether it is a thread's loop that reads consecutive indices, and then what they point to."""
    if not isinstance(op, For) or constant_of(op.step) != 1:
        return False
    ops, consecutive = op.body.ops, {op.counter}
    moving = {op.counter, *(value for each in fed_by([op.counter], ops) for value in each.results)}
    for each in ops:
        if isinstance(each, Elementwise) and each.function in (ADD, CAST) and moving & {*each.inputs} <= consecutive:
            consecutive |= moving & {each.result}
    reads = [each for each in ops if isinstance(each, Read) and each.space is None]
    indices = (each.result for each in reads if consecutive.intersection(each.indices[-1:]))
    return any(each in reads for each in fed_by(indices, ops))
