"""Where a tile of an argument, or of a slice of one, lies in the coordinates of the argument's tensor map.

TMA clips a box only at the map's own extents, and those are fixed before the launch. So where a slice ends along the
rows, the map's rows are a *window* of one tile's length. A tile of 8 rows, of which 3 lie in the slice, starts at row 5
of a window that ends with the slice:

    array    . . . . . s s s s s s s s s s s . . . . .
    window                 0 1 2 3 4 5 6 7
    tile                             0 1 2 3 4 5 6 7        the last five are outside the map

The same holds along the columns. In place of the array's other axes, such a map has two that count 16 bytes and 16 GiB.
They say how far the window lies from the array's start, modulo 2**64, since it may lie before. The map itself may not:
TMA touches its first address whenever a box leaves it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES, WINDOW_STEPS
from kt._core.dtypes import int32, int64, uint64
from kt.transpiler.hw.corner import IN_TILES, Counting
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.mma.memory_maps import against_memory_map, place_in_memory
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arithmetic import add, floordiv, maximum, mod, mul, sub
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.lists import ListItem
from kt.transpiler.ops.logic import bitwise_and, less, less_equal, where
from kt.transpiler.ops.memory import origin
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.ops.subarrays import SliceArray
from kt.transpiler.padding.rooms import Rooms


@dataclass(frozen=True)
class Corner:
    array: Value  # an argument, an item of a list, or a pointer
    index: tuple[Value, ...]  # in the array's order; or, if there are windows, in the map's from the outermost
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
    return not clipped or (is_aligned and may_clip and kernel.target.has_wrapping_tma)


def corner_of_tile(array: Value, index: tuple[Value, ...], extents: Shape, axes: tuple[int, ...]) -> Corner:
    """Build the corner of the tile at `index`, which counts in tiles, and which has `extents` along `axes`."""
    if isinstance(view := array.op, PointerView):
        return Corner(view.pointer, *place_in_memory(view, extents, axes))
    whole, slices = slices_of(array)
    clipped = {op.axis for op in slices}.intersection(axes)
    if not clipped:
        return Corner(whole, tuple(_shifted(array, index, axes)), IN_TILES)
    sizes = dict(zip(reversed(axes), reversed(extents), strict=False))
    starts, window = {axis: origin(index[axis], size) for axis, size in sizes.items() if axis not in clipped}, {}
    for axis in sorted(clipped):
        name, size = f"{array.name or 'part'}_{'columns' if axis == axes[-1] else 'rows'}", sizes[axis]
        inside = Rooms().in_tile(_extent(array, axis), index[axis], size, name)
        starts[axis] = sub(size, inside)
        starts[axis].name = f"{name}_start"
        first = _in_whole(array, axis, mul(index[axis], size))
        window[axis] = sub(first, starts[axis])
    others = [axis for axis in range(array.spec.rank) if axis not in axes]
    low, high = _distance(whole, window | {axis: _in_whole(array, axis, index[axis]) for axis in others}, axes)
    if others:
        high = where(functools.reduce(bitwise_and, [_is_inside(array, axis, index[axis]) for axis in others]), high, -1)
    windows = tuple(int(size) * (axis in clipped) for axis, size in sizes.items())
    return Corner(whole, (high, low, *(starts[axis] for axis in axes)), Counting(in_elements=True, windows=windows))


def _distance(array: Value, place: dict[int, Value], axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The two coordinates that lead from an array's start to an element."""
    terms = []
    for axis, index in place.items():
        terms.append(cast(index, int64))
        if axis != array.spec.unit_axis:
            stride = build(arrays.Stride(array, axis))
            stride = where(less(1, _extent(array, axis)), stride, 0) if axis in axes else stride  # as in the map
            terms[-1] = mul(terms[-1], cast(stride, int64))
    distance = mul(cast(functools.reduce(add, terms), uint64), array.dtype.itemsize)
    distance.name = f"{array.name or 'part'}_window"
    low = cast(mod(floordiv(distance, VECTOR_BYTES), WINDOW_STEPS), int32)
    return low, cast(floordiv(distance, VECTOR_BYTES * WINDOW_STEPS), int32)


def corner_at(array: Value, element: tuple[Value, ...], axes: tuple[int, ...]) -> Corner:
    """Build the corner of the box that starts at `element`. No slice may cut its `axes`."""
    return Corner(slices_of(array)[0], tuple(_shifted(array, element, axes)), Counting(in_elements=True))


def _shifted(array: Value, index: tuple[Value, ...], axes: tuple[int, ...]) -> list[Value]:
    """Along any other of the axes, a box lies either wholly within the slice or wholly outside it."""
    places = list(index)
    for axis in sorted({op.axis for op in slices_of(array)[1]}.difference(axes)):
        places[axis] = where(_is_inside(array, axis, index[axis]), _in_whole(array, axis, index[axis]), -1)
    return places


def _is_inside(array: Value, axis: int, index: Value) -> Value:
    is_inside: Value = bitwise_and(less_equal(0, index), less(index, _extent(array, axis)))
    return is_inside


def _extent(array: Value, axis: int) -> Value:
    return build(arrays.Extent(array, axis))


def _in_whole(array: Value, axis: int, place: Value) -> Value:
    """Where a place in a part lies in the whole array, provided that the part is not empty."""
    for start in (op.start for op in slices_of(array)[1] if op.axis == axis):
        known = constant_of(start)
        if known is None or known > 0:
            place = add(start if known else maximum(start, 0), place)
    return place
