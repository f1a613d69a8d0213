"""Evaluates an expression: to a Python object where it is known at compile time, and else to a `Value`."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import libcst as cst

from kt._dtypes import DType
from kt._errors import TileError, TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import calls, merging, operators
from kt.transpiler.frontend.frame import Frame, identifier
from kt.transpiler.frontend.merging import Exit, Slot, Unusable
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import If
from kt.transpiler.ir.core import Block, Expression, Value, next_serial
from kt.transpiler.ir.numbers import named
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments, shapes
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.registry import ATTRIBUTES, METHODS

_KEYWORDS = {"True": True, "False": False, "None": None}
_UNSUPPORTED = {
    "ListComp": "a list comprehension",
    "SetComp": "a set comprehension",
    "DictComp": "a dict comprehension",
    "GeneratorExp": "a generator expression",
    "NamedExpr": "`:=`",
    "FormattedString": "an f-string",
    "Imaginary": "a complex number",
}


def evaluate(frame: Frame, node: cst.BaseExpression) -> Any:
    try:
        return _evaluate(frame, node)
    except TileError as error:
        error.loc = error.loc or frame.locate(node)
        raise


def _evaluate(frame: Frame, node: cst.BaseExpression) -> Any:
    match node:
        case cst.Name():
            return _KEYWORDS[node.value] if node.value in _KEYWORDS else frame.lookup(identifier(node))
        case cst.Integer() | cst.Float() | cst.SimpleString() | cst.ConcatenatedString():
            if node.evaluated_value is not None:
                return node.evaluated_value
        case cst.Ellipsis():
            return ...
        case cst.Tuple() | cst.List():
            return _elements(frame, node.elements)
        case cst.Attribute():
            owner = evaluate(frame, node.value)
            frame.focus(node)
            return _attribute(frame, owner, identifier(node.attr))
        case cst.Subscript():
            owner, key = evaluate(frame, node.value), _key(frame, node)
            frame.focus(node)
            return _subscript(frame, owner, key)
        case cst.UnaryOperation():
            operand = evaluate(frame, node.expression)
            frame.focus(node)
            return operators.unary(node.operator, operand)
        case cst.BinaryOperation():
            left, right = evaluate(frame, node.left), evaluate(frame, node.right)
            frame.focus(node)
            return operators.binary(node.operator, left, right)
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
    item = evaluate(frame, node)
    try:
        return operators.condition(item)
    except TileError as error:
        error.loc = error.loc or frame.locate(node)
        raise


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


def _attribute(frame: Frame, owner: Any, name: str) -> Any:
    if isinstance(owner, Value) or (isinstance(owner, int | float) and not isinstance(owner, enum.Enum)):
        key = (type(owner.type) if isinstance(owner, Value) else TileType, name)
        if key in METHODS:
            return calls.Method(METHODS[key], owner)
        if key in ATTRIBUTES:
            return ATTRIBUTES[key](owner if isinstance(owner, Value) else arguments.tile(owner, "the number"))
        known = sorted(each for kind, each in (*METHODS, *ATTRIBUTES) if kind is key[0])
        raise TileTypeError(f"{describe(owner)} has no attribute `{name}`", help=f"it has {', '.join(known)}")
    try:
        is_immutable = isinstance(owner, DType | str | slice | range) or type(owner) is tuple
        found = getattr(owner, name) if is_immutable else frame.reads.attribute(owner, name)
    except AttributeError:
        what = f"the module `{owner.__name__}`" if isinstance(owner, ModuleType) else describe(owner)
        raise TileTypeError(f"{what} has no attribute `{name}`") from None
    return named(frame.imported(found), name) if isinstance(owner, ModuleType) else frame.imported(found)


def _key(frame: Frame, node: cst.Subscript) -> Any:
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


def _subscript(frame: Frame, owner: Any, key: Any) -> Any:
    if isinstance(owner, int | float) or is_tile(owner):
        return shapes.subscript(arguments.tile(owner, "the tile"), key)
    if isinstance(owner, tuple) and isinstance(key, slice):
        bounds = [
            n if n is None else arguments.integer(n, "a bound of a slice") for n in (key.start, key.stop, key.step)
        ]
        if bounds[2] == 0:
            raise TileValueError("the step of a slice cannot be zero")
        return owner[slice(*bounds)]
    if isinstance(owner, tuple):
        index = arguments.integer(int(key) if isinstance(key, bool) else key, "the index of a tuple")
        if not -len(owner) <= index < len(owner):
            raise TileValueError(f"the index {index} is out of range for {describe(owner)}")
        return owner[index]
    if isinstance(owner, dict) and isinstance(key, int | str):
        try:
            return (
                owner[str(key)]
                if isinstance(owner, operators.Keywords)
                else frame.imported(frame.reads.item(owner, key))
            )
        except LookupError:
            raise TileValueError(f"this dict has no key {key!r}") from None
    help = "read it with kt.load or kt.gather, and write it with kt.store or kt.scatter"
    raise TileTypeError(f"{describe(owner)} cannot be subscripted", help=help if isinstance(owner, Value) else None)


def _comparison(frame: Frame, node: cst.Comparison, left: Any, targets: Sequence[cst.ComparisonTarget]) -> Any:
    right = evaluate(frame, targets[0].comparator)
    frame.focus(node)
    result = operators.binary(targets[0].operator, left, right)
    if len(targets) == 1:
        return result
    rest = functools.partial(_comparison, frame, node, right, targets[1:])
    return _logical(operators.condition(result), lambda: operators.condition(rest()), decisive=False)


def _logical(left: bool | Value, right: Callable[[], bool | Value], decisive: bool) -> Any:
    """`left or right` if `decisive`, else `left and right`."""
    if not isinstance(left, Value):
        return left if left is decisive else right()
    combine = language.bitwise_or if decisive else language.bitwise_and
    paths = (lambda: decisive, right) if decisive else (right, lambda: decisive)
    return _choose(left, *paths, select=lambda a, b: combine(left, b if decisive else a))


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
        and all(isinstance(op, Expression) for op in ops)
    ):
        active.block.ops += ops
        a, b = (next(merging.flatten(pattern, side)) for side in sides)
        return select(a, b) if select else language.where(test, a, b)
    return merging.join(active.add(branch), exits, visible_below)[""]


def _call(frame: Frame, node: cst.Call) -> Any:
    function = evaluate(frame, node.func)
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in node.args:
        item = evaluate(frame, argument.value)
        if argument.star == "**" and not isinstance(item, operators.Keywords):
            raise TileTypeError(f"`**` needs a helper's own keyword arguments, but got {describe(item)}")
        given = item if argument.star == "**" else {identifier(argument.keyword): item} if argument.keyword else None
        if given is None:
            positional += _unpacked(item) if argument.star else [item]
        elif repeated := given.keys() & keywords.keys():
            raise TileTypeError(f"the argument `{min(repeated)}` is given twice")
        else:
            keywords.update(given)
    frame.focus(node)
    return calls.call(frame, function, positional, keywords)
