"""The layouts in which MMAs hold their operands and accumulators.

A warp's tensor-core instruction makes a 16 x 8 block of the accumulator, and `wgmma` is four of those stacked. An entry
reads `lane.register` (PTX manual, "Matrix fragments for mma.m16n8k16"):

          col 0    1    2    3    4    5    6    7
    row 0   0.0  0.1  1.0  1.1  2.0  2.1  3.0  3.1
    row 1   4.0  4.1  5.0  5.1  6.0  6.1  7.0  7.1
    ...
    row 8   0.2  0.3  1.2  1.3  2.2  2.3  3.2  3.3

Further registers go along the columns first, then down the rows, then along the batch. The left operand has the same
rows, and 4 bytes a lane along K; for 16-bit types that is the layout of the accumulator, so one MMA can feed the next.
A left operand of float64 has that layout too.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from kt.transpiler.layout.registers import LANE_BITS, REGISTER, THREAD, Bit, Bits, Layout, bit_count, thread_bits

FRAGMENT_ROWS = 16
FRAGMENT_COLUMNS = 8
STEP_BYTES = 32  # along K, for one instruction


def step_depth(itemsize: int) -> int:
    """The elements along K of one instruction. That of float64 takes twice the bytes."""
    return max(STEP_BYTES // itemsize, 8)


def _take(bits: Iterator[Bit], count: int) -> Bits:
    return tuple(itertools.islice(bits, max(0, count)))


def _registers() -> Iterator[Bit]:
    return (Bit(REGISTER, number) for number in itertools.count())


def _fragment(shape: tuple[int, ...], threads: int, row_warps: int, word_elements: int, split_columns: bool) -> Layout:
    *batch, m, n = shape
    registers = _registers()
    warps = (Bit(THREAD, number) for number in range(LANE_BITS, bit_count(threads)))
    columns = _take(registers, bit_count(word_elements)) + thread_bits(0, 1)
    rows = thread_bits(2, 3, 4) + _take(registers, 1) + _take(warps, bit_count(row_warps))
    column_warps = _take(warps, bit_count(n) - len(columns)) if split_columns else ()
    columns += _take(registers, bit_count(n) - len(columns) - len(column_warps)) + column_warps
    rows += _take(registers, bit_count(m) - len(rows))
    columns = columns[: bit_count(n)]
    return Layout(shape, (*(_take(registers, bit_count(extent)) for extent in batch), rows, columns), "Fragment")


def accumulator_layout(shape: tuple[int, ...], threads: int, row_warps: int) -> Layout:
    """`row_warps` warps share the rows, and the others the columns."""
    return _fragment(shape, threads, row_warps, 2, split_columns=True)


def left_operand_layout(shape: tuple[int, ...], threads: int, row_warps: int, itemsize: int) -> Layout:
    return _fragment(shape, threads, row_warps, 2 if itemsize == 8 else 4 // itemsize, split_columns=False)


def fma_layout(shape: tuple[int, ...], threads: int, row_run: int, column_run: int) -> Layout:
    """Give each thread a patch that is as square as can be, since it reads an operand for each row and column.

    Four lanes in a row make a square of patches. Each then shares both operands with a near lane, and only so does
    shared memory serve a warp's 16-byte reads in two cycles and not four.
    """
    *batch, m, n = map(bit_count, shape)
    spare = bit_count(threads)
    row_threads = min(m, max(spare - n, (spare + m - n) // 2, 0), spare)
    column_threads = min(n, spare - row_threads)
    numbers = list(range(spare))
    if row_threads and 1 < column_threads < LANE_BITS:
        numbers.insert(column_threads, numbers.pop(1))
    registers, lanes = _registers(), iter(thread_bits(*numbers))

    def axis(bits: int, thread_count: int, run: int) -> Bits:
        low = _take(registers, min(bit_count(run), bits - thread_count)) + _take(lanes, thread_count)
        return low + _take(registers, bits - len(low))

    columns, rows = axis(n, column_threads, column_run), axis(m, row_threads, row_run)
    planes = [axis(bits, min(bits, spare - row_threads - column_threads), 1) for bits in batch]
    return Layout(shape, (*planes, rows, columns), "Patches")


def warps_along(layout: Layout, axis: int) -> int:
    return 1 << (layout.thread_mask([axis]) >> LANE_BITS).bit_count()


def warp_rows(layout: Layout) -> int:
    """The rows of an accumulator that one warp holds."""
    return registers_along(layout, -2) * FRAGMENT_ROWS // 2


def warp_columns(layout: Layout) -> int:
    return registers_along(layout, -1) * FRAGMENT_COLUMNS // 2


def registers_along(layout: Layout, axis: int) -> int:
    return 1 << sum(bit.source == REGISTER for bit in layout.axes[axis])
