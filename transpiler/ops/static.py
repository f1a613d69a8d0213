"""What Python itself evaluates, at compile time. The front end hands these functions their arguments already run."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

from kt._core.errors import StaticException, TileStaticAssertionError, TileTypeError, TileValueError
from kt.transpiler.ops.arguments import describe, required_number
from kt.transpiler.ops.composites import values_in
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.registry import builtin

MAX_UNROLLED = 1000


@builtin
def static_eval(expr: Any, /) -> Any:
    """Return the value of an expression that Python evaluates at compile time, so that any Python will do.

    A run-time value appears in it as a proxy, which has `dtype`, `shape`, `ndim` and the arithmetic operators.
    """
    return expr


@builtin
def static_assert(condition: Any, message: Any = None, /) -> None:
    """Raise `TileStaticAssertionError` at compile time unless `condition` holds. Both are evaluated by Python."""
    known = required_number(condition)
    if known is None:
        raise TileTypeError(
            f"the condition of `static_assert` must be a constant bool, but it is {describe(condition)}",
            help="use `assert` to test a value at run time",
        )
    if not known:
        raise TileStaticAssertionError("static assertion failed" + ("" if message is None else f": {message}"))


@builtin
def static_iter(iterable: Any) -> Any:
    """Return the items of a Python iterable, for a `for` that is unrolled. There may be up to 1,000."""
    try:
        items = tuple(itertools.islice(iterable, MAX_UNROLLED + 1))
    except TypeError:
        raise TileTypeError(f"`static_iter` needs an iterable, but got {describe(iterable)}") from None
    if len(items) > MAX_UNROLLED:
        raise TileValueError(f"`static_iter` unrolls {MAX_UNROLLED:,} items at most", help="loop over `range(...)`")
    return items


@builtin
def static_exception(exc: Any, /) -> NoReturn:
    """Stop the compilation with `exc`, as in `raise kt.static_exception(ValueError("odd size"))`."""
    error = exc() if isinstance(exc, type) and issubclass(exc, Exception) else exc
    if not isinstance(error, Exception):
        raise TileTypeError(f"`static_exception` needs an exception, but got {describe(exc)}")
    message = f"{type(error).__name__}: {error}"
    try:
        raised = type(StaticException.__name__, (StaticException, type(error)), {})(message)
    except TypeError:  # the class cannot be derived from, or needs other arguments
        raised = StaticException(message)
    raise raised from error


@builtin
def ensure_constant(value: Any, /) -> Any:
    """Return `value`, or raise `TileTypeError` if any part of it is known only at run time."""
    for each in values_in(value):
        if constant_of(each) is None and required_number(each) is None:
            raise TileTypeError(
                f"expected a compile-time constant, but got {describe(each)}",
                help="annotate the parameter that it comes from as `kt.Constant`",
            )
    return value
