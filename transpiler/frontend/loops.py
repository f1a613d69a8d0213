"""Loops. The types of the variables that a loop carries are found by translating its body until they hold still."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import libcst as cst

from kt._dtypes import int32, int64, uint32
from kt._errors import TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler.frontend import (
    branches,
    comparisons,
    comprehensions,
    contexts,
    expressions,
    merging,
    statements,
    targets,
)
from kt.transpiler.frontend.frame import Frame, LoopExits
from kt.transpiler.frontend.merging import Exit, Slot, Unusable
from kt.transpiler.frontend.records import Range
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import For, If, Jump, Loop, To, While
from kt.transpiler.ir.core import Block, Value, next_serial
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.composites import Dict
from kt.transpiler.ops.constants import own_dtype

_MOST_TRIALS = 8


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
    if isinstance(node.iter, cst.GeneratorExp):
        return _unrolled(frame, node, comprehensions.items(frame, node.iter))
    items = expressions.evaluate(frame, node.iter)
    if isinstance(items, tuple | Dict):
        return _unrolled(frame, node, items)
    if not isinstance(items, Range):
        what = arguments.describe(items)
        raise TileTypeError(f"`for` runs over `range(...)` or a tuple, but this is {what}", frame.locate(node.iter))

    bounds = (items.start, items.stop, items.step)
    dtype = int64 if any(arguments.dtype_of(bound) in (int64, uint32) for bound in bounds) else int32
    frame.focus(node)
    start, stop, step = (cast(bound, dtype) for bound in bounds)
    loop = builder().add(For(start, stop, step, (), Block()))

    def body() -> bool:
        loop.body.parameters.insert(0, Value(TileType(dtype)))
        targets.assign(frame, node.target, loop.counter)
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


def run_while(frame: Frame, node: cst.While) -> bool:
    active, visible_below = builder(), next_serial()
    loop = active.add(While((), Block()))

    def body() -> bool:
        ends = comparisons.negation(frame, expressions.condition(frame, node.test))
        if isinstance(ends, Value):
            branch = active.add(If(ends, Block(), Block()))
            branch.otherwise.ops.append(Jump(branch).at(branch))
            with active.inside(branch.then):
                leave(frame, to_next=False)
        elif ends:
            leave(frame, to_next=False)
            return False
        return statements.run(frame, node.body)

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


def _unrolled(frame: Frame, node: cst.For, items: Iterable[Any]) -> bool:
    active, statement = builder(), builder().statement
    for item in items:
        exits = LoopExits(None, builder().block, len(frame.cleanups))
        frame.loops.append(exits)
        frame.iterated.append(items)
        try:
            targets.assign(frame, node.target, item)
            goes_on = statements.run(frame, node.body)
        finally:
            frame.loops.pop()
            frame.iterated.pop()
        if not (goes_on or exits.to_next):
            return bool(exits.to_end)
        active.statement = statement  # which computes the next item
    return _run_else(frame, node, None)


def _wider(pattern: Any, literal: complex) -> Slot | None:
    """A slot with the 32 bits that the literal's own dtype would have given, if this one has fewer."""
    if not (isinstance(pattern, Slot) and isinstance(pattern.type, TileType)) or isinstance(literal, bool | complex):
        return None
    dtype, shape = pattern.type.dtype, pattern.type.shape
    if dtype.bitwidth >= int32.bitwidth or dtype.kind != own_dtype(literal).kind:
        return None
    if dtype.is_float or dtype.signed:
        return Slot(TileType(own_dtype(literal), shape))
    return None if shape else Slot(TileType(uint32))


def _settle(
    frame: Frame, loop: Loop, assigned: list[str], body: Callable[[], bool], flag: str | None
) -> tuple[dict[str, Any], LoopExits]:
    """Translate the body, and give the loop its carried values. `total = 0` takes the type of what is added to it."""
    active, before, returns = builder(), frame.variables, len(frame.returns)
    names = [name for name in assigned if name in before]

    def trial(patterns: dict[str, Any]) -> tuple[dict[str, Any], LoopExits]:
        variables, carried = merging.instantiate(patterns)
        loop.body = Block(carried)
        frame.variables = merging.copied(before) | variables
        del frame.returns[returns:]
        active.location, active.statement = loop.location, loop.statement
        exits = LoopExits(loop, loop.body, len(frame.cleanups), flag)
        frame.loops.append(exits)
        try:
            with active.inside(loop.body):
                if body():
                    exits.to_next.append(Exit(frame.variables, location=loop.location, statement=loop.statement))
        finally:
            frame.loops.pop()
        arriving = exits.to_next + (exits.to_end if isinstance(loop, For) else [])
        found = {
            name: merging.unify([before[name], *(e.carries[name] for e in arriving)], 0, vary=True) for name in names
        }
        return found | {name: pattern for name, pattern in patterns.items() if isinstance(pattern, Unusable)}, exits

    def widened(narrow: dict[str, Any], name: str) -> Any:
        """The pattern for a variable that starts as a literal. A sum stays wide, and a copy of an element does not."""
        if wide := _wider(narrow[name], before[name]):
            with contextlib.suppress(TileTypeError, TileValueError):
                if merging.agree(trial(narrow | {name: wide})[0][name], wide):
                    return wide
        return narrow[name]

    patterns = {name: merging.unify([before[name]], 0, vary=True) for name in names}
    literals = {name: before[name] for name in names if isinstance(before[name], int | float | complex)}
    for attempt in range(_MOST_TRIALS):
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
            found = {name: widened(found, name) if name in literals else found[name] for name in found}
        if merging.agree(Dict(found), Dict(patterns)):
            break
        patterns = found
    else:
        raise TileTypeError("the variables of this loop change their types on every trip", loop.location)

    active.location, active.statement = loop.location, loop.statement
    active.block.ops.pop()  # the loop, whose first values go before it
    loop.initial = merging.flatten_all(patterns, before)
    active.block.ops.append(loop)
    for exit in exits.to_next:
        exit.jump(loop, To.NEXT, patterns)
    return patterns, exits
