"""Arrays in global memory: their attributes, and what is common to every access."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from kt._core.abi import VECTOR_BYTES, ArraySpec
from kt._core.dtypes import DType, int32, int64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.control import Call, jumps_to
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.effects import MAY_TRAP, Agent, Effect, Effects, Kind, Resource
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ir.sizing import UNSIZED, Sizing
from kt.transpiler.ir.types import ArrayType, StridedType, TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arguments
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.registry import attribute

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Extent(Expression):
    is_trivial = True

    array: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        return [TileType(index_dtype(self.array))]

    def sizing(self, place: int) -> Sizing:
        return UNSIZED

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.subscript(cpp.member(out.scalar(self.array), "shape"), self.axis)

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(0, self.result.dtype.limits[1])

    @property
    def declared(self) -> int | str | None:
        """What the array's annotation says of it: a number, or a variable that all such extents share."""
        return self.array.spec.extents[self.axis] if self.array.spec.extents else None


@dataclass(eq=False)
class Stride(Expression):
    is_trivial = True

    array: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        return [TileType(int64 if self.array.spec.wide else int32)]

    def sizing(self, place: int) -> Sizing:
        return UNSIZED

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.subscript(f"{out.scalar(self.array)}.strides", self.axis)


class Derived:
    """An operation whose result shares the memory of its `array`."""

    keeps_elements: ClassVar[bool] = False  # it has them all, under the same indices
    array: Value

    def whole_axis(self, axis: int) -> int | None:
        """The axis of `array` whose extent this axis of the result has, if there is one."""
        return None


class Sliced(Derived):
    axis: int
    bounds: slice | None  # as they were written, if they are constants and there is no step

    def whole_axis(self, axis: int) -> int | None:
        return None if axis == self.axis else axis


class Shaped:
    """An operation whose result is an array with these extents."""

    extents: tuple[Value, ...]


class Named(Expression):
    """An operation whose result is one of Python's own arrays. It has no variable, but messages call it by its name."""

    @property
    def array_name(self) -> str:
        raise NotImplementedError


def base_of(array: Value) -> Value:
    """The array that a view was taken of, as far back as no paths join."""
    while isinstance(array.op, Derived):
        array = array.op.array
    return array


def name_of(array: Value) -> str:
    """A view with no name of its own has that of its array."""
    while array.name is None and isinstance(array.op, Derived):
        array = array.op.array
    return array.name or (array.op.array_name if isinstance(array.op, Named) else "array")


def stem_of(array: Value) -> str:
    """What the names of the tiles of an array or a pointer start with."""
    name = name_of(array) if array.spec.is_pointer else array.name or "part"
    return re.sub("_(ptr|ptrs|tile|base|view)$", "", name, flags=re.IGNORECASE)


def label_of(array: Value) -> str:
    """What the message of a failed test calls an array. It must not take a part for the whole."""
    while array.name is None and isinstance(array.op, Derived) and array.op.keeps_elements:
        array = array.op.array
    return name_of(array) + "[...]" * (array.name is None and isinstance(array.op, Derived))


def extent_source(array: Value, axis: int, passed: Mapping[Value, Value] | None = None) -> tuple[Value, int]:
    """The first array that has this extent, and its axis. Given the arguments of helpers, it follows calls too."""
    while True:
        op = array.op
        if passed is not None and array in passed:
            array = passed[array]
        elif passed is not None and isinstance(op, Call) and len(returns := jumps_to(op)) == 1:
            array = returns[0].values[op.results.index(array)]
        elif isinstance(op, Derived) and (whole := op.whole_axis(axis)) is not None:
            array, axis = op.array, whole
        else:
            return array, axis


@dataclass(eq=False)
class Generalise(Derived, Expression):
    """An array under a type that promises less, so that it can merge with another."""

    keeps_elements = True

    array: Value
    type: StridedType

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def whole_axis(self, axis: int) -> int | None:
        return axis if self.type.spec.index64 == self.array.spec.index64 else None

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.call(cpp.member(out.scalar(self.array), "as"), template=[out.value_type(self.result)])

    def name_hint(self) -> str:
        return "array"


def index_dtype(array: Value) -> DType:
    return int64 if array.spec.index64 else int32


def is_argument(array: Value) -> bool:
    """Whether this is one of the kernel's own parameters, and so stands for the same elements wherever it is used."""
    return array in builder().kernel.parameters


def extent(array: Value, axis: int) -> Value | Number:
    """An extent: a constant if the annotation gives one, and under its variable's name if it gives that."""
    own = Extent(array, axis)
    if isinstance(own.declared, int):
        return own.declared
    read = (op for op in builder().kernel.body.ops if isinstance(op, Extent) and is_argument(op.array))
    named = (op.result for op in read if op.declared == own.declared and op.result.dtype is index_dtype(array))
    return (own.declared and next(named, None)) or build(own)


@attribute(ArrayType, "shape")
def _shape(array: Value) -> tuple[Value | Number, ...]:
    return tuple(extent(array, axis) for axis in range(array.spec.rank))


@attribute(ArrayType, "strides")
def _strides(array: Value) -> tuple[Value | Number, ...]:
    return tuple(_stride(array, axis) for axis in range(array.spec.rank))


def _stride(array: Value, axis: int) -> Value | Number:
    spec = array.spec
    if spec.strides and (declared := spec.strides[axis]) is not None:
        return declared
    return (
        constant(1, int64 if spec.wide else int32, loose=True) if axis == spec.unit_axis else build(Stride(array, axis))
    )


@attribute(ArrayType, "ndim")
def _ndim(array: Value) -> int:
    return array.spec.rank


@attribute(ArrayType, "dtype")
def _dtype(array: Value) -> DType:
    return array.dtype


def writable(item: Any) -> Value:
    array = arguments.array(item, "the destination")
    if array.spec.read_only:
        base = base_of(array)
        if isinstance(base.op, Named):
            raise TileTypeError(
                f"cannot write to `{base.op.array_name}`: a kernel can only read an array that is not its argument",
                help="pass it to the kernel as an argument",
            )
        subject = "its array" if array.name and base is not array else "it"
        raise TileTypeError(
            f"cannot write to `{array.name or base.name or 'this array'}`: {subject} is declared `kt.In`, "
            "which is read-only",
            help="declare it `kt.Out`, or `kt.Array` if it may overlap another argument",
        )
    return array


def index_tuple(array: Value, index: Any, what: str) -> tuple[Any, ...]:
    """Check that an index has an item for each axis. At rank 1 the tuple is optional."""
    items = index if isinstance(index, tuple) else (index,)
    if len(items) != array.spec.rank:
        raise TileTypeError(
            f"{what} needs an item for each axis of {arguments.describe(array)}, but it has {len(items)}"
        )
    return items


def widest_run(spec: ArraySpec) -> int:
    """The elements that one access can move."""
    return VECTOR_BYTES // spec.dtype.itemsize if spec.aligned and spec.unit_axis is not None else 1


def accesses(array: Value, *kinds: Kind, owner: Hashable | None = None, agent: Agent = Agent.THREADS) -> Effects:
    """The effects of reading or writing an array."""
    assert isinstance(array.type, ArrayType)
    memories = [*sorted(array.type.arguments), *[Resource.UNKNOWN] * array.type.is_foreign]
    found = [Effect(kind, memory, agent, owner) for kind in kinds for memory in memories]
    return [MAY_TRAP, *found] if array.type.is_unchecked else found
