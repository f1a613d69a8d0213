"""Takes out of a loop's carried values those that it never changes, such as the offsets of pointers that advance.

for k in range(n) carrying (p, offsets):              for k in range(n) carrying (p):
    next (p + 64, offsets)                    =>          next (p + 64)
"""

from __future__ import annotations

from kt.transpiler.ir.control import For, Loop, To, jumps_to
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.elementwise import Elementwise


def drop_invariant_carries(kernel: KernelIR) -> None:
    for loop in reversed([op for op in kernel.body.walk() if isinstance(op, Loop)]):  # inner ones first
        jumps = [jump for jump in jumps_to(loop) if jump.to is To.NEXT or isinstance(loop, For)]
        firsts = {}
        for place, (carried, first) in enumerate(zip(loop.carried, loop.initial, strict=True)):
            if carried.part is None and all(jump.values[place] is carried for jump in jumps):
                firsts[carried] = first
                if isinstance(loop, For):
                    firsts[loop.results[place]] = first
        if firsts:
            kernel.body.replace_uses(firsts)  # `remove_dead_code` does the rest
            for op in (op for op in loop.walk() if isinstance(op, Elementwise)):
                op.fold()  # its inputs may now be constants
