"""Evaluates a plain look-up, such as `int(config.table[3]) + 1`, and refuses any step that could run the user's code.

Such an expression has no effect and reads no GPU's memory, so a launch may repeat it.
"""

from __future__ import annotations

import ast
import collections
import inspect
import operator
from collections.abc import Mapping
from types import MemberDescriptorType, WrapperDescriptorType
from typing import Any

from kt._core.contents import is_plain_tensor, loaded

_SCALARS = (int, float, bool, str, type(None), type(...))
_CONTAINERS = (list, tuple, dict, set, frozenset, str, bytes, bytearray, range, collections.deque)
_GEOMETRY = ("shape", "ndim", "size", "itemsize", "nbytes")
_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}


class NotPlainError(Exception):
    pass


def evaluate(node: ast.expr | None, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name():
            return names[node.id]
        case ast.Constant():
            return node.value
        case ast.Subscript():
            return container(evaluate(node.value, names))[_index(node.slice, names)]
        case ast.Attribute():
            return _attribute(evaluate(node.value, names), node.attr)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
            function, value = names[name], evaluate(argument, names)
            if function is len:
                return len(value if _is_array(value) else container(value))
            if function is int or function is float or function is bool:
                return function(_numbers(value))
        case ast.Call(func=ast.Attribute(value=owner, attr="item"), args=[], keywords=[]):
            return _numbers(evaluate(owner, names)).item()
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_scalar(evaluate(left, names)), _scalar(evaluate(right, names)))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_scalar(evaluate(operand, names)))
    raise NotPlainError


def container(value: Any) -> Any:
    return value if type(value) in _CONTAINERS or type(value) is loaded("torch", "Size") else _on_host(value)


def _index(node: ast.expr | None, names: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Tuple):
        return tuple(_index(each, names) for each in node.elts)
    if isinstance(node, ast.Slice):
        return slice(*(_index(each, names) for each in (node.lower, node.upper, node.step)))
    return None if node is None else _scalar(evaluate(node, names))


def _attribute(owner: Any, name: str) -> Any:
    if _is_array(owner) and name in _GEOMETRY:
        return getattr(owner, name)
    if isinstance(type(owner).__getattribute__, WrapperDescriptorType):
        found = inspect.getattr_static(owner, name, NotPlainError)
        if found is NotPlainError:
            if getattr(type(owner), "__getattr__", None) is getattr(loaded("torch.nn", "Module"), "__getattr__", ()):
                return getattr(owner, name)  # a layer's weight
        elif type(found) is MemberDescriptorType or not hasattr(type(found), "__get__"):
            return getattr(owner, name)
    raise NotPlainError


def _is_array(value: Any) -> bool:
    kind = type(value)
    return kind is loaded("numpy", "ndarray") or is_plain_tensor(value) or kind is loaded("cupy", "ndarray")


def _on_host(value: Any) -> Any:
    if type(value) is loaded("numpy", "ndarray") and not value.dtype.hasobject:
        return value
    if is_plain_tensor(value) and value.is_cpu and value.untyped_storage().nbytes():  # or it has been freed
        return value
    raise NotPlainError


def _numbers(value: Any) -> Any:
    return _on_host(value) if _is_array(value) else _scalar(value)


def _scalar(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind.__module__ in ("numpy", "ml_dtypes") and issubclass(kind, loaded("numpy", "generic"))):
        return value
    if _is_array(value) and not value.ndim:
        return _on_host(value)
    raise NotPlainError
