"""Loops. The types of the variables that a loop carries are found by translating its body until they hold still."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import libcst as cst

from kt._core.errors import TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler.frontend import (
    branches,
    comparisons,
    contexts,
    expressions,
    merging,
    statements,
    targets,
    totals,
    walks,
)
from kt.transpiler.frontend.frame import Frame, LoopExits
from kt.transpiler.frontend.iterators import Generator, iterate, use_up
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.frontend.slots import Slot
from kt.transpiler.frontend.walks import Walk
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import For, If, Jump, Loop, To, While
from kt.transpiler.ir.core import Block, Value, next_serial
from kt.transpiler.ir.sizing import UNSIZED
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.composites import Dict, contents
from kt.transpiler.simt.records import Range

_SPARE_TRIALS = 8  # beyond one for each carried value, since a type may pass along a chain of them


def leave(frame: Frame, *, to_next: bool, is_break: bool = False) -> None:
    exits = frame.loops[-1]
    if is_break and exits.flag:
        frame.variables[exits.flag] = False
    if exits.loop is None and builder().block is not exits.block:
        raise TileSyntaxError(
            "this loop is unrolled, so `break` and `continue` can depend only on constants",
            help="loop over `range(...)`, or put the rest of the body under an `if`",
        )
    contexts.clean_up(frame, exits.cleanups)
    (exits.to_next if to_next else exits.to_end).append(Exit(merging.copied(frame.variables)))


def run_for(frame: Frame, node: cst.For) -> bool:
    with expressions.located(frame, node.iter):
        items = walks.of(expressions.iterable(frame, node.iter))
        if isinstance(items, Walk):
            use_up(items)
            items = items if isinstance(items.length, Value) or items.length else ()  # its body may not even compile
    if isinstance(items, tuple | Dict | Generator) and not isinstance(items, Walk):
        return _unrolled(frame, node, items)
    if not isinstance(items, Range | Walk):
        what = arguments.describe(items)
        raise TileTypeError(f"`for` runs over `range(...)` or a tuple, but this is {what}", frame.locate(node.iter))

    frame.focus(node)
    loop = _counted(Range(0, items.length, 1) if isinstance(items, Walk) else items)

    def body() -> bool:
        counter = _add_counter(loop)
        targets.assign(frame, node.target, items.item(counter))
        counter.name = counter.name or ("k" if isinstance(items, Walk) else None)
        return statements.run(frame, node.body)

    flag = _raise_flag(frame, node)
    assigned, before = _assigned(frame, node, flag), frame.variables
    patterns, exits = _settle(frame, loop, assigned, body, flag)
    after, results = merging.instantiate(patterns)
    loop.set_results(results)
    for exit in exits.to_end:
        exit.jump(loop, To.END, patterns)
    unset = Unusable("is assigned only inside a loop, which may not run at all", help="assign it before the loop")
    frame.variables = before | dict.fromkeys(assigned, unset) | after
    return _run_else(frame, node, flag)


def _counted(numbers: Range) -> For:
    bounds = (numbers.start, numbers.stop, numbers.step)
    start, stop, step = (cast(bound, numbers.item_dtype(), loose=True) for bound in bounds)
    return builder().add(For(start, stop, step, (), Block()))


def _add_counter(loop: For) -> Value:
    loop.body.parameters.insert(0, Slot(loop.start.type, UNSIZED).new_value())
    return loop.counter


def fold(
    frame: Frame, name: str, start: Any, numbers: Range, step: Callable[[Any, Value], Any], until: bool | None = None
) -> Any:
    """Run `name = start` and `for k in numbers: name = step(name, k)`, with a `break` once that is `until`."""
    inner, loop = frame.nested(), _counted(numbers)
    inner.variables[name] = start

    def body() -> bool:
        counter = _add_counter(loop)
        inner.variables[name] = item = step(inner.find(name), counter)
        counter.name = counter.name or "k"
        return until is None or _goes_on_unless(inner, item if until else comparisons.negation(inner, item))

    patterns, exits = _settle(inner, loop, [name], body, None)
    inner.variables, results = merging.instantiate(patterns)
    loop.set_results(results)
    for exit in exits.to_end:
        exit.jump(loop, To.END, patterns)
    return inner.find(name)


def _goes_on_unless(frame: Frame, ends: bool | Value) -> bool:
    """Leave the innermost loop where `ends` holds. Return whether anything follows."""
    if isinstance(ends, Value):
        branch = builder().add(If(ends, Block(), Block()))
        branch.otherwise.ops.append(Jump(branch).at(branch))
        with builder().inside(branch.then):
            leave(frame, to_next=False)
    elif ends:
        leave(frame, to_next=False)
    return isinstance(ends, Value) or not ends


def run_while(frame: Frame, node: cst.While) -> bool:
    active, visible_below = builder(), next_serial()
    loop = active.add(While((), Block()))

    def body() -> bool:
        ends = comparisons.negation(frame, expressions.condition(frame, node.test))
        return _goes_on_unless(frame, ends) and statements.run(frame, node.body)

    flag = _raise_flag(frame, node)
    before = frame.variables
    _, exits = _settle(frame, loop, _assigned(frame, node, None), body, flag)
    if exits.to_end:
        frame.variables = merging.join(loop, exits.to_end, visible_below, before)
    return bool(exits.to_end) and _run_else(frame, node, flag)


def _raise_flag(frame: Frame, node: cst.For | cst.While) -> str | None:
    """Set the variable that says whether a loop's `else` runs, if there is a `break` that could prevent it."""
    if node.orelse is None or not frame.parsed.outline.find(node.body, cst.Break):
        return None
    flag = "ran out" + "'" * len(frame.loops)  # no Python variable has such a name
    frame.variables[flag] = True
    return flag


