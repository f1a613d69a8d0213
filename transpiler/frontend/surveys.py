"""Finds all the state that some Python code could read, without running it or any property.

    SIZES = {"a": np.array([1, 2])}
    def total(table): return table["a"].sum()      # static_eval(total(SIZES)) starts from `total` and `SIZES`

| Object | What is followed |
|---|---|
| The user's function | Its globals, cells, defaults and imports. What it mentions joins the names |
| The user's module, class or instance | The attributes that are among the names, wherever those were mentioned |
| A container, a library's instance, or a library's closure | All that it holds |
| An array or a buffer | Its bytes |

So it finds more than the code reads. Where it may find less, it says that the result must not be stored.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import functools
import importlib.util
import operator
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    DynamicClassAttribute,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from kt._core.abi import Reads
from kt._core.contents import CONTAINERS, as_buffer, is_kts, loaded, members_of
from kt.transpiler.frontend import bytecode, cacheability
from kt.transpiler.frontend.cacheability import is_atom, is_generated, is_library, is_native

_MAX_FUNCTIONS = 100  # of one package, beyond which it counts as a library

# Code that mentions one of these may read an attribute that it does not name, or find that one is missing.
_REFLECTIVE = {
    *("getattr", "hasattr", "attrgetter", "methodcaller", "vars", "dir", "__dict__", "__getattribute__", "getmembers"),
    *("format", "format_map", "dumps", "__match_args__", "__getattr__", "AttributeError", "Exception"),
}
# And with one of these, what no survey finds.
_UNSEEN = {"__globals__", "__closure__", "__defaults__", "__kwdefaults__", "__subclasses__"}
# These learn an array's address or history, or fill it with random numbers.
_BEYOND_CONTENTS = {
    *("ctypes", "data_ptr", "buffer_info", "__array_interface__", "storage", "untyped_storage", "storage_offset"),
    *("grad_fn", "_version", "shares_memory", "may_share_memory", "normal_", "uniform_", "random_", "exponential_"),
    *("bernoulli", "bernoulli_", "multinomial"),
}
_LINKS = ("base", "_base", "obj", "grad")  # from one array to another
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
# These make an instance of a class that they do not name.
_CONSTRUCTING = {"type", "__class__", "replace", "_replace", "copy", "deepcopy"}

# The attributes through which a callable or a descriptor leads on.
_WRAPPERS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (property | DynamicClassAttribute, ("fget",)),
    (staticmethod | classmethod, ("__func__",)),
    (functools.cached_property, ("func",)),
    (functools.partial | functools.partialmethod, ("func", "args", "keywords")),
)
_ACCESSORS = ("member_descriptor", "getset_descriptor", "_tuplegetter")  # of a slot, or a named tuple's field
_ASKING = (operator.attrgetter, operator.methodcaller)
_PLAIN_BASES = (*CONTAINERS, collections.defaultdict, collections.Counter)
_PLAIN_BUFFERS = ("ndarray", "Tensor", "TensorBase", "_TensorBase", "Parameter", "bytearray", "array", "memoryview")
# Using one of their objects changes it, or the world. What was drawn from it is no function of its state.
_CONSUMED = ("random", "_random", "numpy.random", "logging", "_thread", "threading", "_abc")
_IMMUTABLE = ("jax", "jaxlib")  # their arrays are


class _Registrations:
    @property
    def count(self) -> object:
        return abc.get_cache_token()


_REGISTRATIONS = _Registrations()  # with abstract base classes


class _Strayed(BaseException):
    """The survey has met a package that is too large to follow."""


def survey_of(reads: Reads, roots: Collection[Any], names: Collection[str], home: str) -> Survey:
    """`home` is the kernel's own package, which is followed however large it is."""
    large_packages: set[str] = set()
    while True:
        try:
            return Survey(reads, roots, names, home, large_packages)
        except _Strayed as error:
            large_packages.update(error.args)


