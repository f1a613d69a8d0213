"""How the functions of the language make themselves known to the front end."""

from __future__ import annotations

import functools
import keyword
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kt._core.errors import TileSyntaxError
from kt.transpiler.ir.builder import is_building
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Type

F = TypeVar("F", bound=Callable[..., Any])

# The front end calls these, where it would inline any other function. A `kt.extern` function leaves when it is freed.
BUILTINS = cast(set[Callable[..., Any]], weakref.WeakSet())
METHODS: dict[tuple[type[Type], str], Callable[..., Any]] = {}
ATTRIBUTES: dict[tuple[type[Type], str], Callable[[Value], Any]] = {}
FUNCTION_PARAMETERS: dict[Callable[..., Any], str] = {}


def builtin(function: F) -> F:
    """Declare a function that kernels can call. It gets constants as Python objects, and the rest as `Value`s."""

    qualname = function.__qualname__
    if not keyword.iskeyword(name := function.__name__.rstrip("_")):  # `sum_` leaves Python its own `sum`
        function.__name__ = function.__qualname__ = name

    @functools.wraps(function)
    def in_kernel(*args: Any, **kwargs: Any) -> Any:
        if not is_building():
            raise TileSyntaxError(
                f"kt.{function.__name__} can only be called in a kernel",
                help="decorate the calling function with @kt.transpile, and launch it as `kernel[grid](...)`",
            )
        return function(*args, **kwargs)

    if qualname == f"{name}_":
        in_kernel.__qualname__ = qualname  # the name that it has in its module, where pickle looks for it
    BUILTINS.add(in_kernel)
    return cast(F, in_kernel)


def host_builtin(function: F) -> F:
    """Declare a function that both kernels and ordinary Python can call."""
    BUILTINS.add(function)
    return function


def method(owner: type[Type]) -> Callable[[F], F]:
    """Make a builtin a method of the values of a type as well."""

    def register(function: F) -> F:
        METHODS[owner, function.__name__] = function
        return function

    return register


def attribute(owner: type[Type], name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        ATTRIBUTES[owner, name] = function
        return function

    return register


def special(owner: type[Type], name: str) -> Callable[[F], F]:
    """Say what a subscript or `len` does to the values of a type: `name` is that of Python's special method."""

    def register(function: F) -> F:
        METHODS[owner, name] = host_builtin(function)
        return function

    return register


def takes_function(parameter: str) -> Callable[[F], F]:
    """Have the front end turn an argument of a builtin, any function of the user's, into one that it can call."""

    def register(function: F) -> F:
        FUNCTION_PARAMETERS[function] = parameter
        return function

    return register
