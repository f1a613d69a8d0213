"""Subscripts: of run-time values, of tuples and dicts, and of the user's classes."""

from __future__ import annotations

import enum
from typing import Any, Generic

from kt._core.abi import exports_dlpack
from kt._core.dtypes import int64
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import calls, classes, limits, objects
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import arguments, arrays
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.bounds import require_inside
from kt.transpiler.ops.casts import cast, sized
from kt.transpiler.ops.composites import Dict, List, values_in
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.ops.selections import branched
from kt.transpiler.simt import reshapes, view_subscripts  # noqa: F401 (they register the views of arrays)
from kt.transpiler.simt.owned import Partition
from kt.transpiler.simt.records import fields_of, is_frozen_dataclass, is_named_tuple_class, unpacked
from kt.transpiler.simt.views import is_array


def read(frame: Frame, owner: Any, key: Any) -> Any:
    if (found := frame.dialect.subscript(owner, key)) is not NotImplemented:
        return found
    owner = builder().as_array(owner)
    if method := objects.special(frame, owner, "__getitem__"):
        _refuse_list(owner, key)
        return unpacked(calls.call(frame, method, [key], {}))
    if isinstance(key, str) and fields_of(owner):
        return field(owner, key)
    if isinstance(owner, tuple | str) and isinstance(key, slice):
        return _sliced(owner, key)
    if isinstance(owner, tuple) and is_tile(key) and known_number(key) is None:
        return _selected(owner, key)
    if isinstance(owner, tuple | str):
        index = arguments.integer(int(key) if isinstance(key, bool) else key, "the index of a tuple")
        if not -len(owner) <= index < len(owner):
            raise TileValueError(f"the index {index} is out of range for {describe(owner)}")
        return owner[index]
    if isinstance(owner, enum.EnumMeta):
        return objects.enum_member(frame, owner, "name", key)
    if (is_frozen_dataclass(owner) or is_named_tuple_class(owner)) and Generic in owner.__mro__:
        return owner  # as in Python, `Pair[float]` makes a plain `Pair`
    if isinstance(owner, dict):
        key = plain(dict_key(key))  # the cache can keep a plain `int`
        try:
            return owner[key] if isinstance(owner, Dict) else frame.outside.imported(frame.reads.item(owner, key))
        except LookupError:
            raise TileValueError(f"this dict has no key {key!r}") from None
    help = "use its `load()` and `store()`, and kt.load_like" if isinstance(owner, Partition) else None
    if exports_dlpack(owner):
        help = "pass the array as an argument, or make it a NumPy array, which a kernel reads as a constant table"
    raise TileTypeError(f"{describe(owner)} cannot be subscripted", help=help)


def field(struct: Any, name: str) -> Any:
    """A struct's field, by NumPy's spelling."""
    fields = fields_of(struct) or {}
    if name not in fields:
        raise TileTypeError(f"this struct has no field `{name}`", help=f"it has {', '.join(fields)}")
    return fields[name]


def write(frame: Frame, owner: Any, key: Any, item: Any) -> None:
    owner = builder().as_array(owner)
    setter = objects.special(frame, owner, "__setitem__")
    if setter is None:
        help = "make a new tile with kt.where or kt.insert" if is_tile(owner) else None
        help = "write the whole piece with its `store()`" if isinstance(owner, Partition) else help
        raise TileTypeError(f"{describe(owner)} is immutable", help=help)
    _refuse_list(owner, key)
    calls.call(frame, setter, [key, item], {})


def dict_key(key: Any) -> Any:
    if values_in(key):
        raise TileTypeError(f"a key must be a constant, but this is {describe(key)}")
    try:
        hash(key)
    except TypeError:
        raise TileTypeError(f"{describe(key)} cannot be a key") from None
    return key


def _refuse_list(owner: Any, key: Any) -> None:
    if isinstance(key, List) and not classes.users_class(owner):
        raise TileTypeError(
            "a subscript cannot be a list, which to NumPy means several places along one axis",
            help="use a tuple for one index on each axis, or a tile of indices to gather",
        )


def _sliced(items: tuple[Any, ...] | str, key: slice) -> Any:
    bounds = [n if n is None else arguments.integer(n, "a bound of a slice") for n in (key.start, key.stop, key.step)]
    if bounds[2] == 0:
        raise TileValueError("the step of a slice cannot be zero")
    part = items[slice(*bounds)]
    return List(part) if isinstance(items, List) else part


def _selected(items: tuple[Any, ...], key: Value) -> Any:
    """The item at a run-time index."""
    index = arguments.integer_scalar(key, "the index of a tuple")
    if len(items) == 0 or not all(is_tile(item) or isinstance(item, int | float) for item in items):
        if any(is_array(item) and not arrays.is_argument(item) for item in items):
            help = "write `a if condition else b`, or make them the rows of one array"
            raise TileTypeError("a run-time index cannot choose between views or the kernel's own arrays", help=help)
        raise TileTypeError(
            "a tuple with a run-time index must hold tiles or numbers", help="pass arrays in a list, not a tuple"
        )
    require_inside("tuple", [index], [len(items)])
    position = cast(sized(index, arguments.dtype_of(index)), int64)  # sized, so that this asks for no wider expression
    position = language.where(language.less(position, 0), language.add(position, len(items)), position)
    result = items[-1]
    for place in reversed(range(len(items) - 1)):
        limits.step()
        result = branched(language.equal(position, place), items[place], result)
    return result
