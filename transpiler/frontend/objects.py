"""Attributes and special methods: of run-time values, of records, and of Python's own objects."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from kt._core import spellings
from kt._core.contents import is_kts
from kt._core.dtypes import DType
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.analysis.effects import has_side_effect, touches_global_memory
from kt.transpiler.frontend import annotated, calls, classes, view_reductions
from kt.transpiler.frontend.cacheability import is_generated
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.host_arrays import is_host_array
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Op, ThreadOp, Value
from kt.transpiler.ir.numbers import NamedFloat, NamedInt, named
from kt.transpiler.ir.types import ArrayType, TileType
from kt.transpiler.ops import arguments, complexes
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.composites import Composite, Dict, List, Opaque, values_in
from kt.transpiler.ops.registry import ATTRIBUTES, BUILTINS, METHODS
from kt.transpiler.simt.element_sets import HasElements
from kt.transpiler.simt.indices import in_thread_kernel
from kt.transpiler.simt.records import Record, is_named_tuple_class
from kt.transpiler.simt.views import is_array

_GEOMETRY = ("shape", "strides", "ndim", "size", "dtype")  # of an array of Python's, these are as Python has them


def _type_of(item: Any) -> type | None:
    """The key under which the registry has the members of `item`. A number counts as a scalar."""
    if isinstance(item, Value):
        return type(item.type)
    return TileType if isinstance(item, int | float) and not _is_enum(item) else None


def attribute(frame: Frame, owner: Any, name: str) -> Any:
    if (found := frame.dialect.attribute(frame, owner, name)) is not NotImplemented:
        return found
    if complexes.is_complex(owner) and name in ("real", "imag"):
        return complexes.part(owner, name)
    if complexes.is_complex(owner) and name == "conjugate":
        return calls.Method(complexes.conjugate, owner)
    if name in ("bit_length", "bit_count") and _type_of(owner) is TileType:
        return calls.Method(getattr(int, name), owner)
    if name == "dtype" and isinstance(owner, NamedInt | NamedFloat) and owner.dtype:
        return owner.dtype
    if name in view_reductions.METHODS and in_thread_kernel() and (is_array(owner) or isinstance(owner, HasElements)):
        return calls.Method(view_reductions.METHODS[name], owner)
    if is_host_array(owner) and name not in _GEOMETRY and (ArrayType, name) in (*METHODS, *ATTRIBUTES):
        owner = builder().as_array(owner)
    if kind := _type_of(owner):
        if (kind, name) in METHODS:
            return calls.Method(METHODS[kind, name], owner)
        if (kind, name) in ATTRIBUTES:
            return ATTRIBUTES[kind, name](owner if isinstance(owner, Value) else arguments.tile(owner, "the number"))
        known = sorted(each for other, each in (*METHODS, *ATTRIBUTES) if other is kind and each[0] != "_")
        raise TileTypeError(f"{describe(owner)} has no attribute `{name}`", help=f"it has {', '.join(known) or 'none'}")
    try:
        return _member(frame, owner, name)
    except AttributeError:
        what = f"the module `{owner.__name__}`" if isinstance(owner, ModuleType) else describe(owner)
        is_kernel_module = isinstance(owner, ModuleType) and (is_kts(owner) or owner.__name__ == "cuda")
        help = spellings.advice(name) if is_kernel_module else None
        raise TileTypeError(f"{what} has no attribute `{name}`", help=help) from None


def _member(frame: Frame, owner: Any, name: str) -> Any:
    match owner:
        case Record() if name in owner.names:
            return owner.fields[name]
        case Record() if name in getattr(owner.original, "__dict__", ()) and not owner.is_chosen:
            found = frame.reads.attribute(owner.original, name)
        case Record() if name in owner.extras:
            raise TileTypeError(
                f"`{name}` is not a field of `{owner.kind.__name__}`, so an instance that is not a constant lacks it",
                help=f"declare it as a field, as in `{name}: float = dataclasses.field(init=False)`",
            )
        case tuple() if name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        case tuple() if name == "_replace" and _is_from_collections(frame, type(owner), name):
            return calls.Method(dataclasses.replace, owner)
        case Record() | tuple() if kind := classes.users_class(owner):
            return _class_member(frame, owner, kind, name)
        case str() if name == "join":
            return calls.Method(str.join, owner)
        case Dict() | List():
            return calls.Method(getattr(classes.python_class(owner), name), owner)
        case Composite() if not name.startswith("_"):
            return getattr(owner, name)
        case Composite() | Opaque():
            raise AttributeError(name)
        case _ if isinstance(owner, DType | str | slice | range) or type(owner) is tuple:
            found = getattr(owner, name)
        case _:
            found = frame.reads.attribute(owner, name)
    item = frame.outside.imported(found)
    frame.outside.arrays.note_name(item, name)
    return named(item, name) if isinstance(owner, ModuleType) else item


def _class_member(frame: Frame, owner: Any, kind: type, name: str) -> Any:
    if name == "__class__":
        return kind
    found = frame.reads.attribute(kind, name)
    if isinstance(found, property):
        return calls.call(frame, frame.reads.attribute(found, "fget"), [owner], {})
    if isinstance(found, functools.cached_property):
        with builder().recording() as ops:
            result = calls.call(frame, frame.reads.attribute(found, "func"), [owner], {})
        if not all(map(_can_repeat, ops)):
            raise TileTypeError(
                f"`{name}` is a `cached_property` that touches memory or has an effect, but a kernel computes it anew",
                builder().location,
                help="make it a `property`, and keep its value in a variable",
            )
        return result
    if isinstance(found, FunctionType) and not isinstance(inspect.getattr_static(kind, name), staticmethod):
        return calls.Method(found, owner)
    return frame.outside.imported(found)


def _can_repeat(op: Op) -> bool:
    if isinstance(op, RequireInside):
        return True
    return not (has_side_effect(op) or isinstance(op, ThreadOp) or touches_global_memory(op))


def special(frame: Frame, item: Any, name: str) -> calls.Method | None:
    """A method such as `__len__`, if `item` has it. Those that Python gives to the user's classes do not count."""
    if kind := _type_of(item):
        return calls.Method(METHODS[kind, name], item) if (kind, name) in METHODS else None
    if (kind := classes.users_class(item)) is None:
        own = getattr(type(item), name, None) if isinstance(item, Composite) else None
        return calls.Method(own, item) if own in BUILTINS else None
    try:
        found = frame.reads.attribute(frame.reads.attribute(item, "__class__") if _is_enum(item) else kind, name)
    except AttributeError:
        return None
    is_written = isinstance(found, FunctionType) and not is_generated(found) and found.__module__ != "enum"
    return calls.Method(found, item) if is_written else None


