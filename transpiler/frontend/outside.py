"""Python's own objects, outside the kernel. All that is learnt of them goes through `Reads`, for the cache."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from kt._abi import Reads
from kt._dtypes import as_dtype
from kt._errors import TileValueError
from kt.transpiler.frontend import limits, steadiness
from kt.transpiler.frontend.records import Record, is_frozen_dataclass, is_named_tuple
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import typed
from kt.transpiler.ops.composites import List, Opaque, is_table, parts_of, rebuilt, values_in

_LIBRARIES = sys.stdlib_module_names | {"kt", "numpy", "ml_dtypes", "torch"}  # taken not to change
_IMMUTABLE = (Value, Opaque, int, float, complex, str, bytes, range, frozenset, type(None))


@dataclasses.dataclass(frozen=True)
class _Membership:
    own: type
    kind: type

    @property
    def holds(self) -> bool:
        return issubclass(self.own, self.kind)


class Outside:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        # By id. Each holds on to the object, so that no other gets that id.
        self._imported: dict[int, tuple[Any, Any]] = {}
        self._watched: dict[tuple[int, frozenset[str]], Any] = {}

    def imported(self, item: Any) -> Any:
        """Return an object as kernels see it: lists and dataclasses as copies, and NumPy's scalars as constants."""
        if isinstance(item, list | tuple) or is_frozen_dataclass(type(item)):
            if id(item) not in self._imported:
                self._imported[id(item)] = item, self._copy(item)
            return self._imported[id(item)][1]
        if type(item).__module__ in ("numpy", "ml_dtypes") and getattr(item, "shape", None) == ():
            if type(item).__name__ == "ndarray" or not hasattr(item, "item"):
                return item
            number, dtype = item.item(), as_dtype(item.dtype)
            return typed(number, dtype) if dtype and type(number) in (int, float) else number
        if _is_users_scalar(item) and not isinstance(item, enum.Enum):
            self.watch(item)  # constants are folded by its own operators
        return item

    def _copy(self, item: Any) -> Any:
        if isinstance(item, list):
            self.reads.attribute(item, "__len__")
            if len(item) > limits.MAX_LIST_ITEMS:
                raise TileValueError(
                    f"this list has {len(item):,} items, and a kernel can compile in {limits.MAX_LIST_ITEMS:,} at most",
                    help="pass it to the kernel as an array",
                )
            limits.visit(len(item))
            copy = List(self.imported(self.reads.item(item, index)) for index in range(len(item)))
            copy.may_be_shared = True
            return copy
        if type(item).__module__.startswith("kt."):
            return item
        if isinstance(item, tuple):
            if is_named_tuple(item):
                self.reads.attribute(item, "__class__")
            return item if is_table(item) else rebuilt(item, [self.imported(each) for each in item])
        fields = {f.name: self.imported(self.reads.attribute(item, f.name)) for f in dataclasses.fields(item)}
        return Record.of(self.reads.attribute(item, "__class__"), fields, item)

    def is_subclass(self, own: type, kind: type) -> bool:
        """Where a metaclass decides, as after `ABC.register`, each process and each launch must ask it again."""
        answer = issubclass(own, kind)
        is_pythons_own = answer and own.__module__ == "builtins" and _is_library(kind)  # as an int is a Number
        if is_pythons_own or kind in own.__mro__ or not steadiness.decides_membership(kind):
            return answer
        return bool(self.reads.attribute(_Membership(own, kind), "holds"))

    def watch(self, item: Any, names: Collection[str] = ()) -> None:
        """Read all that Python code which mentions `names` could learn from `item`."""
        key = id(item), frozenset(names)
        if (isinstance(item, _IMMUTABLE) and not _is_users_scalar(item)) or is_table(item) or key in self._watched:
            return
        self._watched[key] = item
        if steadiness.may_ask_a_metaclass(item, names):
            self._forbid_storing()
        if isinstance(item, Record):
            found = [item.original] if item.original is not None else [item.kind, item.items]
        elif (parts := parts_of(item)) is not None:
            found = list(parts)
            if is_named_tuple(item):  # one that holds run-time values is the kernel's own, and no read led to it
                found.append(type(item) if values_in(item) else self.reads.attribute(item, "__class__"))
        elif isinstance(item, list | dict):
            self.reads.attribute(item, "__len__")
            found = [self.reads.item(item, key) for key in (item if isinstance(item, dict) else range(len(item)))]
        elif isinstance(item, MethodType):
            found = [item.__func__, item.__self__]
            names = names_in(item.__func__.__code__) if isinstance(item.__func__, FunctionType) else names
        elif _is_library(item):
            if isinstance(item, set):
                self.reads.attribute(item, "__len__")
            if not (type(item) is FunctionType and is_generated(item)) and not steadiness.is_steady(item, names):
                self._forbid_storing()
            return
        elif isinstance(item, FunctionType):
            found, names = list(self._captured_by(item)), list(dict.fromkeys((*names_in(item.__code__), *names)))
            if steadiness.imports(item):
                self._forbid_storing()
        else:
            names = _reachable_members(item, names)
            present = set(dir(item))
            found = [self._member(item, name) for name in names if name in present]
            found += [] if isinstance(item, ModuleType | type) else self._seen_by_libraries(item)
        for each in found:
            self.watch(each, names)

    def _captured_by(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        for read, keys in ((self.reads.variable, names_in(code)), (self.reads.default, code.co_varnames)):
            for key in keys:
                with contextlib.suppress(LookupError):
                    yield read(function, key)

    def _member(self, item: Any, name: str) -> Any:
        found = self.reads.attribute(item, name)
        return self.reads.attribute(found, "fget") if isinstance(found, property) else found

    def _seen_by_libraries(self, item: Any) -> list[Any]:
        """What an instance shows to methods that the user did not write, such as a dataclass's `__eq__`."""
        if not all(steadiness.hides_nothing(base) for base in type(item).__mro__ if _is_library(base)):
            self._forbid_storing()
        if dataclasses.is_dataclass(item):
            names = [field.name for field in dataclasses.fields(item)]
            return [self.reads.attribute(item, name) for name in names if hasattr(item, name)]
        return [self.reads.attribute(item, "__dict__")] if isinstance(item, SimpleNamespace) else []

    def _forbid_storing(self) -> None:
        """Make a read that no other process can repeat, so that each translates the kernel for itself."""
        self.reads.attribute(object(), "__class__")


def names_in(code: CodeType) -> list[str]:
    """The globals, captured variables and attributes that compiled code mentions."""
    nested = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant))
    return list(dict.fromkeys((*code.co_names, *code.co_freevars, *nested)))


