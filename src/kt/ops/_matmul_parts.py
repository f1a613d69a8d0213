"""What the kernels of all matmuls share: which work a block takes, and how it loads and stores its tiles.

Where the tiles of the result are too few to fill the GPU, K is split. The result then has a further, first axis for the
partial sums, and `join_splits` adds those in a fixed order, so that the bits repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import kt
from kt.ops._activations import Activation, activate
from kt.ops._rows import In, Int, Out

Index: TypeAlias = tuple[int, ...]
Streamed: TypeAlias = kt.Constant[str | None]  # "a" or "b", if L2 need not keep that operand

ZERO = kt.PaddingMode.ZERO
BAND = 16  # rows of tiles


def banded(number: int, rows: int, columns: int) -> tuple[int, int]:
    """Return the row and column of a tile, in an order that shares operands.

    Tiles go in bands of rows, so that those in work at one time meet in L2. They go down one column and up the next, so
    that two neighbours always have an operand in common, which a pair of blocks then loads only once.
    """
    band, within = divmod(kt.uint32(number), kt.uint32(BAND * columns))  # unsigned division is quicker
    height = min(kt.uint32(rows) - band * BAND, BAND)
    column, row = divmod(within, height)
    return kt.int32(band * BAND + (height - 1 - row if column % 2 else row)), kt.int32(column)


def unravel(number: int, shape: Index) -> Index:
    if len(shape) <= 1:
        return (number,) * len(shape)
    return *unravel(number // shape[-1], shape[:-1]), number % shape[-1]


def count_tiles(shape: Index, TM: int, TN: int) -> int:
    count: int = kt.cdiv(shape[-2], TM) * kt.cdiv(shape[-1], TN)
    return count if len(shape) == 2 else shape[0] * count_tiles(shape[1:], TM, TN)


def swapped_if(condition: bool, first: int, second: int) -> tuple[int, int]:
    return second if condition else first, first if condition else second


def numbered_tile(number: int, shape: Index, TM: int, TN: int, across: bool = False) -> Index:
    """Return the index of a tile in an array of `[..., M, N]`. Neighbours share its longer side, unless `across`."""
    tiles_m, tiles_n = kt.cdiv(shape[-2], TM), kt.cdiv(shape[-1], TN)
    matrix, within = divmod(number, tiles_m * tiles_n) if len(shape) > 2 else (0, number)
    turned = across != (TM > TN)
    place = banded(within, *swapped_if(turned, tiles_m, tiles_n))
    return *unravel(matrix, shape[:-2]), *swapped_if(turned, *place)


def for_own_tiles(
    work: Callable[[Index], None], out: Any, TM: int, TN: int, PERSISTENT: bool, across: bool = False
) -> None:
    """Call `work` with the index of each tile of `out` that is this block's.

    A `PERSISTENT` grid is any number of blocks along x. Otherwise there is a block for each tile, which saves
    the divisions: the grid is `(tiles_m, tiles_n, matrices)` or `(tiles_n, tiles_m, matrices)`, so that neighbours
    along x share the tile's longer side, or with `across` the other. If the sides are alike, N counts as longer.
    """
    kt.grid_dependency_control_launch_dependents()  # `join_splits` may start, and wait for this kernel on the GPU
    if not PERSISTENT:
        place = swapped_if(across != (TM > TN), kt.bid(0), kt.bid(1))
        work((*unravel(kt.bid(2), out.shape[:-2]), *place))
        return
    count, cluster = count_tiles(out.shape, TM, TN), 2 if kt.num_blocks(0) % 4 else 4
    spare = -count & (cluster - 1)  # so that the blocks of a cluster go in step to the end
    for number in range(kt.bid(0), count + spare, kt.num_blocks(0)):
        work(numbered_tile(number, out.shape, TM, TN, across))


def own_steps(a: Any, b: Any, out: Any, index: Index, TK: int) -> tuple[int, int]:
    """Return a tile's first step along K, and the number of its steps. The last split may run into the padding."""
    steps = kt.cdiv(a.shape[-1], TK)
    if out.ndim == max(a.ndim, b.ndim):
        return 0, steps
    share = kt.cdiv(steps, out.shape[0])
    return index[0] * share, share


def load_matrix(array: Any, index: Index, shape: tuple[int, int], evict_first: bool = False) -> Any:
    """Load a tile of the last two axes. The axes before them broadcast."""
    *batch, row, column = index[-array.ndim :]
    place = (*(min(i, extent - 1) for i, extent in zip(batch, array.shape)), row, column)
    return kt.load(array, place, (1,) * len(batch) + shape, padding_mode=ZERO, evict_first=evict_first).reshape(shape)


def store_matrix(array: Any, index: Index, tile: Any) -> None:
    """Store a tile of the last two axes, unless it is that of a spare block and lies wholly outside."""
    shape = (1,) * (array.ndim - 2) + tile.shape
    if all(i * size < extent for i, size, extent in zip(index, shape, array.shape)):
        kt.store(array, index, tile.astype(array.dtype).reshape(shape))


def finish(acc: Any, bias: Any, out: Any, index: Index, ACTIVATION: str | None) -> None:
    if bias is not None:
        acc += kt.load(bias, index[-1], acc.shape[1], padding_mode=ZERO).astype(acc.dtype)
    store_matrix(out, index, activate(acc, ACTIVATION))


@kt.transpile
def join_splits(
    partials: In, bias: In | None, out: Out, ACTIVATION: Activation, SPLITS: Int, TILE: Int, FACTOR: Int = 1
) -> None:
    """Add up `partials`, which is `[splits, *out.shape]`. A block makes `TILE` elements.

    Both arrays must be contiguous, and `FACTOR` must divide the size of `out`.
    """
    i, size = kt.bid(0), kt.assume_divisible_by(count_tiles(out.shape, 1, 1), FACTOR)
    # To flatten the two here saves the host a view of each.
    flat_partials = kt.Array.from_foreign(partials.foreign_pointer, (len(partials), size), (size, 1))
    flat_out = kt.Array.from_foreign(out.foreign_pointer, (size,), (1,))
    kt.grid_dependency_control_wait()
    total = kt.load(flat_partials, (0, i), (SPLITS, TILE), padding_mode=ZERO).sum(axis=0)
    if bias is not None:
        total += kt.gather(bias, (i * TILE + kt.arange(TILE, dtype=kt.int32)) % len(bias)).astype(total.dtype)
    kt.store(flat_out, i, activate(total, ACTIVATION).astype(out.dtype))


@kt.transpile
def copy_operand(source: In, out: Out, TM: Int, TN: Int) -> None:
    """Copy matrices into ones with rows as long or longer, which end in zeros."""
    index = numbered_tile(kt.bid(0), out.shape, TM, TN)
    store_matrix(out, index, load_matrix(source, index, (TM, TN)))
