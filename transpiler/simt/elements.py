"""Subscripts: one thread reads or writes one element of a global, shared or local array, or takes one of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from kt._core.dtypes import DType, StructDType, int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Query, ThreadOp, Value
from kt.transpiler.ir.effects import GUARDED, MAY_TRAP, Effect, Effects, Kind
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ir.types import ArrayType, StridedType, TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arguments, arrays, complexes, subarrays  # noqa: F401 (it registers the subscripts of arrays)
from kt.transpiler.ops.arguments import Operand, describe
from kt.transpiler.ops.arrays import Derived, label_of, name_of
from kt.transpiler.ops.bounds import spell_site
from kt.transpiler.ops.casts import can_store, cast, check_fits
from kt.transpiler.ops.constants import constant_of, spell_number
from kt.transpiler.simt import views
from kt.transpiler.simt.buffers import Space, buffer_type
from kt.transpiler.simt.structs import Assemble, field_dtype, member_pointers, spell_path

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def dtype_of(array: Value) -> DType:
    return buffer.dtype if (buffer := buffer_type(array)) else array.dtype


def known_extents(array: Value) -> tuple[int | None, ...]:
    """For each axis, its extent if that is compiled in."""
    if type := buffer_type(array):
        return type.shape
    return tuple(n if isinstance(n, int) else None for n in array.spec.extents or (None,) * array.spec.rank)


def extent_of(array: Value, axis: int) -> Operand:
    known = known_extents(array)[axis]
    return arrays.extent(array, axis) if known is None else known


def spell_extent(out: Emitter, array: Value, axis: int) -> cpp.Expr:
    known = known_extents(array)[axis]
    while array in out.plan.inlined and isinstance(array.op, Derived) and known is None:
        if (whole := array.op.whole_axis(axis)) is None:
            break
        array, axis = array.op.array, whole
    return (
        cpp.subscript(cpp.member(out.scalar(array), "shape"), axis)
        if known is None
        else spell_number(out, known, int32)
    )


def accesses(array: Value, *kinds: Kind) -> Effects:
    """The effects of one thread's reading or writing an array in any memory."""
    if type := views.view_type(array):
        return [Effect(kind, resource, owner=GUARDED) for kind in kinds for resource in type.resources]
    return arrays.accesses(array, *kinds, owner=GUARDED)


