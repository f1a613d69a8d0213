"""Runs statements. Each function returns whether control can reach the end of what it ran."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst

from kt._core.errors import TileError, TileSyntaxError, TileTypeError
from kt.transpiler import language
from kt.transpiler.analysis.effects import has_side_effect
from kt.transpiler.frontend import (
    annotated,
    branches,
    calls,
    closures,
    contexts,
    expressions,
    limits,
    loops,
    patterns,
    targets,
)
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.merging import RESULT, Exit
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Jump, escapes
from kt.transpiler.ir.core import Statement, Value
from kt.transpiler.ops.arguments import describe

_DIRECTIVE = re.compile(r"(noqa|type:|fmt:|pylint:|pyright:|ruff:|pragma:)")
_KEYWORDS = {"ClassDef": "`class`", "ImportFrom": "`import`", "TryStar": "`try`"}


def run(frame: Frame, suite: cst.BaseSuite) -> bool:
    return all(run_statement(frame, node) for node in suite.body)


def run_statement(frame: Frame, node: cst.CSTNode, *, starts_line: bool = True) -> bool:
    if starts_line:
        _begin(frame, node)
    try:
        limits.step()
        return _dispatch(frame, node)
    except TileError as error:
        error.loc = error.loc or frame.locate(node)
        raise


def _begin(frame: Frame, node: cst.CSTNode) -> None:
    """Start a statement. The comments above one that made no code move down to the next."""
    active = builder()
    frame.focus(node)
    lines = dict.fromkeys(getattr(node, "leading_lines", ()))
    if frame.unplaced and not frame.unplaced[0].used:
        lines = frame.unplaced[1] | lines
    limits.visit(len(lines))
    above = [_comment(line.comment) for line in lines]
    ending = getattr(node, "trailing_whitespace", None) or getattr(getattr(node, "body", None), "header", None)
    beside = [_comment(ending.comment)] if ending and ending.comment else []
    comments = [text for text in above + beside if not _DIRECTIVE.match(text)]
    # The head of a loop or a branch reads the same in C++, and kt's private code would mean nothing to a reader.
    is_quotable = not isinstance(node, cst.BaseCompoundStatement) and not str(frame.function.__module__).startswith(
        "kt._"
    )
    text = frame.parsed.on_one_line(node) if is_quotable else ""
    active.statement = Statement(active.location, comments, frame.calling_statement, text)
    frame.unplaced = (active.statement, lines)


def _comment(comment: cst.Comment | None) -> str:
    return "" if comment is None else comment.value[1:].removeprefix(" ").rstrip() or " "


def _dispatch(frame: Frame, node: cst.CSTNode) -> bool:
    match node:
        case cst.SimpleStatementLine():
            return all(run_statement(frame, small, starts_line=False) for small in node.body)
        case cst.Pass() | cst.AnnAssign(value=None):
            pass
        case cst.Expr():
            expressions.evaluate(frame, node.value)
        case cst.Assign():
            is_unpacked = [isinstance(each.target, cst.Tuple | cst.List) for each in node.targets] == [True]
            item = (expressions.consumed if is_unpacked else expressions.evaluate)(frame, node.value)
            for target in node.targets:
                targets.assign(frame, target.target, _as_assigned(frame, target.target, item))
        case cst.AnnAssign(value=cst.BaseExpression() as value):
            item = _as_assigned(frame, node.target, expressions.evaluate(frame, value), node.annotation)
            targets.assign(frame, node.target, annotated.of_variable(frame, node.target, node.annotation, item))
        case cst.AugAssign():
            targets.update(frame, node)
        case cst.Del():
            targets.delete(frame, node.target)
        case cst.FunctionDef():
            decorators = [expressions.evaluate(frame, each.decorator) for each in node.decorators]
            function: Any = closures.close(frame, node)
            for decorator in reversed(decorators):
                function = calls.call(frame, decorator, [function], {})
            frame.bind(identifier(node.name), function)
        case cst.Assert():
            if frame.dialect.runs_assertions(builder().kernel.options):
                _assert(frame, node)
        case cst.Raise():
            if (
                isinstance(node.exc, cst.Call)
                and expressions.evaluate(frame, node.exc.func) is language.static_exception
            ):
                expressions.evaluate(frame, node.exc)
            help = "use `raise kt.static_exception(...)` to stop the compilation, or `assert` to stop the launch"
            raise TileSyntaxError("kernels cannot contain a plain `raise`", help=help)
        case cst.With(asynchronous=None):
            return contexts.run_with(frame, node)
        case cst.If():
            return _if(frame, node)
        case cst.Match():
            return patterns.run_match(frame, node)
        case cst.For():
            return loops.run_for(frame, node)
        case cst.While():
            return loops.run_while(frame, node)
        case cst.Break() | cst.Continue():
            loops.leave(frame, to_next=isinstance(node, cst.Continue), is_break=isinstance(node, cst.Break))
            return False
        case cst.Return():
            return_(frame, node.value and expressions.evaluate(frame, node.value))
            return False
        case _:
            kind = type(node).__name__
            raise TileSyntaxError(f"kernels cannot contain {_KEYWORDS.get(kind, f'`{kind.lower()}`')}")
    return True


def _as_assigned(frame: Frame, target: cst.BaseExpression, item: Any, annotation: cst.Annotation | None = None) -> Any:
    name = identifier(target) if isinstance(target, cst.Name) else ""
    return frame.dialect.assigned(name, item, annotated.text_of(annotation) if annotation else "")


def _assert(frame: Frame, node: cst.Assert) -> None:
    """One that is false whenever the kernel runs at all is a compile error."""
    test = expressions.truth(frame, node.test)
    if test is True:
        return
    with builder().recording() as ops:
        message = expressions.evaluate(frame, node.msg) if node.msg else cst.Module([]).code_for_node(node.test)
    frame.focus(node)
    if isinstance(test, Value) and any(map(has_side_effect, ops)):
        help = "put the effect under an `if`, before the `assert`"
        raise TileTypeError("the message of an `assert` is always computed, so it cannot have an effect", help=help)
    if not isinstance(test, Value) and not frame.depth and builder().block is builder().kernel.body:
        if not any(map(escapes, builder().block.ops)):
            language.static_assert(False, message)
    language.assert_(test, message)


def return_(frame: Frame, item: Any) -> None:
    item = annotated.of_result(frame, frame.dialect.returned(item)) if frame.depth else item
    contexts.clean_up(frame)
    if frame.depth:
        frame.returns.append(Exit({RESULT: item}))
    elif item is None:
        builder().add(Jump(None))
    else:
        raise TileTypeError(f"a kernel returns nothing, but this is {describe(item)}", help="store it to an array")


def _else(frame: Frame, node: cst.If | cst.Else | None) -> bool:
    if isinstance(node, cst.If):
        return run_statement(frame, node)
    return node is None or run(frame, node.body)


def _if(frame: Frame, node: cst.If) -> bool:
    test = expressions.condition(frame, node.test)
    return branches.branch(frame, node, test, lambda: run(frame, node.body), lambda: _else(frame, node.orelse))
