"""What Python's own functions mean in a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kt._dtypes import float32, int32
from kt._errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import operators
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments, rules
from kt.transpiler.ops.arguments import Operand, describe
from kt.transpiler.ops.casts import cast


@dataclass(frozen=True)
class Range:
    start: Operand
    stop: Operand
    step: Operand


def _range(first: Any, stop: Any = None, step: Any = 1, /) -> Range:
    bounds = [
        arguments.scalar(each, "a bound of `range`")
        for each in ((0, first, 1) if stop is None else (first, stop, step))
    ]
    for bound in bounds:
        dtype = arguments.dtype_of(bound)
        if not (dtype.is_integer and dtype.signed):
            raise TileTypeError(f"`range` needs signed integers, but got {describe(bound)}")
    if not isinstance(step, Value) and step == 0:
        raise TileValueError("the step of `range` cannot be zero")
    return Range(*bounds)


def _extremum(name: str, of_two: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def choose(first: Any, /, *others: Any) -> Any:
        items = (first, *others) if others else first
        if not isinstance(items, tuple) or not items:
            raise TileTypeError(f"`{name}` needs two or more values", help=f"use kt.{name} to reduce a tile")
        return functools.reduce(of_two, items)

    choose.__name__ = name
    return choose


def _len(item: Any, /) -> int:
    if not isinstance(item, tuple | str | operators.Keywords):
        raise TileTypeError(f"`len` needs a tuple, but got {describe(item)}", help="`.shape` gives the extents")
    return len(item)


def _int(item: Any = 0, /) -> Any:
    if isinstance(item, Value):
        return item if arguments.tile(item, "the argument of `int`").dtype.is_integer else cast(item, int32)
    return rules.fold(int, item if isinstance(item, str) else arguments.operand(item, "the argument of `int`"))


def _float(item: Any = 0.0, /) -> Any:
    if isinstance(item, Value):
        is_wide = arguments.tile(item, "the argument of `float`").dtype.is_float and item.dtype.bitwidth == 64
        return item if is_wide else cast(item, float32)
    return rules.fold(float, item if isinstance(item, str) else arguments.operand(item, "the argument of `float`"))


def _bool(item: Any = False, /) -> Any:
    return operators.truth(item)


def _tuple(item: Any = (), /) -> Any:
    if not isinstance(item, tuple):
        raise TileTypeError(f"`tuple` needs a tuple or a list, but got {describe(item)}")
    return tuple(item)


def _slice(first: Any, /, *others: Any) -> slice:
    if len(others) > 2:
        raise TileTypeError("`slice` takes three arguments at most")
    return slice(first, *others)


def _on_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*numbers: Any) -> Any:
        name = function.__name__
        if not all(isinstance(number, int | float) for number in numbers):
            help = f"use kt.{name}" if name in language.__all__ else None
            raise TileTypeError(f"Python's `{name}` works on constant numbers only", help=help)
        try:
            return rules.fold(function, *numbers)
        except TypeError as error:
            raise TileTypeError(str(error)) from None

    return compute


_UNBOUNDED = ("factorial", "comb", "perm")  # their results can take any time to compute

PYTHON_BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    min: _extremum("min", language.minimum),
    max: _extremum("max", language.maximum),
    abs: language.abs,
    pow: language.pow,
    divmod: language.divmod,
    len: _len,
    int: _int,
    float: _float,
    bool: _bool,
    tuple: _tuple,
    slice: _slice,
    round: _on_constants(round),
    **{
        f: _on_constants(f)
        for name, f in vars(math).items()
        if callable(f) and name[0] != "_" and name not in _UNBOUNDED
    },
}
