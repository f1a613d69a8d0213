"""Comprehensions and generator expressions. They are unrolled, so their lengths and filters must be constant."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import libcst as cst

from kt._errors import TileTypeError
from kt.transpiler.frontend import branches, expressions, limits, python_builtins, targets
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ir.core import Value


def trips(frame: Frame, node: cst.BaseComp) -> Iterator[Frame]:
    """Yield the comprehension's own frame once for each item, with its variables set for that item."""
    inner = frame.nested()
    return (inner for _ in _run(frame, inner, node.for_in))


def items(frame: Frame, node: cst.GeneratorExp | cst.ListComp) -> Iterator[Any]:
    """Each item is evaluated when it is asked for."""
    return (expressions.evaluate(inner, node.elt) for inner in trips(frame, node))


def search(frame: Frame, node: cst.GeneratorExp, decisive: bool) -> Any:
    """`any(node)` if `decisive`, else `all(node)`. The items after the one that decides are not evaluated."""
    result = not decisive
    for inner in trips(frame, node):
        result = branches.short_circuit(
            frame, result, functools.partial(expressions.condition, inner, node.elt), decisive
        )
        if result is decisive:
            break
    return result


def _run(source: Frame, inner: Frame, clause: cst.CompFor) -> Iterator[None]:
    with expressions.located(source, clause.iter):
        values = python_builtins.unrolled(expressions.consumed(source, clause.iter), "a comprehension")
    for value in values:
        limits.step()
        targets.assign(inner, clause.target, value)
        if all(_passes(inner, each.test) for each in clause.ifs):
            yield from _run(inner, inner, clause.inner_for_in) if clause.inner_for_in else [None]


def _passes(frame: Frame, node: cst.BaseExpression) -> bool:
    if isinstance(test := expressions.condition(frame, node), Value):
        raise TileTypeError("the filter of a comprehension must be known at compile time", frame.locate(node))
    return test
