"""For passes that move work out of a loop or ahead in it: which iterations it makes, and guards for the rest."""

from __future__ import annotations

from collections.abc import Sequence

from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.ir.builder import builder, building
from kt.transpiler.ir.control import For, If, Jump, Loop, To, ending, escapes
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import add, mul
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.logic import greater, less, where


def counts_up(loop: For) -> bool:
    step = constant_of(loop.step)
    return step is not None and step > 0


def runs_every_iteration(loop: For) -> bool:
    """Whether the whole body runs for every count that is less than the stop."""
    return counts_up(loop) and runs_whole_body(loop)


def runs_whole_body(loop: For) -> bool:
    last = ending(loop.body)
    goes_on = last is not None and last.target is loop and last.to is To.NEXT
    return goes_on and not any(map(escapes, loop.body.ops[:-1]))


def constant_count(loop: Loop) -> int | None:
    """The most iterations that it makes, if its bounds are constants."""
    bounds = map(constant_of, (loop.start, loop.stop, loop.step)) if isinstance(loop, For) else ()
    match [int(each) for each in bounds if each is not None]:
        case start, stop, step if step:
            return max(-((start - stop) // step), 0)
    return None


def add_guarded(condition: Value, ops: list[Op]) -> None:
    """Add operations, whose results nothing else uses, under a condition."""
    guard = builder().add(If(condition, Block([], ops), Block()))
    for side in guard.blocks():
        side.ops.append(Jump(guard).at(guard))


def precedes(kernel: KernelIR, loop: For, a: Value, b: Value) -> Value:
    """Build whether the count `a` comes before `b`, in the direction in which the loop counts."""
    steps = Bounds(kernel.body)(loop.step)
    comes: Value = less(a, b) if steps.high >= 0 else greater(a, b)
    return where(greater(loop.step, 0), comes, greater(a, b)) if steps.low < 0 <= steps.high else comes


def replace_if_it_runs(kernel: KernelIR, loop: For, ops: list[Op], results: Sequence[Value], comment: str) -> None:
    """Replace a loop by `ops`, which need it to run at least once, and which may include it."""
    with building(kernel, loop) as before:
        runs = precedes(kernel, loop, loop.start, loop.stop)
    guard = If(runs, Block(), Block()).at(loop)
    guard.statement = Statement(loop.statement.location, ["", comment], loop.statement)
    guard.set_results(value.like() for value in loop.results)
    guard.otherwise.ops.append(Jump(guard, To.END, loop.initial).at(guard))
    kernel.body.replace(loop, [*before, guard])
    kernel.body.replace_uses(dict(zip(loop.results, guard.results, strict=True)))
    guard.then.ops = [*ops, Jump(guard, To.END, tuple(results)).at(guard)]


def counter_ahead(loop: For, base: Value, iterations: Value | int) -> Value:
    """Build the counter of the iteration that comes `iterations` after that of `base`. It may wrap."""
    is_one = isinstance(iterations, int) and iterations == 1
    offset = iterations if constant_of(loop.step) == 1 else loop.step if is_one else mul(loop.step, iterations)
    counter: Value = offset if isinstance(offset, Value) and constant_of(base) == 0 else add(base, offset)
    counter.name = counter.name or f"{loop.counter.name or 'iteration'}_ahead"
    return counter
