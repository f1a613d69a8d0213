"""Keeps NVRTC from unrolling a loop that squares a 64-bit integer again and again.

    for _ in range(32):                  #pragma unroll 1
        x = x * x + 1           =>       for (...) x = x * x + 1;

NVRTC's time doubles with each link of such a chain, so it would never end. Short chains may still be unrolled, which
keeps the local arrays that their loops index in registers.
"""

from __future__ import annotations

from kt.transpiler.ir.control import Call, For, Loop
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import MUL
from kt.transpiler.ops.elementwise import Elementwise, known_number
from kt.transpiler.ops.math import INTEGER_POWER

_LONGEST_CHAIN = 16
_LINKS_OF_A_POWER = 6  # the most that `kt::integer_pow` unrolls


def limit_unrolling(kernel: KernelIR) -> None:
    for loop in reversed([op for op in kernel.body.walk() if isinstance(op, Loop)]):  # inner ones first
        links = dict.fromkeys(loop.carried, 0)
        _follow(loop.body, links, _unrolled_iterations(loop))
        if any(links[value] > _LONGEST_CHAIN for value in loop.carried):
            loop.unroll = False


def _unrolled_iterations(loop: Loop) -> int:
    if not loop.unroll:
        return 1
    bounds = [known_number(value) for value in (loop.start, loop.stop, loop.step)] if isinstance(loop, For) else []
    match bounds:
        case [int(start), int(stop), int(step)] if step:
            return max(0, -((start - stop) // step))
    return _LONGEST_CHAIN + 1  # NVRTC may know the count, where kt does not


def _follow(block: Block, links: dict[Value, int], iterations: int) -> None:
    """Give each value that follows from those in `links` the length of the longest chain that leads to it."""

    def reach(value: Value, length: int) -> None:
        links[value] = max(links.get(value, 0), length)

    for op in block.ops:
        if isinstance(op, Call | Loop):
            handed = op.passed() if isinstance(op, Call) else zip(op.carried, op.initial)
            links.update((inner, links[outer]) for inner, outer in handed if outer in links)
        for inner_block in op.blocks():
            _follow(inner_block, links, iterations * (_unrolled_iterations(op) if isinstance(op, Loop) else 1))
        for destination, source in op.merges():
            if source in links:
                reach(destination, links[source])
        if reached := [links[value] for value in op.operands() if value in links]:
            for result in op.results:
                reach(result, max(reached) + iterations * _links_in(op, len(reached)))


def _links_in(op: Op, chained_operands: int) -> int:
    if not (isinstance(op, Elementwise) and op.dtype.is_integer and op.dtype.bitwidth == 64):
        return 0
    if op.function is INTEGER_POWER:
        return _LINKS_OF_A_POWER
    return int(op.function is MUL and chained_operands == 2)