class Survey:
    def __init__(
        self, reads: Reads, roots: Iterable[Any], names: Collection[str], home: str, large_packages: set[str]
    ) -> None:
        self.watch = reads.watch()
        self.is_storable = not large_packages  # another process that finds the same answers would get the same result
        self.buffers: list[Any] = []  # the caller reads their contents
        self.on_device: list[Any] = []  # the arrays that are no buffers
        self.size_bytes = self._num_members = 0

        self._large_packages, self._num_functions = large_packages, collections.Counter[str]()
        self._home = home
        self._pending, self._names = collections.deque[Any](), set(names)
        self._seen: dict[int, Any] = {}
        self._owners: list[Any] = []  # of attributes
        self._libraries: list[Any] = []  # whose steadiness depends on the names
        self._followed: set[tuple[int, str]] = set()
        self._may_construct = False  # or the classes that were met are only those of instances
        self._add(*roots)
        self._run()

    @property
    def num_items(self) -> int:
        """How many variables, attributes and members of containers were read."""
        return self.watch.count + self._num_members

    def _run(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.popleft()
                if id(item) not in self._seen:
                    self._seen[id(item)] = item
                    self._attempt(self._visit, item)
            for owner in self._owners:
                self._attempt(self._follow_names, owner)
        if any(cacheability.may_ask_a_metaclass(each, self._names) for each in self._seen.values() if _is_scope(each)):
            self.is_storable = False
            self.watch.attribute(_REGISTRATIONS, "count")
        if not all(cacheability.is_steady(each, self._names) for each in self._libraries):
            self.is_storable = False
        if self._names & _UNSEEN or (self.buffers and self._names & _BEYOND_CONTENTS):
            self.is_storable = False

    def _attempt(self, step: Callable[[Any], None], item: Any) -> None:
        try:
            step(item)
        except Exception:  # a lazy or a mock object can raise anything when it is looked at
            self.is_storable = False

    def _is_library(self, item: Any) -> bool:
        return is_library(item) or cacheability.package_of(item) in self._large_packages

    def _add(self, *items: Any) -> None:
        makers = (each for each in items if issubclass(type(each), type | classmethod))
        self._may_construct |= any(isinstance(each, classmethod) or not self._is_library(each) for each in makers)
        self._queue(*items)

    def _queue(self, *items: Any) -> None:
        self._pending += [each for each in items if not is_atom(each) and id(each) not in self._seen]

    def _add_attributes(self, owner: Any, *names: str) -> None:
        for name in names:
            with contextlib.suppress(AttributeError):
                self._add(self.watch.attribute(owner, name))

    def _add_variables(self, function: FunctionType, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(LookupError):
                self._add(self.watch.variable(function, name))

    def _add_members(self, owner: Any) -> None:
        members = self.watch.members(owner)
        self._num_members += len(members)
        self._add(*members)

    def _add_entry(self, owner: Any, name: str) -> None:
        if (id(owner), name) not in self._followed:
            self._followed.add((id(owner), name))
            with contextlib.suppress(LookupError):
                self._add(self.watch.entry(owner, name))

    # Each object

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if cacheability.is_kts_own(kind):
            if hasattr(kind, "__dlpack__"):
                self._visit_device_array(item)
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
            self._names.add(item.__name__)
        elif names := next((names for kinds, names in _WRAPPERS if isinstance(item, kinds)), None):
            self._add_attributes(item, *names)
        elif kind in (tuple, frozenset):
            self._add(*item)
        elif kind is slice:
            self._add(item.start, item.stop, item.step)
        elif item is sys.modules or kind is FrameType:  # these lead to the whole program
            self.is_storable = False
        elif kind in (list, dict, set):
            self._add_members(item)
        elif kind is not object and kind.__module__ != "dataclasses" and kind.__name__ not in _ACCESSORS:  # no state
            self._visit_instance(item)

    def _visit_module(self, module: ModuleType) -> None:
        if self._is_library(module):
            self._libraries.append(module)
        if not (self._is_library(module) and cacheability.is_steady(module, ())):
            self._owners.append(module)

    def _visit_class(self, kind: type) -> None:
        if self._is_library(kind):
            self._libraries.append(kind)
            return
        self._owners.append(kind)
        self.watch.names(kind)  # a new method can take the place of one that Python supplies
        self._queue(*(base for base in (*kind.__bases__, type(kind)) if not self._is_library(base)))
        if not self._is_library(type(kind)):
            self.watch.attribute(kind, "__class__")
        if "__getattr__" in vars(kind):
            self._names.add("__getattr__")
        if "_member_map_" in vars(kind):  # an enum
            self._names |= {"_member_map_", "_value_"}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            self._add_entry(kind, field.name)  # an instance may leave it to the class

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        if self._is_library(function) and not is_generated(function):
            self._libraries.append(function)
            self._names.add(function.__name__)
            if function is os.getenv:
                self._add(os.environ)
            if code.co_freevars and not is_kts(function):  # as `singledispatch` keeps what is registered
                self.is_storable = False
                self._add_variables(function, code.co_freevars)
            return
        if function.__globals__.get("__package__"):
            self._num_functions[package := cacheability.package_of(function)] += 1
            if self._num_functions[package] > _MAX_FUNCTIONS and package not in (self._home, *self._large_packages):
                raise _Strayed(package)
        self._owners.append(function)
        self.watch.attribute(function, "__code__")
        self._add_variables(function, code.co_freevars if is_generated(function) else bytecode.variables_in(code))
        has_defaults = function.__defaults__ or function.__kwdefaults__
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if has_defaults else ():
            with contextlib.suppress(LookupError):
                self._add(self.watch.default(function, name))
        self._names.update(bytecode.names_in(code))
        for module in bytecode.imports_in(code):
            self.is_storable = False
            with contextlib.suppress(ImportError):
                path = importlib.util.resolve_name(module, function.__globals__.get("__package__"))
                self._add(sys.modules.get(path), sys.modules.get(path.partition(".")[0]))

    def _visit_device_array(self, array: Any) -> None:
        self.is_storable = False
        self.on_device.append(array)

    def _visit_instance(self, item: Any) -> None:
        kind = type(item)
        buffer = as_buffer(item)
        if buffer:
            self.buffers.append(item)
            self.size_bytes += buffer.size_bytes
            if isinstance(item, loaded("numpy", "ndarray")) and item.dtype.hasobject:
                self.is_storable = False
                if item.dtype.kind == "O":  # records would be made anew at each look
                    self._add_members(item)
        elif isinstance(item, (loaded("torch", "Tensor"), loaded("cupy", "ndarray"))):
            self._visit_device_array(item)
            self._owners.append(item)
            self._queue(kind)
            return
        elif kind is loaded("numpy", "flatiter"):
            self._add(item.base)
        elif _is_consumed(kind):
            self.is_storable = False
            return
        elif self._is_library(kind) and _is_librarys_function(item):
            self._libraries.append(item)
            if isinstance(item, _ASKING):
                self._names.add("getattr")
            return
        elif isinstance(item, CONTAINERS):
            self._add_members(item)
            self._add_attributes(item, *(name for name in ("default_factory", "maxlen") if hasattr(kind, name)))
        elif isinstance(item, tuple | frozenset):
            self._add(*(tuple if isinstance(item, tuple) else frozenset).__iter__(item))  # type: ignore[arg-type]

        foreign = [base for base in kind.__mro__ if self._is_library(base) or is_native(base)]
        known = _PLAIN_BUFFERS if buffer else ()
        unknown = [
            b for b in foreign if not (cacheability.hides_nothing(b) or b in _PLAIN_BASES or b.__name__ in known)
        ]
        if not self._is_library(kind):
            self.watch.attribute(item, "__class__")
            self._queue(kind)
        self._owners.append(item)
        # Code that the user did not write can read any attribute.
        if unknown or isinstance(item, SimpleNamespace) or dataclasses.is_dataclass(kind):
            self._follow_all(item)
        if unknown:
            self.is_storable = False
            if not buffer and kind.__module__.partition(".")[0] not in _IMMUTABLE and any(map(is_native, unknown)):
                self._add_members(item)

    # Attributes

    def _follow_names(self, owner: Any) -> None:
        if isinstance(owner, ModuleType) and self._is_library(owner):
            self._follow_library(owner)
            return
        if not _REFLECTIVE.isdisjoint(self._names):
            self._follow_all(owner)
        if isinstance(owner, type) and "__subclasses__" in self._names:
            self._add(*type.__subclasses__(owner))
        # An entry that is missing here, but that a class has, would hide the class's if it appeared.
        lineage = owner.__mro__[1:] if isinstance(owner, type) else type(owner).__mro__
        inherited = [name for base in lineage if not self._is_library(base) for name in vars(base)]
        if hasattr(owner, "__dict__"):
            may_construct = self._may_construct or not _CONSTRUCTING.isdisjoint(self._names)
            for name in (*vars(owner), *inherited):
                if name in _CONSTRUCTORS and not may_construct and name not in self._names:
                    continue
                is_wanted = name in self._names and not _is_special(name)
                if is_wanted or name == "__wrapped__" or _is_hook(owner, name, self._names):
                    self._add_entry(owner, name)
        if not isinstance(owner, type):
            self._add_attributes(
                owner, *(name for name in (*_slots(type(owner)), *_links(owner)) if self._is_new(owner, name))
            )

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
        for name in self.watch.names(owner) if hasattr(owner, "__dict__") else ():
            if not _is_special(name):
                self._add_entry(owner, name)
        if not isinstance(owner, type):
            self._add_attributes(owner, *_slots(type(owner)))

    def _follow_library(self, module: ModuleType) -> None:
        """Follow its data, such as `os.environ` and `sys.argv`, and the function that reads the former."""
        for name in sorted(self._names & vars(module).keys()):
            value = vars(module)[name]
            if value is os.getenv:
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


def _links(owner: Any) -> list[str]:
    if not isinstance(owner, (loaded("numpy", "ndarray"), loaded("torch", "Tensor"), memoryview)):
        return []
    return [
        name for name in _LINKS if hasattr(type(owner), name) and (name != "grad" or getattr(owner, "is_leaf", False))
    ]


def _is_librarys_function(item: Any) -> bool:
    """Whether an instance of a library's class is a dtype, or a function that wraps none of the user's."""
    is_named = callable(item) and hasattr(item, "__name__") and is_native(type(item))
    if not (is_named or cacheability.is_steady(item, ()) or isinstance(item, (operator.itemgetter, *_ASKING))):
        return False
    held = (*members_of(item), *getattr(item, "__dict__", {}).values())
    functions = (each.__func__ if isinstance(each, MethodType) else each for each in held)
    return not any(isinstance(each, FunctionType | type) and not is_library(each) for each in functions)


def _is_consumed(kind: type) -> bool:
    """Whether this is the class of a library's iterator, file, logger, lock or source of random numbers."""
    is_iterator = hasattr(kind, "__next__") and not hasattr(kind, "__getitem__") and is_library(kind)
    is_listed = any(f"{kind.__module__}.".startswith(f"{home}.") for home in _CONSUMED)
    return is_iterator or is_listed or kind is loaded("torch", "Generator")
