"""`load` and `store`: whole tiles, addressed in units of tiles."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Anchor, Convert, Op, Value
from kt.transpiler.ir.effects import Effects, Kind
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.registers import THREAD, Layout
from kt.transpiler.ops import arguments, arrays, atomics, padding_values
from kt.transpiler.ops.arithmetic import add, cdiv, mul, saturated
from kt.transpiler.ops.casts import cast, implicit_cast
from kt.transpiler.ops.coalescing import Pattern
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope, PaddingMode
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.gather import Gather, Indexed, Scatter, checked_mask, gather
from kt.transpiler.ops.lists import is_whole
from kt.transpiler.ops.logic import bitwise_and, less_equal, where
from kt.transpiler.ops.pointer_views import PointerView, longest_run_of
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import permuted, reshaped
from kt.transpiler.ops.views import inverse, underlying

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def pattern(array: Value, tile: TileType) -> Pattern:
    spec, axis = array.spec, array.spec.unit_axis
    likely = VECTOR_BYTES // spec.dtype.itemsize if spec.often_aligned else 1
    return Pattern(tile, None if axis is None or tile.shape[axis] == 1 else axis, longest_run_of(array), likely)


def _owner(op: Load | Store, layout: Layout | None) -> Hashable | None:
    """Tiles of one shape either coincide or are apart, so one layout gives an element to the same thread each time."""
    tiling = op.array.op.tiling if isinstance(op.array.op, PointerView) else None
    if layout is None or (tiling is None and not op.is_argument):
        return None
    threads = tuple(tuple(bit if bit.source == THREAD else None for bit in bits) for bits in layout.axes)
    return tiling, layout.shape, threads


def tile_index(out: Emitter, index: tuple[Value, ...]) -> cpp.Expr:
    return cpp.braces(map(out.scalar, index))


@dataclass(eq=False)
class Load(Op):
    """The tile's axes are in the array's order."""

    fits_any_group = True

    array: Value
    index: tuple[Value, ...]
    shape: Shape
    padding: PaddingMode
    allow_tma: bool = True
    has_copies: bool | None = None  # several threads read each element
    is_argument: bool = True  # if not, the array's tiles may straddle those of another access
    evict_first: bool = False

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.array.dtype, self.shape)]

    @property
    def moves_tiles(self) -> bool:
        return self.result.is_distributed

    @property
    def pads_with_zeros(self) -> bool:
        return self.padding in (PaddingMode.UNDETERMINED, PaddingMode.ZERO)

    @property
    def pattern(self) -> Pattern:
        return pattern(self.array, self.result.tile)

    def effects(self) -> Effects:
        owner = None if self.has_copies else _owner(self, self.result.layout)
        return arrays.accesses(self.array, Kind.READ, owner=owner)

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [self.pattern.anchor(self.result, kernel.group.count)]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.result.layout = self.pattern.choose(self.result.layout, kernel.group.count, loads=True)
        self.has_copies = self.result.layout.copies_mask(kernel.group.count) != 0 or None

    def emit(self, out: Emitter) -> None:
        out.include("load")
        layout = self.result.assigned_layout
        padding = [] if self.pads_with_zeros else [padding_values.spell_mode(out, self.padding, self.array.dtype)]
        inputs = (out.group, out.scalar(self.array), tile_index(out, self.index), *padding)
        template = (out.layout(layout), cpp.labelled("Run", self.pattern.run(layout)))
        out.define(self.result, cpp.call("kt::load", *inputs, template=template), f"{arrays.stem_of(self.array)}_tile")


@dataclass(eq=False)
class Store(Op):
    fits_any_group = True

    array: Value
    index: tuple[Value, ...]
    tile: Value
    allow_tma: bool = True
    is_argument: bool = True

    @property
    def moves_tiles(self) -> bool:
        return self.tile.is_distributed

    @property
    def pattern(self) -> Pattern:
        return pattern(self.array, self.tile.tile)

    def effects(self) -> Effects:
        return arrays.accesses(self.array, Kind.WRITE, owner=_owner(self, self.tile.layout))

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [self.pattern.anchor(self.tile, kernel.group.count)]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        layout = self.pattern.choose(self.tile.layout, kernel.group.count, loads=False)
        self.tile = convert(self.tile, layout, exactly=True)

    def emit(self, out: Emitter) -> None:
        out.include("store")
        layout = self.tile.assigned_layout
        inputs = (out.group, out.scalar(self.array), tile_index(out, self.index), out.registers(self.tile))
        template = (out.layout(layout), cpp.labelled("Run", self.pattern.run(layout)))
        out.statement(cpp.call("kt::store", *inputs, template=template))

    def name_for(self, operand: Value) -> str | None:
        return f"{arrays.stem_of(self.array)}_tile" if operand is self.tile else None


def axis_order(order: Any, rank: int) -> tuple[int, ...]:
    if isinstance(order, str):
        if order not in ("C", "F"):
            raise TileValueError(f'`order` must be "C", "F" or a tuple of axes, but it is {order!r}')
        return tuple(range(rank))[:: 1 if order == "C" else -1]
    return arguments.permutation(order, rank, "`order`")


def _index(array: Value, index: Any, order: tuple[int, ...]) -> tuple[Value, ...]:
    """Check an index, and return it in the array's order and index dtype."""
    items = [arguments.scalar(item, "each item of `index`") for item in arrays.index_tuple(array, index, "`index`")]
    for item in items:
        if not arguments.dtype_of(item).is_integer:
            raise TileTypeError(f"each item of `index` must be an integer, but one is {arguments.describe(item)}")
    return tuple(saturated(items[axis], arrays.index_dtype(array)) for axis in inverse(order))


