"""Chooses attention's tiles, and how finely its work is split, from the GPU's registers, shared memory and SMs."""

from __future__ import annotations

import functools
from typing import NamedTuple

from kt import cdiv
from kt._core.dtypes import DType, bfloat16, float16
from kt.ops._device import Device
from kt.ops._lines import next_power_of_2

MAX_HEAD_SIZE = 256
MAX_PARTS = 128

_SPARE_BYTES = 3 * 1024  # of shared memory, for barriers
_BLOCK_START_KEYS = 256  # a block's start and end take about as long as so many keys
_JOIN_KEYS = 192  # and so does the kernel that joins the parts, apart from what it spends on each row
_EDGE_TILES = 0.85  # what a slanted edge of the band costs: half a tile that is not seen, and a mask
# A head of 64 leaves registers for a longer tile, which shares each iteration's fixed work among more scores.
_LONG_FORWARD_SPEED, _LONG_BACKWARD_SPEED = 1.10, 1.06


class Tile(NamedTuple):
    """The kernels' last four arguments."""

    d: int
    dv: int
    queries: int
    keys: int


class Problem(NamedTuple):
    device: Device
    dtype: DType
    batch: int
    heads: int
    key_heads: int
    num_queries: int
    num_keys: int
    d: int
    dv: int
    causal: bool
    window: int | None
    num_starts: int  # of packed sequences, or 0

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    @property
    def has_tensor_cores(self) -> bool:
        return self.dtype is float16 or (self.dtype is bfloat16 and self.device.target.has_bfloat16_mma)

    @property
    def has_wgmma(self) -> bool:
        return self.has_tensor_cores and "wgmma" in self.device.target.atoms

    def tile(self, queries: int, keys: int) -> Tile:
        """An MMA goes along a head in steps of 16."""
        return Tile(cdiv(self.d, 16) * 16, cdiv(self.dv, 16) * 16, queries, keys)

    def first_that_fits(self, shapes: list[tuple[int, int]], *, is_backward: bool = False) -> Tile:
        """Return the first tile whose operands fit shared memory, with two stages of those that change in its loop.

        If none does, return the last, for which the compiler gives up a stage.
        """
        d, dv = (cdiv(size, 64) * 64 if self.has_wgmma else next_power_of_2(size) for size in (self.d, self.dv))
        for queries, keys in shapes:
            elements = (2 * queries + keys) * (d + dv) if is_backward else queries * d + 2 * keys * (d + dv)
            if not self.has_tensor_cores:  # the weights go through shared memory too
                elements += queries * keys
            if elements * self.dtype.itemsize + _SPARE_BYTES <= self.device.shared_bytes:
                break
        return self.tile(queries, keys)

    def loop_length(self, extent: int, size: int) -> float:
        """Return how many of the `extent` positions an average block pays for, if it loops in tiles of `size`."""
        extent //= max(1, self.num_starts - 1)
        if self.window is not None and self.window < extent:
            return (self.window if self.causal else 2 * self.window) + 2 * _EDGE_TILES * size
        if self.causal:
            return extent - min(extent, self.num_queries, self.num_keys) / 2 + _EDGE_TILES * size
        return float(cdiv(extent, size) * size)


# Forward


class ForwardPlan(NamedTuple):
    tile: Tile
    row_tiles: int | None  # of one key head, if `attention_decode` is to run
    parts: int = 1


@functools.lru_cache(4096)
def plan_forward(problem: Problem, is_paged: bool) -> ForwardPlan:
    """Few queries would leave most of a tile empty, or most of the GPU idle. `attention_decode` mends both."""
    whole = _forward_tile(problem, is_paged)
    if problem.num_starts:
        return ForwardPlan(whole, None)
    rows = problem.group * problem.num_queries
    tile = whole if 2 * rows > whole.queries else _decode_tile(problem, rows)
    row_tiles = cdiv(rows, tile.queries)
    parts = _count_parts(problem, problem.batch * problem.key_heads * row_tiles, tile, fills_sm=tile is whole)
    padded_rows = problem.group * cdiv(problem.num_queries, whole.queries) * whole.queries
    if is_paged or parts > 1 or 2 * row_tiles * tile.queries <= padded_rows:
        return ForwardPlan(tile, row_tiles, parts)
    return ForwardPlan(whole, None)


