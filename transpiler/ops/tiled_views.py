"""Other ways to address tiles of an array: tiled views, and rows chosen by index."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kt._core.dtypes import int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import ArrayType, Shape
from kt.transpiler.ops import arguments, arrays, atomics, memory, padding_values
from kt.transpiler.ops.arithmetic import cdiv, saturated
from kt.transpiler.ops.casts import cast, implicit_cast
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope, PaddingMode
from kt.transpiler.ops.gather import gather, scatter
from kt.transpiler.ops.registry import builtin, host_builtin, method
from kt.transpiler.ops.shapes import broadcast, reshaped


def _view_atomic(name: str, operation: atomics.Operation) -> Callable[..., Any]:
    def update(self: TiledView, index: Any, update: Any, /) -> None:
        places = self._places(index)
        atomics.atomic(operation, self.array, places, [update], None, MemoryOrder.RELAXED, MemoryScope.DEVICE)

    update.__name__ = f"atomic_store_{name}"
    update.__doc__ = f"Do `kt.atomic_{name}` on the tile at `index`, relaxed and for the device, with no result."
    return builtin(update)


@dataclass(frozen=True)
class TiledView(Composite):
    """An array seen as a grid of tiles of `tile_shape`, whose first elements are `traversal_steps` apart.

    A kernel makes one with `array.tiled_view(...)`.
    """

    array: Any
    tile_shape: Shape = field(metadata=FIXED)
    traversal_steps: Shape = field(metadata=FIXED)
    padding_mode: PaddingMode = field(metadata=FIXED)

    @property
    def dtype(self) -> Any:
        """The dtype of the elements."""
        return self.array.dtype

    @property
    def _is_regular(self) -> bool:
        return self.traversal_steps == (self.tile_shape or (1,) * self.array.spec.rank)

    def _starts(self, index: Any) -> tuple[Value, ...]:
        return memory.first_element(self.array, index, self.tile_shape, self.traversal_steps)

    def _places(self, index: Any) -> tuple[Any, ...]:
        return memory.element_indices(self._starts(index), self.tile_shape)

    @builtin
    def num_tiles(self, axis: Any) -> Any:
        """Return how many tiles start inside the array along `axis`, as int32."""
        place = arguments.axis(axis, self.array.spec.rank)
        return cast(cdiv(arrays.extent(self.array, place), self.traversal_steps[place]), int32)

    @builtin
    def load(self, index: Any, *, check_bounds: Any = True, latency: Any = None, allow_tma: Any = None) -> Any:
        """Return the tile at `index`. Elements outside the array are filled by the view's padding mode."""
        options = {"check_bounds": check_bounds, "latency": latency}
        if self._is_regular:
            return memory.load(
                self.array, index, self.tile_shape, padding_mode=self.padding_mode, allow_tma=allow_tma, **options
            )
        padding, starts = padding_values.of_mode(self.padding_mode, self.dtype), self._starts(index)
        found = gather(self.array, memory.element_indices(starts, self.tile_shape), padding_value=padding, **options)
        return memory.as_loaded(found, starts, self.padding_mode, arguments.hints(None, allow_tma))

    @builtin
    def store(
        self, index: Any, tile: Any, *, check_bounds: Any = True, latency: Any = None, allow_tma: Any = None
    ) -> None:
        """Write `tile`, broadcast to the view's tile shape, at `index`. Elements outside the array are skipped."""
        what, options = "the tile to store", {"check_bounds": check_bounds, "latency": latency}
        value = broadcast(implicit_cast(arguments.operand(tile, what), self.dtype, what), self.tile_shape, what)
        if self._is_regular:
            memory.store(self.array, index, value, allow_tma=allow_tma, **options)
        else:
            scatter(self.array, self._places(index), value, **options)

    atomic_store_add = _view_atomic("add", atomics.ADD)
    atomic_store_min = _view_atomic("min", atomics.MIN)
    atomic_store_max = _view_atomic("max", atomics.MAX)
    atomic_store_and = _view_atomic("and", atomics.AND)
    atomic_store_or = _view_atomic("or", atomics.OR)
    atomic_store_xor = _view_atomic("xor", atomics.XOR)


@method(ArrayType)
@builtin
def tiled_view(
    array: Any, /, tile_shape: Any, *, padding_mode: Any = PaddingMode.UNDETERMINED, traversal_steps: Any = None
) -> TiledView:
    """Return the array as a grid of tiles. They overlap or leave gaps if `traversal_steps` is not `tile_shape`."""
    shape, rank = arguments.shape(tile_shape, "`tile_shape`"), array.spec.rank
    memory.check_rank(array, shape, "the tile")
    given = (shape or (1,) * rank) if traversal_steps is None else traversal_steps
    steps = tuple(arguments.integer(n, "each step") for n in arrays.index_tuple(array, given, "`traversal_steps`"))
    if any(step < 1 for step in steps):
        raise TileValueError(f"each of `traversal_steps` must be positive, but they are {steps}")
    return TiledView(array, shape, steps, padding_values.checked_mode(padding_mode, array.dtype))


@host_builtin
@dataclass(frozen=True)
class Slice(Composite):
    """`length` elements of an axis, from `start` on, for advanced indexing. Only `start` may be a run-time value."""

    start: Any
    length: int = field(metadata=FIXED)


def _advanced(array: Value, indices: Any) -> tuple[tuple[Value, ...], tuple[Value | None, ...]]:
    """The element indices of a tile with an axis for each item of `indices`, and the start of each Slice."""
    items = arrays.index_tuple(array, indices, "`indices`")
    tiles = [item for item in items if not isinstance(item, Slice)]
    if len(tiles) > 1 or any(not arguments.is_tile(tile) or len(tile.shape) != 1 for tile in tiles):
        raise TileTypeError(
            "`indices` can hold one index tile of rank 1, and must have a kt.Slice for every other axis",
            help="kt.gather and kt.scatter take any index tiles",
        )
    shape = arguments.shape(tuple(item.length if isinstance(item, Slice) else item.shape[0] for item in items))
    dtype = arrays.index_dtype(array)
    what = "the start of a Slice"
    starts = tuple(
        saturated(arguments.integer_scalar(item.start, what), dtype) if isinstance(item, Slice) else None
        for item in items
    )
    places = tuple(
        memory.counting_from(start, shape, axis)
        if start
        else reshaped(items[axis], tuple(n if k == axis else 1 for k, n in enumerate(shape)))
        for axis, start in enumerate(starts)
    )
    return places, starts


@builtin
def load_advanced_indexing(
    array: Any,
    indices: Any,
    /,
    *,
    padding_mode: Any = PaddingMode.UNDETERMINED,
    latency: Any = None,
    allow_tma: Any = None,
) -> Any:
    """Return the rows that a rank-1 index tile chooses along one axis, with a `Slice` of each of the others.

    Elements outside the array, along any axis, are filled by `padding_mode`.
    """
    source = arguments.array(array, "the source of `load_advanced_indexing`")
    may_use_tma = arguments.hints(latency, allow_tma)
    (places, starts), padding = _advanced(source, indices), padding_values.checked_mode(padding_mode, source.dtype)
    found = gather(source, places, padding_value=padding_values.of_mode(padding, source.dtype))
    return memory.as_loaded(found, starts, padding, may_use_tma)


@builtin
def store_advanced_indexing(
    array: Any, indices: Any, tile: Any, /, *, latency: Any = None, allow_tma: Any = None
) -> None:
    """Write `tile` to the elements that `load_advanced_indexing` would read, but for those outside the array."""
    arguments.hints(latency, allow_tma)
    scatter(array, _advanced(arrays.writable(array), indices)[0], tile)
