"""Selections that the language's own functions make. They are `where`, but for what they do to absent elements."""

from __future__ import annotations

from dataclasses import replace

from kt.transpiler.ir.core import Value
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.logic import WHERE

JOIN = replace(WHERE)
SELECT = replace(WHERE)


def joined(condition: Value, x: Value, y: Value) -> Value:
    """Put two tiles together by a formula of the position. An element is absent if the one that it came from is."""
    return apply(JOIN, x.dtype, condition, x, y)


def selected(condition: Value, x: Value, y: Value) -> Value:
    """A step of an elementwise function, through which elements stay absent as they do through any other."""
    return apply(SELECT, x.dtype, condition, x, y)
