"""`gather` and `scatter`: elements addressed one by one, and moved in vectors wherever their indices run on."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import bool_, int32, int64, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.control import Region
from kt.transpiler.ir.core import Anchor, Convert, Expression, Link, Op, Value
from kt.transpiler.ir.effects import Effects, Kind
from kt.transpiler.ir.facts import Interval, Strides
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.registers import Layout, bit_count
from kt.transpiler.ops import arguments, arrays, padding_values
from kt.transpiler.ops.casts import cast, implicit_cast
from kt.transpiler.ops.coalescing import Pattern
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.logic import bitwise_and, less, where
from kt.transpiler.ops.pointer_views import longest_run_of
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, common_shape, reshaped
from kt.transpiler.ops.views import positions, underlying

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Runs:
    """Along `axis` of the tile, each aligned run of `length` elements is expected to be consecutive in memory."""

    axis: int | None = None
    length: int = 1
    proven: bool = True  # if not, the generated code checks

    def __str__(self) -> str:
        return f"{self.length} along {self.axis}" + ("" if self.proven else ", unproven")


@dataclass(eq=False)
class Indexed(Op):
    """Each index, and the mask, has `shape` or is a scalar."""

    fits_any_group = True

    array: Value
    indices: tuple[Value, ...]
    shape: Shape
    mask: Value | None
    runs: Runs = field(default=Runs(), kw_only=True)
    # Of a load with the default padding, until `resolve_padding`: the index from which each axis counts on, or
    # None where a tile chooses the indices.
    starts: tuple[Value | None, ...] = field(default=(), kw_only=True)
    whole_if: Value | None = field(default=None, kw_only=True)  # each run is then aligned, and masked as one

    @property
    def pattern(self) -> Pattern:
        longest = min(self.runs.length, longest_run_of(self.array))
        return Pattern(TileType(self.array.dtype, self.shape), self.runs.axis, longest)

    @property
    def is_whole(self) -> bool:
        return bool(self.whole_if and constant_of(self.whole_if))

    @property
    def moved_layout(self) -> Layout | None:
        """That of the tile which it moves between registers and memory, if it has a use for `whole_if`."""
        return None

    @property
    def moves_tiles(self) -> bool:
        """Only arithmetic can show that indices are consecutive, so those that were loaded move single elements."""
        unit_axis = self.array.spec.unit_axis
        if unit_axis is None or math.prod(self.shape) == 1:
            return False
        maker = underlying(self.indices[unit_axis]).op
        return maker is None or isinstance(maker, Expression | Region)

    @property
    def addressing(self) -> list[Value]:
        """The tiles that say where each element lies."""
        return [value for value in (*self.indices, self.mask) if value is not None and value.is_distributed]

    def find_runs(self, of: Callable[[Value], Strides]) -> None:
        unit_axis = self.array.spec.unit_axis
        if unit_axis is None or not self.indices[unit_axis].is_distributed:
            return
        along = of(self.indices[unit_axis])
        across = [of(index) for axis, index in enumerate(self.indices) if axis != unit_axis and index.is_distributed]
        for axis, bits in enumerate(positions(self.shape).axes):
            consecutive = [
                along.bits[bit.number] == 1 << k and all(strides.bits[bit.number] == 0 for strides in across)
                for k, bit in enumerate(bits)
            ]
            length = 1 << [*consecutive, False].index(False)
            if length > 1:
                self.runs = Runs(axis, length, all(strides.proven for strides in (along, *across)))

    def convert_addressing(self, layout: Layout, convert: Convert) -> None:
        provided = {value: convert(value, layout) for value in self.addressing}
        self.indices = tuple(provided.get(index, index) for index in self.indices)
        self.mask = self.mask and provided.get(self.mask, self.mask)

    def place(self, out: Emitter, at: Layout) -> cpp.Expr:
        """Where one element lies."""
        out.include("element")
        place = cpp.call("kt::at", *(out.element(index, at) for index in self.indices))
        return cpp.call(f"{place}.only_if", out.element(self.mask, at)) if self.mask else place

    def places(self, out: Emitter, layout: Layout) -> cpp.Expr:
        """A function from each register to where its element lies."""
        with out.for_register(layout) as register:
            function = cpp.lambda_("&", [register], self.place(out, layout))
        place_of = out.once(function, "place_of")
        if self.is_whole:
            return cpp.call("kt::whole_runs", place_of)
        return cpp.call("kt::whole_runs_if", out.scalar(self.whole_if), place_of) if self.whole_if else place_of

    def template(self, out: Emitter, layout: Layout) -> list[object]:
        run = self.pattern.run(layout)
        unproven = [cpp.labelled("Proven", False)] if run > 1 and not self.runs.proven and not self.is_whole else []
        return [out.layout(layout), cpp.labelled("Run", run), *unproven]


FIRST_THREAD: Hashable = "the first thread"


@dataclass(eq=False)
class Gather(Indexed):
    padding: Value
    allow_tma: bool = True

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.array.dtype, self.shape)]

    def effects(self) -> Effects:
        return arrays.accesses(self.array, Kind.READ)

    @property
    def moved_layout(self) -> Layout | None:
        return self.result.layout

    def in_registers(self) -> Iterable[Value]:
        return ()

    def links(self) -> Iterable[Link]:
        return [Link(value, self.result, forward=None) for value in self.addressing]

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [self.pattern.anchor(self.result, kernel.group.count)] if self.shape else []

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if self.shape:
            self.result.layout = self.pattern.choose(self.result.layout, kernel.group.count, loads=True)
            self.convert_addressing(self.result.layout, convert)

    @property
    def pads_with_zeros(self) -> bool:
        padding = constant_of(self.padding)
        return padding is not None and padding == 0 and math.copysign(1, padding) > 0

    def emit(self, out: Emitter) -> None:
        array = out.scalar(self.array)
        padding = [] if self.pads_with_zeros else [out.scalar(self.padding)]
        if not self.shape:
            element = cpp.call("kt::read", array, self.place(out, Layout.whole()), *padding)
            out.define(self.result, element, f"{arrays.stem_of(self.array)}_item")
            return
        out.include("gather")
        layout = self.result.assigned_layout
        inputs = (out.group, array, self.places(out, layout), *padding)
        out.define(
            self.result,
            cpp.call("kt::gather", *inputs, template=self.template(out, layout)),
            f"{arrays.stem_of(self.array)}_tile",
        )


@dataclass(eq=False)
class Scatter(Indexed):
    values: Value

    def effects(self) -> Effects:
        return arrays.accesses(self.array, Kind.WRITE, owner=None if self.shape else FIRST_THREAD)

    @property
    def moved_layout(self) -> Layout | None:
        return self.values.layout

    def in_registers(self) -> Iterable[Value]:
        return [self.values] if self.shape else []

    def links(self) -> Iterable[Link]:
        return [Link(value, self.values, forward=None) for value in self.addressing]

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [self.pattern.anchor(self.values, kernel.group.count)] if self.shape else []

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if self.shape:
            layout = self.pattern.choose(self.values.layout, kernel.group.count, loads=False)
            self.convert_addressing(layout, convert)
            self.values = convert(self.values, layout, exactly=True)

    def emit(self, out: Emitter) -> None:
        array = out.scalar(self.array)
        if not self.shape:
            out.statement(
                cpp.call("kt::write", out.group, array, self.place(out, Layout.whole()), out.scalar(self.values))
            )
            return
        out.include("scatter")
        layout = self.values.assigned_layout
        inputs = (out.group, array, self.places(out, layout), out.registers(self.values))
        out.statement(cpp.call("kt::scatter", *inputs, template=self.template(out, layout)))

    def name_for(self, operand: Value) -> str | None:
        return f"{arrays.stem_of(self.array)}_tile" if operand is self.values else None


def _spread(value: Value, shape: Shape, what: str) -> Value:
    """Broadcast to `shape`; a single element becomes a scalar."""
    broadcast_value = broadcast(value, shape, what)
    return broadcast_value if value.is_distributed else reshaped(value, ())


def addressing(array: Value, indices: Any, mask: Any) -> tuple[tuple[Value, ...], Shape, Value | None]:
    items = [arguments.tile(item, "each index") for item in arrays.index_tuple(array, indices, "`indices`")]
    for item in items:
        if not item.dtype.is_integer:
            raise TileTypeError(f"each index must be an integer, but one is {arguments.describe(item)}")
    shape = common_shape(*items)
    signed = [cast(item, int32 if Interval.of(item.dtype).fits(int32) else int64) for item in items]
    return tuple(_spread(item, shape, "an index") for item in signed), shape, checked_mask(mask, shape)


def checked_mask(mask: Any, shape: Shape) -> Value | None:
    if mask is None:
        return None
    visible = arguments.tile(mask, "`mask`")
    visible = cast(visible, bool_) if visible.sizing.is_truth else visible
    if visible.dtype is not bool_:
        raise TileTypeError(f"`mask` must be bool, but it is {arguments.describe(mask)}")
    return _spread(visible, shape, "`mask`")


def spread_shape(shape: Shape) -> Shape:
    return shape if any(map(bit_count, shape)) else ()


@builtin
def gather(
    array: Any,
    indices: Any,
    /,
    *,
    mask: Any = None,
    padding_value: Any = 0,
    check_bounds: Any = True,
    latency: Any = None,
) -> Any:
    """Return the elements of `array` at `indices`: one integer tile or scalar for each axis, broadcast together.

    An element that is outside the array, negative indices included, or whose `mask` is false, is `padding_value`,
    rounded to the dtype.
    """
    source = arguments.array(array, "the source of `gather`")
    places, shape, visible = addressing(source, indices, mask)
    arguments.flag(check_bounds, "`check_bounds`")
    arguments.hints(latency)
    padding = _spread(padding_values.rounded(padding_value, source.dtype), shape, "`padding_value`")
    if not padding.is_distributed:
        return reshaped(build(Gather(source, places, spread_shape(shape), visible, padding)), shape)
    found = build(Gather(source, places, shape, visible, cast(0, source.dtype)))
    for axis, place in enumerate(places):
        inside = less(cast(place, uint64), cast(arrays.extent(source, axis), uint64))
        visible = inside if visible is None else bitwise_and(visible, inside)
    return where(visible, found, padding)


@builtin
def scatter(
    array: Any, indices: Any, value: Any, /, *, mask: Any = None, check_bounds: Any = True, latency: Any = None
) -> None:
    """Write `value` to the elements of `array` at `indices`, but for those outside it or whose `mask` is false."""
    target = arrays.writable(array)
    places, shape, visible = addressing(target, indices, mask)
    arguments.flag(check_bounds, "`check_bounds`")
    arguments.hints(latency)
    what = "the value to scatter"
    values = broadcast(implicit_cast(arguments.operand(value, what), target.dtype, what), shape, what)
    builder().add(Scatter(target, places, spread_shape(shape), visible, reshaped(values, spread_shape(shape))))
