"""Estimates a matmul's time from its waves and its traffic.

Five things limit a kernel: its MMAs, the issue of its loads, its traffic from L2, its traffic with memory, and the
latency of its pipeline. They overlap only in part, so the model takes the root of the sum of their squares. The
constants were fitted to an H200, and only their proportions affect a choice.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from kt.ops._device import Device
from kt.ops._matmul_tiles import OPERAND_BYTES, Kind, Tile

LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES = 128, 32, 16
_STORE_BUFFER_BYTES = 32768

# Microseconds that a kernel pays once. One without a producer starts each of its stages by itself.
_PRODUCER, _EACH_STAGE, _PERSISTENCE, _PAIRING, _FURTHER_KERNEL = 1.14, 0.055, 0.51, 0.54, 1.2
# A second launch also costs the host, which is what a short matmul waits for outside a CUDA graph.
_FURTHER_LAUNCH = 2.0
# Microseconds for a load from memory, a step along K, a tile, and a row of a TMA box.
_LOAD, _STEP, _EACH_TILE, _BOX_ROW = 0.53, 0.064, 0.2, 0.00044
# Microseconds for a block to take the place of another, with a producer and without.
_NEXT_BLOCK, _NEXT_LIGHT_BLOCK = 2.8, 0.57

# Bytes in a microsecond, for each SM: of the GPU's memory, and of the SM's own stores and `cp.async`.
_L2_RATE, _READ_RATE, _WRITE_RATE, _JOIN_RATE, _COPY_RATE = 260e3, 35e3, 51e3, 16e3, 12e3
_SM_RATE, _LIGHT_RATE = 62e3, 103e3

# The relative cost of a byte, by the bytes of which the start and the length of its row are multiples.
_LOAD_COST, _UNALIGNED_LOAD_COST = {128: 1.0, 64: 1.3, 32: 2.0, 16: 3.8}, 8.0
_STORE_COST, _UNALIGNED_STORE_COST = {128: 1.0, 64: 1.4, 32: 1.8}, 5.0
# That of TMA's padding, of a result whose rows end within a sector, and of one that is written a thin strip at a time.
_PADDING_COST, _HALF_SECTOR_COST, _STRIP_COST = 8.0, 1.55, 1.4


class Layout(NamedTuple):
    """How an operand lies in memory."""

    is_along_k: bool
    alignment: int  # of its rows in bytes, up to a line. Below a vector, its loads cannot be pipelined


class Problem(NamedTuple):
    kind: Kind
    batch: int
    m: int
    n: int
    k: int
    a: Layout
    b: Layout
    out_itemsize: int

    @property
    def operand_bytes(self) -> tuple[float, float]:
        a, b = OPERAND_BYTES[self.kind]
        return self.batch * self.m * self.k * a, self.batch * self.n * self.k * b


def cdiv(count: int, size: int) -> int:
    return -(-count // size)


def tile_grid(problem: Problem, tile: Tile, splits: int) -> tuple[int, int, int]:
    """Return the grid with a block for each tile. Neighbours along x share the tile's longer side."""
    tiles_m, tiles_n = cdiv(problem.m, tile.rows), cdiv(problem.n, tile.columns)
    x, y = (tiles_m, tiles_n) if tile.goes_down else (tiles_n, tiles_m)
    return x + -x % (1 if tile.is_persistent else tile.cluster), y, splits * problem.batch


def usable_sms(device: Device, tile: Tile) -> int:
    """A cluster lies within one of the GPU's groups of SMs, and many groups have two over after the fours."""
    return device.num_sms if tile.cluster <= 2 else device.num_sms * 10 // 11 // tile.cluster * tile.cluster


def stage_bytes(kind: Kind, tile: Tile) -> float:
    a, b = OPERAND_BYTES[kind]
    return (tile.rows * a + tile.columns * b) * tile.depth


def copy_time(device: Device, size_bytes: float) -> float:
    return _FURTHER_KERNEL + _FURTHER_LAUNCH + size_bytes / (_COPY_RATE * device.num_sms)


