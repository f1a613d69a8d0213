"""Runs the arguments of `static_eval` and its family in Python."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import itertools
from collections.abc import Callable
from typing import Any

import libcst as cst

from kt._core.errors import TileError, TileStaticEvalError, TileSyntaxError
from kt.transpiler.frontend import bytecode, calls, limits, lookups, proxies
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.parse import EVALUATED
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ops import static
from kt.transpiler.ops.elementwise import known_number

FUNCTIONS = (static.static_eval, static.static_assert, static.static_iter, static.static_exception)


def call(frame: Frame, function: Callable[..., Any], node: cst.Call) -> Any:
    if any(argument.star for argument in node.args):
        raise TileSyntaxError(f"the arguments of `{function.__name__}` cannot be starred")
    if found := frame.parsed.outline.find(node, cst.NamedExpr):
        raise TileSyntaxError(f"the arguments of `{function.__name__}` cannot assign", frame.locate(found[0]))
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in node.args:
        if function is static.static_assert and positional and known_number(positional[0]):
            item = None  # the message is evaluated only if it is needed
        else:
            item = _evaluate(frame, argument.value, iterate=function is static.static_iter)
        if argument.keyword:
            keywords[identifier(argument.keyword)] = item
        else:
            positional.append(item)
    frame.focus(node)
    return calls.call(frame, function, positional, keywords)


def _evaluate(frame: Frame, node: cst.BaseExpression, *, iterate: bool) -> Any:
    text = cst.Module([]).code_for_node(node)
    limits.visit(len(text))
    tree = ast.parse(f"({text}\n)", frame.parsed.filename, "eval")
    code = compile(tree, frame.parsed.filename, "eval")
    found = {}
    for name in bytecode.variables_in(code):
        with contextlib.suppress(TileError):  # Python will say that it is missing
            found[name] = frame.find(name)
    namespace = {name: proxies.to_python(frame, item) if frame.is_local(name) else item for name, item in found.items()}
    namespace[EVALUATED] = None
    tape = proxies.Tape()

    def run() -> Any:
        with tape.playing():
            result = eval(code, namespace)
            return _unrolled(result) if iterate else result

    def look_up() -> Any:
        result = lookups.evaluate(tree.body, namespace)
        return _unrolled(lookups.container(result)) if iterate else result

    def run_as_on_the_host() -> Any:
        return contextvars.Context().run(run)  # or kt's functions would hand it values with no proxy

    frame.focus(node)
    try:
        result = frame.outside.evaluated(run_as_on_the_host, found.values(), bytecode.names_in(code), look_up)
    except TileError:
        raise
    except Exception as error:
        raise TileStaticEvalError(f"this raised {type(error).__name__}: {error}", frame.locate(node)) from error
    return proxies.from_python(frame, result)


def _unrolled(items: Any) -> tuple[Any, ...]:
    return tuple(itertools.islice(items, static.MAX_UNROLLED + 1))