def _is_enum(item: Any) -> bool:
    return isinstance(item, enum.Enum)


def enum_member(frame: Frame, kind: Any, by: str, key: Any) -> Any:
    """The member of an enum whose `name` or `value` is the constant `key`."""
    if values_in(key):
        raise TileTypeError(f"a member of `{kind.__name__}` must be chosen by a constant, not by {describe(key)}")
    for name, member in kind.__members__.items():
        if member is key or (name if by == "name" else member.value) == key:
            found = frame.reads.attribute(kind, name)
            frame.reads.attribute(found, "value")
            return found
    raise TileValueError(f"`{kind.__name__}` has no member whose {by} is {describe(key)}")


def construct(frame: Frame, kind: type, positional: list[Any], keywords: dict[str, Any]) -> Record:
    """Make an instance of a frozen dataclass."""
    if special(frame, Record.of(kind, {}), "__init__"):
        raise TileTypeError(f"a kernel cannot make a `{kind.__name__}`, since it has an `__init__` of its own")
    given = calls.match(kind.__name__, inspect.signature(kind), positional, keywords)
    declared = frame.reads.attribute(kind, "__dataclass_fields__")
    find = _finder(frame, kind)
    names = [field.name for field in dataclasses.fields(kind)]
    fields = {name: given[name] if name in given else _default(frame, declared, name) for name in names}
    for name, item in fields.items():
        if annotated.applies_to(item):
            annotation = frame.reads.attribute(frame.reads.item(declared, name), "type")
            fields[name] = annotated.convert(frame, annotation, find, item, f"the field `{name}`")
    record = Record.of(kind, fields)
    if check := special(frame, record, "__post_init__"):
        calls.call(frame, check, [], {})
    return record


