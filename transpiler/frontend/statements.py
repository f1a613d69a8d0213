"""Runs statements. Each function returns whether control can reach the end of what it ran."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from kt._errors import TileError, TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import calls, closures, contexts, expressions, limits, loops, merging, objects
from kt.transpiler.frontend.frame import Frame, identifier
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import If, Jump, escapes
from kt.transpiler.ir.core import Block, Statement, Value, next_serial
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.simt.owned import Partition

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
    above = [_comment(line.comment) for line in getattr(node, "leading_lines", ())]
    if frame.unplaced and not frame.unplaced[0].used:
        above = frame.unplaced[1] + above
    ending = getattr(node, "trailing_whitespace", None) or getattr(getattr(node, "body", None), "header", None)
    beside = [_comment(ending.comment)] if ending and ending.comment else []
    comments = [text for text in above + beside if not _DIRECTIVE.match(text)]
    active.statement = Statement(active.location, comments, frame.calling_statement)
    frame.unplaced = (active.statement, above)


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
            item = expressions.evaluate(frame, node.value)
            for target in node.targets:
                assign(frame, target.target, item)
        case cst.AnnAssign(value=cst.BaseExpression() as value):
            assign(frame, node.target, expressions.evaluate(frame, value))
        case cst.AugAssign(target=cst.Subscript() as target):
            owner, key = expressions.evaluate(frame, target.value), expressions.key_of(frame, target)
            frame.focus(target)
            with expressions.located(frame, target):
                left = objects.subscript(frame, owner, key)
            right = expressions.evaluate(frame, node.value)
            frame.focus(node)
            _set_item(frame, target, owner, key, expressions.operate(frame, node.operator, left, right))
        case cst.AugAssign():
            left, right = expressions.evaluate(frame, node.target), expressions.evaluate(frame, node.value)
            frame.focus(node)
            item = expressions.operate(frame, node.operator, left, right)
            limits.check_items(item)
            assign(frame, node.target, item)
        case cst.Del():
            _delete(frame, node.target)
        case cst.FunctionDef():
            decorators = [expressions.evaluate(frame, each.decorator) for each in node.decorators]
            function: Any = closures.close(frame, node)
            for decorator in reversed(decorators):
                function = calls.call(frame, decorator, [function], {})
            frame.bind(identifier(node.name), function)
        case cst.Assert():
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


def assign(frame: Frame, target: cst.BaseExpression, item: Any) -> None:
    if isinstance(target, cst.Name):
        frame.bind(identifier(target), item)
    elif isinstance(target, cst.Tuple | cst.List):
        for element, part in zip(target.elements, _parts(target.elements, item), strict=True):
            assign(frame, element.value, part)
    elif isinstance(target, cst.Subscript):
        _set_item(frame, target, expressions.evaluate(frame, target.value), expressions.key_of(frame, target), item)
    else:
        help = "make a changed copy of a dataclass with `dataclasses.replace`"
        raise TileSyntaxError("an attribute cannot be assigned to", frame.locate(target), help=help)


def _set_item(frame: Frame, target: cst.Subscript, owner: Any, key: Any, item: Any) -> None:
    setter = objects.special(frame, owner, "__setitem__")
    if setter is None:
        help = "make a new tile with kt.where or kt.insert" if is_tile(owner) else None
        help = "write the whole piece with its `store()`" if isinstance(owner, Partition) else help
        raise TileTypeError(f"{describe(owner)} is immutable", frame.locate(target), help=help)
    frame.focus(target)
    with expressions.located(frame, target):
        calls.call(frame, setter, [key, item], {})


def _delete(frame: Frame, target: cst.BaseExpression) -> None:
    if isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            _delete(frame, element.value)
    elif isinstance(target, cst.Name):
        frame.find(identifier(target))
        frame.variables[identifier(target)] = Unusable("has been deleted")
    else:
        raise TileSyntaxError("only variables can be deleted", frame.locate(target))


def _assert(frame: Frame, node: cst.Assert) -> None:
    """One that is false whenever the kernel runs at all is a compile error."""
    test = expressions.evaluate(frame, node.test)
    if not isinstance(test, Value) and test:
        return
    message = expressions.evaluate(frame, node.msg) if node.msg else cst.Module([]).code_for_node(node.test)
    frame.focus(node)
    if not isinstance(test, Value) and not frame.depth and builder().block is builder().kernel.body:
        if not any(map(escapes, builder().block.ops)):
            language.static_assert(False, message)
    language.assert_(test if isinstance(test, Value) else False, message)


def _parts(targets: Sequence[cst.BaseElement], item: Any) -> Sequence[Any]:
    if not isinstance(item, tuple):
        raise TileTypeError(f"only a tuple can be unpacked, but this is {describe(item)}")
    star = next((k for k, target in enumerate(targets) if isinstance(target, cst.StarredElement)), None)
    if len(item) != len(targets) if star is None else len(item) < len(targets) - 1:
        raise TileValueError(f"cannot unpack {len(item)} values into {len(targets)} variables")
    if star is None:
        return item
    end = star + len(item) - len(targets) + 1
    return (*item[:star], item[star:end], *item[end:])


def return_(frame: Frame, item: Any) -> None:
    contexts.clean_up(frame)
    if frame.depth:
        frame.returns.append(Exit({"": item}))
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
    return branch(frame, node, test, lambda: run(frame, node.body), lambda: _else(frame, node.orelse))


def branch(
    frame: Frame, node: cst.CSTNode, test: bool | Value, then: Callable[[], bool], otherwise: Callable[[], bool]
) -> bool:
    if not isinstance(test, Value):
        return then() if test else otherwise()

    active, before, visible_below = builder(), frame.variables, next_serial()
    frame.focus(node)
    region = active.add(If(test, Block(), Block()))
    exits = []
    for block in region.blocks():
        frame.variables = dict(before)
        with active.inside(block):
            if then() if block is region.then else otherwise():
                exits.append(Exit(frame.variables, location=region.location, statement=region.statement))
    if len(exits) == 2:
        frame.variables = merging.join(region, exits, visible_below)
    elif exits:  # the other side left, so this one can go on after the `if`, with all its values in sight
        (only,) = exits
        active.block.ops += only.block.ops
        only.block.ops = [Jump(region).at(region)]
        frame.variables = only.carries
    return bool(exits)