def _forward_tile(problem: Problem, is_paged: bool) -> Tile:
    if not problem.has_tensor_cores:
        large = [(64, 64)] if problem.dv <= 128 else []
        return problem.first_that_fits([*large, (32, 32), (16, 16)])
    if not problem.has_wgmma:  # a warp reuses each key for 32 queries, if it has the registers
        tall = [(128, 64)] if problem.dv <= 64 else [(128, 32)] if problem.dv <= 128 else []
        return problem.first_that_fits([*tall, (64, 64), (64, 32), (64, 16)])
    usual, long = (problem.loop_length(problem.num_keys, size) for size in (128, 256))
    if max(problem.d, problem.dv) <= 64 and long < usual * _LONG_FORWARD_SPEED and not is_paged:
        return problem.tile(128, 256)
    return problem.first_that_fits([(128, 128), (128, 64)] if problem.dv <= 128 else [(128, 64)])


def _decode_tile(problem: Problem, rows: int) -> Tile:
    """Memory bounds these, so they are small enough for several blocks to share an SM."""
    rows = max(next_power_of_2(rows), 8 if problem.has_wgmma else 16)
    return problem.first_that_fits([(rows, 64), (rows, 32), (rows, 16)])


def _count_parts(problem: Problem, blocks: int, tile: Tile, *, fills_sm: bool) -> int:
    """Return into how many parts to split the keys, so that the last block ends soonest."""
    num_sms, tiles = problem.device.num_sms, cdiv(int(problem.loop_length(problem.num_keys, 1)), tile.keys)
    join_keys = _JOIN_KEYS + 3 * tile.queries

    def time(parts: int) -> float:
        # Small blocks run side by side and share the memory's speed, so their last wave costs only what it holds.
        waves = cdiv(blocks * parts, num_sms) if fills_sm else max(1, blocks * parts / num_sms)
        return float(waves * (cdiv(tiles, parts) * tile.keys + _BLOCK_START_KEYS) + join_keys * (parts > 1))

    return min(range(1, min(MAX_PARTS, cdiv(2 * num_sms, blocks)) + 1), key=time)


# Backward


class BackwardPlan(NamedTuple):
    query_tile: Tile
    key_tile: Tile
    head_parts: int  # the blocks among which the query heads of one key head are shared out


@functools.lru_cache(4096)
def plan_backward(problem: Problem) -> BackwardPlan:
    key_tile = _key_gradient_tile(problem)
    query_tile = _query_gradient_tile(problem, key_tile)
    blocks, group = problem.batch * problem.key_heads * cdiv(problem.num_keys, key_tile.keys), problem.group
    enough = (n for n in range(1, group) if group % n == 0 and blocks * n >= 2 * problem.device.num_sms)
    return BackwardPlan(query_tile, key_tile, next(enough, group))


def _key_gradient_tile(problem: Problem) -> Tile:
    """The accumulators of dK and dV stay in registers, which bounds the keys."""
    if not problem.has_tensor_cores:
        return problem.first_that_fits([(32, 32), (16, 16), (8, 8)], is_backward=True)
    if not problem.has_wgmma:
        large = [(64, 64)] if problem.d + problem.dv <= 128 else []
        return problem.first_that_fits([*large, (32, 64), (32, 32), (16, 16)], is_backward=True)
    usual, long = (problem.loop_length(problem.num_queries, size) for size in (64, 128))
    is_long = problem.causal and problem.window is None and usual > 128  # its edge is as wide as the keys either way
    if max(problem.d, problem.dv) <= 64 and (is_long or long < usual * _LONG_BACKWARD_SPEED):
        return problem.tile(128, 128)
    return problem.tile(64, 128 if problem.d + problem.dv <= 256 else 64)


def _query_gradient_tile(problem: Problem, key_tile: Tile) -> Tile:
    """This kernel mirrors the other, but has a single accumulator, and so may have room for a larger tile."""
    shapes = [(key_tile.queries, key_tile.keys)]
    if problem.has_tensor_cores and problem.d + problem.dv <= 256:
        shapes.insert(0, (128 if problem.has_wgmma else 64, 128))
    d, dv, looped, held = problem.first_that_fits(shapes, is_backward=True)
    return Tile(d, dv, held, looped)
