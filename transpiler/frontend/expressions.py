"""Evaluates an expression: to a Python object where it is known at compile time, and else to a `Value`."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import libcst as cst

from kt._errors import TileError, TileRecursionError, TileSyntaxError, TileTypeError
from kt.transpiler import language
from kt.transpiler.frontend import (
    calls,
    closures,
    limits,
    merging,
    objects,
    operators,
    python_builtins,
    statements,
    static,
)
from kt.transpiler.frontend.frame import Frame, identifier
from kt.transpiler.frontend.merging import Exit, Slot, Unusable
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import If
from kt.transpiler.ir.core import Block, Expression, Value, next_serial
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import values_in
from kt.transpiler.ops.printing import Text, formatted, joined
from kt.transpiler.passes.checks import divisor_of

_KEYWORDS = {"True": True, "False": False, "None": None}
_ONLY_READ = (cst.Name, cst.Attribute, cst.Subscript, cst.SimpleString)  # these make nothing new
_UNSUPPORTED = {"SetComp": "a set comprehension", "NamedExpr": "`:=`"}


@contextlib.contextmanager
def located(frame: Frame, node: cst.CSTNode) -> Iterator[None]:
    """Give `node`'s place to the errors that have none."""
    try:
        yield
    except TileError as error:
        error.loc = error.loc or frame.locate(node)
        raise
    except RecursionError:
        help = "check for a list or a dataclass that contains itself"
        raise TileRecursionError("this nests too deeply", frame.locate(node), help=help) from None


def evaluate(frame: Frame, node: cst.BaseExpression) -> Any:
    with located(frame, node):
        limits.step()
        item = _evaluate(frame, node)
        if not isinstance(item, Value | int | float) and not isinstance(node, _ONLY_READ):
            limits.check_items(item)
        return item


def _evaluate(frame: Frame, node: cst.BaseExpression) -> Any:
    match node:
        case cst.Name():
            return _KEYWORDS[node.value] if node.value in _KEYWORDS else frame.lookup(identifier(node))
        case cst.Integer() | cst.Float() | cst.Imaginary() | cst.SimpleString():
            return node.evaluated_value
        case cst.ConcatenatedString():
            return joined([evaluate(frame, node.left), evaluate(frame, node.right)])
        case cst.FormattedString():
            return joined(_piece(frame, node, part) for part in node.parts)
        case cst.GeneratorExp() | cst.ListComp():
            return tuple(_comprehension(frame, node.for_in, lambda inner: evaluate(inner, node.elt)))
        case cst.DictComp():
            return operators.Keywords(_comprehension(frame, node.for_in, lambda inner: _entry(inner, node)))
        case cst.Dict():
            return _dict(frame, node)
        case cst.Lambda():
            return closures.close(frame, node)
        case cst.Ellipsis():
            return ...
        case cst.Tuple() | cst.List():
            return _elements(frame, node.elements)
        case cst.Attribute():
            owner = evaluate(frame, node.value)
            frame.focus(node)
            return objects.attribute(frame, owner, identifier(node.attr))
        case cst.Subscript():
            owner, key = evaluate(frame, node.value), key_of(frame, node)
            frame.focus(node)
            return objects.subscript(frame, owner, key)
        case cst.UnaryOperation():
            operand = evaluate(frame, node.expression)
            frame.focus(node)
            return operate(frame, node.operator, operand)
        case cst.BinaryOperation():
            left, right = evaluate(frame, node.left), evaluate(frame, node.right)
            frame.focus(node)
            return operate(frame, node.operator, left, right)
        case cst.Comparison():
            return _comparison(frame, node, evaluate(frame, node.left), node.comparisons)
        case cst.BooleanOperation():
            left = condition(frame, node.left)
            return _logical(left, lambda: condition(frame, node.right), isinstance(node.operator, cst.Or))
        case cst.IfExp():
            test = condition(frame, node.test)
            return _choose(test, lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))
        case cst.Call():
            return _call(frame, node)
    kind = type(node).__name__
    raise TileSyntaxError(f"kernels cannot contain {_UNSUPPORTED.get(kind, f'a {kind.lower()} expression')}")


