"""Evaluates an expression: to a Python object where it is known at compile time, and else to a `Value`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import libcst as cst

from kt._core.errors import TileError, TileRecursionError, TileSyntaxError, TileTypeError
from kt.transpiler.frontend import (
    branches,
    calls,
    closures,
    comparisons,
    comprehensions,
    lessons,
    limits,
    objects,
    operators,
    static,
    strings,
    subscripts,
    targets,
    walks,
)
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.iterators import Generator, iterate
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import Dict, List
from kt.transpiler.ops.strings import joined

_KEYWORDS = {"True": True, "False": False, "None": None}
_ONLY_READ = (cst.Name, cst.Attribute, cst.Subscript, cst.SimpleString)  # these make nothing new
_UNSUPPORTED = {"SetComp": "a set comprehension"}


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
        frame.notice(item)
        if not isinstance(item, Value | int | float) and not isinstance(node, _ONLY_READ):
            limits.check_items(item)
        return item


def _evaluate(frame: Frame, node: cst.BaseExpression) -> Any:
    match node:
        case cst.Name() if node.value in _KEYWORDS:
            return _KEYWORDS[node.value]
        case cst.Name():
            lessons.check_name(frame, node)
            return frame.lookup(identifier(node))
        case cst.Integer() | cst.Float() | cst.Imaginary() | cst.SimpleString():
            return node.evaluated_value
        case cst.ConcatenatedString():
            return joined([evaluate(frame, node.left), evaluate(frame, node.right)])
        case cst.FormattedString():
            return strings.interpolated(frame, node)
        case cst.GeneratorExp():
            raise TileSyntaxError(
                "a generator must be used where it is written, since Python would run it only later",
                help="write `tuple(...)` round it",
            )
        case cst.ListComp():
            return List(comprehensions.items(frame, node))
        case cst.DictComp():
            return Dict(_entry(inner, node) for inner in comprehensions.iterations(frame, node))
        case cst.Dict():
            return _dict(frame, node)
        case cst.Lambda():
            return closures.close(frame, node)
        case cst.Ellipsis():
            return ...
        case cst.Tuple():
            return _elements(frame, node.elements)
        case cst.List():
            return List(_elements(frame, node.elements))
        case cst.Attribute():
            lessons.check_name(frame, node)
            owner = evaluate(frame, node.value)
            frame.focus(node)
            return objects.attribute(frame, owner, identifier(node.attr))
        case cst.Subscript():
            owner, key = evaluate(frame, node.value), key_of(frame, node)
            frame.focus(node)
            return subscripts.read(frame, owner, key)
        case cst.UnaryOperation(operator=cst.Not(), expression=cst.BooleanOperation()):
            return comparisons.negation(frame, truth(frame, node.expression))
        case cst.UnaryOperation():
            operand = evaluate(frame, node.expression)
            frame.focus(node)
            return _operate(frame, node.operator, operand)
        case cst.BinaryOperation():
            left, right = evaluate(frame, node.left), evaluate(frame, node.right)
            frame.focus(node)
            return _operate(frame, node.operator, left, right)
        case cst.Comparison():
            return _comparison(frame, node, evaluate(frame, node.left), node.comparisons)
        case cst.BooleanOperation():
            left, is_or = evaluate(frame, node.left), isinstance(node.operator, cst.Or)
            right = functools.partial(evaluate, frame, node.right)
            if not frame.dialect.short_circuits:
                return frame.dialect.logical(frame, left, right, is_or=is_or)
            with located(frame, node.left):
                test = comparisons.condition(frame, left)
            return branches.either(frame, left, test, right, decisive=is_or)
        case cst.IfExp():
            then, otherwise = (functools.partial(evaluate, frame, side) for side in (node.body, node.orelse))
            return branches.choose(frame, condition(frame, node.test), then, otherwise)
        case cst.NamedExpr():
            return targets.bind_inline(
                frame, identifier(cst.ensure_type(node.target, cst.Name)), evaluate(frame, node.value)
            )
        case cst.Call():
            return _call(frame, node)
    kind = type(node).__name__
    raise TileSyntaxError(f"kernels cannot contain {_UNSUPPORTED.get(kind, f'a {kind.lower()} expression')}")


def condition(frame: Frame, node: cst.BaseExpression) -> bool | Value:
    with located(frame, node):
        if not _short_circuits(node, frame):
            return comparisons.condition(frame, evaluate(frame, node))
        limits.step()
        left, is_or = condition(frame, node.left), isinstance(node.operator, cst.Or)
        test: bool | Value = branches.short_circuit(frame, left, lambda: condition(frame, node.right), is_or)
        return test


def truth(frame: Frame, node: cst.BaseExpression) -> bool | Value:
    """As `condition`, but that of a tile is a tile."""
    return condition(frame, node) if _short_circuits(node, frame) else comparisons.truth(frame, evaluate(frame, node))


def _short_circuits(node: cst.BaseExpression, frame: Frame) -> TypeGuard[cst.BooleanOperation]:
    return isinstance(node, cst.BooleanOperation) and frame.dialect.short_circuits


def consumed(frame: Frame, node: cst.BaseExpression) -> Any:
    """Evaluate something whose items are used at once, and which may therefore be a generator."""
    with located(frame, node):
        return computed(iterable(frame, node))


def iterable(frame: Frame, node: cst.BaseExpression) -> Any:
    """Evaluate something that may be a generator, whose items are computed when they are asked for."""
    return comprehensions.generator(frame, node) if isinstance(node, cst.GeneratorExp) else evaluate(frame, node)


def computed(item: Any) -> Any:
    """The items of a generator, as a tuple. Anything else as it is."""
    if isinstance(item, Generator):
        limits.check_items(item := tuple(iterate(item)))
    return item


def _unpacked(item: Any) -> tuple[Any, ...]:
    if not isinstance(item := computed(walks.of(item)), tuple):
        raise TileTypeError(f"`*` needs a tuple, but got {describe(item)}")
    return tuple(iterate(item))


def _elements(frame: Frame, elements: Sequence[cst.BaseElement]) -> tuple[Any, ...]:
    items: list[Any] = []
    for element in elements:
        is_starred = isinstance(element, cst.StarredElement)
        items += _unpacked(consumed(frame, element.value)) if is_starred else [evaluate(frame, element.value)]
        limits.check_count(len(items))
    return tuple(items)


def _entry(frame: Frame, node: cst.DictElement | cst.DictComp) -> tuple[Any, Any]:
    key = evaluate(frame, node.key)
    with located(frame, node.key):
        subscripts.dict_key(key)
    return key, evaluate(frame, node.value)


def _dict(frame: Frame, node: cst.Dict) -> Dict:
    entries = Dict()
    for element in node.elements:
        if isinstance(element, cst.DictElement):
            entries.update([_entry(frame, element)])
        else:
            entries.update(_keywords(evaluate(frame, element.value)))
    return entries


def _keywords(item: Any) -> Dict:
    if not isinstance(item, Dict):
        raise TileTypeError(f"`**` needs a dict that the kernel made, but got {describe(item)}")
    return item


def key_of(frame: Frame, node: cst.Subscript) -> Any:
    keys: list[Any] = []
    for element in node.slice:
        part = element.slice
        if isinstance(part, cst.Slice):
            keys.append(slice(*(each and evaluate(frame, each) for each in (part.lower, part.upper, part.step))))
        elif isinstance(part, cst.Index):
            item = evaluate(frame, part.value)
            keys += _unpacked(item) if part.star else [item]
            limits.check_count(len(keys))
    first = node.slice[0]
    is_tuple = isinstance(first.comma, cst.Comma) or getattr(first.slice, "star", None)
    return tuple(keys) if is_tuple else keys[0]


def _operate(frame: Frame, operator: cst.CSTNode, *operands: Any) -> Any:
    return operators.operate(frame, type(operator).__name__, *operands)


def _comparison(frame: Frame, node: cst.Comparison, left: Any, links: Sequence[cst.ComparisonTarget]) -> Any:
    operator, comparator = links[0].operator, links[0].comparator
    if not isinstance(operator, cst.In | cst.NotIn):
        right = evaluate(frame, comparator)
    else:
        right = (
            _elements(frame, comparator.elements) if isinstance(comparator, cst.Set) else iterable(frame, comparator)
        )
    frame.focus(node)
    result = _operate(frame, operator, left, right)
    if len(links) == 1:
        return result

    def rest() -> bool | Value:
        return comparisons.condition(frame, _comparison(frame, node, right, links[1:]))

    return branches.short_circuit(frame, comparisons.condition(frame, result), rest, decisive=False)


def _call(frame: Frame, node: cst.Call) -> Any:
    function = evaluate(frame, node.func)
    if any(function is each for each in static.FUNCTIONS):
        return static.call(frame, function, node)
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in sorted(node.args, key=lambda each: bool(each.keyword) or each.star == "**"):  # Python's order
        item = (consumed if argument.star else iterable)(frame, argument.value)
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
