"""What statements assign to and delete: variables, patterns to unpack, and subscripts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from kt._core.errors import TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler.frontend import (
    annotated,
    bundling,
    closures,
    expressions,
    field_stores,
    limits,
    operators,
    subscripts,
    walks,
)
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.iterators import Generator, iterate
from kt.transpiler.frontend.merging import Unusable, copied
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ir.core import next_serial
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import List, contents, is_list


@dataclass(frozen=True)
class _Item:
    """A subscript whose owner and key have been evaluated."""

    frame: Frame
    owner: Any
    key: Any

    def read(self) -> Any:
        return subscripts.read(self.frame, self.owner, self.key)

    def write(self, item: Any) -> None:
        subscripts.write(self.frame, self.owner, self.key, item)


def _place(frame: Frame, target: cst.BaseExpression) -> _Item | field_stores.FieldPlace:
    assert isinstance(target, cst.Attribute | cst.Subscript)
    start, owner = next_serial(), expressions.evaluate(frame, target.value)
    key = identifier(target.attr) if isinstance(target, cst.Attribute) else expressions.key_of(frame, target)
    if isinstance(target, cst.Attribute) or field_stores.is_field_key(frame, owner, key):
        return field_stores.field_place(frame, target, owner, key, start)
    return _Item(frame, owner, key)


def assign(frame: Frame, target: cst.BaseExpression, item: Any) -> None:
    if isinstance(target, cst.Name):
        frame.bind(identifier(target), annotated.of_reassigned(frame, identifier(target), item))
        bundling.label(item, identifier(target))
    elif isinstance(target, cst.Tuple | cst.List):
        for element, part in zip(target.elements, _unpacked(target.elements, item), strict=True):
            assign(frame, element.value, part)
    else:
        _store(frame, target, _place(frame, target), item)


def bind_inline(frame: Frame, name: str, item: Any) -> Any:
    """Assign from within an expression, as `:=` does. The dict is replaced, so that `branches.choose` can tell."""
    home = frame.home
    home.variables = copied(home.variables)
    home.bind(name, item)
    bundling.label(item, name)
    return home.variables[name]


def update(frame: Frame, node: cst.AugAssign) -> None:
    target = node.target
    place = None if isinstance(target, cst.Name) else _place(frame, target)
    if place:
        frame.focus(target)
        with expressions.located(frame, target):
            left = place.read()
    else:
        left = expressions.evaluate(frame, target)
    right = expressions.evaluate(frame, node.value)
    frame.focus(node)
    item = operators.operate(frame, type(node.operator).__name__, left, right)
    limits.check_items(item)
    if place:
        _store(frame, target, place, item)
        return
    assign(frame, target, None)  # so that the variable itself does not count as a holder
    if isinstance(left, tuple) and is_list(left) and _is_still_held(frame, left):
        raise TileTypeError(
            "Python would change this list for anything else that holds it, but a kernel's lists are immutable",
            help="make a new list, as in `items = items + [item]`",
        )
    assign(frame, target, frame.dialect.assigned(identifier(cst.ensure_type(target, cst.Name)), item))


def _is_still_held(frame: Frame, items: tuple[Any, ...]) -> bool:
    pending, seen = list(frame.scopes()), set()
    while pending:
        if id(scope := pending.pop()) not in seen:
            seen.add(id(scope))
            held = list(contents((scope.arguments, *scope.iterated, *scope.variables.values())))
            functions = [each for each in held if isinstance(each, closures.Closure)]
            held += contents(tuple(p.default for each in functions for p in each.signature.parameters.values()))
            limits.visit(len(held))
            if any(each is items for each in held):
                return True
            pending += (outer for each in functions for outer in each.enclosing.scopes())
    return isinstance(items, List) and items.may_be_shared


def delete(frame: Frame, target: cst.BaseExpression) -> None:
    if isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            delete(frame, element.value)
    elif isinstance(target, cst.Name):
        frame.find(identifier(target))
        frame.variables[identifier(target)] = Unusable("has been deleted")
    else:
        raise TileSyntaxError("only variables can be deleted", frame.locate(target))


def _store(frame: Frame, target: cst.CSTNode, place: _Item | field_stores.FieldPlace, item: Any) -> None:
    frame.focus(target)
    with expressions.located(frame, target):
        place.write(item)


def _unpacked(elements: Sequence[cst.BaseElement], item: Any) -> Sequence[Any]:
    are_starred = [isinstance(each, cst.StarredElement) for each in elements]
    item = walks.of(item) if any(are_starred) else walks.unpack(item, len(elements))
    if not isinstance(item, tuple | Generator):
        raise TileTypeError(f"only a tuple can be unpacked, but this is {describe(item)}")
    item = tuple(iterate(item))
    parts = shared_out(item, are_starred)
    if parts is None:
        raise TileValueError(f"cannot unpack {len(item)} values into {len(elements)} variables")
    return parts


def shared_out(items: tuple[Any, ...], are_starred: Sequence[bool]) -> Sequence[Any] | None:
    """An item for each place, and a list of the rest for a starred one; or None if the numbers do not agree."""
    limits.visit(len(are_starred))
    if not any(are_starred):
        return items if len(items) == len(are_starred) else None
    star = are_starred.index(True)
    end = star + len(items) - len(are_starred) + 1
    return (*items[:star], List(items[star:end]), *items[end:]) if end >= star else None
