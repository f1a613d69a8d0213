"""Finds all the state that some Python code could read, without running it or any property.

    SIZES = {"a": np.array([1, 2])}
    def total(table): return table["a"].sum()      # static_eval(total(SIZES)) starts from `total` and `SIZES`

| Object | What is followed |
|---|---|
| The user's function | Its globals, cells, defaults and imports. What it mentions joins the names |
| The user's module, class or instance | The attributes that are among the names, wherever those were mentioned |
| A container, or a library's instance | All that it holds |
| An array or a buffer | Its bytes |

So it finds more than the code reads, and never less, unless it says that it is blind.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import functools
import gc
import importlib.util
import operator
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    DynamicClassAttribute,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from kt._abi import Watch
from kt._contents import CONTAINERS, as_buffer, loaded
from kt.transpiler.frontend import bytecode, steadiness
from kt.transpiler.frontend.steadiness import is_atom, is_generated, is_library

_MOST_OBJECTS = 10_000
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # of `type.__flags__`

# Code that mentions one of these may read an attribute that it does not name, or find that one is missing.
_REFLECTIVE = {
    *("getattr", "hasattr", "attrgetter", "methodcaller", "vars", "dir", "__dict__", "__getattribute__", "getmembers"),
    *("format", "format_map", "dumps", "__match_args__", "__getattr__", "AttributeError", "Exception"),
}
# And with one of these, a variable.
_DYNAMIC = {"globals", "eval", "exec", "__import__", "import_module", "_getframe"}
_INNARDS = {"__globals__", "__closure__", "__defaults__", "__kwdefaults__"}  # of a function
# These learn more of an array than its shape and its elements.
_BEYOND_CONTENTS = {
    *("base", "_base", "obj", "grad", "grad_fn", "flags", "ctypes", "data_ptr", "buffer_info", "__array_interface__"),
    *("storage", "untyped_storage", "storage_offset", "_version", "shares_memory", "may_share_memory", "addressof"),
}
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
# These make an instance of a class that they do not name.
_CONSTRUCTING = {"type", "__class__", "replace", "_replace", "copy", "deepcopy"}
_DRAWS = {"normal_", "uniform_", "random_", "exponential_", "bernoulli", "bernoulli_", "multinomial"}  # of a tensor

# The attributes through which a callable or a descriptor leads on.
_WRAPPERS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (property | DynamicClassAttribute, ("fget",)),
    (staticmethod | classmethod, ("__func__",)),
    (functools.cached_property, ("func",)),
    (functools.partial | functools.partialmethod, ("func", "args", "keywords")),
)
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_ACCESSORS = ("member_descriptor", "getset_descriptor", "_tuplegetter")  # of a slot, or a named tuple's field
_ASKING = (operator.attrgetter, operator.methodcaller)
_PLAIN_BASES = (*CONTAINERS, collections.defaultdict, collections.Counter)
_PLAIN_BUFFERS = ("ndarray", "Tensor", "TensorBase", "_TensorBase", "Parameter", "bytearray", "array", "memoryview")
# Using one of their objects changes it, or the world. What was drawn from it is no function of its state.
_CONSUMED = ("random", "_random", "numpy.random", "logging", "_thread", "threading", "_abc")
_CACHED = type(functools.cache(len))


class _Registrations:
    @property
    def count(self) -> object:
        return abc.get_cache_token()


_REGISTRATIONS = _Registrations()  # with abstract base classes


class Survey:
    def __init__(self, watch: Watch, roots: Iterable[Any], names: Collection[str]) -> None:
        self.is_storable = True  # another process that finds the same answers would get the same result
        self.is_blind = False  # there is state that no read sees
        self.hidden: list[Any] = []  # the objects that have such state
        self.on_device: list[Any] = []  # those of them that are arrays
        self.buffers: list[Any] = []  # the caller reads their contents, if it can afford to
        self.size_bytes = self.num_members = 0

        self._watch, self._pending, self._names = watch, collections.deque[Any](), set(names)
        self._seen: dict[int, Any] = {}
        self._owners: list[Any] = []  # of attributes
        self._libraries: list[Any] = []  # whose steadiness depends on the names
        self._followed: set[tuple[int, str]] = set()
        self._may_construct = False  # or the classes that were met are only those of instances
        self._add(*roots)
        self._run()

    def _run(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.popleft()
                if id(item) not in self._seen:
                    if len(self._seen) == _MOST_OBJECTS:
                        self._go_blind()
                        return
                    self._seen[id(item)] = item
                    self._visit(item)
            for owner in self._owners:
                self._follow_names(owner)
        if any(steadiness.may_ask_a_metaclass(each, self._names) for each in self._seen.values() if _is_scope(each)):
            self.is_storable = False
            self._watch.attribute(_REGISTRATIONS, "count")
        if not all(steadiness.is_steady(each, self._names) for each in self._libraries):
            self.is_storable = False
        if self.buffers and not _DRAWS.isdisjoint(self._names):
            self.is_storable = False
        if (self.buffers and self._names & _BEYOND_CONTENTS) or self._names & _INNARDS:
            self._go_blind()

    def _go_blind(self) -> None:
        self.is_storable, self.is_blind = False, True

    def _add(self, *items: Any) -> None:
        makers = (each for each in items if issubclass(type(each), type | classmethod))
        self._may_construct |= any(isinstance(each, classmethod) or not is_library(each) for each in makers)
        self._queue(*items)

    def _queue(self, *items: Any) -> None:
        self._pending += [each for each in items if not is_atom(each) and id(each) not in self._seen]

    def _add_attributes(self, owner: Any, *names: str) -> None:
        for name in names:
            with contextlib.suppress(AttributeError):
                self._add(self._watch.attribute(owner, name))

    def _add_members(self, owner: Any) -> None:
        members = self._watch.members(owner)
        self.num_members += len(members)
        self._add(*members)

    def _add_entry(self, owner: Any, name: str) -> None:
        if (id(owner), name) not in self._followed:
            self._followed.add((id(owner), name))
            with contextlib.suppress(LookupError):
                self._add(self._watch.entry(owner, name))

    # Each object

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if steadiness.is_kts_own(kind):
            if hasattr(kind, "__dlpack__"):
                self._hide(item)
        elif isinstance(item, ModuleType):
            self._visit_module(item)
        elif isinstance(item, type):
            self._visit_class(item)
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, MethodType):
            self._add(item.__func__, item.__self__)
        elif isinstance(item, BuiltinFunctionType | MethodWrapperType):
            self._libraries.append(item)
            if not isinstance(item.__self__, ModuleType | type | None):
                self._add(item.__self__)
            elif item.__name__ in _DYNAMIC:
                self._go_blind()
            self._names.add(item.__name__)
        elif names := next((names for kinds, names in _WRAPPERS if isinstance(item, kinds)), None):
            self._add_attributes(item, *names)
        elif kind is _CACHED:
            self._visit_cache(item)
        elif kind in (tuple, frozenset):
            self._add(*item)
        elif kind is slice:
            self._add(item.start, item.stop, item.step)
        elif item is sys.modules:
            self._go_blind()
        elif kind in (list, dict, set):
            self._add_members(item)
        elif kind is not object and kind.__module__ != "dataclasses" and kind.__name__ not in _ACCESSORS:  # no state
            self._visit_instance(item)

    def _visit_module(self, module: ModuleType) -> None:
        if is_library(module):
            self._libraries.append(module)
        if not (is_library(module) and steadiness.is_steady(module, ())):
            self._owners.append(module)

    def _visit_class(self, kind: type) -> None:
        if is_library(kind):
            self._libraries.append(kind)
            return
        self._owners.append(kind)
        self._watch.names(kind)  # a new method can take the place of one that Python supplies
        self._queue(*(base for base in (*kind.__bases__, type(kind)) if not is_library(base)))
        if not is_library(type(kind)):
            self._watch.attribute(kind, "__class__")
        if "__getattr__" in vars(kind):
            self._names.add("__getattr__")
        if "_member_map_" in vars(kind):  # an enum
            self._names |= {"_member_map_", "_value_"}
        if dataclasses.is_dataclass(kind):  # its generated methods look at every field
            self._names |= {field.name for field in dataclasses.fields(kind)}

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        if is_library(function) and not is_generated(function):
            self._libraries.append(function)
            self._names.add(function.__name__)
            if function is os.getenv:
                self._add(os.environ)
            if function.__name__ in _DYNAMIC:
                self._go_blind()
            return
        self._owners.append(function)
        self._watch.attribute(function, "__code__")
        variables = code.co_freevars if is_generated(function) else bytecode.variables_in(code)
        has_defaults = function.__defaults__ or function.__kwdefaults__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if has_defaults else ()
        for read, names in ((self._watch.variable, variables), (self._watch.default, parameters)):
            for name in names:
                with contextlib.suppress(LookupError):
                    self._add(read(function, name))
        self._names.update(bytecode.names_in(code))
        for module in bytecode.imports_in(code):
            self.is_storable = False
            with contextlib.suppress(ImportError):
                path = importlib.util.resolve_name(module, function.__globals__.get("__package__"))
                self._add(sys.modules.get(path), sys.modules.get(path.partition(".")[0]))

    def _visit_cache(self, function: Any) -> None:
        """A function under `functools.cache` returns an object that the program may have edited since."""
        self._add_attributes(function, "__wrapped__")
        held = [each for each in gc.get_referents(function) if each is not vars(function)]
        tables = [each for each in held if type(each) is dict]
        if function.cache_parameters()["maxsize"] is None:
            results = [result for table in tables for result in table.values()]
        else:  # it shows each key beside its result
            own = {id(each) for table in tables for each in (table, *table) if _is_table_of_links(table)}
            results = [each for each in held if id(each) not in own]
            tables = [table for table in tables if id(table) in own]
        if editable := [each for each in results if _can_be_edited(each)]:
            self.is_storable = False
            self._add(*editable)
            for table in tables:
                self._watch.members(table)

    def _visit_instance(self, item: Any) -> None:
        kind = type(item)
        buffer = as_buffer(item)
        if buffer:
            self.buffers.append(item)
            self.size_bytes += buffer.size_bytes
            if isinstance(item, loaded("numpy", "ndarray")) and item.dtype.hasobject:
                self.is_storable = False
                self._add_members(item)
                self.is_blind |= item.dtype.kind != "O"  # records, whose members are made anew
        elif _is_consumed(kind):
            self.is_storable = False
            return
        elif is_library(kind) and (steadiness.is_steady(item, ()) or _is_native_function(item)):
            self._libraries.append(item)  # a dtype or a function
            if isinstance(item, _ASKING):
                self._names.add("getattr")
            inner = [vars(item).get(name) for name in ("__wrapped__", "pyfunc") if hasattr(item, "__dict__")]
            if users := [each for each in inner if isinstance(each, FunctionType) and not is_library(each)]:
                self.is_storable = False
                self._add(*users)
            return
        elif isinstance(item, CONTAINERS + _VIEWS):
            self._add_members(item)
            self._add_attributes(item, *(name for name in ("default_factory", "maxlen") if hasattr(kind, name)))
        elif isinstance(item, tuple | frozenset):
            self._add(*(tuple if isinstance(item, tuple) else frozenset).__iter__(item))  # type: ignore[arg-type]

        foreign = [base for base in kind.__mro__ if is_library(base) or _is_native(base)]
        known = _PLAIN_BUFFERS if buffer else ()
        unknown = [b for b in foreign if not (steadiness.hides_nothing(b) or b in _PLAIN_BASES or b.__name__ in known)]
        if not is_library(kind):
            self._watch.attribute(item, "__class__")
            self._queue(kind)
        self._owners.append(item)
        if unknown or isinstance(item, SimpleNamespace):  # code that the user did not write can read any attribute
            self._follow_all(item)
        if unknown:
            self.is_storable = False
            if not buffer and not isinstance(item, _VIEWS) and _has_hidden_state(kind, unknown):
                self._hide(item)

    def _hide(self, item: Any) -> None:
        self._go_blind()
        self.hidden.append(item)
        if hasattr(type(item), "__dlpack__"):
            self.on_device.append(item)

    # Attributes

    def _follow_names(self, owner: Any) -> None:
        if isinstance(owner, ModuleType) and is_library(owner):
            self._follow_library(owner)
            return
        if not _REFLECTIVE.isdisjoint(self._names) and not isinstance(owner, FunctionType):
            self._follow_all(owner)
        # An entry that is missing here, but that a class has, would hide the class's if it appeared.
        lineage = owner.__mro__[1:] if isinstance(owner, type) else type(owner).__mro__
        inherited = [name for base in lineage if not is_library(base) for name in vars(base)]
        if hasattr(owner, "__dict__"):
            may_construct = self._may_construct or not _CONSTRUCTING.isdisjoint(self._names)
            for name in (*vars(owner), *inherited):
                if name in _CONSTRUCTORS and not may_construct and name not in self._names:
                    continue
                is_wanted = name in self._names and not _is_special(name)
                if is_wanted or name == "__wrapped__" or _is_hook(owner, name, self._names):
                    self._add_entry(owner, name)
        if not isinstance(owner, type):
            self._add_attributes(owner, *(name for name in _slots(type(owner)) if self._is_new(owner, name)))

    def _is_new(self, owner: Any, slot: str) -> bool:
        """Whether a slot is wanted and has not been followed. It then counts as followed."""
        is_new = slot in self._names and (id(owner), slot) not in self._followed
        if is_new:
            self._followed.add((id(owner), slot))
        return is_new

    def _follow_all(self, owner: Any) -> None:
        if (id(owner), "") in self._followed:
            return
        self._followed.add((id(owner), ""))
        for name in self._watch.names(owner) if hasattr(owner, "__dict__") else ():
            if not _is_special(name):
                self._add_entry(owner, name)
        if not isinstance(owner, type):
            self._add_attributes(owner, *_slots(type(owner)))

    def _follow_library(self, module: ModuleType) -> None:
        """Follow its data, such as `os.environ` and `sys.argv`, and the few functions that a survey knows."""
        for name in sorted(self._names & vars(module).keys()):
            value = vars(module)[name]
            if value is os.getenv or (callable(value) and name in _DYNAMIC):
                self._add(value)
            elif not callable(value) and not isinstance(value, ModuleType) and not _is_special(name):
                self._add_entry(module, name)


def _is_special(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


def _is_hook(owner: Any, name: str, names: Collection[str]) -> bool:
    """Whether this is a special name that matters: that of a method which the user wrote, or one that is mentioned."""
    if not _is_special(name) or name in ("__dict__", "__builtins__", "__annotate__", "__annotate_func__"):
        return False
    entry = vars(owner).get(name)
    function = getattr(entry, "__func__", entry) if isinstance(entry, staticmethod | classmethod) else entry
    if isinstance(function, FunctionType) and is_generated(function):
        return name in _CONSTRUCTORS  # these hold the fields' defaults
    return name in names or (isinstance(function, FunctionType) and not is_library(function))


def _is_scope(item: Any) -> bool:
    return issubclass(type(item), type | ModuleType)


def _slots(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            yield from (name for name, entry in vars(base).items() if isinstance(entry, MemberDescriptorType))


def _is_native(kind: type) -> bool:
    """Whether a class is written in C, so that its instances can have state that is in no attribute."""
    is_pythons = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    return not is_pythons or isinstance(vars(kind).get("__new__"), BuiltinFunctionType)


def _is_native_function(item: Any) -> bool:
    is_named = callable(item) and hasattr(item, "__name__") and _is_native(type(item))
    return is_named or isinstance(item, (operator.itemgetter, *_ASKING))


def _is_consumed(kind: type) -> bool:
    """Whether this is the class of a library's iterator, file, logger, lock or source of random numbers."""
    is_iterator = hasattr(kind, "__next__") and not hasattr(kind, "__getitem__") and is_library(kind)
    is_listed = any(f"{kind.__module__}.".startswith(f"{home}.") for home in _CONSUMED)
    return is_iterator or is_listed or kind is loaded("torch", "Generator")


def _has_hidden_state(kind: type, bases: list[type]) -> bool:
    if kind.__module__.partition(".")[0] in ("jax", "jaxlib"):  # its arrays are immutable
        return False
    return any(map(_is_native, bases)) and not steadiness.is_value(kind) and not hasattr(kind, "__get__")


def _is_table_of_links(table: dict[Any, Any]) -> bool:
    return bool(table) and all(type(each).__name__ == "_lru_list_elem" for each in table.values())


def _can_be_edited(result: Any, depth: int = 0) -> bool:
    kind = type(result)
    if isinstance(result, tuple | frozenset):
        return any(_can_be_edited(each, depth) for each in result)
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen and depth < 8:  # type: ignore[attr-defined]
        return any(_can_be_edited(getattr(result, field.name, None), depth + 1) for field in dataclasses.fields(kind))
    is_code = isinstance(result, type | FunctionType) or kind is object
    return not (is_atom(result) or is_code or (not as_buffer(result) and steadiness.is_steady(result, ())))
