"""Where a tile of an argument, or of a slice of one, lies in the coordinates of the argument's tensor map.

TMA clips a box only at the map's own extents, and those are fixed before the launch. So where a slice ends along the
rows, the map's rows are a *window* of one tile's length, and one more axis says before which row of the array the
window ends. A tile of 8 rows, of which 3 lie in the slice, starts at row 5 of a window that ends with the slice:

    array    . . . . . s s s s s s s s s s s . . . . .
    window                 0 1 2 3 4 5 6 7
    tile                             0 1 2 3 4 5 6 7        the last five are outside the map

The same holds along the columns, where the further axis counts in 16 bytes.
"""

from __future__ import annotations

from dataclasses import dataclass

from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.mma.memory_maps import against_memory_map, place_in_memory
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arithmetic import add, floordiv, maximum, mul, sub
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.lists import ListItem
from kt.transpiler.ops.logic import bitwise_and, less, less_equal, where
from kt.transpiler.ops.memory import origin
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
        return may_clip and array.spec.rank == len(axes) and not against_memory_map(kernel, view)
    whole, slices = slices_of(array)
    if not (whole in kernel.parameters or isinstance(whole.op, ListItem)) or not whole.spec.tensor_map:
        return False
    clipped = {op.axis for op in slices}.intersection(axes)
    is_aligned = array.spec.whole_vectors or array.spec.unit_axis not in clipped
    return is_aligned and (may_clip or not clipped) and whole.spec.rank + len(clipped) <= _MAX_RANK


def corner_of_tile(array: Value, index: tuple[Value, ...], extents: Shape, axes: tuple[int, ...]) -> Corner:
    """Build the corner of the tile at `index`, which counts in tiles, and which has `extents` along `axes`."""
    if isinstance(view := array.op, PointerView):
        return Corner(view.pointer, *place_in_memory(view, extents, axes))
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