def condition(frame: Frame, node: cst.BaseExpression) -> bool | Value:
    with located(frame, node):
        item = evaluate(frame, node)
        if method := objects.special(frame, item, "__bool__"):
            item = calls.call(frame, method, [], {})
        return operators.condition(item)


def _unpacked(item: Any) -> tuple[Any, ...]:
    if not isinstance(item, tuple):
        raise TileTypeError(f"`*` needs a tuple, but got {describe(item)}")
    return item


def _elements(frame: Frame, elements: Sequence[cst.BaseElement]) -> tuple[Any, ...]:
    items: list[Any] = []
    for element in elements:
        item = evaluate(frame, element.value)
        items += _unpacked(item) if isinstance(element, cst.StarredElement) else [item]
    return tuple(items)


def _comprehension(frame: Frame, clause: cst.CompFor, item: Callable[[Frame], Any]) -> Iterator[Any]:
    """Unroll the clauses, which must run over tuples or constant ranges, with constant filters."""
    with located(frame, clause.iter):
        values = python_builtins.unrolled(evaluate(frame, clause.iter), "a comprehension")
    for value in values:
        limits.step()
        inner = frame.nested()
        statements.assign(inner, clause.target, value)
        if all(_filter(inner, each.test) for each in clause.ifs):
            yield from _comprehension(inner, clause.inner_for_in, item) if clause.inner_for_in else [item(inner)]


def _filter(frame: Frame, node: cst.BaseExpression) -> bool:
    if isinstance(test := condition(frame, node), Value):
        raise TileTypeError("the filter of a comprehension must be known at compile time", frame.locate(node))
    return test


def _entry(frame: Frame, node: cst.DictElement | cst.DictComp) -> tuple[Any, Any]:
    key = evaluate(frame, node.key)
    if values_in(key) or not isinstance(key, Hashable):
        raise TileTypeError(f"a key must be a constant, but this is {describe(key)}", frame.locate(node.key))
    return key, evaluate(frame, node.value)


def _dict(frame: Frame, node: cst.Dict) -> operators.Keywords:
    entries = operators.Keywords()
    for element in node.elements:
        if isinstance(element, cst.DictElement):
            entries.update([_entry(frame, element)])
        else:
            entries.update(_keywords(evaluate(frame, element.value)))
    return entries


def _keywords(item: Any) -> operators.Keywords:
    if not isinstance(item, operators.Keywords):
        raise TileTypeError(f"`**` needs a dict that the kernel made, but got {describe(item)}")
    return item


def _piece(frame: Frame, string: cst.FormattedString, node: cst.BaseFormattedStringContent) -> str | Text:
    """One part of an f-string."""
    if isinstance(node, cst.FormattedStringText):
        literal = f"{string.prefix.replace('f', '')}{string.quote}{node.value} {string.quote}"
        return str(ast.literal_eval(literal))[:-1].replace("{{", "{").replace("}}", "}")
    assert isinstance(node, cst.FormattedStringExpression)
    item = evaluate(frame, node.expression)
    spec = joined(_piece(frame, string, part) for part in node.format_spec or ())
    if not isinstance(spec, str):
        raise TileTypeError("a format must be known at compile time")
    parts = (node.whitespace_before_expression, node.expression, node.equal) if node.equal else ()
    label = "".join(map(cst.Module([]).code_for_node, parts))
    quoted = node.conversion in ("r", "a") or bool(label and not spec and not node.conversion)
    return joined([label, formatted(item, spec, quoted=quoted)])


