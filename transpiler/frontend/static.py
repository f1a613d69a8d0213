"""Runs the arguments of `static_eval` and its family in Python, with proxies for run-time values."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import libcst as cst

from kt._errors import TileError, TileStaticEvalError, TileSyntaxError
from kt.transpiler.frontend import calls, closures, objects, operators
from kt.transpiler.frontend.frame import Frame, identifier
from kt.transpiler.frontend.records import Record, is_frozen_dataclass
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import static
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import Composite, rebuilt
from kt.transpiler.ops.constants import constant_of

FUNCTIONS = (static.static_eval, static.static_assert, static.static_iter, static.static_exception)
_LIBRARIES = sys.stdlib_module_names | {"kt", "numpy", "ml_dtypes", "torch"}  # taken not to change


def call(frame: Frame, function: Callable[..., Any], node: cst.Call) -> Any:
    if any(argument.star for argument in node.args):
        raise TileSyntaxError(f"the arguments of `{function.__name__}` cannot be starred")
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in node.args:
        if function is static.static_assert and positional and constant_of(positional[0]):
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
    code = compile(f"({cst.Module([]).code_for_node(node)}\n)", frame.parsed.filename, "eval")
    names, namespace = _names_in(code), {}
    for name in names:
        with contextlib.suppress(TileError):  # if it is more than an attribute, Python will say that it is missing
            item = frame.find(name)
            if not frame.is_local(name):
                _watch(frame, item, names, set())
            namespace[name] = _to_python(frame, item)
    frame.focus(node)
    try:
        result = eval(code, namespace)
        if iterate:
            result = tuple(itertools.islice(result, static.MOST_UNROLLED + 1))
    except TileError:
        raise
    except Exception as error:
        raise TileStaticEvalError(f"this raised {type(error).__name__}: {error}", frame.locate(node)) from error
    return _from_python(frame, result)


def _names_in(code: CodeType) -> list[str]:
    nested = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return list(dict.fromkeys((*code.co_names, *code.co_freevars, *nested)))


def _watch(frame: Frame, item: Any, names: list[str], seen: set[tuple[int, frozenset[str]]]) -> None:
    """Read all that code which mentions `names` could learn from `item`, so that the cache notices a change in it."""
    if (id(item), frozenset(names)) in seen or isinstance(
        item, Value | Composite | closures.Closure | str | int | float
    ):
        return
    seen.add((id(item), frozenset(names)))
    reads = frame.reads
    found: list[Any] = []
    if isinstance(item, tuple):
        found += item
    elif isinstance(item, list | dict):
        reads.attribute(item, "__len__")
        found += [reads.item(item, key) for key in (item if isinstance(item, dict) else range(len(item)))]
    elif isinstance(item, MethodType):
        found += [item.__func__, item.__self__]
        names = _names_in(item.__func__.__code__) if isinstance(item.__func__, FunctionType) else names
    elif _is_library(item):
        return
    elif isinstance(item, FunctionType):
        code = item.__code__
        names = list(dict.fromkeys((*_names_in(code), *names)))
        for read, keys in ((reads.variable, _names_in(code)), (reads.default, code.co_varnames)):
            for key in keys:
                with contextlib.suppress(LookupError):
                    found.append(read(item, key))
    else:
        found += [reads.attribute(item, name) for name in (*names, "__wrapped__") if name in dir(item)]
    for each in found:
        _watch(frame, each, names, seen)


def _is_library(item: Any) -> bool:
    """Whether this is a library's module, function or class, or an object with no attributes of its own."""
    if isinstance(item, ModuleType):
        return item.__name__.partition(".")[0] in _LIBRARIES
    is_named = isinstance(item, FunctionType | type)
    home = str((item if is_named else type(item)).__module__)
    return home.partition(".")[0] in _LIBRARIES and (is_named or not hasattr(item, "__dict__"))


class Proxy:
    """A run-time value, as Python sees it at compile time."""

    def __init__(self, frame: Frame, item: Any) -> None:
        self._frame, self._item = frame, item

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _to_python(self._frame, objects.attribute(self._frame, self._item, name))

    def __getitem__(self, key: Any) -> Any:
        return _to_python(self._frame, objects.subscript(self._frame, self._item, _from_python(self._frame, key)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        positional, keywords = _from_python(self._frame, (args, kwargs))
        return _to_python(self._frame, calls.call(self._frame, self._item, list(positional), keywords))

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __index__(self) -> int:
        if isinstance(number := constant_of(self._item), int):
            return int(number)
        raise TileStaticEvalError(f"the value of {describe(self._item)} is not known at compile time")

    def __iter__(self) -> Iterator[Any]:
        raise TileStaticEvalError(f"{describe(self._item)} cannot be iterated at compile time")

    def __repr__(self) -> str:
        return f"<{self._item.type}>" if isinstance(self._item, Value) else describe(self._item)

    def _apply(self, operator: str, reflected: bool, *others: Any) -> Any:
        operands = (self._item, *_from_python(self._frame, others))[:: -1 if reflected else 1]
        return _to_python(self._frame, (operators.binary if others else operators.unary)(operator, *operands))


for _operator, _name in operators.SPECIAL_NAMES.items():
    setattr(Proxy, f"__{_name}__", functools.partialmethod(Proxy._apply, _operator, False))
    setattr(Proxy, f"__r{_name}__", functools.partialmethod(Proxy._apply, _operator, True))


def _to_python(frame: Frame, item: Any) -> Any:
    if isinstance(item, Record):
        if item.original is not None:
            return item.original
        instance: Any = object.__new__(item.kind)
        for name, each in item.fields.items():
            object.__setattr__(instance, name, _to_python(frame, each))
        return instance
    if isinstance(item, tuple):
        return rebuilt(item, [_to_python(frame, each) for each in item])
    if isinstance(item, operators.Keywords):
        return {name: _to_python(frame, each) for name, each in item.items()}
    is_opaque = isinstance(item, Value | Composite | closures.Closure | calls.Method)
    return Proxy(frame, item) if is_opaque else plain(item)


def _from_python(frame: Frame, item: Any) -> Any:
    if isinstance(item, Proxy):
        return item._item
    if isinstance(item, tuple | list):
        return rebuilt(item, [_from_python(frame, each) for each in item])
    if isinstance(item, dict):
        return operators.Keywords({key: _from_python(frame, each) for key, each in item.items()})
    if is_frozen_dataclass(type(item)):
        names = (field.name for field in dataclasses.fields(item))
        return Record.of(type(item), {name: _from_python(frame, getattr(item, name)) for name in names})
    return frame.imported(item)
