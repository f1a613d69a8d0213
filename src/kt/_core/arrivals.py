"""What is known of the code that came from another process. `kt._pickle.by_value` says how it is sent."""

from __future__ import annotations

import _imp
import weakref
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, get_type_hints

NO_FILE = "<dynamic-code>"  # what cloudpickle puts in place of a file's name, from its release 3.1.3


class Origin(NamedTuple):
    filename: str
    text: str  # of the whole file or notebook cell
    is_file: bool
    names: dict[str, Any]  # the globals that annotations name, which cloudpickle leaves behind


class Parcel(NamedTuple):
    """Code objects with their origins. A pickle keeps identity, so they arrive as the functions' very own."""

    origins: Sequence[tuple[CodeType, Origin]]
    # The user's objects that annotations name. One may hold the code, so in an `Origin` it would never be freed.
    objects: Sequence[tuple[FunctionType, dict[str, Any]]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, tuple(self)


# Equal code objects can come from different texts, so they go by id. The reference removes the entry with the code.
_origins: dict[int, tuple[weakref.ref[CodeType], Origin]] = {}


def _receive(*contents: Any) -> Parcel:
    parcel = Parcel(*contents)
    for code, origin in parcel.origins:
        # As an import does for a moved `.pyc`. A copy would not do: the functions that hold this code are not at hand.
        _imp._fix_co_filename(code, origin.filename)  # type: ignore[attr-defined, unused-ignore]
        for each in with_nested(code):
            _remember(each, origin)
    for function, names in parcel.objects:
        add_globals(function, names)
    return parcel


def _remember(code: CodeType, origin: Origin) -> None:
    key, forget = id(code), _origins.pop
    if origin_of(code) is None:
        _origins[key] = weakref.ref(code, lambda _: forget(key, None)), origin


def add_globals(function: FunctionType, names: dict[str, Any]) -> None:
    for name, value in names.items():
        function.__globals__.setdefault(name, value)


def origin_of(code: CodeType) -> Origin | None:
    found = _origins.get(id(code))
    return found[1] if found and found[0]() is code else None


def with_nested(code: CodeType) -> list[CodeType]:
    found = [code]
    for each in found:  # it grows
        found += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return found


def is_stray(function: FunctionType) -> bool:
    """Return whether cloudpickle brought a function here without its origin."""
    namespace = function.__globals__
    is_remade = "__package__" in namespace and "__spec__" not in namespace and "__cached__" not in namespace
    return (is_remade or function.__code__.co_filename == NO_FILE) and origin_of(function.__code__) is None


def constructor_of(kind: type) -> FunctionType | None:
    """Return the function that stands for a dataclass or a named tuple: its origin has the names for the fields."""
    found = getattr(kind, "__new__" if issubclass(kind, tuple) else "__init__")
    return found if isinstance(found, FunctionType) else None


def field_names(kind: type) -> dict[str, Any]:
    """Return what the annotations of a class name, if it came from another process, where its module is."""
    constructors = filter(None, map(constructor_of, reversed(kind.__mro__)))
    origins = filter(None, (origin_of(each.__code__) for each in constructors))
    return {name: value for origin in origins for name, value in origin.names.items()}


def field_annotations(kind: type) -> dict[str, Any]:
    """Return the annotations of a class, with the strings among them evaluated."""
    names = field_names(kind)
    return get_type_hints(kind, localns={**vars(kind), **names} if names else None)
