"""Attributes, subscripts and special methods: of run-time values, of records, and of Python's own objects."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from types import FunctionType, ModuleType
from typing import Any

from kt._dtypes import DType
from kt._errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.frontend import calls, operators
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.records import Record, unpacked
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import named
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.composites import Composite
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.registry import ATTRIBUTES, BUILTINS, METHODS
from kt.transpiler.simt import complexes
from kt.transpiler.simt.owned import Partition

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _type_of(item: Any) -> type | None:
    """The key under which the registry has the members of `item`. A number counts as a scalar."""
    if isinstance(item, Value):
        return type(item.type)
    return TileType if isinstance(item, int | float) and not isinstance(item, enum.Enum) else None


def attribute(frame: Frame, owner: Any, name: str) -> Any:
    if complexes.is_complex(owner) and name in ("real", "imag"):
        return complexes.part(owner, name)
    if complexes.is_complex(owner) and name == "conjugate":
        return calls.Method(complexes.conjugate, owner)
    if kind := _type_of(owner):
        if (kind, name) in METHODS:
            return calls.Method(METHODS[kind, name], owner)
        if (kind, name) in ATTRIBUTES:
            return ATTRIBUTES[kind, name](owner if isinstance(owner, Value) else arguments.tile(owner, "the number"))
        known = sorted(each for other, each in (*METHODS, *ATTRIBUTES) if other is kind and each[0] != "_")
        raise TileTypeError(f"{describe(owner)} has no attribute `{name}`", help=f"it has {', '.join(known) or 'none'}")
    try:
        if isinstance(owner, Record):
            return _member(frame, owner, name)
        if isinstance(owner, Composite) and name.startswith("_"):
            raise AttributeError(name)
        if isinstance(owner, Composite | operators.Keywords) or name in getattr(type(owner), "_fields", ()):
            return getattr(owner, name)
        is_immutable = isinstance(owner, DType | str | slice | range) or type(owner) is tuple
        found = getattr(owner, name) if is_immutable else frame.reads.attribute(owner, name)
    except AttributeError:
        what = f"the module `{owner.__name__}`" if isinstance(owner, ModuleType) else describe(owner)
        raise TileTypeError(f"{what} has no attribute `{name}`") from None
    return named(frame.imported(found), name) if isinstance(owner, ModuleType) else frame.imported(found)


def _member(frame: Frame, record: Record, name: str) -> Any:
    if name in record.names:
        return record.fields[name]
    if name in getattr(record.original, "__dict__", ()):
        return frame.imported(frame.reads.attribute(record.original, name))
    found = frame.reads.attribute(record.kind, name)
    if isinstance(found, property | functools.cached_property):
        getter = frame.reads.attribute(found, "fget" if isinstance(found, property) else "func")
        return calls.call(frame, getter, [record], {})
    if isinstance(found, FunctionType) and not isinstance(inspect.getattr_static(record.kind, name), staticmethod):
        return calls.Method(found, record)
    return frame.imported(found)


def special(frame: Frame, item: Any, name: str) -> calls.Method | None:
    """A method such as `__len__`, if `item` has it. Those that `dataclass` generates do not count."""
    if kind := _type_of(item):
        return calls.Method(METHODS[kind, name], item) if (kind, name) in METHODS else None
    if not isinstance(item, Record):
        own = getattr(type(item), name, None) if isinstance(item, Composite) else None
        return calls.Method(own, item) if own in BUILTINS else None
    try:
        found = frame.reads.attribute(item.kind, name)
    except AttributeError:
        return None
    is_written = isinstance(found, FunctionType) and inspect.unwrap(found).__code__.co_filename != "<string>"
    return calls.Method(found, item) if is_written else None


def overloaded(frame: Frame, operator: str, *operands: Any) -> Any:
    """Apply an operator by the special methods of the records among its operands, or return NotImplemented."""
    if not any(isinstance(each, Record) for each in operands):
        return NotImplemented
    if operator in ("In", "NotIn") and (contains := special(frame, operands[1], "__contains__")):
        found = calls.call(frame, contains, [operands[0]], {})
        return operators.truth(found) if operator == "In" else operators.negation(found)
    name = operators.SPECIAL_NAMES.get(operator.removesuffix("Assign"))
    attempts = [(f"i{name}", operands)] * operator.endswith("Assign") + [(str(name), operands)]
    attempts += [(_REFLECTED.get(str(name), f"r{name}"), operands[::-1])] * (len(operands) == 2)
    for each, (owner, *others) in attempts if name else ():
        if isinstance(owner, Record) and (method := special(frame, owner, f"__{each}__")):
            if (result := calls.call(frame, method, others, {})) is not NotImplemented:
                return result
    if name == "ne" and (equal := overloaded(frame, "Equal", *operands)) is not NotImplemented:
        return operators.negation(equal)
    return NotImplemented


def construct(frame: Frame, kind: type, positional: list[Any], keywords: dict[str, Any]) -> Record:
    """Make an instance of a frozen dataclass."""
    if special(frame, Record.of(kind, {}), "__init__"):
        raise TileTypeError(f"a kernel cannot make a `{kind.__name__}`, since it has an `__init__` of its own")
    given = calls.match(kind.__name__, inspect.signature(kind), positional, keywords)
    declared = frame.reads.attribute(kind, "__dataclass_fields__")
    frame.reads.attribute(kind, "__init__")  # so that the cache notices a change in the fields or their order
    names = [field.name for field in dataclasses.fields(kind)]
    record = Record.of(
        kind, {name: given[name] if name in given else _default(frame, declared, name) for name in names}
    )
    if check := special(frame, record, "__post_init__"):
        calls.call(frame, check, [], {})
    return record


def _default(frame: Frame, declared: dict[str, Any], name: str) -> Any:
    field = frame.reads.item(declared, name)
    if (default := frame.reads.attribute(field, "default")) is not dataclasses.MISSING:
        return frame.imported(default)
    if (factory := frame.reads.attribute(field, "default_factory")) is dataclasses.MISSING:
        raise TileTypeError(f"the field `{name}` has no value", help="give it a default, or let `__init__` take it")
    return calls.call(frame, factory, [], {})


def replace(frame: Frame, record: Any, /, **changes: Any) -> Record:
    if not isinstance(record, Record):
        raise TileTypeError(f"`replace` needs an instance of a frozen dataclass, but got {describe(record)}")
    kept = {field.name: record.fields[field.name] for field in dataclasses.fields(record.kind) if field.init}
    return construct(frame, record.kind, [], kept | changes)


def subscript(frame: Frame, owner: Any, key: Any) -> Any:
    if method := special(frame, owner, "__getitem__"):
        return unpacked(calls.call(frame, method, [key], {}))
    if isinstance(owner, tuple | str) and isinstance(key, slice):
        bounds = [
            n if n is None else arguments.integer(n, "a bound of a slice") for n in (key.start, key.stop, key.step)
        ]
        if bounds[2] == 0:
            raise TileValueError("the step of a slice cannot be zero")
        return owner[slice(*bounds)]
    if isinstance(owner, tuple) and is_tile(key) and constant_of(key) is None:
        return _selected(owner, key)
    if isinstance(owner, tuple | str):
        index = arguments.integer(int(key) if isinstance(key, bool) else key, "the index of a tuple")
        if not -len(owner) <= index < len(owner):
            raise TileValueError(f"the index {index} is out of range for {describe(owner)}")
        return owner[index]
    if isinstance(owner, dict) and not isinstance(key, Value):
        try:
            return owner[key] if isinstance(owner, operators.Keywords) else frame.imported(frame.reads.item(owner, key))
        except (LookupError, TypeError):
            raise TileValueError(f"this dict has no key {key!r}") from None
    help = "use its `load()` and `store()`, and kt.load_like" if isinstance(owner, Partition) else None
    raise TileTypeError(f"{describe(owner)} cannot be subscripted", help=help)


def _selected(items: tuple[Any, ...], key: Value) -> Any:
    """The item at a run-time index, or the last if that is out of range."""
    index = arguments.integer_scalar(key, "the index of a tuple")
    if not items or not all(is_tile(item) or isinstance(item, int | float) for item in items):
        raise TileTypeError(
            "a tuple with a run-time index must hold tiles or numbers", help="pass arrays in a list, not a tuple"
        )
    position = language.astype(index, "int64")
    position = language.where(language.less(position, 0), language.add(position, len(items)), position)
    result = items[-1]
    for place in reversed(range(len(items) - 1)):
        result = language.where(language.equal(position, place), items[place], result)
    return result
