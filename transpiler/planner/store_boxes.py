"""Cuts an MMA's fragments into the boxes that TMA stores. The longer their rows, the fewer sectors they split."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kt._core.dtypes import DType
from kt.transpiler.hw.side_tile import SideType
from kt.transpiler.hw.smem import SWIZZLES, SharedType
from kt.transpiler.hw.tma_store import Boxes, StoreBuffer
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import (
    FRAGMENT_COLUMNS,
    FRAGMENT_ROWS,
    accumulator_layout,
    warp_columns,
    warp_rows,
    warps_along,
)
from kt.transpiler.layout.registers import Layout, next_power_of_2, thread_bits

_MOST_WARP_BYTES = 5 * 1024  # of the buffer
_MOST_TURNS = 4  # of boxes through a buffer of one, each of which waits for the last


def least_boxes(kernel: KernelIR, dtype: DType, matrix: Layout) -> Boxes | None:
    """The boxes that take the least memory, if the matrix or its transpose lies as an accumulator does."""
    return _boxes(kernel, dtype, matrix) or _transposed_boxes(kernel, dtype, matrix.permuted((1, 0)))


def wider_boxes(least: Boxes) -> Iterator[tuple[Boxes, StoreBuffer]]:
    """Yield the boxes whose rows are longer, each with a buffer for them, the best first."""
    for boxes in _wider(least):
        box_bytes = boxes.type.size_bytes // boxes.team
        sent = boxes.layout.shape[1] // boxes.per_box * warp_rows(boxes.layout) // FRAGMENT_ROWS
        if sent > 1 and 2 * box_bytes <= _MOST_WARP_BYTES:
            yield boxes, StoreBuffer(box_bytes, boxes=2)
        if sent <= _MOST_TURNS:
            yield boxes, StoreBuffer(box_bytes, boxes=1)


def _is_accumulator(kernel: KernelIR, matrix: Layout) -> bool:
    is_fragment = matrix.kind == "Fragment" and matrix.axes[0][:3] == thread_bits(2, 3, 4)
    if not is_fragment or matrix.shape[0] % FRAGMENT_ROWS:
        return False
    return matrix == accumulator_layout(matrix.shape, kernel.group.count, warps_along(matrix, 0))


def _boxes(kernel: KernelIR, dtype: DType, fragments: Layout) -> Boxes | None:
    columns = math.gcd(fragments.shape[1], warp_columns(fragments), SWIZZLES[0] // dtype.itemsize)
    if not _is_accumulator(kernel, fragments) or dtype.itemsize > 4:
        return None
    if columns * dtype.itemsize < SWIZZLES[-1]:
        counts = _even_cuts(dtype, fragments)
        return Boxes(fragments, SideType(dtype, FRAGMENT_ROWS, counts[-1]), FRAGMENT_ROWS) if counts else None
    return Boxes(fragments, SharedType.covering(dtype, FRAGMENT_ROWS, columns, columns), FRAGMENT_ROWS)


def _transposed_boxes(kernel: KernelIR, dtype: DType, fragments: Layout) -> Boxes | None:
    extent, room = fragments.shape[1], min(warp_columns(fragments), SWIZZLES[0] // dtype.itemsize)
    rows = extent if extent <= room else math.gcd(extent, room)
    if not _is_accumulator(kernel, fragments) or dtype.itemsize not in (2, 4) or rows < min(FRAGMENT_COLUMNS, extent):
        return None
    box = SharedType.covering(dtype, next_power_of_2(rows), FRAGMENT_ROWS, FRAGMENT_ROWS)
    return Boxes(fragments, box, rows, is_transposed=True)


def _even_cuts(dtype: DType, fragments: Layout) -> list[int]:
    """The counts of columns that cut a warp's 16-bit fragments into like boxes, from the greatest down to 48 bytes."""
    extent = fragments.shape[1]
    if dtype.itemsize != 2 or warp_columns(fragments) < extent:
        return []
    most = min(extent, _MOST_WARP_BYTES // (FRAGMENT_ROWS * dtype.itemsize))
    return [count for count in range(most, 2 * FRAGMENT_COLUMNS, -1) if extent % count == count % FRAGMENT_COLUMNS == 0]


def _wider(boxes: Boxes) -> Iterator[Boxes]:
    layout, dtype, line = boxes.layout, boxes.type.dtype, SWIZZLES[0] // 2
    counts = _even_cuts(dtype, layout)
    if not boxes.is_transposed:  # with no swizzle, rows that are multiples of 64 bytes would share their banks
        wider = (count for count in counts if count >= boxes.per_box and count % (line // 2))
        if boxes.per_box != line:
            yield from (Boxes(layout, SideType(dtype, FRAGMENT_ROWS, count), FRAGMENT_ROWS) for count in wider)
    elif warps_along(layout, 0) * FRAGMENT_ROWS >= line and layout.shape[0] % line == 0:
        for count in [line] if line in counts else (count for count in counts if count >= line // 2):
            yield Boxes(layout, SharedType.covering(dtype, count, line, line), count, is_transposed=True)
