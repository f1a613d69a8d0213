"""The host's side of every matmul: it describes the operands to the plan, aligns them, and launches.

A short matmul waits for the host, so all that follows from the operands' shapes and strides is worked out only once.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import kt
from kt.ops._arrays import Array, empty, is_aligned, strides_of
from kt.ops._device import Device, device_of
from kt.ops._matmul_model import LINE_BYTES, VECTOR_BYTES, Layout, Problem, cdiv
from kt.ops._matmul_parts import copy_operand, count_tiles, join_splits
from kt.ops._matmul_plan import MAX_SPLITS, Plan, choose_plan
from kt.ops._matmul_tiles import Kind, Tile

Shape: TypeAlias = tuple[int, ...]
Geometry: TypeAlias = tuple[Shape, Shape, int, bool]  # the shape, the strides, the itemsize, and a misaligned address

DENSE_KINDS: dict[int, Kind] = {2: "half", 4: "float32", 8: "float64"}  # by the bytes of an element
_SHORT_ROW_BYTES = 1024  # padding such a row to whole lines would waste more than it gains
_MOST = 2**31 - 2**16  # of an extent and of the tiles, so that int32 also holds the padding that follows them

# A kernel launches quickest on arguments like its last, so each operand has its own. They go by the operand's K axis.
_COPIERS = {-1: copy_operand, -2: copy_operand.replace_hints()}


def geometry(array: Array) -> Geometry:
    if hasattr(array, "data_ptr"):
        return array.shape, array.stride(), array.itemsize, array.data_ptr() % VECTOR_BYTES != 0
    return array.shape, strides_of(array), array.itemsize, not is_aligned(array)


def layout(array: Geometry, k_axis: int) -> Layout:
    shape, strides, itemsize, is_misaligned = array
    inner = min((-1, -2), key=lambda axis: (shape[axis] == 1, strides[axis] == 0, abs(strides[axis])))
    pitches = [strides[axis] * itemsize for axis in range(-len(shape), 0) if axis != inner and shape[axis] > 1]
    alignment = itemsize if is_misaligned or strides[inner] != 1 else math.gcd(LINE_BYTES, *pitches)
    if itemsize == 1 and inner != k_axis:  # the tensor cores read 8-bit operands only along K
        return Layout(True, 1)
    return Layout(inner == k_axis, alignment)


def check_size(a: Geometry, b: Geometry, tiles: int) -> None:
    if max(*a[0], *b[0], tiles) > _MOST:
        raise kt.LaunchError(
            f"kt.ops: operands of the shapes {tuple(a[0])} and {tuple(b[0])} are too large to multiply, since each "
            f"extent and the number of the result's tiles can be {_MOST} at most",
            help="multiply them in parts; a batch that shares one right operand counts as rows",
        )


class Copy(NamedTuple):
    """Copies an operand, and pads its contiguous axis with zeros so that its rows are aligned."""

    kernel: kt.Kernel
    blocks: int
    tile: tuple[int, int]
    shape: Shape  # with the contiguous axis last
    is_transposed: bool

    def __call__(self, array: Array) -> Array:
        kernel, blocks, (rows, columns), shape, is_transposed = self
        copy = empty(array, shape)
        kernel[blocks](array.swapaxes(-1, -2) if is_transposed else array, copy, rows, columns)
        return copy.swapaxes(-1, -2) if is_transposed else copy


def _copy(array: Geometry, k_axis: int) -> Copy:
    shape, strides, itemsize, _ = array
    is_transposed = layout(array, k_axis).is_along_k == (k_axis == -2)
    outer, inner = (-1, -2) if is_transposed else (-2, -1)
    unit = (LINE_BYTES if shape[inner] * itemsize > _SHORT_ROW_BYTES else VECTOR_BYTES) // itemsize
    padded = *shape[:-2], shape[outer], cdiv(shape[inner], unit) * unit
    tile = (8, 256) if shape[inner] > 64 and strides[inner] == 1 else (64, 32)
    return Copy(_COPIERS[k_axis], count_tiles(padded, *tile), tile, padded, is_transposed)


def planned_copies(plan: Plan, a: Geometry, b: Geometry) -> tuple[Copy | None, Copy | None]:
    return _copy(a, -1) if plan.copies[0] else None, _copy(b, -2) if plan.copies[1] else None


@functools.cache
def _with_hints(kernel: kt.Kernel, **hints: Any) -> kt.Kernel:
    return kernel.replace_hints(**hints)


def with_hints(kernel: kt.Kernel, tile: Tile, may_pair: bool = True) -> kt.Kernel:
    return _with_hints(
        kernel,
        occupancy=tile.occupancy,
        num_stages=tile.stages,
        num_ctas=tile.cluster if may_pair else 1,
        max_tier="mma.sync" if tile.is_light else None,
    )


class _Join(NamedTuple):
    partials_shape: Shape
    partials_dtype: Any
    blocks: int
    most_splits: int
    width: int
    factor: int  # of the size, which lets the kernel move vectors with no test


class _Launches(NamedTuple):
    copy_a: Copy | None
    copy_b: Copy | None
    kernel: kt.Kernel
    grid: Shape
    extents: Shape
    is_persistent: bool
    streamed: str | None
    across: bool
    join: _Join | None


@functools.lru_cache(4096)
def _launches(
    kernel: kt.Kernel, kind: Kind, device: Device, a: Geometry, b: Geometry, shape: Shape, itemsize: int
) -> _Launches | None:
    """Return the launches that make a result of this shape and itemsize, or None if it is empty."""
    if not (size := math.prod(shape)):
        return None
    *batch, m, n = shape
    plan = choose_plan(device, Problem(kind, math.prod(batch), m, n, a[0][-1], layout(a, -1), layout(b, -2), itemsize))
    tile, splits, join = plan.tile, plan.splits, None
    check_size(a, b, count_tiles((splits, *shape), tile.rows, tile.columns))
    if splits > 1:
        most, width = (4, 1024) if splits <= 4 else (16, 128) if splits <= 16 else (MAX_SPLITS, 64)
        dtype = None if itemsize >= 4 else kt.float32
        join = _Join((splits, *shape), dtype, cdiv(size, width), most, width, 1 if size % 8 else 8)
    hinted, extents = with_hints(kernel, tile), (tile.rows, tile.columns, tile.depth)
    return _Launches(
        *planned_copies(plan, a, b), hinted, plan.grid, extents, plan.is_persistent, plan.streamed, tile.is_across, join
    )


def launch(
    kernel: kt.Kernel, kind: Kind, a: Array, b: Array, others: tuple[Any, ...], bias: Any, out: Array, activation: Any
) -> None:
    """Launch a kernel whose parameters are those of `dense_matmul`, with `others` after `b`. `out` is contiguous."""
    launches = _launches(kernel, kind, device_of(out), geometry(a), geometry(b), out.shape, out.itemsize)
    if launches is None:
        return
    copy_a, copy_b, kernel, grid, (TM, TN, TK), is_persistent, streamed, across, join = launches
    a, b = copy_a(a) if copy_a else a, copy_b(b) if copy_b else b
    if join is None:
        kernel[grid](a, b, *others, bias, out, TM, TN, TK, activation, is_persistent, streamed, across)
        return
    shape, dtype, blocks, most_splits, width, factor = join
    partials = empty(out, shape, dtype)
    kernel[grid](a, b, *others, None, partials, TM, TN, TK, None, is_persistent, streamed, across)
    arguments = partials, bias, out, activation, most_splits, width, factor
    kt.launch(None, blocks, join_splits, arguments, programmatic_dependent_launch=True)
