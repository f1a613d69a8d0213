"""Which objects are a library's, and which of those give the same answers in every process.

`math.sqrt` does and `os.getenv` does not. When Python runs at compile time and touches one that may not, the C++ is not
stored.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from kt._core.dtypes import as_dtype

# Their functions and classes are taken not to change.
_LIBRARIES = sys.stdlib_module_names | {
    *("kt", "numpy", "ml_dtypes", "torch", "cupy", "jax", "jaxlib", "scipy", "pandas", "sympy", "mpmath"),
}
_ATOMS = (int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented))
_NUMERIC = ("numpy", "ml_dtypes")
_STEADY_PACKAGES = {
    *("kt", "builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "dataclasses", "enum"),
    *("types", "typing", "abc", "numbers", "fractions", "string", "struct", "re", *_NUMERIC),
}
# Those of their members that look at the world, or at names that the code does not spell out.
_UNSTEADY_MEMBERS = {
    *("getattr", "hasattr", "attrgetter", "methodcaller", "vars", "dir", "globals", "eval", "exec", "__import__"),
    *("id", "hash", "open", "input", "random", "load", "loadtxt", "genfromtxt", "fromfile", "memmap"),
}
_STATELESS_BASES = ("object", "SimpleNamespace", "Generic", "Protocol", "ABC")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # of `type.__flags__`


def is_steady(item: Any, names: Collection[str]) -> bool:
    """Whether code that mentions `names` learns only what its fingerprint says from a library's object."""
    if isinstance(item, ModuleType):
        package = _package(item.__name__)
        return package == "kt" or (package in _STEADY_PACKAGES and _UNSTEADY_MEMBERS.isdisjoint(names))
    kind = type(item)
    if _package(kind.__module__) == "kt" or kind in (slice, type(...), type(NotImplemented)) or as_dtype(item):
        return True
    if as_dtype(kind):  # one of NumPy's scalars
        return True
    if not (callable(item) and hasattr(item, "__name__")):
        return False
    if item is not super and not isinstance(getattr(item, "__self__", None), ModuleType | type | None):  # `table.get`
        return False
    home = str(getattr(item, "__module__", None) or kind.__module__)
    is_listed = _package(home) in _STEADY_PACKAGES and _UNSTEADY_MEMBERS.isdisjoint((item.__name__, *home.split(".")))
    return is_listed or _package(home) == "kt"


def hides_nothing(base: type) -> bool:
    """Whether the instances of a library's class keep no state but in their attributes or their plain value."""
    return base.__name__ in _STATELESS_BASES or base.__module__ == "enum" or base in (*_ATOMS, tuple, frozenset)


def decides_membership(item: Any) -> bool:
    """Whether this is a class whose metaclass says what belongs to it, as an abstract base class's does."""
    if not isinstance(item, type):
        return False
    return any(getattr(type(item), name) is not vars(type)[name] for name in ("__instancecheck__", "__subclasscheck__"))


def may_ask_a_metaclass(item: Any, names: Collection[str]) -> bool:
    """Whether code that mentions `names` may test for membership of such a class: `item`, or one in that module."""
    has_some = isinstance(item, ModuleType) and _package(item.__name__) in ("numbers", "collections", "typing")
    return ("isinstance" in names or "issubclass" in names) and (has_some or decides_membership(item))


def package_of(item: ModuleType | FunctionType | type) -> str:
    return str(item.__name__ if isinstance(item, ModuleType) else item.__module__).partition(".")[0]


def is_library(item: ModuleType | FunctionType | type) -> bool:
    return package_of(item) in _LIBRARIES


def is_native(kind: type) -> bool:
    """Whether a class is written in C, so that its instances can have state that is in no attribute."""
    is_pythons = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    return not is_pythons or isinstance(vars(kind).get("__new__"), BuiltinFunctionType)


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it."""
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    # cloudpickle may have dropped the name of the file.
    is_dataclasses = getattr(code, "co_qualname", "").startswith("__create_fn__.")
    is_namedtuples = str(function.__globals__.get("__name__")).startswith("namedtuple_") and code.co_name == "<lambda>"
    return code.co_filename == "<string>" or is_dataclasses or is_namedtuples


def is_users_scalar(item: Any) -> bool:
    return isinstance(item, int | float | str) and not is_library(type(item))


def is_kts_own(kind: type) -> bool:
    """Whether this is one of kt's classes, other than those that stand for Python's containers."""
    return _package(kind.__module__) == "kt" and not issubclass(kind, tuple | list | dict)


def is_value(kind: Any) -> bool:
    """Whether a class hashes its instances by what they hold, as a date's does. Python asks that they never change."""
    is_handle = hasattr(kind, "__dlpack__") or kind.__module__ == "weakref"
    return kind.__hash__ not in (None, object.__hash__) and not is_handle


def is_atom(item: Any) -> bool:
    """Whether this is a number, a string or the like, which has no parts and never changes."""
    return type(item) in _ATOMS or (issubclass(type(item), _ATOMS) and is_library(type(item)))


def _package(module: object) -> str:
    return str(module).partition(".")[0].lstrip("_")  # `_operator` is the part of `operator` that is written in C