def check_rank(array: Value, shape: Shape, what: str) -> None:
    if shape and len(shape) != array.spec.rank:
        raise TileTypeError(
            f"{what} has the shape {shape}, but it must have the rank of {arguments.describe(array)}",
            help="give the other axes an extent of 1",
        )


def origin(place: Value, step: int) -> Any:
    """`place * step`. A product that would wrap, perhaps into the array, becomes the least integer."""
    if step == 1:
        return place
    known, (low, high) = constant_of(place), place.dtype.limits
    most = high // step
    if known is not None:
        return constant(known * step if abs(known) <= most else low, place.dtype)
    fits = bitwise_and(less_equal(-most, place), less_equal(place, most))
    return where(fits, mul(place, step), constant(low, place.dtype))


def counting_from(start: Value, shape: Shape, axis: int) -> Any:
    """`start` plus each element's coordinate along `axis`, as a tile that broadcasts to `shape`."""
    if shape[axis] == 1:
        return reshaped(start, (1,) * len(shape))
    return coordinate(shape, axis) if constant_of(start) == 0 else add(start, coordinate(shape, axis))


def first_element(array: Value, index: Any, shape: Shape, steps: Shape = ()) -> tuple[Value, ...]:
    """Where the tile at `index` starts, if tiles start `steps` apart; by default, `shape`."""
    position = _index(array, index, tuple(range(array.spec.rank)))
    distances = steps or shape or (1,) * len(position)
    return tuple(origin(place, step) for place, step in zip(position, distances, strict=True))


def element_indices(starts: tuple[Value, ...], shape: Shape) -> tuple[Any, ...]:
    return tuple(counting_from(start, shape, axis) for axis, start in enumerate(starts)) if shape else starts


def as_loaded(tile: Value, starts: tuple[Value | None, ...], padding: PaddingMode, allow_tma: bool = True) -> Value:
    """Record that a tile which was read element by element is a load's, so that its default padding is absent."""
    reader = underlying(tile).op
    assert isinstance(reader, Indexed)
    reader.starts = starts if padding is PaddingMode.UNDETERMINED else ()
    if isinstance(reader, Gather):
        reader.allow_tma = allow_tma
    return tile


