"""Python's own objects, outside the kernel. All that is learnt of them goes through `Reads`, for the cache."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Collection, Iterable
from types import FunctionType
from typing import Any

from kt._core.abi import Reads
from kt._core.dtypes import as_dtype
from kt._core.errors import TileValueError
from kt.transpiler.frontend import cacheability, limits
from kt.transpiler.frontend.dialect import Dialect
from kt.transpiler.frontend.guards import Guard
from kt.transpiler.frontend.host_arrays import HostArrays
from kt.transpiler.frontend.results import Evaluation
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import typed
from kt.transpiler.ops.composites import List, Opaque, is_table, parts_of, rebuilt
from kt.transpiler.simt.records import Record, is_frozen_dataclass, is_named_tuple


@dataclasses.dataclass(frozen=True)
class _Membership:
    own: type
    kind: type

    @property
    def holds(self) -> bool:
        return issubclass(self.own, self.kind)


def as_constant(scalar: Any) -> Any:
    """One of NumPy's scalars as a Python number that remembers its dtype. Anything else as it is."""
    if not hasattr(scalar, "item"):
        return scalar
    number, dtype = scalar.item(), as_dtype(scalar.dtype)
    return typed(number, dtype) if dtype and type(number) in (int, float) else number


class Outside:
    def __init__(self, reads: Reads, kernel: FunctionType, dialect: Dialect) -> None:
        self.reads, self.dialect = reads, dialect
        # By id. Each holds on to the object, so that no other gets that id.
        self._imported: dict[int, tuple[Any, Any]] = {}
        self.arrays = HostArrays(reads)
        self._guard = Guard(reads, kernel)

    def imported(self, item: Any) -> Any:
        """Return an object as kernels see it: lists and dataclasses as copies, and NumPy's scalars as constants."""
        item = self.dialect.imported(self, item)
        if isinstance(item, list | tuple) or is_frozen_dataclass(type(item)):
            if id(item) not in self._imported:
                self._imported[id(item)] = item, self._copy(item)
            return self._imported[id(item)][1]
        if type(item).__module__ in ("numpy", "ml_dtypes") and getattr(item, "shape", None) == ():
            if type(item).__name__ == "ndarray" or not hasattr(item, "item"):
                return item
            if type(item).__name__ in ("void", "record"):  # a view of its array
                self.watch([item])
            return as_constant(item)
        if cacheability.is_users_scalar(item) and not isinstance(item, enum.Enum):
            self.watch([item])  # constants are folded by its own operators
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
        is_pythons_own = answer and own.__module__ == "builtins" and cacheability.is_library(kind)  # an int is a Number
        if is_pythons_own or kind in own.__mro__ or not cacheability.decides_membership(kind):
            return answer
        return bool(self.reads.attribute(_Membership(own, kind), "holds"))

    def watch(self, items: Iterable[Any]) -> None:
        """Notice any change in what Python's own operators and formatting could learn from `items`."""
        self._guard.cover(self._objects_in(items), ())

    def evaluated(
        self,
        run: Callable[[], Any],
        items: Iterable[Any],
        names: Collection[str] = (),
        look_up: Callable[[], Any] | None = None,
    ) -> Any:
        """Return the result of Python code that starts from `items` and mentions `names`, and notice if it changes."""
        evaluations = self._guard.cover(self._objects_in(items), names)
        result = run()
        if evaluations is not None:
            evaluations.append(Evaluation(result, run, look_up))
        return result

    def finish(self) -> None:
        """Start to look for changes. Those that the compilation itself made do not count."""
        self._guard.start()

    def _objects_in(self, items: Iterable[Any]) -> list[Any]:
        """Python's own objects among these, and inside those that the kernel made."""
        found, pending = [], list(items)
        seen: set[int] = set()
        for item in pending:  # it grows
            if id(item) in seen or isinstance(item, Value | Opaque) or cacheability.is_atom(item):
                continue
            seen.add(id(item))
            if isinstance(item, Record):
                found.append(item.kind if item.original is None else item.original)
                pending += item.items if item.original is None else ()
            elif (parts := parts_of(item)) is not None:
                pending += () if is_table(item) else parts
                if isinstance(item, tuple) and not cacheability.is_library(type(item)):
                    found.append(item if getattr(item, "__dict__", None) else type(item))
            else:
                found.append(item)
        return found
