"""The result of Python that ran at compile time, kept so that a later run's can be compared with it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from kt._core.contents import as_buffer, loaded, members_of
from kt.transpiler.frontend import cacheability
from kt.transpiler.simt.records import is_frozen_dataclass

_DEEPEST = 6  # of the objects that are compared by their attributes, which may lead to the whole program
_MAX_BYTES = 1 << 20


class Diverged(BaseException):
    """A later run did something that the first did not. The user's own `except` must not catch this."""


class Evaluation:
    def __init__(self, result: Any, run: Callable[[], Any], look_up: Callable[[], Any] | None) -> None:
        """`look_up` is like `run`, but raises rather than run any of the user's code."""
        self.attributes: set[str] = set()  # by which the result is compared
        self._result, self._run, self._look_up = frozen(result, self.attributes), run, look_up

    def holds(self) -> bool:
        return self._is_result_of(self._run)

    def look_up_holds(self) -> bool:
        return self._look_up is not None and self._is_result_of(self._look_up)

    def _is_result_of(self, run: Callable[[], Any]) -> bool:
        try:
            result = run()
            return self._result == _Object(result) or self._result == frozen(result, set())
        except (Exception, Diverged):  # the next compilation reports it
            return False


class _Object:
    """What the front end does not copy. It equals itself however it has changed, since what reads it next notices."""

    def __init__(self, value: object, parts: object = None) -> None:
        self._value, self._parts = value, parts

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Object):
            return False
        return other._value is self._value or (self._parts is not None and other._parts == self._parts)


def frozen(value: Any, attributes: set[str], inside: tuple[int, ...] = (), depth: int = 0) -> object:
    """Return what is equal for two results only if the front end would make the same of them.

    The names of the attributes that are compared join `attributes`. `inside` has the ids of the objects that hold this
    one, and `depth` counts those of them that the front end does not copy.
    """
    kind = type(value)  # a proxy answers `isinstance` for the value that it stands for
    if kind is int or kind is str or value is None:
        return value
    if issubclass(kind, loaded("numpy", "generic")) and not value.dtype.hasobject:
        return value.dtype, value.tobytes()
    if cacheability.is_atom(value):
        return kind, repr(value)
    if cacheability.is_kts_own(kind) or depth > _DEEPEST or id(value) in inside:
        return _Object(value)

    is_copied = issubclass(kind, tuple | list | dict | slice) or is_frozen_dataclass(kind)
    position = (*inside, id(value)), depth + (not is_copied)

    def parts(*items: Any) -> tuple[object, ...]:
        return kind, *(frozen(each, attributes, *position) for each in items)

    if issubclass(kind, tuple | list | dict):
        return parts(*(value if isinstance(value, tuple) else members_of(value)))
    if kind is slice:
        return parts(value.start, value.stop, value.step)
    if kind is MethodType:
        return parts(value.__func__, value.__self__)
    if kind is FunctionType and not cacheability.is_library(value):
        attributes.update(vars(value))
        cells = [members_of(cell) for cell in value.__closure__ or ()]
        state = parts(cells, value.__defaults__, value.__kwdefaults__, value.__annotations__, vars(value))
        return _Object(value, (_Object(value.__code__), _Object(value.__globals__), state))
    if dataclasses.is_dataclass(kind) or kind is SimpleNamespace or _has_only_attributes(kind):
        fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        found = {**{name: getattr(value, name, None) for name in fields}, **getattr(value, "__dict__", {})}
        attributes.update(found)
        state = parts(*found, *found.values())
        return state if is_copied else _Object(value, state)
    if cacheability.is_library(kind) and cacheability.is_value(kind) and kind is not frozenset:
        return kind, repr(value)
    if kind in (set, frozenset):
        return _Object(value, parts(*value))
    is_small = (buffer := as_buffer(value)) and buffer.size_bytes <= _MAX_BYTES and not getattr(value, "__dict__", 0)
    return _Object(value, (kind, buffer.read(value)) if buffer and is_small else None)


def _has_only_attributes(kind: type) -> bool:
    """Whether this is a class of the user's, whose instances keep all their state in their `__dict__`."""
    bases = kind.__mro__[:-1]
    is_foreign = any(cacheability.is_library(base) or cacheability.is_native(base) for base in bases)
    return bool(bases) and not is_foreign and not any(vars(base).get("__slots__") for base in bases)
