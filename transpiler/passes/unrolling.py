"""Asks the C++ compiler to unroll the whole of a thread's small nest of constant loops over a global array.

                                        #pragma unroll
for i in range(7):                      for i in range(7):
    for j in range(7):            =>        for j in range(7):
        if ...: s += read(u, y, x)              if ...: s += read(u, y, x)

Left alone it keeps the outer loop, and then computes each address from the strides inside its own branch.
"""

from __future__ import annotations

import math

from kt.transpiler.ir.control import For, Loop
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.simt.elements import Read

_MAX_OPERATIONS = 2000  # once unrolled; a 7 x 7 convolution fits


def unroll_small_nests(kernel: KernelIR) -> None:
    if not kernel.tunes_subscripts:
        return
    for loop in (op for op in kernel.body.walk() if isinstance(op, For)):
        inside = list(loop.body.walk())
        is_nest = any(isinstance(op, For) for op in inside)
        reads = any(isinstance(op, Read) and op.space is None for op in inside)
        if is_nest and reads and not any(value.is_distributed for value in loop.body.defined()):
            loop.unroll_whole = _unrolled_size(Block([], [loop])) <= _MAX_OPERATIONS


def _unrolled_size(block: Block) -> float:
    return sum(1 + _iterations(op) * sum(map(_unrolled_size, op.blocks())) for op in block.ops)


def _iterations(op: Op) -> float:
    match [constant_of(end) for end in (op.start, op.stop, op.step)] if isinstance(op, For) else []:
        case [int(start), int(stop), int(step)] if step:
            return max((stop - start) / step, 1)
    return math.inf if isinstance(op, Loop) else 1