@dataclass(eq=False)
class ElementAccess(ThreadOp):
    kind: ClassVar[str]  # "read", "write", "atomic" or "view"

    array: Value
    indices: tuple[Value, ...]
    from_end: tuple[int, ...] = field(kw_only=True)  # the axes whose index may be negative
    tested: tuple[int, ...] = field(default=(), kw_only=True)  # the axes whose index may be out of range
    unless: Value | None = field(default=None, kw_only=True)  # where it is true, the `excused` axes need no care
    excused: tuple[int, ...] = field(default=(), kw_only=True)  # their indices are then not negative, and pass any test
    guarded: int = field(default=0, kw_only=True)  # the trailing indices that a loop or an earlier test keeps in range
    owned: int = field(default=0, kw_only=True)  # of a Disjoint: the leading indices that are the thread's own
    is_deferred: bool = field(default=False, kw_only=True)  # it is skipped if it lies outside, and tested later
    width: int = field(default=1, kw_only=True)  # consecutive elements
    mask: Value | None = field(default=None, kw_only=True)  # in checked mode: whether it lies inside
    path: tuple[str, ...] = field(default=(), kw_only=True)  # the names that lead to the one field that it touches

    @property
    def dtype(self) -> DType:
        return field_dtype(dtype_of(self.array), self.path)

    @property
    def space(self) -> Space | None:
        return views.space_of(self.array)

    @property
    def label(self) -> str:
        return label_of(self.array)

    @property
    def is_c_array(self) -> bool:
        """Whether the array is a plain one of C++, which does not know its extents."""
        return buffer_type(self.array) is not None

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.READ if self.kind == "read" else Kind.WRITE,)

    @property
    def has_extents(self) -> bool:
        """Whether an index that passes its test is safe, as one into raw memory may not be."""
        return not (isinstance(self.array.type, ArrayType) and self.array.type.is_unchecked)

    def effects(self) -> Effects:
        return MAY_TRAP, *accesses(self.array, *self.kinds)

    def _site(self, out: Emitter) -> cpp.Expr:
        out.include("bounds")
        return spell_site(out, self.kind, self.location, self.label)

    def _excuse(self, out: Emitter, *axes: int) -> list[cpp.Expr]:
        """The last argument of an accessor, if there is a version of the code that does without its work."""
        return [out.scalar(self.unless)] if self.unless and not set(axes).isdisjoint(self.excused) else []

    @property
    def _accessor_axes(self) -> tuple[int, ...]:
        """The axes whose indices an accessor takes as Python has them."""
        if self.is_c_array:
            return ()
        return self.tested or tuple(axis for axis in self.from_end if constant_of(self.indices[axis]) is None)

    def owner(self, out: Emitter, of: Value | None = None) -> cpp.Expr:
        """What the subscripts follow: the array, or an accessor that tests them or counts them from the end."""
        array, axes = out.scalar(of or self.array), self._accessor_axes
        if not axes:
            return array
        rank, excused = len(self.indices), [axis for axis in axes if axis in self.excused]
        bits = (f"{sum(1 << axis for axis in each):#0{rank + 2}b}" for each in (axes, excused))
        template = list(map(cpp.labelled, ("Axes", "Excused"), bits))
        if len(excused) in (0, len(axes)):  # the defaults are all those axes, and all axes
            template = template[:1] if len(axes) < rank else []
        if self.tested:
            return cpp.call("kt::checked", array, self._site(out), *self._excuse(out, *axes), template=template)
        out.include("subscript")
        return cpp.call("kt::wraparound", array, *self._excuse(out, *axes), template=template)

    def subscripts(self, out: Emitter) -> list[cpp.Expr]:
        spelt = [out.scalar(index) for index in self.indices]
        for axis in self.tested if self.is_c_array else ():
            index = spelt[axis] if axis in self.from_end else spelt[axis].assigned
            extent = spell_extent(out, self.array, axis)
            spelt[axis] = cpp.call("kt::checked_index", index, extent, self._site(out), *self._excuse(out, axis))
        for axis in self.from_end:
            if axis in (*self.tested, *self._accessor_axes):  # that counts from the end, and needs the sign
                spelt[axis] = replace(spelt[axis], unsigned=None)
                continue
            extent, number = spell_extent(out, self.array, axis), constant_of(self.indices[axis])
            if number is not None and spelt[axis].text == str(number):
                spelt[axis] = cpp.binary(extent, "-", cpp.number(-int(number)))
            else:
                spelt[axis] = cpp.call("kt::wrap_negative", spelt[axis], extent, *self._excuse(out, axis))
        return spelt

    def place(self, out: Emitter) -> cpp.Expr:
        """The element, as C++ subscripts it."""
        out.include("subscript")
        array, indices = self.owner(out), [index.assigned for index in self.subscripts(out)]
        if not self.is_c_array and len(indices) != 1:
            return self.field_in(out, cpp.call(array, *indices))
        for index in indices:
            array = cpp.subscript(array, index)
        return self.field_in(out, array)

    def field_in(self, out: Emitter, element: cpp.Expr) -> cpp.Expr:
        return spell_path(out, element, dtype_of(self.array), self.path)

    def address(self, out: Emitter) -> cpp.Expr:
        if self.space is None and out.is_read_only(self.array) and not self.path:
            out.include("subscript")
            return cpp.call(f"{self.owner(out)}.address", *(index.assigned for index in self.subscripts(out)))
        return cpp.unary("&", self.place(out))

    def accessor(self, out: Emitter, function: str, *inputs: object) -> cpp.Expr:
        """Call one of the functions that the CPU back end can watch."""
        out.include("watched")
        space = self.space.name.title() if self.space else "ReadOnly" if out.is_read_only(self.array) else "Global"
        template = [f"kt::Space::{space}", *[self.width] * (self.width > 1)]
        return cpp.call(f"kt::{function}", self.address(out), *inputs, template=template)

    def bounded(self, out: Emitter, function: str, *inputs: object) -> cpp.Expr:
        """Call one of the functions that leave alone what lies outside the array."""
        out.include("subscript")
        return cpp.call(f"kt::{function}", self.owner(out), *inputs, *self.subscripts(out))

    def or_zero(self, out: Emitter, found: cpp.Expr) -> cpp.Expr:
        if not self.mask:
            return found
        out.include("watched")
        return cpp.ternary(out.scalar(self.mask), found, cpp.call(f"kt::zero<{out.value_type(self.result)}>"))

    def if_inside(self, out: Emitter, statement: cpp.Expr) -> None:
        out.statement(f"if ({out.scalar(self.mask)}) {statement}" if self.mask else statement)


