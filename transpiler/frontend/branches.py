"""Choices between two paths: of statements, as in `if`, and of expressions, as in `a if c else b` and `a or b`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import libcst as cst

from kt._errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.analysis.speculation import can_speculate
from kt.transpiler.frontend import merging
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.merging import RESULT, Exit, Slot, Unusable
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import If, Jump
from kt.transpiler.ir.core import Block, Expression, Value, next_serial
from kt.transpiler.ir.types import TileType
from kt.transpiler.passes.checks import divisor_of

Truth = bool | Value  # a constant where it is known


def branch(
    frame: Frame, node: cst.CSTNode, test: Truth, then: Callable[[], bool], otherwise: Callable[[], bool]
) -> bool:
    """Run one of two groups of statements. They, and this, return whether control reaches their end."""
    if not isinstance(test, Value):
        return then() if test else otherwise()

    active, before, visible_below = builder(), frame.variables, next_serial()
    frame.focus(node)
    region = active.add(If(test, Block(), Block()))
    exits = []
    for block in region.blocks():
        frame.variables = merging.copied(before)
        with active.inside(block):
            if then() if block is region.then else otherwise():
                exits.append(Exit(frame.variables, location=region.location, statement=region.statement))
    if len(exits) == 2:
        frame.variables = merging.join(region, exits, visible_below, before)
    elif exits:  # the other side left, so this one can go on after the `if`, with all its values in sight
        (only,) = exits
        active.block.ops += only.block.ops
        only.block.ops = [Jump(region).at(region)]
        frame.variables = only.carries
    return bool(exits)


def short_circuit(frame: Frame, left: Truth, right: Callable[[], Truth], decisive: bool) -> Any:
    """`left or right` if `decisive`, else `left and right`."""
    if not isinstance(left, Value):
        return left if left is decisive else right()
    combine = language.bitwise_or if decisive else language.bitwise_and
    then, otherwise = (lambda: decisive, right) if decisive else (right, lambda: decisive)
    return choose(frame, left, then, otherwise, select=lambda a, b: combine(left, b if decisive else a))


def choose(
    frame: Frame,
    test: Truth,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    select: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Evaluate only the chosen side; or, where neither can fail or has an effect, both without a branch."""
    if not isinstance(test, Value):
        return then() if test else otherwise()
    active, visible_below, home = builder(), next_serial(), frame.home
    region, before = If(test, Block(), Block()), home.variables
    exits, afters = [], []
    for block, side in ((region.then, then), (region.otherwise, otherwise)):
        with active.inside(block):
            exits.append(Exit({RESULT: side()}))
        afters.append(home.variables)
        home.variables = before
    sides = [exit.carries[RESULT] for exit in exits]
    pattern = merging.unify(sides, visible_below)
    if isinstance(pattern, Unusable):
        raise TileTypeError(f"this expression {pattern.reason.replace(' to here', '')}", help=pattern.help)
    if any(after is not before for after in afters):  # a side has `:=`
        for exit, after in zip(exits, afters, strict=True):
            exit.carries |= merging.copied(after)
        home.variables = merging.join(active.add(region), exits, visible_below, before)
        return home.variables.pop(RESULT)
    ops = region.then.ops + region.otherwise.ops
    if (
        isinstance(pattern, Slot)
        and isinstance(pattern.type, TileType)
        and all(isinstance(op, Expression) and can_speculate(op) for op in ops)
        and not (active.kernel.options.checked and any(map(divisor_of, ops)))
    ):
        active.block.ops += ops
        a, b = (next(merging.flatten(pattern, side)) for side in sides)
        return select(a, b) if select else language.where(test, a, b)
    return merging.join(active.add(region), exits, visible_below)[RESULT]