def _reachable_members(item: Any, names: Collection[str]) -> list[str]:
    """`names`, the special methods that the user wrote for the class of `item`, and all that such methods mention."""
    kind = item if isinstance(item, type) else type(item)
    listed = [name for name in dir(kind) if not name.startswith("__annotate")]  # Python writes those, from 3.14 on
    members = {name: inspect.getattr_static(kind, name, None) for name in listed}
    functions = {name: getattr(each, "fget", getattr(each, "__func__", each)) for name, each in members.items()}
    methods = {name: f for name, f in functions.items() if isinstance(f, FunctionType) and not _is_library(f)}
    reached = list(dict.fromkeys((*names, "__wrapped__", *(name for name in methods if name.startswith("__")))))
    for name in reached:  # it grows
        reached += [each for each in names_in(methods[name].__code__) if each not in reached] if name in methods else []
    return reached


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it."""
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    # cloudpickle may have dropped the name of the file.
    is_dataclasses = getattr(code, "co_qualname", "").startswith("__create_fn__.")
    is_namedtuples = str(function.__globals__.get("__name__")).startswith("namedtuple_") and code.co_name == "<lambda>"
    return code.co_filename == "<string>" or is_dataclasses or is_namedtuples


def _is_users_scalar(item: Any) -> bool:
    return isinstance(item, int | float | str) and not _is_library(type(item))


def _is_library(item: Any) -> bool:
    """Whether this is a library's module, function, class or container, or an object with no attributes of its own."""
    if isinstance(item, ModuleType):
        return item.__name__.partition(".")[0] in _LIBRARIES
    if isinstance(item, FunctionType) and is_generated(item):
        return True
    is_named = isinstance(item, FunctionType | type)
    home = str((item if is_named else type(item)).__module__).partition(".")[0]
    is_plain = home in ("kt", "numpy") or isinstance(item, Collection) or not hasattr(item, "__dict__")
    return home in _LIBRARIES and (is_named or is_plain)