def matmul_time(device: Device, problem: Problem, tile: Tile, splits: int) -> float:
    """Return the microseconds beyond those of an empty kernel."""
    sms, has_producer = device.num_sms, device.target.has_tma and not tile.is_light
    x, y, z = tile_grid(problem, tile, splits)
    waves, steps = cdiv(x * y * z, sms), cdiv(cdiv(problem.k, tile.depth), splits)
    rounds = cdiv(waves, tile.occupancy)  # of blocks that run one after another
    area, stage = tile.rows * tile.columns, stage_bytes(problem.kind, tile)
    elements = problem.batch * problem.m * problem.n
    itemsize = problem.out_itemsize if splits == 1 else max(4, problem.out_itemsize)
    store_cost = _store_cost(tile, problem.n, itemsize, has_producer)
    loaded_bytes, box_rows = _loads(problem, tile, splits * steps * tile.depth, has_producer)

    mmas = waves * area * (steps * tile.depth / tile.rate + has_producer * itemsize * store_cost / _SM_RATE)
    issue = waves * steps * (box_rows * _BOX_ROW if has_producer else stage / _LIGHT_RATE)
    l2 = loaded_bytes / (_L2_RATE * sms)

    is_in_strips = rounds > 1 and x > y > 1 and not tile.is_persistent
    written_bytes = elements * problem.out_itemsize * store_cost * (_STRIP_COST if is_in_strips else 1)
    memory = (sum(problem.operand_bytes) / _READ_RATE + written_bytes / _WRITE_RATE) / sms

    room = device.shared_bytes / tile.occupancy - has_producer * min(2 * area, _STORE_BUFFER_BYTES)
    in_flight = max(1, min(tile.stages - tile.is_light, room // stage))
    latency = rounds * steps * (_STEP + _LOAD / in_flight)
    if not tile.is_persistent:
        latency += (rounds - 1) * (_NEXT_BLOCK if has_producer else _NEXT_LIGHT_BLOCK)

    start = _PRODUCER if has_producer else tile.stages * _EACH_STAGE
    start += tile.is_persistent * _PERSISTENCE + (tile.cluster > 1) * _PAIRING + stage / _SM_RATE
    join = (splits > 1) * (_FURTHER_KERNEL + _FURTHER_LAUNCH + splits * elements * itemsize / (_JOIN_RATE * sms))
    return start + waves * _EACH_TILE + math.hypot(mmas, issue, l2, memory, latency) + join


def _loads(problem: Problem, tile: Tile, padded_k: int, has_producer: bool) -> tuple[float, float]:
    """Return the bytes that all blocks load from L2, each weighed by its cost, and the rows of one stage's boxes."""
    tiles_m, tiles_n = cdiv(problem.m, tile.rows), cdiv(problem.n, tile.columns)
    # A pair loads the longer side once, unless it straddles the end of an odd column of tiles.
    column = tiles_m if tile.goes_down else tiles_n
    straddling = column % 2 / (column or 1)
    longer, shorter = ((1 + straddling) / 2, 1 - tile.is_persistent * straddling / 2) if tile.cluster > 1 else (1, 1)
    share_a, share_b = (shorter, longer) if tile.goes_down else (longer, shorter)

    total, box_rows = 0.0, 0.0
    operands = (
        (problem.a, problem.m, tile.rows, tiles_n * share_a),
        (problem.b, problem.n, tile.columns, tiles_m * share_b),
    )
    for (layout, extent, side, repeats), itemsize in zip(operands, OPERAND_BYTES[problem.kind]):
        run_bytes = max(VECTOR_BYTES, int((tile.depth if layout.is_along_k else side) * itemsize))
        cost = _LOAD_COST.get(math.gcd(layout.alignment, run_bytes), _UNALIGNED_LOAD_COST)
        padding = has_producer * (cdiv(extent, side) * side * padded_k - extent * problem.k)
        total += problem.batch * repeats * itemsize * (extent * problem.k * cost + padding * _PADDING_COST)
        box_rows += side * tile.depth * itemsize / math.gcd(run_bytes, LINE_BYTES)
    return total, box_rows


def _store_cost(tile: Tile, n: int, itemsize: int, has_producer: bool) -> float:
    if n * itemsize % VECTOR_BYTES:
        return _UNALIGNED_STORE_COST
    # If the rows are few or no power of two, kt multiplies the transposes, and a warp then holds 16 columns.
    is_transposed = tile.rows < 64 or tile.rows & (tile.rows - 1)
    box_bytes = math.gcd((16 if is_transposed else tile.columns) * itemsize, LINE_BYTES) if has_producer else LINE_BYTES
    return _STORE_COST[max(box_bytes, SECTOR_BYTES)] * (_HALF_SECTOR_COST if n * itemsize % SECTOR_BYTES else 1)