@dataclass(eq=False)
class Read(ElementAccess, Query):
    kind = "read"

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return self.space is Space.LOCAL

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        if out.kernel.options.checked:
            return self.or_zero(out, self._watched(out))
        if self.is_deferred and len(self.indices) == len(self.from_end) == 1:
            out.include("bounds")
            return self.field_in(out, cpp.call("kt::item_or_zero", *map(out.scalar, (self.array, *self.indices))))
        if self.owned or self.is_deferred:
            return self.field_in(out, self.bounded(out, "read_or_zero"))
        if self.space is None and out.is_read_only(self.array) and out.effects.may_follow_a_write(self):
            if self.path:
                return cpp.call("kt::load_constant", self.address(out))
            out.include("subscript")
            return cpp.call(f"{self.owner(out)}.unchanged", *(index.assigned for index in self.subscripts(out)))
        return self.place(out)

    def name_hint(self) -> str:
        return "_".join([name_of(self.array), *(self.path or ["item"])])

    def _watched(self, out: Emitter) -> cpp.Expr:
        """A struct is read field by field, since nothing need have written its padding."""
        if not isinstance(dtype := self.dtype, StructDType):
            return self.accessor(out, "read_element")
        return cpp.Expr(f"{out.type(dtype)}{cpp.braces(self.of_field(name)._watched(out) for name, _ in dtype.fields)}")

    def of_field(self, *path: str) -> Read:
        return replace(self, path=(*self.path, *path))


@dataclass(eq=False)
class Write(ElementAccess):
    kind = "write"

    value: Value

    def emit(self, out: Emitter) -> None:
        value = out.scalar(self.value)
        if out.kernel.options.checked:
            self.if_inside(out, self.accessor(out, "write_element", value))
        elif self.owned and self.path:
            out.include("field_store")
            members = member_pointers(out, dtype_of(self.array), self.path)
            out.statement(self.bounded(out, f"write_field_or_drop<{members}>", value))
        elif self.owned:
            out.statement(self.bounded(out, "write_or_drop", value.assigned))
        else:
            out.assign(self.place(out), value, compound="::" not in self.dtype.cpp and self.dtype.bitwidth >= 32)


@dataclass(eq=False)
class Select(Derived, ElementAccess, Query):
    """The view that is left by indices for the leading axes. It reads no memory, but its indices are tested alike."""

    kind = "view"

    is_unfolded: bool = field(default=False, kw_only=True)  # a subscript beside it has taken over its indices

    @property
    def label(self) -> str:
        op = self.array.op
        return label_of(op.array if self.array.name is None and isinstance(op, views.Permute) else self.array)

    def result_types(self) -> Sequence[Type]:
        type = views.view_type(self.array) or self.array.type
        assert isinstance(type, StridedType)
        return [replace(type, spec=views.rearranged(type.spec, range(len(self.indices), type.spec.rank)))]

    def effects(self) -> Effects:
        return [MAY_TRAP]

    def whole_axis(self, axis: int) -> int | None:
        return None if self.is_c_array else axis + len(self.indices)

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("view")
        if self.is_c_array:
            return cpp.call("kt::view", self.place(out), spell_extent(out, self.array, len(self.indices)))
        indices, op = [index.assigned for index in self.subscripts(out)], self.array.op
        if self.array in out.plan.inlined and isinstance(op, views.Permute) and op.axes == (1, 0):
            return cpp.call(f"{self.owner(out, op.array)}.column", *indices)
        return cpp.call(f"{self.owner(out)}.row", *indices)

    def emit(self, out: Emitter) -> None:
        if self.mask:  # the tests of later subscripts could not tell that the whole view lies outside
            out.statement(f"if ({cpp.unary('!', out.scalar(self.mask))}) kt::exit_thread()")
        super().emit(out)

    def name_hint(self) -> str:
        return f"{name_of(self.array)}_{'column' if isinstance(self.array.op, views.Permute) else 'row'}"


def thread_array(item: Any, *, writes: bool) -> Value:
    """Check for an array that a thread can subscript."""
    if isinstance(item, Value) and views.space_of(item):
        return item
    return arrays.writable(item) if writes else arguments.array(item, "the array")