def _finder(frame: Frame, kind: type) -> Callable[[str], Any]:
    """What looks up the names in a dataclass's annotations."""
    init = frame.reads.attribute(kind, "__init__")  # so that the cache notices a change in the fields or their order
    return functools.partial(
        frame.reads.variable, frame.function if kind.__module__ == frame.function.__module__ else init
    )


def field_meanings(frame: Frame, kind: type) -> dict[str, Any]:
    """What the annotation of each field of a dataclass or a named tuple means."""
    reads = frame.reads
    if is_named_tuple_class(kind):
        declared, names = _field_annotations(frame, kind), reads.attribute(kind, "_fields")
        given = {name: reads.item(declared, name) if name in declared else None for name in names}
        return {name: annotated.understood(frame, each, frame.find) for name, each in given.items()}
    declared, find = reads.attribute(kind, "__dataclass_fields__"), _finder(frame, kind)
    given = {each.name: reads.attribute(reads.item(declared, each.name), "type") for each in dataclasses.fields(kind)}
    return {name: annotated.understood(frame, each, find) for name, each in given.items()}


def _default(frame: Frame, declared: dict[str, Any], name: str) -> Any:
    field = frame.reads.item(declared, name)
    if (default := frame.reads.attribute(field, "default")) is not dataclasses.MISSING:
        return frame.outside.imported(default)
    if (factory := frame.reads.attribute(field, "default_factory")) is dataclasses.MISSING:
        raise TileTypeError(f"the field `{name}` has no value", help="give it a default, or let `__init__` take it")
    return calls.call(frame, factory, [], {})


def _is_from_collections(frame: Frame, kind: type, name: str) -> bool:
    """Whether this is a named tuple's class that has the standard method of this name."""
    return is_named_tuple_class(kind) and frame.reads.attribute(kind, name).__module__ == "collections"


def construct_tuple(frame: Frame, kind: type, positional: list[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Make a named tuple."""
    new = frame.reads.attribute(kind, "__new__")
    if not (isinstance(new, FunctionType) and is_generated(new)) or special(frame, Record.of(kind, {}), "__init__"):
        raise TileTypeError(f"a kernel cannot make a `{kind.__name__}`, since it has a constructor of its own")
    given = calls.match(kind.__name__, inspect.signature(kind), positional, keywords)
    names = frame.reads.attribute(kind, "_fields")
    items = [given[n] if n in given else frame.outside.imported(frame.reads.default(new, n)) for n in names]
    for place, (name, item) in enumerate(zip(names, items, strict=True)):
        if annotated.applies_to(item) and name in (declared := _field_annotations(frame, kind)):
            annotation = frame.reads.item(declared, name)
            items[place] = annotated.convert(frame, annotation, frame.find, item, f"the field `{name}`")
    return tuple.__new__(kind, items)


def _field_annotations(frame: Frame, kind: type) -> Any:
    with contextlib.suppress(AttributeError, NameError):
        return frame.reads.attribute(kind, "__annotations__")
    return {}


def replace(frame: Frame, record: Any, /, **changes: Any) -> Any:
    if is_named_tuple_class(kind := type(record)):
        fields = dict(zip(frame.reads.attribute(kind, "_fields"), record, strict=True))
        return construct_tuple(frame, kind, [], fields | changes)
    if not isinstance(record, Record):
        raise TileTypeError(f"`replace` needs an instance of a frozen dataclass, but got {describe(record)}")
    kept = {field.name: record.fields[field.name] for field in dataclasses.fields(record.kind) if field.init}
    return construct(frame, record.kind, [], kept | changes)
