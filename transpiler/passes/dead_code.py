"""Removes what no effect depends on, including values that only go round a loop.

for k in range(n) carrying (a, b):            for k in range(n) carrying (a):
    next (a + 1, b * 2)                 =>        next (a + 1)
store(a)                                      store(a)
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kt.transpiler.analysis.dependence import Dependences, Node
from kt.transpiler.analysis.effects import must_stay
from kt.transpiler.ir.control import Call, Jump, Loop, Region
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.ir.kernel import KernelIR


def remove_dead_code(kernel: KernelIR) -> None:
    effects = filter(must_stay, kernel.body.walk())
    keep_only(kernel.body, Dependences(kernel.body).slice(effects))


def keep_only(body: Block, live: set[Node]) -> None:
    for block in body.walk_blocks():
        block.ops = [op for op in block.ops if op in live]
    for op in body.walk():  # jumps first, while their destinations are whole
        if isinstance(op, Jump):
            op.values = _kept(op.values, op.destinations, live)
    for op in body.walk():
        if isinstance(op, Loop):
            op.initial = _kept(op.initial, op.carried, live)
        if isinstance(op, Call):
            op.arguments = _kept(op.arguments, op.body.parameters, live)
        if isinstance(op, Region):
            op.results = [value for value in op.results if value in live]
    for block in body.walk_blocks():
        block.parameters = [value for value in block.parameters if value in live]


def _kept(sources: Sequence[Value], destinations: Sequence[Value], live: set[Node]) -> tuple[Value, ...]:
    return tuple(itertools.compress(sources, (value in live for value in destinations)))