@builtin
def load(
    array: Any,
    /,
    index: Any,
    shape: Any,
    *,
    order: Any = "C",
    mask: Any = None,
    padding_mode: Any = PaddingMode.UNDETERMINED,
    check_bounds: Any = True,
    latency: Any = None,
    allow_tma: Any = None,
    evict_first: Any = False,
    memory_order: Any = MemoryOrder.WEAK,
    memory_scope: Any = MemoryScope.NONE,
) -> Any:
    """Return the tile of `shape` whose first element is at `index * shape`. A `shape` of `()` loads one element.

    Elements outside the array are filled by `padding_mode`, whatever `check_bounds` says. By default they are absent:
    reductions, scans and sorts skip them, and all else sees zeros. An element whose `mask` is false is not read, and
    counts as outside the array; the mask is bool, and broadcasts to `shape`. Axis `k` of the tile, of `index` and of
    `shape` runs along axis `order[k]` of the array. With a `memory_order` of RELAXED or ACQUIRE, which needs a
    `memory_scope`, each element is read atomically. `evict_first` says that the tile will not be read again soon, so
    L2 should drop it before other data. Only a load by TMA follows that hint.
    """
    source, extents = arguments.array(array, "the source of `load`"), arguments.shape(shape)
    check_rank(source, extents, "the tile")
    axes = axis_order(order, source.spec.rank)
    position, padding = _index(source, index, axes), padding_values.checked_mode(padding_mode, source.dtype)
    arguments.flag(check_bounds, "`check_bounds`")
    may_use_tma, is_streamed = arguments.hints(latency, allow_tma), arguments.flag(evict_first, "`evict_first`")
    in_array_order = tuple(extents[axis] for axis in inverse(axes)) if extents else ()
    visible, is_weak = checked_mask(mask, extents), atomics.is_weak(memory_order, memory_scope)
    if visible or not is_weak:
        visible = permuted(visible, inverse(axes)) if visible and visible.shape else visible
        starts = first_element(source, position, in_array_order)
        places, fill = element_indices(starts, in_array_order), padding_values.of_mode(padding, source.dtype)
        if is_weak:
            found = gather(source, places, mask=visible, padding_value=fill)
        else:
            found = atomics.atomic(atomics.LOAD, source, places, [fill], visible, memory_order, memory_scope)
        return permuted(as_loaded(found, starts, padding, may_use_tma), axes if extents else ())
    if math.prod(extents) == 1:
        found = build(Gather(source, position, (), None, padding_values.of_mode(padding, source.dtype)))
        return reshaped(as_loaded(found, position, padding), extents)
    place = source, position, in_array_order
    tile = build(Load(*place, padding, may_use_tma, is_argument=is_whole(source), evict_first=is_streamed))
    return permuted(tile, axes)


@builtin
def store(
    array: Any,
    /,
    index: Any,
    tile: Any,
    *,
    order: Any = "C",
    check_bounds: Any = True,
    latency: Any = None,
    allow_tma: Any = None,
    memory_order: Any = MemoryOrder.WEAK,
    memory_scope: Any = MemoryScope.NONE,
) -> None:
    """Write `tile` with its first element at `index * tile.shape`. Elements outside the array are skipped.

    `order` is as for `load`. With a `memory_order` of RELAXED or RELEASE, which needs a `memory_scope`, each element is
    written atomically.
    """
    target = arrays.writable(array)
    value = implicit_cast(arguments.operand(tile, "the tile to store"), target.dtype, "the tile to store")
    check_rank(target, value.shape, "the tile to store")
    axes = axis_order(order, target.spec.rank)
    position = _index(target, index, axes)
    arguments.flag(check_bounds, "`check_bounds`")
    may_use_tma = arguments.hints(latency, allow_tma)
    value = permuted(value, inverse(axes)) if value.is_distributed else value
    if not atomics.is_weak(memory_order, memory_scope):
        places = element_indices(first_element(target, position, value.shape), value.shape)
        atomics.atomic(atomics.STORE, target, places, [value], None, memory_order, memory_scope)
    elif value.is_distributed:
        builder().add(Store(target, position, value, may_use_tma, is_argument=is_whole(target)))
    else:
        builder().add(Scatter(target, position, (), None, reshaped(value, ())))


@builtin
def num_tiles(array: Any, /, axis: Any, shape: Any, order: Any = "C") -> Any:
    """Return how many tiles of `shape` it takes to cover `array` along `axis` of the tiles, as int32."""
    source, extents = arguments.array(array, "the first argument of `num_tiles`"), arguments.shape(shape)
    check_rank(source, extents, "the tile")
    place = arguments.axis(axis, source.spec.rank)
    step = (shape[place] if isinstance(shape, tuple) else shape) if extents else 1
    return cast(cdiv(arrays.extent(source, axis_order(order, source.spec.rank)[place]), step), int32)
