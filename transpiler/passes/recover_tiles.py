"""Turns a gather or a scatter on a pointer into the load or the store of a view, where its elements make a box.

    at = rows[:, None] * stride + cols               view = view_at(x + first, (rows_inside, 64), (stride, 1))
    t = gather(x, at, mask=rows[:, None] < m)   =>   t = load(view, (0, 0))

The offsets must be affine, and the mask made of upper bounds and scalars. Checked mode tests each element, so there
they stay as they are.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from kt._core.abi import VECTOR_BYTES, ArraySpec
from kt._core.dtypes import int32
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.ops import arrays, padding_values
from kt.transpiler.ops.arithmetic import minimum
from kt.transpiler.ops.atomics import ADD, Atomic
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import known_factor
from kt.transpiler.ops.elementwise import known_number
from kt.transpiler.ops.enums import MemoryOrder, PaddingMode
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.gather import Gather, Indexed, Scatter
from kt.transpiler.ops.logic import bitwise_and, where
from kt.transpiler.ops.memory import Load, Store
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
    accesses = [op for op in accesses_of_pointers(kernel) if isinstance(op, Gather | Scatter) or _is_plain_sum(op)]
    if not accesses:
        return
    tiles, replaced = AffineTiles(kernel), dict[Value, Value]()
    described = {op: (tiles.of(op.indices[0]), tiles.mask(op.mask) if op.mask else Mask()) for op in accesses}
    tiles.insert()
    for op, (offsets, mask) in described.items():
        if offsets and mask.is_exact:
            with building(kernel, op) as ops:
                replaced |= _recovered(op, _view(op, offsets, mask))
            kernel.body.replace(op, ops)
    kernel.body.replace_uses(replaced)
    remove_dead_code(kernel)


def _is_plain_sum(op: Indexed) -> bool:
    """TMA can do such an atomic, if it knows that the elements make a tile."""
    return isinstance(op, Atomic) and op.operation is ADD and op.order is MemoryOrder.RELAXED


def _long_axes(op: Indexed) -> list[int]:
    return [axis for axis, extent in enumerate(op.shape) if extent > 1]


def _view(op: Indexed, offsets: Affine, mask: Mask) -> Value:
    assert isinstance(op.array.type, ArrayType)
    axes = _long_axes(op)
    limits = [(op.shape[axis], [each for each in mask.bounds if each.axis == axis]) for axis in axes]
    strides = tuple(offsets.steps.get(axis) or constant(0, int32) for axis in axes)
    unit_axis = max((k for k, stride in enumerate(strides) if known_number(stride) == 1), default=None)
    extents = [extent_within(*each) for each in limits]
    if mask.conditions:
        k = int(unit_axis == 0 and len(axes) > 1)
        extents[k] = where(functools.reduce(bitwise_and, mask.conditions), extents[k], constant(0, int32))
    first = advanced(op.array, offsets.first)
    spec = ArraySpec(op.array.dtype, len(axes), unit_axis, False, False, wide=len(axes) > 1 or unit_axis is None)
    if unit_axis is not None:
        run = VECTOR_BYTES // spec.dtype.itemsize
        pitches = strides[:unit_axis] + strides[unit_axis + 1 :]
        aligned = known_alignment(first) >= VECTOR_BYTES and all(known_factor(each) >= run for each in pitches)
        is_whole = aligned and factor_of_extent(*limits[unit_axis]) >= run
        spec = replace(spec, aligned=aligned, whole_vectors=is_whole, often_aligned=not aligned)
    view = build(PointerView(first, tuple(extents), strides, replace(op.array.type, spec=spec)))
    view.name = view_name(op.array)
    return view


def view_name(pointer: Value) -> str:
    return f"{arrays.name_of(pointer).removesuffix('_ptr').removesuffix('_ptrs')}_view"


def extent_within(size: int, bounds: list[Bound]) -> Value:
    if not bounds:
        return constant(size, int32)
    counts = [count_within(each.start, each.limit, size, is_strict=each.is_strict) for each in dict.fromkeys(bounds)]
    extent: Value = functools.reduce(minimum, counts)
    extent.name = f"{bounds[0].name or 'elements'}_inside"
    return extent


def factor_of_extent(size: int, bounds: list[Bound]) -> int:
    factors = [min(known_factor(each.start), known_factor(each.limit)) if each.is_strict else 1 for each in bounds]
    return min([known_factor(size), *factors])


def _recovered(op: Op, view: Value) -> dict[Value, Value]:
    """Build the access to the view. Return what takes the place of the gathered tile."""
    if isinstance(op, Atomic):
        op.array, op.mask = view, None
        op.indices = tuple(broadcast(coordinate(op.shape, axis), op.shape) for axis in _long_axes(op))
        builder().block.ops.append(op)
        return {}
    assert isinstance(op, Gather | Scatter)
    shape = tuple(op.shape[axis] for axis in _long_axes(op))
    index = tuple(constant(0, int32) for _ in shape)
    if isinstance(op, Scatter):
        builder().add(Store(view, index, reshaped(op.values, shape), is_argument=False))
        return {}
    mode = padding_values.mode_of(op.padding) if op.mask else PaddingMode.ZERO
    loaded = build(Load(view, index, shape, mode or PaddingMode.ZERO, op.allow_tma, is_argument=False))
    tile = reshaped(loaded, op.shape) if mode else where(op.mask, reshaped(loaded, op.shape), op.padding)
    (loaded if mode else tile).name = op.result.name
    return {op.result: tile}
