"""Starts each small load of a pipelined loop an iteration early, if no pipeline brings it. Assumes layouts.

                                      first = s[0]
    for k in range(n):                for k in range(n) carrying (scale = first):
        scale = s[k]          =>          following = s[k + 1]
        ...                               ...
                                          next (following)

An array gives padding for an iteration that never comes, and a pointer is not read for one. The producer gains as the
consumers do, where it reads a table to place its tiles. A small load that cannot go so far ahead at least starts before
the MMA that it follows, since a use of that MMA's result could otherwise hold it up. One that follows a loop of MMAs,
such as a bias, starts before that loop.
"""

from __future__ import annotations

from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.analysis.effects import EffectAnalysis, can_speculate, may_stop
from kt.transpiler.analysis.numbering import Numbering
from kt.transpiler.hw.mma import MmaInstruction, Wgmma
from kt.transpiler.hw.pipeline import Copy, CopyKind
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import For, Jump, Loop, escapes
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.async_loads import slice_of_iteration
from kt.transpiler.ops.arithmetic import add
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.logic import bitwise_and, where
from kt.transpiler.ops.memory import Load
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_utils import precedes, replace_if_it_runs, runs_every_iteration

_MAX_REGISTERS = 8  # of one thread, for all that one loop reads ahead
_MAX_BYTES_UNDER_MMA, _MAX_BYTES_UNDER_LOOP = 64, 128  # of one thread, for the loads that start before each


def read_ahead(kernel: KernelIR) -> None:
    loops = [op for op in kernel.body.walk() if isinstance(op, Loop) and _is_hot(op)]
    effects = EffectAnalysis(kernel)
    counted = [loop for loop in loops if isinstance(loop, For) and runs_every_iteration(loop)]
    counted += kernel.schedule.early_tiles
    found = {loop: loads for loop in counted if (loads := _early_loads(loop, effects))}
    for loop, loads in found.items():
        _carry(kernel, loop, loads)
    if found:
        remove_dead_code(kernel)
    for each in loops:
        for mma in [op for op in each.body.ops if isinstance(op, Wgmma)]:
            _start_before(mma, each.body, effects, _MAX_BYTES_UNDER_MMA)
    for loop in counted:
        if (
            len(loop.carried) == 1 and sum(isinstance(op, Wgmma) for op in loop.body.ops) == 1
        ):  # it has registers to spare
            _start_before(loop, kernel.body.block_of(loop), effects, _MAX_BYTES_UNDER_LOOP)


def _is_hot(loop: Loop) -> bool:
    ops = list(loop.body.walk())
    is_innermost = not any(isinstance(op, Loop) for op in ops)
    return is_innermost and any(isinstance(op, MmaInstruction) for op in ops)


def _early_loads(loop: For, effects: EffectAnalysis) -> list[list[Op]]:
    """The loads whose places follow from the counter alone, but for those that run ahead with a `cp.async` copy.

    Those that read the same are listed together, as when keys and values each look their pages up.
    """
    copies = [op for op in loop.body.walk() if isinstance(op, Copy) and op.pipeline.copy_kind is CopyKind.CP_ASYNC]
    prefetched, found, room = slice_of_iteration(loop.body, list(copies)), dict[Value, list[Op]](), _MAX_REGISTERS
    numbering = Numbering()
    firsts = {op: numbering.first_like(op) for op in loop.body.ops if isinstance(op, Expression | Load | Gather)}
    for load in loop.body.ops:
        if not isinstance(load, Load | Gather) or load in prefetched:
            continue
        *placing, _ = ops = feeding(load.results, loop.body.ops)
        if not _can_start_early(load, placing, loop.body.ops):
            continue
        is_placed = {value for op in ops for value in op.operands()}.isdisjoint(loop.carried)
        is_steady = not effects.may_be_overwritten(load) and effects.can_move(load, effects.of([loop]))
        if is_placed and is_steady:
            key = firsts[load]
            if (registers := load.result.assigned_layout.registers * (key not in found)) <= room:
                found.setdefault(key, []).append(load)
                room -= registers
    return list(found.values())


def _can_start_early(load: Op, placing: list[Op], passed: list[Op]) -> bool:
    """A load that may fault can pass only what lets the program come to it."""
    is_reached = can_speculate(load) or not any(map(may_stop, passed))
    return is_reached and all(isinstance(op, Expression) and can_speculate(op) for op in placing)


def _start_before(slow: Op, block: Block, effects: EffectAnalysis, room_bytes: int) -> None:
    """Move the small loads that follow an MMA or a loop, up to the next, to before it."""
    for op in block.ops[block.ops.index(slow) + 1 :]:
        if isinstance(op, Wgmma | Loop) or escapes(op):
            return
        if not isinstance(op, Load | Gather):
            continue
        size_bytes = op.result.assigned_layout.registers * op.result.dtype.itemsize
        passed = block.ops[block.ops.index(slow) : block.ops.index(op) + 1]
        *placing, _ = moved = feeding(op.results, passed)
        is_placed = _can_start_early(op, placing, passed)
        if size_bytes <= room_bytes and is_placed and effects.can_move(op, effects.of(passed)):
            block.ops = [each for each in block.ops if each not in moved]
            block.replace(slow, [*moved, slow])
            room_bytes -= size_bytes


def _carry(kernel: KernelIR, loop: For, alike: list[list[Op]]) -> None:
    loads = [each[0] for each in alike]
    tiles, jump = [op.result for op in loads], loop.body.ops[-1]
    assert isinstance(jump, Jump)
    ops = feeding(tiles, loop.body.ops)
    if may_fault := not all(map(can_speculate, loads)):
        replace_if_it_runs(kernel, loop, [loop], loop.results, "Each iteration reads what the next one needs.")
    with building(kernel, loads[0]) as stepping:
        counter = add(loop.counter, loop.step)
        if may_fault:  # the last iteration reads its own again
            comes = precedes(kernel, loop, loop.counter, counter), precedes(kernel, loop, counter, loop.stop)
            counter = where(bitwise_and(*comes), counter, loop.counter)
    counter.name = f"next_{loop.counter.name or 'iteration'}"
    first, following = {loop.counter: loop.start}, {loop.counter: counter}
    before, within = ([op.clone(mapping) for op in ops] for mapping in (first, following))
    carried: dict[Value, Value] = {}
    for load, tile in zip(loads, tiles, strict=True):
        assert isinstance(load, Load | Gather)
        name = tile.name or f"{load.array.name or 'part'}_{'tile' if tile.is_distributed else 'item'}"
        carried[tile] = tile.like()
        carried[tile].name = first[tile].name = name
        following[tile].name = f"next_{name}"
    loop.body.replace(loads[0], [*stepping, *within, loads[0]])
    loop.body.replace_uses({op.result: carried[each[0].result] for each in alike for op in each})
    loop.body.parameters += carried.values()
    loop.initial += tuple(first[tile] for tile in tiles)
    jump.values += tuple(following[tile] for tile in tiles)
    loop.set_results([*loop.results, *(value.like() for value in carried.values())])
    kernel.body.replace(loop, [*before, loop])
