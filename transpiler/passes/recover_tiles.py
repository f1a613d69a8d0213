"""Turns a gather or a scatter on a pointer into the load or the store of a view, where its elements make a box.

    at = rows[:, None] * stride + cols               view = view_at(x + first, (rows_inside, 64), (stride, 1))
    t = gather(x, at, mask=rows[:, None] < m)   =>   t = load(view, (0, 0))

The offsets must be affine, and the mask made of upper bounds and scalars. Under another mask, the access gathers from a
view, whose elements have one address between them. Checked mode tests each element, so there they stay as they are.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from kt._core.abi import VECTOR_BYTES, ArraySpec
from kt._core.dtypes import int32
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.layout.registers import is_power_of_two
from kt.transpiler.ops import arrays, padding_values
from kt.transpiler.ops.arithmetic import cdiv, minimum
from kt.transpiler.ops.atomics import ADD, Atomic
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import known_factor
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.ops.enums import MemoryOrder, PaddingMode
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.gather import Gather, Indexed, Scatter
from kt.transpiler.ops.logic import bitwise_and, where
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.mma import has_mmas
from kt.transpiler.ops.pointer_arithmetic import advanced, known_alignment
from kt.transpiler.ops.pointer_views import PointerView, count_within
from kt.transpiler.ops.shapes import broadcast, reshaped
from kt.transpiler.passes.affine_tiles import Affine, AffineTiles, Bound, Mask
from kt.transpiler.passes.dead_code import remove_dead_code


def accesses_of_pointers(kernel: KernelIR) -> list[Indexed]:
    """Those that move a tile, and that may be rewritten."""
    ops = () if kernel.options.checked else kernel.body.walk()
    return [op for op in ops if isinstance(op, Indexed) and op.array.spec.is_pointer and math.prod(op.shape) > 1]


def recover_tiles(kernel: KernelIR) -> None:
    takes_all = not has_mmas(kernel)  # with an MMA, the rest is better left to `recover_rows`
    accesses = [op for op in accesses_of_pointers(kernel) if takes_all or _may_use_tma(op)]
    if not accesses:
        return
    tiles, replaced = AffineTiles(kernel), dict[Value, Value]()
    described = {op: (tiles.of(op.indices[0]), tiles.mask(op.mask) if op.mask else Mask()) for op in accesses}
    tiles.insert()
    for op, (offsets, mask) in described.items():
        if offsets and (mask.is_exact or takes_all) and (axes := _axes(op, offsets, mask)):
            with building(kernel, op) as ops:
                replaced |= _recovered(op, advanced(op.array, offsets.first), axes, mask)
            kernel.body.replace(op, ops)
    kernel.body.replace_uses(replaced)
    remove_dead_code(kernel)


def _may_use_tma(op: Indexed) -> bool:
    """Of the atomics, TMA can do a relaxed sum, if it knows that the elements make a tile."""
    return not isinstance(op, Atomic) or (op.operation is ADD and op.order is MemoryOrder.RELAXED)


@dataclass(frozen=True)
class Axis:
    """One of an access's axes that has several elements."""

    number: int
    length: int
    bounds: list[Bound]
    stride: Value | None = None
    repeats: int = 1  # so many of the tile's elements in a row are one element of memory

    @property
    def size(self) -> int:
        """In the view."""
        return self.length // self.repeats if self.repeats > 1 else self.length

    @property
    def factor(self) -> int:
        """A power of two that divides the extent."""
        ends = [min(known_factor(b.start), known_factor(b.limit)) if b.is_strict else 1 for b in self.bounds]
        return min([known_factor(self.size), *(end // self.repeats for end in ends)])

    def build_extent(self) -> Value:
        if not self.bounds:
            return constant(self.size, int32)
        counts = [count_within(b.start, b.limit, self.length, is_strict=b.is_strict) for b in self.bounds]
        extent: Value = functools.reduce(minimum, counts)
        extent.name = f"{self.bounds[0].name or 'elements'}_inside"
        return cdiv(extent, self.repeats) if self.repeats > 1 else extent


def _axes(op: Indexed, offsets: Affine, mask: Mask) -> list[Axis] | None:
    """Only a load may take an element more than once."""
    axes = []
    for number, length in enumerate(op.shape):
        stride, repeats = offsets.steps.get(number) or (None, length)
        if length > 1:
            bounds = [each for each in dict.fromkeys(mask.bounds) if each.axis == number and mask.is_exact]
            axes.append(Axis(number, length, bounds, stride, repeats))
    may_repeat = isinstance(op, Gather) and mask.is_exact and all(map(is_power_of_two, op.shape))
    return axes if may_repeat or all(axis.repeats == 1 for axis in axes) else None


def _view(first: Value, axes: list[Axis], conditions: tuple[Value, ...]) -> Value:
    assert isinstance(first.type, ArrayType)
    strides = tuple(axis.stride or constant(0, int32) for axis in axes)
    unit_axis = max((k for k, stride in enumerate(strides) if known_number(stride) == 1), default=None)
    extents = [axis.build_extent() for axis in axes]
    if conditions:
        k = int(unit_axis == 0 and len(axes) > 1)
        extents[k] = where(functools.reduce(bitwise_and, conditions), extents[k], constant(0, int32))
    spec = ArraySpec(first.dtype, len(axes), unit_axis, False, False, wide=len(axes) > 1 or unit_axis is None)
    if unit_axis is not None:
        run = VECTOR_BYTES // spec.dtype.itemsize
        pitches = strides[:unit_axis] + strides[unit_axis + 1 :]
        aligned = known_alignment(first) >= VECTOR_BYTES and all(known_factor(each) >= run for each in pitches)
        is_whole = aligned and axes[unit_axis].factor >= run
        spec = replace(spec, aligned=aligned, whole_vectors=is_whole, often_aligned=not aligned)
    view = build(PointerView(first, tuple(extents), strides, replace(first.type, spec=spec)))
    view.name = f"{arrays.stem_of(first)}_view"
    return view


def _recovered(op: Indexed, first: Value, axes: list[Axis], mask: Mask) -> dict[Value, Value]:
    """Build the access to the view. Return what takes the place of the gathered tile."""
    view, index = _view(first, axes, mask.conditions * mask.is_exact), tuple(constant(0, int32) for _ in axes)
    if isinstance(op, Gather) and mask.is_exact:
        return {op.result: _loaded(op, view, index, axes)}
    if isinstance(op, Scatter) and mask.is_exact:
        builder().add(Store(view, index, reshaped(op.values, tuple(axis.size for axis in axes)), is_argument=False))
    else:
        op.array, op.mask = view, None if mask.is_exact else op.mask
        op.indices = tuple(broadcast(coordinate(op.shape, axis.number), op.shape) for axis in axes)
        builder().block.ops.append(op)
    return {}


def _loaded(op: Gather, view: Value, index: tuple[Value, ...], axes: list[Axis]) -> Value:
    mode = padding_values.mode_of(op.padding) if op.mask else PaddingMode.ZERO
    shape = tuple(axis.size for axis in axes)
    if math.prod(shape) == 1:
        tile = loaded = build(Gather(view, index, (), None, op.padding))
    else:
        tile = loaded = build(Load(view, index, shape, mode or PaddingMode.ZERO, op.allow_tma, is_argument=False))
    if any(axis.repeats > 1 for axis in axes):
        spaced = reshaped(loaded, tuple(extent for axis in axes for extent in (axis.size, 1)))
        tile = broadcast(spaced, tuple(extent for axis in axes for extent in (axis.size, axis.repeats)))
    tile, loaded.name = reshaped(tile, op.shape), op.result.name or f"{arrays.stem_of(op.array)}_tile"
    if mode is None or any(axis.bounds and axis.repeats > 1 for axis in axes):
        tile = where(op.mask, tile, op.padding)
        tile.name = op.result.name
    return tile