def _assigned(frame: Frame, node: cst.For | cst.While, flag: str | None) -> list[str]:
    return [*frame.parsed.outline.assigned(node), *filter(None, [flag])]


def _run_else(frame: Frame, node: cst.For | cst.While, flag: str | None) -> bool:
    if (orelse := node.orelse) is None:
        return True
    ran_out = frame.variables.pop(flag) if flag else True
    return branches.branch(frame, orelse, ran_out, lambda: statements.run(frame, orelse.body), lambda: True)


def _unrolled(frame: Frame, node: cst.For, items: Any) -> bool:
    active, statement = builder(), builder().statement
    with expressions.located(frame, node.iter):
        pending = iterate(items)
    for item in pending:
        goes_on, exits = _with_totals(frame, node, functools.partial(_iteration, frame, node, items, item))
        if not (goes_on or exits.to_next):
            return bool(exits.to_end)
        active.statement = statement  # which computes the next item
    return _run_else(frame, node, None)


def _iteration(frame: Frame, node: cst.For, items: Any, item: Any) -> tuple[bool, LoopExits]:
    exits = LoopExits(None, builder().block, len(frame.cleanups))
    frame.loops.append(exits)
    frame.iterated.append(items)
    try:
        targets.assign(frame, node.target, item)
        return statements.run(frame, node.body), exits
    finally:
        frame.loops.pop()
        frame.iterated.pop()


def _with_totals(frame: Frame, node: cst.For, run: Callable[[], tuple[bool, LoopExits]]) -> tuple[bool, LoopExits]:
    """Run one iteration of an unrolled loop. If a literal turns out to start a total in it, run it again as one."""
    active, before = builder(), merging.copied(frame.variables)
    first_op, first_return, spent = len(active.block.ops), len(frame.returns), active.spent
    given = Dict((name, before[name]) for name in frame.parsed.outline.assigned(node.body) if name in before)

    def run_from(start: Callable[[], Dict]) -> tuple[bool, LoopExits]:
        del active.block.ops[first_op:], frame.returns[first_return:]
        frame.variables, active.spent = before | start(), spent
        return run()

    def found() -> Dict:
        return Dict((name, frame.variables.get(name)) for name in given)

    try:
        outcome = run()
    except TileValueError as error:  # as where `total = 1000` does not fit the dtype of its terms
        with contextlib.suppress(TileTypeError, TileValueError):
            return run_from(lambda: totals.at_run_time(given))
        raise error from None
    narrow = found()
    if totals.starts_any(given, narrow):
        with contextlib.suppress(TileTypeError, TileValueError):  # as where the literal must be a constant
            run_from(lambda: totals.started(given, narrow))
            wide = found()
            return run_from(lambda: totals.started(given, narrow, wide))
        return run_from(lambda: given)
    return outcome


