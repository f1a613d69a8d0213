"""Finds one test of scalars under which each run of a gather or scatter is an aligned vector. Assumes layouts.

    i = bid(0) * 1024 + arange(1024)
    gather(x, (i // n, i % n), mask=i < size)    =>    ..., in vectors if n > 0 and n % 8 == 0 and size % 8 == 0

Without it, a kernel finds that out by working out and comparing the place of every element.
"""

from __future__ import annotations

import functools

from kt._core.dtypes import bool_
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import mod
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.gather import Indexed, Runs
from kt.transpiler.ops.logic import bitwise_and, equal, greater, less
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.passes.affine_tiles import AffineTiles
from kt.transpiler.passes.run_proofs import Multiple, RunProver, Within


def prove_whole_runs(kernel: KernelIR) -> None:
    accesses = [(op, op.moved_layout) for op in kernel.body.walk() if isinstance(op, Indexed) and op.moved_layout]
    if not accesses:
        return
    tiles = AffineTiles(kernel)
    for op, layout in accesses:
        run, is_masked = op.pattern.run(layout), op.mask is not None and op.mask.is_distributed
        is_plain = not is_masked and not op.array.spec.is_pointer
        if run == 1 or (is_plain and op.runs.proven) or (proof := RunProver(run, tiles).of_access(op, layout)) is None:
            continue
        if is_plain and not proof:
            op.runs = Runs(op.runs.axis, run)
            continue
        with building(kernel, op) as before:
            tests = [equal(mod(each.scalar, run), 0) for each in proof if isinstance(each, Multiple)]
            for each in (each for each in proof if isinstance(each, Within)):
                tests.append(greater(each.scalar, each.above))
                tests += [] if each.below is None else [less(each.scalar, each.below)]
            op.whole_if = reshaped(functools.reduce(bitwise_and, tests), ()) if tests else constant(True, bool_)
        kernel.body.replace(op, [*before, op])
