"""`with`, on functions decorated with `contextlib.contextmanager`.

The function is run up to its `yield`. What remains of it is run on each way out of the `with`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from kt._core.errors import TileSyntaxError, TileTypeError
from kt.transpiler.frontend import expressions, statements, targets
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import Opaque

Cleanup = Callable[[], None]


def _generator() -> Iterator[None]:
    yield


MANAGER_CODE = contextlib.contextmanager(_generator).__code__  # every decorated function has this code


@dataclass(frozen=True, eq=False)
class Manager(Opaque):
    """A call of a decorated function, with its arguments bound."""

    description = "a context manager"

    frame: Frame


def run_with(frame: Frame, node: cst.With) -> bool:
    depth = len(frame.cleanups)
    try:
        for item in node.items:
            frame.cleanups.append(_enter_item(frame, item))
        goes_on = statements.run(frame, node.body)
        if goes_on:
            clean_up(frame, depth)
        return goes_on
    finally:
        del frame.cleanups[depth:]


def clean_up(frame: Frame, depth: int = 0) -> None:
    """Leave all but the outermost `depth` of the open `with` statements."""
    active = builder()
    place = active.location, active.statement
    for cleanup in reversed(frame.cleanups[depth:]):
        cleanup()
    active.location, active.statement = place


def _enter_item(frame: Frame, item: cst.WithItem) -> Cleanup:
    manager = expressions.evaluate(frame, item.item)
    if not isinstance(manager, Manager):
        raise TileTypeError(
            f"`with` needs a call of a `contextlib.contextmanager` function, but got {describe(manager)}",
            frame.locate(item.item),
        )
    inner, body = manager.frame, manager.frame.parsed.node.body
    if returns := inner.parsed.outline.find(body, cst.Return):
        raise TileSyntaxError("a context manager in a kernel cannot `return`", inner.locate(returns[0]))
    remainder: list[Cleanup] = []
    yielded = _run_to_yield(inner, body.body if isinstance(body, cst.BaseSuite) else (), remainder)
    if yielded is None:
        raise TileSyntaxError(f"the context manager `{inner.parsed.name}` never yields", frame.locate(item.item))
    if item.asname:
        targets.assign(frame, item.asname.name, yielded[0])
    variables, block = inner.variables, builder().block

    def cleanup() -> None:
        inner.variables = dict(variables)
        for part in remainder:
            part()
        if builder().block is not block:  # other paths are still inside the `with`
            inner.variables = variables

    return cleanup


def _run_all(frame: Frame, nodes: Sequence[cst.CSTNode]) -> None:
    for node in nodes:
        statements.run_statement(frame, node)


def _run_to_yield(frame: Frame, nodes: Sequence[cst.CSTNode], remainder: list[Cleanup]) -> tuple[Any] | None:
    """Return what is yielded, in a tuple, and add what comes after the `yield` to `remainder`."""
    for position, node in enumerate(nodes):
        if not frame.parsed.outline.find(node, cst.Yield):
            statements.run_statement(frame, node)
        elif (yielded := _run_into(frame, node, remainder)) is not None:
            remainder.append(functools.partial(_run_all, frame, nodes[position + 1 :]))
            return yielded
    return None


def _run_into(frame: Frame, node: cst.CSTNode, remainder: list[Cleanup]) -> tuple[Any] | None:
    match node:
        case cst.Expr(value=cst.Yield(value=cst.BaseExpression() | None as value)):
            return (value and expressions.evaluate(frame, value),)
        case cst.SimpleStatementLine():
            return _run_to_yield(frame, node.body, remainder)
        case cst.Else():
            return _run_to_yield(frame, node.body.body, remainder)
        case cst.If() if not isinstance(test := expressions.condition(frame, node.test), Value):
            return _run_to_yield(frame, node.body.body if test else [node.orelse] if node.orelse else [], remainder)
        case cst.Try(handlers=[], orelse=None, finalbody=cst.Finally() as last):
            cleanups: list[Cleanup] = [functools.partial(_run_all, frame, last.body.body)]
        case cst.With():
            cleanups = [_enter_item(frame, item) for item in node.items][::-1]
        case _:
            raise TileSyntaxError(
                "a `yield` must be a statement of its own, outside loops, `except` and run-time branches",
                frame.locate(node),
            )
    yielded = _run_to_yield(frame, node.body.body, remainder)
    if yielded is None:
        for cleanup in cleanups:
            cleanup()
    else:
        remainder += cleanups
    return yielded
