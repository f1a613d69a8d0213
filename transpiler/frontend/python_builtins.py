"""What Python's own functions mean in a kernel."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from kt._dtypes import float32, float64, int32, int64, uint64
from kt._errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import calls, classes, comparisons, limits, objects, operators, subscripts
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.records import Range
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments, rules
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.composites import Dict, List, values_in
from kt.transpiler.ops.math import PYTHON_MATH
from kt.transpiler.ops.static import MOST_UNROLLED
from kt.transpiler.ops.texts import Text, formatted, joined
from kt.transpiler.simt import complexes


def _range(first: Any, stop: Any = None, step: Any = 1, /) -> Range:
    bounds = [
        arguments.scalar(each, "a bound of `range`")
        for each in ((0, first, 1) if stop is None else (first, stop, step))
    ]
    for bound in bounds:
        dtype = arguments.dtype_of(bound)
        if not dtype.is_integer or dtype is uint64:
            help = "cast it with `kt.int64(...)`"
            raise TileTypeError(f"`range` needs integers that int64 holds, but got {describe(bound)}", help=help)
    if not isinstance(step, Value) and step == 0:
        raise TileValueError("the step of `range` cannot be zero")
    return Range(*bounds)


def _extremum(name: str, of_two: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def choose(first: Any, /, *others: Any) -> Any:
        items = (first, *others) if others else first
        if not isinstance(items, tuple) or len(items) == 0:
            raise TileTypeError(f"`{name}` needs two or more values", help=f"use kt.{name} to reduce a tile")
        limits.step(len(items))
        return functools.reduce(of_two, items)

    choose.__name__ = name
    return choose


def unrolled(item: Any, what: str) -> tuple[Any, ...]:
    """The items of something that can be iterated at compile time."""
    if isinstance(item, Range):
        items = item.constant(what)
        if len(items[: MOST_UNROLLED + 1]) > MOST_UNROLLED:
            raise TileValueError(f"{what} is unrolled, so it can have {MOST_UNROLLED:,} items at most")
        return tuple(items)
    if not isinstance(item, tuple | Dict):
        raise TileTypeError(f"{what} needs a tuple, a list or a constant `range`, but got {describe(item)}")
    return tuple(item)


def _view(method: Callable[[Dict], Any]) -> Callable[..., Any]:
    def view(owner: Any, /) -> Any:
        return tuple(method(_own_dict(owner)))

    view.__name__ = method.__name__
    return view


def _get(owner: Any, key: Any, default: Any = None, /) -> Any:
    return _own_dict(owner).get(subscripts.dict_key(key), default)


def _own_dict(item: Any) -> Dict:
    if not isinstance(item, Dict):
        raise TileTypeError(f"this method needs a dict that the kernel made, but got {describe(item)}")
    return item


def _len(frame: Frame, item: Any, /) -> Any:
    if method := objects.special(frame, item, "__len__"):
        return calls.call(frame, method, [], {})
    if not isinstance(item, tuple | str | Dict):
        raise TileTypeError(f"{describe(item)} has no length")
    return len(item)


def _abs(frame: Frame, item: Any, /) -> Any:
    if complexes.is_complex(item):
        return complexes.magnitude(item)
    method = objects.special(frame, item, "__abs__")
    return calls.call(frame, method, [], {}) if method else language.abs(item)


def _getattr(frame: Frame, owner: Any, name: Any, default: Any = dataclasses.MISSING, /) -> Any:
    if not isinstance(name, str):
        raise TileTypeError(f"the name of an attribute must be a constant string, but it is {describe(name)}")
    try:
        return objects.attribute(frame, owner, name)
    except TileTypeError as error:
        if default is dataclasses.MISSING or error.loc is not None:  # one with a place came from a property
            raise
        return default


def _hasattr(frame: Frame, owner: Any, name: Any, /) -> bool:
    absent = object()
    return _getattr(frame, owner, name, absent) is not absent


def _replace(frame: Frame, record: Any, /, **changes: Any) -> Any:
    return objects.replace(frame, record, **changes)


def _isinstance(frame: Frame, item: Any, kind: Any, /) -> bool:
    return classes.is_instance(frame.outside, item, kind)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return tuple(enumerate(unrolled(iterable, "`enumerate`"), arguments.integer(start, "`start`")))


def _zip(*iterables: Any, strict: Any = False) -> Any:
    columns = [unrolled(each, "`zip`") for each in iterables]
    if arguments.flag(strict, "`strict`") and len(set(map(len, columns))) > 1:
        raise TileValueError(f"the arguments of `zip` have the lengths {', '.join(str(len(c)) for c in columns)}")
    return tuple(zip(*columns, strict=False))


def _reversed(sequence: Any, /) -> Any:
    return unrolled(sequence, "`reversed`")[::-1]


def _sum(frame: Frame, iterable: Any, /, start: Any = 0) -> Any:
    if is_tile(iterable):
        raise TileTypeError("Python's `sum` adds the items of a tuple", help="use kt.sum to reduce a tile")
    items = unrolled(iterable, "`sum`")
    return functools.reduce(functools.partial(_add, frame), items, start)


def _add(frame: Frame, total: Any, item: Any) -> Any:
    limits.step()
    total = operators.operate(frame, "Add", total, item)
    limits.check_items(total)
    return total


def _conditions(frame: Frame, iterable: Any, what: str) -> list[bool | Value]:
    items = unrolled(iterable, what)
    limits.visit(len(items))
    return [comparisons.condition(frame, each) for each in items]


def _all(frame: Frame, iterable: Any, /) -> Any:
    return comparisons.all_of(_conditions(frame, iterable, "`all`"))


def _any(frame: Frame, iterable: Any, /) -> Any:
    return comparisons.any_of(_conditions(frame, iterable, "`any`"))


def _str(item: Any = "", /) -> Any:
    return joined([formatted(item)])


def _repr(item: Any, /) -> Any:
    return joined([formatted(item, quoted=True)])


def _join(separator: Any, iterable: Any, /) -> Any:
    items = unrolled(iterable, "`join`")
    for item in (separator, *items):
        if not isinstance(item, str | Text):
            raise TileTypeError(f"`join` needs strings, but got {describe(item)}")
    limits.step(len(items))
    text = joined([part for item in items for part in (separator, item)][1:])
    limits.check_items(text)
    return text


def _divmod(frame: Frame, x: Any, y: Any, /) -> Any:
    for owner, name, other in ((x, "__divmod__", y), (y, "__rdivmod__", x)):
        method = objects.special(frame, owner, name)
        if method and (result := calls.call(frame, method, [other], {})) is not NotImplemented:
            return result
    return language.divmod(x, y)


def _dict(**items: Any) -> Any:
    return Dict(items)


def _int(item: Any = 0, /) -> Any:
    if isinstance(item, Value):
        dtype = arguments.tile(item, "the argument of `int`").dtype
        is_kept = dtype.is_integer and dtype.bitwidth >= int32.bitwidth
        return item if is_kept else cast(item, int64 if dtype is float64 else int32)
    return rules.fold(int, item if isinstance(item, str) else arguments.operand(item, "the argument of `int`"))


def _float(item: Any = 0.0, /) -> Any:
    if isinstance(item, Value):
        is_wide = arguments.tile(item, "the argument of `float`").dtype.is_float and item.dtype.bitwidth == 64
        return item if is_wide else cast(item, float32)
    return rules.fold(float, item if isinstance(item, str) else arguments.operand(item, "the argument of `float`"))


def _ord(character: Any, /) -> int:
    if not (isinstance(character, str) and len(character) == 1):
        raise TileTypeError(f"`ord` needs a constant string of one character, but got {describe(character)}")
    return ord(character)


def _of_integer(method: Callable[[int], int]) -> Callable[..., int]:
    def apply(number: Any, /) -> int:
        return method(int(arguments.integer(number, f"the number whose `{method.__name__}` is taken")))

    apply.__name__ = method.__name__
    return apply


def _bool(frame: Frame, item: Any = False, /) -> Any:
    return comparisons.truth(frame, item)


def _tuple(item: Any = (), /) -> Any:
    return unrolled(item, "`tuple`")


def _list(item: Any = (), /) -> Any:
    return List(unrolled(item, "`list`"))


def _slice(first: Any, /, *others: Any) -> slice:
    if len(others) > 2:
        raise TileTypeError("`slice` takes three arguments at most")
    return slice(first, *others)


def _round(number: Any, ndigits: Any = None, /) -> Any:
    """Python would compute `10 ** -ndigits`, however large."""
    return round(number, max(ndigits, -400) if isinstance(ndigits, int) else ndigits)


def _log(x: Any, base: Any = None, /) -> Any:
    if base is None:
        return language.log(x)
    x, base = (each if isinstance(each, Value) else float(each) for each in rules.pair(x, base, "`log`"))
    return language.truediv(*map(language.log, rules.promote(x, base)))


def _degrees(x: Any, /) -> Any:
    return language.mul(x, 180 / math.pi)


def _radians(x: Any, /) -> Any:
    return language.mul(x, math.pi / 180)


_RUN_TIME_MATH: dict[str, Callable[..., Any]] = {**PYTHON_MATH, "log": _log, "degrees": _degrees, "radians": _radians}


def _mathematical(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python computes it on constants. On run-time values the language's own function does."""
    name = function.__name__

    def compute(*numbers: Any) -> Any:
        if not values_in(numbers):
            try:
                return rules.fold(_round if function is round else function, *numbers)
            except TypeError as error:
                raise TileTypeError(str(error)) from None
        if name not in _RUN_TIME_MATH:
            raise TileTypeError(f"Python's `{name}` works on constant numbers only")
        calls.match(name, inspect.signature(_RUN_TIME_MATH[name]), list(numbers), {})
        return _RUN_TIME_MATH[name](*numbers)

    return compute


