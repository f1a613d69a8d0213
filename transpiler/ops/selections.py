"""Selections that the language's own functions make. They are `where`, but for what they do to absent elements."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.logic import WHERE, where

JOIN = replace(WHERE, name="joined")
SELECT = replace(WHERE, name="chosen")
SELECTIONS = (WHERE, JOIN, SELECT)


def joined(condition: Value, x: Value, y: Value) -> Value:
    """Put two tiles together by a formula of the position. An element is absent if the one that it came from is."""
    return apply(JOIN, x.dtype, condition, x, y)


def branched(condition: Any, x: Any, y: Any) -> Any:
    """`x if condition else y`, with no branch and the dtype that `where` gives. The chosen tile keeps its absence."""
    with builder().recording() as ops:
        chosen = where(condition, x, y)
    for op in ops:
        if isinstance(op, Elementwise) and op.function is WHERE and op.result.is_distributed:
            op.function = JOIN
    return chosen


def selected(condition: Value, x: Value, y: Value) -> Value:
    """A step of an elementwise function, through which elements stay absent as they do through any other."""
    return apply(SELECT, x.dtype, condition, x, y)