def key_of(frame: Frame, node: cst.Subscript) -> Any:
    keys: list[Any] = []
    for element in node.slice:
        part = element.slice
        if isinstance(part, cst.Slice):
            keys.append(slice(*(each and evaluate(frame, each) for each in (part.lower, part.upper, part.step))))
        elif isinstance(part, cst.Index):
            item = evaluate(frame, part.value)
            keys += _unpacked(item) if part.star else [item]
    is_tuple = len(node.slice) > 1 or len(keys) != 1 or isinstance(node.slice[0].comma, cst.Comma)
    return tuple(keys) if is_tuple else keys[0]


def operate(frame: Frame, operator: cst.CSTNode, *operands: Any) -> Any:
    name = type(operator).__name__
    if (result := objects.overloaded(frame, name, *operands)) is not NotImplemented:
        return result
    return (
        operators.binary(name.removesuffix("Assign"), *operands) if operands[1:] else operators.unary(name, *operands)
    )


def _comparison(frame: Frame, node: cst.Comparison, left: Any, targets: Sequence[cst.ComparisonTarget]) -> Any:
    comparator = targets[0].comparator
    is_set = isinstance(comparator, cst.Set) and isinstance(targets[0].operator, cst.In | cst.NotIn)
    right = _elements(frame, cst.ensure_type(comparator, cst.Set).elements) if is_set else evaluate(frame, comparator)
    frame.focus(node)
    result = operate(frame, targets[0].operator, left, right)
    if len(targets) == 1:
        return result
    rest = functools.partial(_comparison, frame, node, right, targets[1:])
    return _logical(operators.condition(result), lambda: operators.condition(rest()), decisive=False)


def _logical(left: bool | Value, right: Callable[[], bool | Value], decisive: bool) -> Any:
    """`left or right` if `decisive`, else `left and right`."""
    if not isinstance(left, Value):
        return left if left is decisive else right()
    combine = language.bitwise_or if decisive else language.bitwise_and
    then, otherwise = (lambda: decisive, right) if decisive else (right, lambda: decisive)
    return _choose(left, then, otherwise, select=lambda a, b: combine(left, b if decisive else a))


def _choose(
    test: bool | Value,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    select: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Evaluate only the chosen side; or, where neither can fail or has an effect, both without a branch."""
    if not isinstance(test, Value):
        return then() if test else otherwise()
    active, visible_below = builder(), next_serial()
    branch = If(test, Block(), Block())
    exits = []
    for block, side in ((branch.then, then), (branch.otherwise, otherwise)):
        with active.inside(block):
            exits.append(Exit({"": side()}))
    sides = [exit.carries[""] for exit in exits]
    pattern = merging.unify(sides, visible_below)
    if isinstance(pattern, Unusable):
        raise TileTypeError(f"this expression {pattern.reason.replace(' to here', '')}", help=pattern.help)
    ops = branch.then.ops + branch.otherwise.ops
    if (
        isinstance(pattern, Slot)
        and isinstance(pattern.type, TileType)
        and all(isinstance(op, Expression) and not (active.kernel.options.checked and divisor_of(op)) for op in ops)
    ):
        active.block.ops += ops
        a, b = (next(merging.flatten(pattern, side)) for side in sides)
        return select(a, b) if select else language.where(test, a, b)
    return merging.join(active.add(branch), exits, visible_below)[""]


def _call(frame: Frame, node: cst.Call) -> Any:
    function = evaluate(frame, node.func)
    if any(function is each for each in static.FUNCTIONS):
        return static.call(frame, function, node)
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in node.args:
        item = evaluate(frame, argument.value)
        named = {identifier(argument.keyword): item} if argument.keyword else None
        given = _keywords(item) if argument.star == "**" else named
        if given is None:
            positional += _unpacked(item) if argument.star else [item]
        elif repeated := given.keys() & keywords.keys():
            raise TileTypeError(f"the argument `{min(repeated)}` is given twice")
        else:
            keywords.update(given)
        limits.check_count(len(positional))
    frame.focus(node)
    return calls.call(frame, function, positional, keywords)
