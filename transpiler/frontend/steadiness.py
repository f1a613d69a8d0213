"""Which of the libraries' objects give the same answers in every process, as `math.sqrt` does and `os.getenv` does not.

No read sees inside a library. So when Python runs at compile time and touches any other, the C++ is not stored.
"""

from __future__ import annotations

import dis
from collections.abc import Collection
from types import CodeType, FunctionType, ModuleType
from typing import Any

from kt._dtypes import as_dtype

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
_STATELESS_BASES = ("object", "SimpleNamespace", "Generic", "Protocol", "ABC", "_lru_cache_wrapper")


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
    if not isinstance(getattr(item, "__self__", None), ModuleType | type | None):  # such as `table.get`
        return False
    home = str(getattr(item, "__module__", None) or kind.__module__)
    is_listed = _package(home) in _STEADY_PACKAGES and _UNSTEADY_MEMBERS.isdisjoint((item.__name__, *home.split(".")))
    return is_listed or _package(home) == "kt"


def hides_nothing(base: type) -> bool:
    """Whether the instances of a library's class keep no state but in their attributes or their plain value."""
    return base.__name__ in _STATELESS_BASES or base.__module__ == "enum" or base in (int, float, str)


def decides_membership(item: Any) -> bool:
    """Whether this is a class whose metaclass says what belongs to it, as an abstract base class's does."""
    if not isinstance(item, type):
        return False
    return any(getattr(type(item), name) is not vars(type)[name] for name in ("__instancecheck__", "__subclasscheck__"))


def may_ask_a_metaclass(item: Any, names: Collection[str]) -> bool:
    """Whether code that mentions `names` may test for membership of such a class: `item`, or one in that module."""
    has_some = isinstance(item, ModuleType) and _package(item.__name__) in ("numbers", "collections", "typing")
    return ("isinstance" in names or "issubclass" in names) and (has_some or decides_membership(item))


def imports(function: FunctionType) -> bool:
    """Whether a function has an `import` statement, by which it reaches modules that no variable names."""
    pending = [function.__code__]
    for code in pending:  # it grows
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return any(each.opname == "IMPORT_NAME" for code in pending for each in dis.get_instructions(code))


def _package(module: object) -> str:
    return str(module).partition(".")[0].lstrip("_")  # `_operator` is the part of `operator` that is written in C
