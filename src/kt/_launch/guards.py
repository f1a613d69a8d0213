"""What makes two calls of a kernel the same.

A guard is a Python expression that reads one fact about an argument `{x}`, and two calls are the same if each guard
has the same value in both. The tables below are the only place that lists those facts. All else is made from them:

| Made from the guards | For | Is |
|---|---|---|
| `Guards.key` | the dispatcher's and the tuner's tables | the value of each |
| `Guards.require` | the generated launches | `expression == value` for each |
| `Guards.pointer_reader` | `bind`, and whatever starts to watch a tensor | the same test, of the arrays alone |

A pointer, or the number that a scalar holds, may differ between two such calls. The first guard of an array or a
scalar leaves it in `{value}`. A list has one guard, which runs those of its items and leaves a `Listed` there.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kt._arguments.annotations import DeclaredArray
from kt._arguments.flatten import Leaves
from kt._arguments.partitions import Partitioned
from kt._arguments.specialize import MAX_FACTOR, constant_key, factor_of, integer_dtype
from kt._core.abi import VECTOR_BYTES
from kt._core.contents import loaded
from kt._launch.lists import ItemGuards, ListKind, ListLayout, ListReader
from kt.runtime import settings
from kt.runtime.array_view import Geometry
from kt.runtime.arrays import recognize
from kt.runtime.launch.codegen import GuardBuilder


class Shortcut(enum.Enum):
    """A quicker test that implies a guard. A guard that names none is tested at every launch."""

    IDENTITY = enum.auto()  # a constant is the very same object
    WORDS = enum.auto()  # the words of a tensor and its storage are unchanged, which implies the next two as well
    TENSOR_GUARDS = enum.auto()  # PyTorch's own test of a tensor's metadata passes
    POINTERS = enum.auto()  # the pointers are those of an earlier launch


class Guard(NamedTuple):
    expression: str
    shortcut: Shortcut | None = None
    # A limit must be true of an array that has elements, given its `{itemsize}` and the `{span}` of its bytes. It is no
    # part of the key, since calls that have more or less room to spare are still the same.
    is_limit: bool = False


_ALIGNMENT = Guard(f"{{value}} & {VECTOR_BYTES - 1}", Shortcut.POINTERS)
_LAYOUT = Guard("{x}.dtype"), Guard("{x}.shape"), Guard("{x}.strides"), _ALIGNMENT

# By `recognize.direct_library`. An array that comes through a protocol can be known only by exporting it.
_ARRAYS = {
    "torch": (
        Guard("not ({value} := {x}.data_ptr())", Shortcut.WORDS),
        Guard("{x}.dtype", Shortcut.TENSOR_GUARDS),
        Guard("{x}.shape", Shortcut.TENSOR_GUARDS),
        Guard("{x}.stride()", Shortcut.TENSOR_GUARDS),
        Guard("{x}.device", Shortcut.TENSOR_GUARDS),
        # PyTorch's own test is blind to lazy signs inside its dispatcher, which hides their keys.
        Guard("{x}.is_neg()", Shortcut.WORDS),
        Guard("{x}.dtype.is_complex and {x}.is_conj()", Shortcut.WORDS),
        _ALIGNMENT,
        # A storage can be freed, or made again smaller at the same address. Some have a size, but are at address zero.
        Guard(
            "len({x}.untyped_storage()) - {span} >= {x}.storage_offset() * {itemsize} < {value}",
            Shortcut.WORDS,
            is_limit=True,
        ),
    ),
    "cupy": (Guard("not ({value} := {x}.data.ptr)"), *_LAYOUT, Guard("{x}.data.device_id")),
    "numpy": (Guard("not ({value} := {x}.ctypes.data)"), *_LAYOUT, Guard("{x}.flags.writeable")),
    "kt": (Guard("not ({value} := {x}._pointer)"), Guard("{x}._geometry")),
}
# A tensor that is passed as a pointer, of any shape. Only an empty one may be at address zero.
_POINTER = (
    Guard("type({x})", Shortcut.WORDS),
    Guard("not ({value} := {x}.data_ptr()) and ({x}.numel(),)", Shortcut.WORDS),
    Guard("{x}.dtype", Shortcut.WORDS),
    Guard("{x}.get_device() + 1 or ({x}.is_cpu and {x}.is_pinned(),)", Shortcut.WORDS),
    Guard("{x}.is_neg()", Shortcut.WORDS),
    _ALIGNMENT,
)
_ENVIRONMENT, _VARIABLES = settings.raw_environment()
_SETTINGS = [Guard(f"setting({variable!r})") for variable in _VARIABLES]


def _of_container(kind: type) -> tuple[Guard, ...]:
    if issubclass(kind, Partitioned):
        return Guard("type({x})"), Guard("{x}.tile_shape")
    if issubclass(kind, loaded("triton.runtime.jit", "TensorWrapper")):
        return Guard("type({x})"), Guard("{x}.dtype")
    if issubclass(kind, tuple | list):
        return Guard("type({x})"), Guard("len({x})")
    return Guard("type({x})"), Guard("tuple(getattr({x}, '__dict__', ()))")  # a dataclass may hold more than its fields


def _of_constant(kind: type) -> tuple[Guard, ...]:
    is_unique = kind.__eq__ is object.__eq__ and not dataclasses.is_dataclass(kind)  # type: ignore[comparison-overlap]
    if is_unique or kind in (int, str, bool, type(None)):
        return Guard("type({x})"), Guard("{x}")
    return Guard("type({x})"), Guard("constant_key({x})", Shortcut.IDENTITY)


def _of_array(library: str) -> tuple[Guard, ...]:
    return Guard("type({x})", Shortcut.WORDS), *_ARRAYS[library]


@functools.cache
def _of_items(library: str) -> ItemGuards:
    # An array that is an argument is asked whether it requires grad at each launch. A list's layout knows.
    listed = *_of_array(library), *[Guard("{x}.requires_grad", Shortcut.TENSOR_GUARDS)] * (library == "torch")
    names = {name: name for name in ("x", "value", "itemsize", "span")}
    guards = {guard.expression.format(**names): guard for guard in listed}
    return ItemGuards(
        facts=[text for text, guard in guards.items() if not guard.is_limit],
        limits=[text for text, guard in guards.items() if guard.is_limit],
        implied=[text for text, guard in guards.items() if guard.shortcut is Shortcut.TENSOR_GUARDS],
    )


@functools.lru_cache(maxsize=64)
def _list_reader(declared: DeclaredArray) -> ListReader:
    return ListReader(_of_items, declared)


def _integer_kind(value: int) -> object:
    """Tell apart the integers that are 1, are no sizes, or have other dtypes. Zero is a size like any other."""
    return value == 0 or (value == 1, value < 0, integer_dtype(value))


_OF_SCALAR = (Guard("type({value} := {x})"),)
_OF_SPECIALIZED_INTEGER = (
    *_OF_SCALAR,
    Guard(f"{tuple(map(factor_of, range(MAX_FACTOR)))}[{{x}} & {MAX_FACTOR - 1}]"),
    Guard("1 < {x} < 0x80000000 or integer_kind({x})"),
)
_NAMES = {"constant_key": constant_key, "integer_kind": _integer_kind, "setting": _ENVIRONMENT.get}


class _Leaf(NamedTuple):
    path: str
    kind: type
    is_exact: bool  # a constant or a scalar that is known by its value, or a list that is known by its layout
    items: DeclaredArray | None  # the annotation of a list's arrays
    is_specialized: bool

    @property
    def is_constant(self) -> bool:
        return self.is_exact and self.items is None


class Form:
    """The guards of the calls that have the same types in the same places.

    `read(*arguments)` returns a call's key and its pointers and scalars, or None if the call has other types.
    """

    def __init__(
        self, count: int, containers: Sequence[tuple[str, type]], leaves: Sequence[_Leaf], any_shapes: bool
    ) -> None:
        arrays = {(library, leaf.is_specialized) for leaf in leaves if (library := recognize.direct_library(leaf.kind))}
        self.omits_shapes = any_shapes and arrays == {("torch", True)}  # all its arrays are tensors taken as pointers
        self.arguments = "".join(f"argument{index}, " for index in range(count))
        self.paths = [leaf.path for leaf in leaves]
        self.names: dict[str, object] = dict(_NAMES)  # that the guards read
        self.arrays: set[int] = set()  # the leaves that are arrays, if guards can describe them
        self.lists: list[int] = []
        self.guards: list[tuple[int | None, Guard]] = []  # each with its leaf
        for path, kind in containers:
            self._add(None, path, _of_container(kind))
        for index, (path, kind, is_exact, items, is_specialized) in enumerate(leaves):
            if items is not None:
                self.lists.append(index)
                self.names[f"read_list{index}"] = _list_reader(items).read
                fact = "layout" if is_exact else "kind"
                self._add(index, path, [Guard(f"({{value}} := read_list{index}({{x}})).{fact}")])
            elif is_exact:
                self._add(index, path, _of_constant(kind))
            elif library := recognize.direct_library(kind):
                self._add(index, path, _POINTER if self.omits_shapes else _of_array(library))
                self.arrays.add(index)
            elif is_specialized and issubclass(kind, numbers.Integral):
                self._add(index, path, _OF_SPECIALIZED_INTEGER)
            else:
                self._add(index, path, _OF_SCALAR)
        self._add(None, "", _SETTINGS)
        self.values = "".join(f"value{index}, " for index, leaf in enumerate(leaves) if not leaf.is_constant)

        builder = GuardBuilder(**self.names, form=self)
        # The types come first, since to ask an object of another type could have any effect.
        for path, kind in (*containers, *(leaf[:2] for leaf in leaves)):
            builder.require(f"type({path}) is {{}}", kind)
        facts = ", ".join(f"({guard.expression})" for _, guard in self.guards if not guard.is_limit)
        source = f"def read({self.arguments}):\n if {builder.all_tests}:\n  return ({facts}, form), ({self.values})"
        self.read = builder.define(source)

    def _add(self, leaf: int | None, path: str, guards: Sequence[Guard]) -> None:
        names = {name: f"{name}{leaf}" for name in ("value", "itemsize", "span")}
        self.guards += [(leaf, each._replace(expression=each.expression.format(x=path, **names))) for each in guards]


_form: Callable[..., Form] = functools.lru_cache(maxsize=1024)(Form)


class Guards:
    """The guards of one call, and the value of each. This keeps none of the call's arrays alive."""

    def __init__(
        self, leaves: Leaves, flat: Sequence[Any], given: Sequence[Any], exact: Collection[int] | None = None
    ) -> None:
        """The scalars among the leaves of `exact` are known by their values, and the lists by their layouts.

        With no `exact` at all, tensors that are passed as pointers may have any shapes.
        """
        places = [
            _Leaf(path, type(flat[i]), leaf.is_constant or i in (exact or ()), leaves.items_of(i), leaf.takes_pointers)
            for i, (path, leaf) in enumerate(zip(leaves.paths, leaves, strict=False))
        ]
        self.form = _form(len(given), tuple(leaves.containers), tuple(places), exact is None)
        self._constants = {index: flat[index] for index, leaf in enumerate(places) if leaf.is_constant}
        try:
            self.key: tuple[object, ...] = self.form.read(*given)[0]
        except Exception:  # whoever reads the arguments in full says what is wrong
            self.key = (object(),)

    @property
    def key_without_settings(self) -> tuple[object, ...]:
        return self.key[: -len(_SETTINGS) - 1] + self.key[-1:]

    def describe(self, arrays: Collection[int]) -> bool:
        """Return whether the guards tell all that there is to know of a call whose arrays are these leaves."""
        form = self.form
        are_known = all(index in form.arrays or index >= len(form.paths) for index in arrays)
        known_lists = sum(isinstance(fact, ListKind | ListLayout) for fact in self.key)
        return self.key[-1] is form and are_known and known_lists == len(form.lists)

    @property
    def follow_from_words(self) -> bool:
        """Whether the call has arrays, and `Shortcut.WORDS` implies every guard of each."""
        form = self.form
        are_implied = all(guard.shortcut for leaf, guard in form.guards if leaf in form.arrays)
        return bool(form.arrays) and are_implied and not form.lists

    def require(
        self, builder: GuardBuilder, arrays: Mapping[int, Geometry], wanted: Callable[[int | None, Guard], bool]
    ) -> None:
        """Add the test of each guard that is wanted, given its leaf. They read `argument0`, `argument1` and so on."""
        builder.namespace.update(self.form.names)
        for index in self.form.arrays.intersection(arrays):
            array = arrays[index]
            builder.namespace.update({f"itemsize{index}": array.dtype.itemsize, f"span{index}": array.span()[1]})
        facts = iter(self.key)
        for leaf, guard in self.form.guards:
            fact = None if guard.is_limit else next(facts)
            if not wanted(leaf, guard) or (guard.is_limit and leaf is not None and arrays[leaf].is_empty):
                continue
            test = f"({guard.expression})"
            if not guard.is_limit:
                test += f" {'is' if fact is None or isinstance(fact, bool | type) else '=='} {builder.name(fact)}"
            if guard.shortcut is Shortcut.IDENTITY and leaf is not None:
                test = f"({self.form.paths[leaf]} is {builder.name(self._constants[leaf])} or {test})"
            if guard.shortcut is Shortcut.POINTERS:
                builder.pointer_tests.append(test)
            else:
                (builder.array_tests if leaf in arrays else builder.tests).append(test)

    def pointer_reader(self, arrays: Mapping[int, Geometry]) -> Callable[..., tuple[int, ...] | None]:
        """Return a function of the arguments that gives each array's pointer, or None if one fails a guard."""
        builder = GuardBuilder()
        self.require(builder, arrays, lambda leaf, guard: leaf in arrays)
        pointers = "".join(f"value{index}, " for index in arrays)
        body = f" try:\n  if {builder.all_tests}:\n   return ({pointers})\n except Exception:\n  pass"
        return builder.define(f"def read_pointers({self.form.arguments}):\n{body}")
