"""Triton's own Python objects, which are known by their classes' names and never run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from kt._core.dtypes import DType, PointerDType, pointer_to
from kt._core.errors import TileError, TileStaticEvalError, TileTypeError
from kt.transpiler.frontend.host_objects import Outside
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops.arguments import describe, required_number
from kt.transpiler.ops.registry import host_builtin
from kt.transpiler.triton import dtypes
from kt.transpiler.triton.names import NAMES, Missing
from kt.transpiler.triton.python import BUILTINS

_LANGUAGE = "triton.language"


def _is_a(item: Any, *names: str) -> bool:
    """Whether it is an instance of one of Triton's classes, or of a library's subclass of one."""
    return any(base.__name__ in names and base.__module__.startswith("triton.") for base in type(item).__mro__)


def imported(outside: Outside, item: Any) -> Any:
    if isinstance(item, type | type(min)) and item in BUILTINS:
        return BUILTINS[item]
    if _is_a(item, "constexpr"):
        return imported(outside, outside.reads.attribute(item, "value"))
    if _is_a(item, "pointer_type"):
        return pointer_to(imported(outside, outside.reads.attribute(item, "element_ty")))
    if _is_a(item, "dtype"):
        return dtypes.named_dtype(outside.reads.attribute(item, "name"))
    if type(item).__name__ == "PROPAGATE_NAN":
        return outside.reads.attribute(item, "name") == "ALL"
    if _is_a(item, "JITCallable", "KernelInterface"):  # `autotune` and `heuristics` mean nothing to a helper
        function = outside.reads.attribute(item, "fn")
        is_known = _is_of_language(function) and function.__name__ in NAMES
        is_run_by_python = _is_a(item, "ConstexprFunction") and not is_known
        return _run_by_python(outside, function) if is_run_by_python else imported(outside, function)
    if _is_of_language(item):
        name = "extra." * item.__module__.startswith(f"{_LANGUAGE}.extra") + item.__name__
        return NAMES.get(name) or Missing(name.removeprefix("extra."))
    return item


def _is_of_language(item: Any) -> bool:
    return isinstance(item, FunctionType | type) and str(item.__module__).startswith(_LANGUAGE)


def _as_tritons(item: Any) -> Any:
    language = sys.modules[_LANGUAGE]
    if isinstance(item, PointerDType):
        return language.pointer_type(_as_tritons(item.pointee))
    if isinstance(item, DType):
        return language.dtype(dtypes.PRINTED[item])
    if isinstance(item, tuple):
        return tuple(map(_as_tritons, item))
    if isinstance(item, Value) and (item := required_number(value := item)) is None:
        raise TileTypeError(f"a constexpr function takes only constants, but got {describe(value)}")
    return plain(item)


def _as_kts(item: Any) -> Any:
    if _is_a(item, "constexpr"):
        return _as_kts(item.value)
    if isinstance(item, tuple | list):
        return tuple(map(_as_kts, item))
    if _is_a(item, "pointer_type"):
        return pointer_to(_as_kts(item.element_ty))
    return dtypes.named_dtype(item.name) if _is_a(item, "dtype") else item


def _run_by_python(outside: Outside, function: FunctionType) -> Callable[..., Any]:
    """A `@triton.constexpr_function`, such as `triton.next_power_of_2`."""

    def call(*positional: Any, **keywords: Any) -> Any:
        given, named = _as_tritons(positional), {name: _as_tritons(item) for name, item in keywords.items()}
        try:
            return outside.evaluated(lambda: _as_kts(function(*given, **named)), [function])
        except TileError:
            raise
        except Exception as error:
            raise TileStaticEvalError(f"`{function.__name__}` raised {type(error).__name__}: {error}") from error

    return host_builtin(call)
