"""The kernel's objects as Python sees them in `static_eval`, and Python's as they come back."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from kt._core.errors import TileStaticEvalError
from kt.transpiler.frontend import calls, classes, limits, objects, operators, subscripts
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.results import Diverged, frozen
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import Number, plain
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.ops.arguments import describe, required_number
from kt.transpiler.ops.composites import Composite, Dict, List, Opaque, parts_of, rebuilt
from kt.transpiler.simt.records import Record, is_frozen_dataclass

_tape: contextvars.ContextVar[Tape] = contextvars.ContextVar("tape")


class Tape:
    """What the proxies of one evaluation answered. When it is made again, after the compilation, they answer alike."""

    def __init__(self) -> None:
        self._answers: list[tuple[object, Any]] = []
        self._is_finished = False

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Record the first run, and replay it to each later one. Each must have a context of its own."""
        if self._is_finished:
            _tape.set(replay := Tape())
            replay._answers, replay._is_finished = self._answers[::-1], True
        else:
            _tape.set(self)
        yield
        self._is_finished = True

    def answer(self, question: object, compute: Callable[[], Any]) -> Any:
        if not self._is_finished:
            self._answers.append((frozen(question, set()), answer := compute()))
            return answer
        asked, answer = self._answers.pop() if self._answers else (None, None)
        if asked != frozen(question, set()):
            raise Diverged
        return answer


def _answer(question: object, compute: Callable[[], Any]) -> Any:
    return tape.answer(question, compute) if (tape := _tape.get(None)) else compute()


class Proxy:
    """A run-time value. What Python does to it, the front end does to the value."""

    def __init__(self, frame: Frame, item: Any) -> None:
        self._frame, self._item, self._builder = frame, item, builder()

    def _run(self, function: Callable[..., Any], *items: Any) -> Any:
        def compute() -> Any:
            with self._builder.activated():
                return to_python(self._frame, function(self._frame, *from_python(self._frame, items)))

        return _answer((function, items), compute)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self._run(calls.call, hasattr, (self, name), {}):
            raise AttributeError(f"{describe(self._item)} has no attribute `{name}`")
        return self._run(objects.attribute, self, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for, so that a helper can tell tiles from arrays and from constants."""
        kind = classes.python_class(self._item)
        return sys.modules["kt"].Array if kind is ArrayType else kind  # the annotations lie above the transpiler

    def _call_builtin(self, function: Callable[..., Any], reflected: bool, *others: Any) -> Any:
        return self._run(calls.call, function, (self, *others)[:: -1 if reflected else 1], {})

    __abs__ = functools.partialmethod(_call_builtin, abs, False)
    __len__ = functools.partialmethod(_call_builtin, len, False)
    __divmod__ = functools.partialmethod(_call_builtin, divmod, False)
    __rdivmod__ = functools.partialmethod(_call_builtin, divmod, True)

    def __getitem__(self, key: Any) -> Any:
        return self._run(subscripts.read, self, key)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(calls.call, self, args, kwargs)

    def __bool__(self) -> bool:
        return bool(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        if isinstance(number := self._number(), float):
            raise TileStaticEvalError(f"the constant {number} is not an integer")
        return int(number)

    def _number(self) -> Number:
        def compute() -> Number | None:
            with self._builder.activated():
                return required_number(self._item)

        number: Number | None = _answer((required_number, self), compute)
        if number is None:
            raise TileStaticEvalError(f"the value of {describe(self._item)} is not known at compile time")
        return number

    def __iter__(self) -> Iterator[Any]:
        raise TileStaticEvalError(f"{describe(self._item)} cannot be iterated at compile time")

    def __repr__(self) -> str:
        return f"<{self._item.type}>" if isinstance(self._item, Value) else describe(self._item)

    def _operate(self, operator: str, reflected: bool, *others: Any) -> Any:
        return self._run(operators.operate, operator, *(self, *others)[:: -1 if reflected else 1])


for _operator, _name in operators.SPECIAL_NAMES.items():
    setattr(Proxy, f"__{_name}__", functools.partialmethod(Proxy._operate, _operator, False))
    setattr(Proxy, f"__r{_name}__", functools.partialmethod(Proxy._operate, _operator, True))


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise TileStaticEvalError("a kernel's lists and dicts are immutable", help="assign a changed copy to the variable")


_CHANGES = "__setitem__ __delitem__ __iadd__ __imul__ __ior__ append clear extend insert pop popitem remove reverse"
_FrozenList, _FrozenDict = (
    type(
        kind.__name__,
        (kind,),
        {n: _refuse_change for n in f"{_CHANGES} setdefault sort update".split() if hasattr(kind, n)},
    )
    for kind in (list, dict)
)


def to_python(frame: Frame, item: Any) -> Any:
    if isinstance(item, Record):
        if item.original is not None:
            return item.original
        instance: Any = object.__new__(item.kind)
        for name, each in item.fields.items():
            object.__setattr__(instance, name, to_python(frame, each))
        return instance
    if isinstance(item, Value | Composite | Opaque):
        return Proxy(frame, item)
    if (parts := parts_of(item)) is None:
        return plain(item)
    limits.visit(len(parts))
    copy = rebuilt(item, [to_python(frame, each) for each in parts])
    return _FrozenList(copy) if isinstance(item, List) else _FrozenDict(copy) if isinstance(item, Dict) else copy


def from_python(frame: Frame, item: Any) -> Any:
    if isinstance(item, Proxy):
        return item._item
    if isinstance(item, list | dict):
        item = List(item) if isinstance(item, list) else Dict(item)
    if isinstance(item, tuple | Dict | slice):
        parts = parts_of(item) or ()
        limits.visit(len(parts))
        return rebuilt(item, [from_python(frame, each) for each in parts])
    if is_frozen_dataclass(type(item)):
        fields = {field.name: from_python(frame, getattr(item, field.name)) for field in dataclasses.fields(item)}
        return type(item)(**fields) if isinstance(item, Composite) else Record.of(type(item), fields)
    return frame.outside.imported(item)