def _index(array: Value, axis: int, item: Any) -> Value:
    index = arguments.integer_scalar(item, "each index")
    extent, number = known_extents(array)[axis], constant_of(index)
    if extent is not None and number is not None and not -extent <= number < extent:
        raise TileValueError(f"the index {number} is out of range for axis {axis} of {describe(array)}, of {extent}")
    return cast(index, arguments.dtype_of(index))


def locate(array: Value, key: Any) -> tuple[tuple[Value, ...], tuple[int, ...]]:
    """Check a subscript. Return its indices, and the axes along which they may count from the end."""
    items, rank = key if isinstance(key, tuple) else (key,), len(known_extents(array))
    if len(items) != rank or not all(map(_is_scalar, items)):
        raise TileTypeError(
            f"this subscript needs one integer for each of the {rank} axes of {describe(array)}",
            help="kt.load and kt.store move whole tiles",
        )
    return checked_indices(array, items)


def checked_indices(array: Value, items: Sequence[Any]) -> tuple[tuple[Value, ...], tuple[int, ...]]:
    indices = tuple(_index(array, axis, item) for axis, item in enumerate(items))
    return indices, tuple(k for k, index in enumerate(indices) if _may_be_negative(index))


def _may_be_negative(index: Value) -> bool:
    number = constant_of(index)
    return index.dtype.signed and (number is None or number < 0)


def _is_scalar(item: Any) -> bool:
    return isinstance(item, Number) or (arguments.is_tile(item) and not item.shape)


def storable(item: Any, dtype: DType, what: str = "the value to store") -> Value:
    """Convert a value as NumPy's `same_kind` casting would: it may be rounded or wrap, but keeps its fraction."""
    if isinstance(dtype, StructDType):
        return _assembled(item, dtype)
    if dtype.is_complex:
        return complexes.to_complex(item, dtype)
    if complexes.is_complex(item):
        raise TileTypeError(f"{what} must be {dtype}, but it is complex", help="store its `.real`, `.imag` or `abs`")
    value = arguments.scalar(item, what)
    if arguments.dtype_of(value).kind > dtype.kind and not can_store(value, dtype):
        raise TileTypeError(
            f"{what} must be {dtype}, but it is {describe(value)}", help=f"convert it with `kt.{dtype}(...)`"
        )
    if not isinstance(value, Value):
        check_fits(value, dtype)
    return cast(value, dtype)


def _assembled(item: Any, dtype: StructDType) -> Value:
    if arguments.is_tile(item) and item.dtype is dtype:
        return cast(item, dtype)
    names = tuple(name for name, _ in dtype.fields)
    parts = item.items if getattr(item, "names", None) == names else item
    if not (isinstance(parts, tuple) and len(parts) == len(names) and getattr(parts, "_fields", names) == names):
        raise TileTypeError(
            f"the value to store must be {dtype}, but it is {describe(item)}",
            help="store a dataclass with those fields, or a tuple with an item for each",
        )
    return build(Assemble(dtype, tuple(map(storable, parts, (each for _, each in dtype.fields)))))


def unfolded(array: Value) -> tuple[Value, tuple[Value, ...]]:
    """The array and the leading indices behind a row that the user has given no name. Any other array has none."""
    op = array.op
    if not isinstance(op, Select) or array.name is not None:
        return array, ()
    op.is_unfolded |= op in reversed(builder().block.ops)
    return op.array, op.indices


def _joined(array: Value, keys: Sequence[Any]) -> tuple[Value, tuple[Any, ...]]:
    """`m[i][j]` as `m[i, j]`, whose tests can leave a loop even if `i` changes in it."""
    whole, leading = unfolded(array)
    return whole, (*leading, *keys)


def read(array: Value, keys: Sequence[Any]) -> Any:
    array, key = _joined(array, keys)
    indices, from_end = locate(array, key)
    return build(Read(array, indices, from_end=from_end))


def write(array: Value, keys: Sequence[Any], item: Any) -> None:
    array, key = _joined(array, keys)
    indices, from_end = locate(thread_array(array, writes=True), key)
    builder().add(Write(array, indices, storable(item, dtype_of(array)), from_end=from_end))


def select(array: Value, keys: Sequence[Any]) -> Value:
    array, key = _joined(array, keys)
    indices, from_end = checked_indices(array, key)
    return build(Select(array, indices, from_end=from_end))


def is_element(keys: Sequence[Any]) -> bool:
    """Whether a subscript has no slice and no tile in it."""
    return all(map(_is_scalar, keys))
