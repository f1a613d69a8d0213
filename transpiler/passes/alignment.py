"""Finds the powers of two that divide the integers and pointers that control flow hands on, and tells each access.

    for k in range(n) carrying (p = x):              for k in range(n) carrying (p = x):
        gather(p, arange(64))                 =>         gather(aligned(p), arange(64))
        next (p + 64)                                    next (p + 64)

It starts from the hope that each such value is a multiple of everything, and lowers that until all paths agree.
"""

from __future__ import annotations

from kt.transpiler.analysis.bounds import is_integer
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import flows_in
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.divisibility import LARGEST_FACTOR, known_factor
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.pointer_arithmetic import as_known, is_pointer, known_alignment


def infer_alignment(kernel: KernelIR) -> None:
    accesses = [op for op in kernel.body.walk() if isinstance(op, Indexed) and is_pointer(op.array)]
    if not accesses:
        return
    _settle_factors(kernel)
    additions: dict[Op, list[Op]] = {}
    for op in accesses:
        with building(kernel, op) as additions[op]:
            op.array = as_known(op.array)
    kernel.body.insert_before(additions)


def _settle_factors(kernel: KernelIR) -> None:
    flows = [pair for pair in flows_in(kernel.body) if is_pointer(pair[0]) or is_integer(pair[0])]
    for destination, _ in flows:
        destination.factor = LARGEST_FACTOR
    elementwise = (op.result for op in kernel.body.walk() if isinstance(op, Elementwise))
    computed = [value for value in elementwise if is_integer(value) and not value.shape]
    is_settled = False
    while not is_settled:
        is_settled = True
        for value in computed:  # in order, so that a long sum is followed to its end
            value.factor = 1
            value.factor = known_factor(value)
        for destination, source in flows:
            factor = known_alignment(source) if is_pointer(source) else known_factor(source)
            if factor < destination.factor:
                destination.factor, is_settled = factor, False
