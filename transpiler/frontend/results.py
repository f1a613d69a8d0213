"""The result of Python that ran at compile time, kept so that a later run's can be compared with it."""

from __future__ import annotations

import dataclasses
from types import MethodType, SimpleNamespace
from typing import Any

from kt._contents import as_buffer, loaded, members_of
from kt.transpiler.frontend import steadiness

_DEEPEST = 6  # of the objects that are compared by their attributes, which may hold each other
_MOST_BYTES = 1 << 20


class Diverged(BaseException):
    """A later run did something that the first did not. The user's own `except` must not catch this."""


class _Object:
    """What the front end does not copy. It equals itself however it has changed, since what reads it next notices."""

    def __init__(self, value: object, parts: object) -> None:
        self._value, self._parts = value, parts

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Object):
            return False
        return other._value is self._value or (self._parts is not None and other._parts == self._parts)


def frozen(value: Any, *, inside: int = 0) -> object:
    """Return what is equal for two results only if the front end would make the same of them.

    `inside` counts the objects that hold this one, and that are compared by their attributes.
    """
    kind = type(value)  # a proxy answers `isinstance` for the value that it stands for
    if kind is int or kind is str or value is None:
        return value
    if issubclass(kind, loaded("numpy", "generic")) and not value.dtype.hasobject:
        return value.dtype, value.tobytes()
    if steadiness.is_atom(value):
        return kind, repr(value)
    if steadiness.is_kts_own(kind) or inside > _DEEPEST:
        return _Object(value, None)
    if issubclass(kind, tuple | list | dict | slice):
        parts = value if isinstance(value, tuple) else members_of(value)
        return kind, *(frozen(each, inside=inside) for each in parts)
    if kind is MethodType:
        return kind, _Object(value.__func__, None), _Object(value.__self__, None)
    if dataclasses.is_dataclass(kind) or kind is SimpleNamespace:
        fields = [field.name for field in dataclasses.fields(kind)] if kind is not SimpleNamespace else []
        names = dict.fromkeys((*fields, *getattr(value, "__dict__", ())))
        state = kind, *((name, frozen(getattr(value, name, None), inside=inside + 1)) for name in names)
        is_copied = kind is not SimpleNamespace and kind.__dataclass_params__.frozen
        return state if is_copied else _Object(value, state)
    if steadiness.is_library(kind) and steadiness.is_value(kind) and kind is not frozenset:
        return kind, repr(value)
    if kind in (set, frozenset):
        return _Object(value, (kind, *(frozen(each, inside=inside + 1) for each in value)))
    is_small = (buffer := as_buffer(value)) and buffer.size_bytes <= _MOST_BYTES and not getattr(value, "__dict__", 0)
    return _Object(value, (kind, buffer.read(value)) if buffer and is_small else None)


def is_other_value(first: Any, second: Any) -> bool:
    """Whether two frozen results differ in more than which objects they hold."""
    if type(first) is tuple and type(second) is tuple:
        return len(first) != len(second) or any(map(is_other_value, first, second))
    if isinstance(first, _Object) and isinstance(second, _Object):
        return first != second and is_other_value(first._parts, second._parts)
    return bool(first != second)