_UNBOUNDED = ("factorial", "comb", "perm")  # their results can take any time to compute
_MATH = [f for name, f in vars(math).items() if callable(f) and name[0] != "_" and name not in _UNBOUNDED]

PLAIN: dict[Any, Callable[..., Any]] = {
    complex: complexes.make,
    dict: _dict,
    dict.get: _get,
    **{method: _view(method) for method in (dict.keys, dict.values, dict.items)},
    enumerate: _enumerate,
    float: _float,
    int: _int,
    **{method: _of_integer(method) for method in (int.bit_length, int.bit_count)},
    list: _list,
    max: _extremum("max", language.maximum),
    min: _extremum("min", language.minimum),
    ord: _ord,
    pow: language.pow,
    print: language.print,
    range: _range,
    repr: _repr,
    reversed: _reversed,
    slice: _slice,
    str: _str,
    str.join: _join,
    tuple: _tuple,
    zip: _zip,
    **{function: _mathematical(function) for function in (round, *_MATH)},
    **complexes.CMATH,
}
# These get the calling frame first, since they may call the user's own methods.
WITH_FRAME: dict[Any, Callable[..., Any]] = {
    abs: _abs,
    all: _all,
    any: _any,
    bool: _bool,
    divmod: _divmod,
    len: _len,
    sum: _sum,
    getattr: _getattr,
    hasattr: _hasattr,
    isinstance: _isinstance,
    dataclasses.replace: _replace,
}
