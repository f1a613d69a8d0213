"""Removes what no effect depends on, including values that only go round a loop.

for k in range(n) carrying (a, b):            for k in range(n) carrying (a):
    next (a + 1, b * 2)                 =>        next (a + 1)
store(a)                                      store(a)
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from kt.transpiler.ir.control import Call, For, Jump, Loop, Region, While
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import Kernel


def remove_dead_code(kernel: Kernel) -> None:
    live = _find_live(kernel.body)
    for block in kernel.body.walk_blocks():
        block.ops = [op for op in block.ops if op in live]
    for op in kernel.body.walk():  # jumps first, while their destinations are whole
        if isinstance(op, Jump):
            op.values = _kept(op.values, op.destinations, live)
    for op in kernel.body.walk():
        if isinstance(op, Loop):
            op.initial = _kept(op.initial, op.carried, live)
        if isinstance(op, Call):
            op.arguments = _kept(op.arguments, op.body.parameters, live)
        if isinstance(op, Region):
            op.results = [value for value in op.results if value in live]
    for block in kernel.body.walk_blocks():
        block.parameters = [value for value in block.parameters if value in live]


def _kept(sources: Sequence[Value], destinations: Sequence[Value], live: set[Op | Value]) -> tuple[Value, ...]:
    return tuple(itertools.compress(sources, (value in live for value in destinations)))


def _find_live(body: Block) -> set[Op | Value]:
    needs: defaultdict[Op | Value, list[Op | Value]] = defaultdict(list)
    pending: list[Op | Value] = []
    for op in body.walk():
        passed = list(zip(op.body.parameters, op.arguments, strict=True)) if isinstance(op, Call) else list(op.merges())
        for destination, source in passed:
            needs[destination].append(source)
        for result in op.results:
            needs[result].append(op)
        for block in op.blocks():
            for each in (*block.parameters, *block.ops):
                needs[each].append(op)
        if isinstance(op, For):
            needs[op] += [op.start, op.stop, op.step, op.counter]
            for result, carried in zip(op.results, op.carried, strict=True):
                needs[carried].append(result)
        elif isinstance(op, Jump) and op.target is not None:
            needs[op.target].append(op)
        elif not passed:
            needs[op] += op.operands()
        if op.has_effect or isinstance(op, While) or (isinstance(op, Jump) and op.target is None):
            pending.append(op)

    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs[item]
    return live
