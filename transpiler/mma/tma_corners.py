"""Where a tile of an argument, or of a slice of one, lies in the coordinates of the argument's tensor map.

TMA clips a box only at the map's own extents, and those are fixed before the launch. So where a slice ends along the
rows, the map's rows are a *window* of one tile's length, and one more axis says before which row of the array the
window ends. A tile of 8 rows, of which 3 lie in the slice, starts at row 5 of a window that ends with the slice:

    array    . . . . . s s s s s s s s s s s . . . . .
    window                 0 1 2 3 4 5 6 7
    tile                             0 1 2 3 4 5 6 7        the last five are outside the map

The same holds along the columns, where the further axis counts in 16 bytes.

Of a pointer's view, a launch knows only the distance between the rows. Its map has both windows, and two further axes
that can put them at any address. `kt/memory_map.cuh` finds those coordinates.
"""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES, Size, SizeOperation
from kt._core.dtypes import int32, int64
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType, Shape
from kt.transpiler.mma.pitches import pitch_of
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arithmetic import ADD, MUL, add, floordiv, maximum, mul, sub
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.lists import ListItem
from kt.transpiler.ops.logic import bitwise_and, less, less_equal, where
from kt.transpiler.ops.memory import origin
from kt.transpiler.ops.pointer_arithmetic import known_alignment
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.ops.subarrays import SliceArray
from kt.transpiler.padding.rooms import Rooms

_MAX_RANK = 5


@dataclass(frozen=True)
class Corner:
    array: Value  # an argument, an item of a list, or a pointer
    index: tuple[Value, ...]  # in the array's order, and then the end of each window
    counting: Counting

    @property
    def item(self) -> Value | None:
        """The array's index in its list."""
        return self.array.op.index if isinstance(self.array.op, ListItem) else None


def slices_of(array: Value) -> tuple[Value, list[SliceArray]]:
    """The array that this one is a part of, and the slices that lead from there."""
    slices: list[SliceArray] = []
    while isinstance(array.op, SliceArray):
        slices.insert(0, array.op)
        array = array.op.array
    return array, slices


def has_tensor_map(kernel: KernelIR, array: Value, axes: tuple[int, ...], *, may_clip: bool = True) -> bool:
    """Whether TMA can move boxes that lie along `axes` of an array. Unless it `may_clip`, no slice may cut those."""
    if isinstance(view := array.op, PointerView):
        is_known = _base_of(kernel, array) is not None and pitch_of(kernel, view) is not None
        return is_known and may_clip and array.spec.whole_vectors and array.spec.rank == len(axes)
    whole, slices = slices_of(array)
    if not (whole in kernel.parameters or isinstance(whole.op, ListItem)) or not whole.spec.tensor_map:
        return False
    clipped = {op.axis for op in slices}.intersection(axes)
    is_aligned = array.spec.whole_vectors or array.spec.unit_axis not in clipped
    return is_aligned and (may_clip or not clipped) and whole.spec.rank + len(clipped) <= _MAX_RANK


def corner_of_tile(array: Value, index: tuple[Value, ...], extents: Shape, axes: tuple[int, ...]) -> Corner:
    """Build the corner of the tile at `index`, which counts in tiles, and which has `extents` along `axes`."""
    if isinstance(view := array.op, PointerView):
        base, pitch = _base_of(builder().kernel, array), pitch_of(builder().kernel, view)
        assert base and pitch is not None
        place = (base, view.pointer, *[_as_launched(pitch)][: len(axes) - 1], *(view.extents[axis] for axis in axes))
        return Corner(view.pointer, place, Counting(in_elements=True, windows=extents[::-1][: len(axes)], pitch=pitch))
    whole, slices = slices_of(array)
    places, ends, windows = _shifted(array, index, axes), [], []
    if {op.axis for op in slices}.isdisjoint(axes):
        return Corner(whole, tuple(places), IN_TILES)
    for axis, size in zip(reversed(axes), reversed(extents), strict=False):
        is_clipped = any(op.axis == axis for op in slices)
        windows.append(int(size) * is_clipped)
        if not is_clipped:
            places[axis] = origin(index[axis], size)
            continue
        name = f"{array.name or 'part'}_{'columns' if axis == axes[-1] else 'rows'}"
        inside = Rooms().in_tile(_extent(array, axis), index[axis], size, name)
        assert isinstance(inside, Value)
        end = _in_whole(array, axis, inside if constant_of(index[axis]) == 0 else add(mul(index[axis], size), inside))
        ends.append(floordiv(end, arrays.widest_run(whole.spec)) if axis == axes[-1] else end)
        places[axis] = sub(size, inside)
        places[axis].name, ends[-1].name = f"{name}_start", ends[-1].name or f"{name}_end"
    return Corner(whole, (*places, *ends), Counting(in_elements=True, windows=tuple(windows)))


def _base_of(kernel: KernelIR, view: Value) -> Value | None:
    """The pointer argument that a view is sure to come from, if a map can start there."""
    assert isinstance(type := view.type, ArrayType)
    if type.is_foreign or len(type.arguments) != 1:
        return None
    base = _parameter(kernel, *type.arguments)
    return base if known_alignment(base) >= VECTOR_BYTES else None


def _parameter(kernel: KernelIR, argument: int) -> Value:
    return next(value for value, each in kernel.parameters.items() if each.argument == argument)


def _as_launched(size: Size) -> Value:
    """Build a pitch as its map has it. The kernel's own arithmetic may wrap sooner."""
    if isinstance(size, int):
        return constant(size, int32 if size <= int32.limits[1] else int64)
    if isinstance(size, SizeOperation):
        left, right = (cast(_as_launched(each), int64) for each in (size.left, size.right))
        return apply(ADD if size.operator == "+" else MUL, int64, left, right)
    return cast(_parameter(builder().kernel, size.argument), int32)


def corner_at(array: Value, element: tuple[Value, ...], axes: tuple[int, ...]) -> Corner:
    """Build the corner of the box that starts at `element`. No slice may cut its `axes`."""
    return Corner(slices_of(array)[0], tuple(_shifted(array, element, axes)), Counting(in_elements=True))


def _shifted(array: Value, index: tuple[Value, ...], axes: tuple[int, ...]) -> list[Value]:
    """Along any other of the axes, a box lies either wholly within the slice or wholly outside it."""
    places = list(index)
    for axis in sorted({op.axis for op in slices_of(array)[1]}.difference(axes)):
        is_inside = bitwise_and(less_equal(0, index[axis]), less(index[axis], _extent(array, axis)))
        places[axis] = where(is_inside, _in_whole(array, axis, index[axis]), -1)
    return places


def _extent(array: Value, axis: int) -> Value:
    return build(arrays.Extent(array, axis))


def _in_whole(array: Value, axis: int, place: Value) -> Value:
    """Where a place in a part lies in the whole array, provided that the part is not empty."""
    for start in (op.start for op in slices_of(array)[1] if op.axis == axis):
        known = constant_of(start)
        if known is None or known > 0:
            place = add(start if known else maximum(start, 0), place)
    return place