def _settle(
    frame: Frame, loop: Loop, assigned: list[str], body: Callable[[], bool], flag: str | None
) -> tuple[dict[str, Any], LoopExits]:
    """Translate the body, and give the loop its carried values. `total = 0` takes the type of what is added to it."""
    active, before, returns = builder(), frame.variables, len(frame.returns)
    names = [name for name in assigned if name in before]
    outer_start, start = active.loop_start, next_serial()

    def trial(patterns: dict[str, Any]) -> tuple[dict[str, Any], LoopExits]:
        variables, carried = merging.instantiate(patterns)
        loop.body = Block(carried)
        frame.variables = merging.copied(before) | variables
        del frame.returns[returns:]
        active.location, active.statement = loop.location, loop.statement
        exits = LoopExits(loop, loop.body, len(frame.cleanups), flag)
        frame.loops.append(exits)
        active.loop_start = start
        try:
            with active.inside(loop.body):
                if body():
                    exits.to_next.append(Exit(frame.variables, location=loop.location, statement=loop.statement))
        finally:
            frame.loops.pop()
            active.loop_start = outer_start
        arriving = exits.to_next + (exits.to_end if isinstance(loop, For) else [])
        found = {
            name: merging.unify([before[name], *(e.carries[name] for e in arriving)], 0, vary=True) for name in names
        }
        return found | {name: pattern for name, pattern in patterns.items() if isinstance(pattern, Unusable)}, exits

    def with_totals(patterns: dict[str, Any]) -> dict[str, Any]:
        """A sum that starts from a literal is kept wide, and a copy of an element is not."""
        for name in names:
            if name not in tried and (wide := totals.carried(before[name], patterns[name])) is not patterns[name]:
                tried.add(name)
                with contextlib.suppress(TileTypeError, TileValueError):
                    if merging.agree(trial(patterns | {name: wide})[0][name], wide):
                        patterns = patterns | {name: wide}
        return patterns

    patterns = {name: merging.unify([before[name]], 0, vary=True) for name in names}
    literals = {name: before[name] for name in names if isinstance(before[name], int | float | complex)}
    tried: set[str] = set()
    for attempt in range(_SPARE_TRIALS + sum(isinstance(each, Slot) for each in contents(Dict(patterns)))):
        try:
            found, exits = trial(patterns)
        except (TileTypeError, TileValueError) as error:
            if attempt or not literals:
                raise
            try:  # a literal's own dtype may not mix with what it meets, though the literal does
                found, exits = trial(patterns | literals)
            except (TileTypeError, TileValueError):
                raise error from None
            if merging.agree(Dict(found), Dict(patterns)):
                raise
        translated = loop.body
        if not attempt and (lost := {n: literals[n] for n in literals if isinstance(found[n], Unusable)}):
            with contextlib.suppress(TileTypeError, TileValueError):  # nor may it merge with it, as in an inner loop
                found = trial(patterns | lost)[0]
        following = with_totals(found)
        holds_still = merging.agree(Dict(following), Dict(patterns)) and loop.body is translated
        patterns = following
        if holds_still:
            break
    else:
        raise TileTypeError("the variables of this loop change their types on every iteration", loop.location)
    for carried, final in zip(loop.carried, merging.instantiate(patterns)[1], strict=True):
        carried.sizing = final.sizing

    active.location, active.statement = loop.location, loop.statement
    active.block.ops.pop()  # the loop, whose first values go before it
    loop.initial = merging.flatten_all(patterns, before)
    active.block.ops.append(loop)
    for exit in exits.to_next:
        exit.jump(loop, To.NEXT, patterns)
    return patterns, exits
