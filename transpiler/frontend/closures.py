"""Nested functions and lambdas. They see the latest value of each variable that they capture."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace

import libcst as cst

from kt._core.errors import TileSyntaxError
from kt.transpiler.frontend import expressions
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.parse import Parsed
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ops.composites import Opaque

_Parameter = inspect.Parameter


@dataclass(frozen=True, eq=False)
class Closure(Opaque):
    description = "a function"

    parsed: Parsed
    enclosing: Frame
    signature: inspect.Signature  # with its defaults evaluated


def close(frame: Frame, node: cst.FunctionDef | cst.Lambda) -> Closure:
    if isinstance(node, cst.FunctionDef) and node.asynchronous:
        raise TileSyntaxError("kernels and their helpers cannot be `async`")
    declared = node.params
    groups = (
        (_Parameter.POSITIONAL_ONLY, declared.posonly_params),
        (_Parameter.POSITIONAL_OR_KEYWORD, declared.params),
        (_Parameter.VAR_POSITIONAL, [declared.star_arg]),
        (_Parameter.KEYWORD_ONLY, declared.kwonly_params),
        (_Parameter.VAR_KEYWORD, [declared.star_kwarg]),
    )
    parameters = [
        _Parameter(
            identifier(each.name),
            kind,
            default=expressions.evaluate(frame, each.default) if each.default else _Parameter.empty,
        )
        for kind, group in groups
        for each in group
        if isinstance(each, cst.Param)
    ]
    return Closure(replace(frame.parsed, node=node), frame, inspect.Signature(parameters))
