"""Computes a reduction once where the program repeats it, and likewise the extent of pointers' views under one mask.

    a = max(t); b = max(t)    =>    a = max(t); b = a

Other repeats stay as they were written. The C++ compiler merges those of arithmetic, but not those of shuffles.
"""

from __future__ import annotations

from kt.transpiler.analysis.effects import can_speculate
from kt.transpiler.analysis.numbering import Numbering
from kt.transpiler.ir.control import Call
from kt.transpiler.ir.core import Block, Expression, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import applies
from kt.transpiler.ops.pointer_views import COUNT_BELOW
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.passes.dead_code import remove_dead_code


def merge_repeats(kernel: KernelIR) -> None:
    wanted = {
        op for op in kernel.body.walk() if isinstance(op, Fold) or (op.results and applies(op.results[0], COUNT_BELOW))
    }
    repeats: dict[Value, Value] = {}

    def visit(block: Block, numbering: Numbering) -> None:
        for op in block.ops:
            if isinstance(op, Expression | Fold) and can_speculate(op):
                if (first := numbering.first_like(op)) is not op.result and op in wanted:
                    repeats[op.result] = first
            for inner in op.blocks():
                visit(inner, Numbering() if isinstance(op, Call) else numbering.nested())

    if len(wanted) > 1:
        visit(kernel.body, Numbering())
    if repeats:
        kernel.body.replace_uses(repeats)
        remove_dead_code(kernel)
