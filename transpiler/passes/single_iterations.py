"""Replaces a loop of MMAs on pointers that runs just once by its body, which then needs no stages to run ahead.

for k in range(0, 64, 64): acc = mma(load(a + k), ...)    =>    acc = mma(load(a + 0), ...)
"""

from __future__ import annotations

from kt.transpiler.ir.control import For, Jump
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.pointer_arithmetic import is_pointer
from kt.transpiler.passes.loop_utils import constant_count, runs_whole_body


def inline_single_iterations(kernel: KernelIR) -> None:
    if not any(map(is_pointer, kernel.body.parameters)):
        return
    for loop in [op for op in kernel.body.walk() if isinstance(op, For) and constant_count(op) == 1]:
        *ops, jump = loop.body.ops
        if isinstance(jump, Jump) and runs_whole_body(loop) and any(isinstance(op, Mma) for op in loop.walk()):
            loop.body.replace_uses(dict(zip(loop.body.parameters, (loop.start, *loop.initial), strict=True)))
            kernel.body.replace(loop, ops)
            kernel.body.replace_uses(dict(zip(loop.results, jump.values, strict=True)))
            for op in (each for each in loop.walk() if isinstance(each, Elementwise)):
                op.fold()  # its inputs may now be constants
