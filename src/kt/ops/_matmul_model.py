"""Estimates a matmul's time from its waves and its traffic.

Five things limit a kernel: its MMAs, the issue of its loads, its traffic from L2, its traffic with memory, and the
latency of its pipeline. The greatest of them nearly decides. The constants were fitted to an H200, and only their
proportions affect a choice.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from kt.ops._device import Device
from kt.ops._matmul_tiles import OPERAND_BYTES, Kind, Tile

LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES = 128, 32, 16
_STORE_BUFFER_BYTES = 16384
_CRAMPING_STAGE_BYTES = 50000  # four of these leave the stores little room

# Microseconds that a kernel pays once. A further launch costs the host too, which a short matmul may wait for.
_PRODUCER, _PERSISTENCE, _CLUSTER, _EACH_PEER, _FURTHER_KERNEL, _FURTHER_LAUNCH = 1.93, 0.47, 0.52, 0.39, 2.24, 0.5
# Microseconds for a load by TMA, by TMA in a cluster, and by threads; for their step along K; and for a row of a box.
_LOAD, _CLUSTER_LOAD, _THREADS_LOAD, _THREADS_STEP, _BOX_ROW = 1.19, 1.56, 0.3, 0.15, 0.00083
# Microseconds for a block to take the place of another, with a producer and without.
_NEXT_BLOCK, _NEXT_LIGHT_BLOCK = 3.28, 0.43
# Microseconds for each block that starts on the same lines as the others, and for each further cost of those lines.
_CROWDING, _COSTLY_CROWDING = 0.00043, 0.0028

# Bytes in a microsecond, for each SM: of the GPU's memory, and of the SM's own stores and loads.
_L2_RATE, _READ_RATE, _JOIN_RATE, _COPY_RATE = 346e3, 43e3, 16.5e3, 14e3
_WRITE_RATE, _LIGHT_WRITE_RATE = 167e3, 63e3
_STORE_RATE, _THREADS_RATE, _ELEMENT_RATE, _FIRST_STAGE_RATE = 41e3, 35e3, 7.3e3, 6.3e3

# The relative cost of a loaded byte, by the alignment of its row's start and length, or as TMA's padding.
_LOAD_COST, _UNALIGNED_LOAD_COST, _PADDING_COST = {128: 1.0, 64: 1.25, 32: 1.88, 16: 4.15}, 17.0, 11.4
# What is added to the cost of a stored byte, if a line ends within a sector, and if rows are realigned or are not.
_HALF_SECTOR_COST, _REALIGNING_COST, _ELEMENT_COST = 1.0, 10.0, 30.0
# What is added for an operand that both halves of L2 fetch, for a result that is written a thin strip at a time, and
# for the MMAs of a block that counts on others to fill its gaps but has an SM to itself.
_REFETCH_COST, _STRIP_COST, _LONE_COST = 0.7, 0.56, 0.3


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
    def result_bytes(self) -> int:
        return self.batch * self.m * self.n * self.out_itemsize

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
    return device.num_sms if tile.cluster <= 2 else max(1, device.num_sms * 10 // 11 // 4) * 4


def stage_bytes(kind: Kind, tile: Tile) -> float:
    a, b = OPERAND_BYTES[kind]
    return (tile.rows * a + tile.columns * b) * tile.depth


def copy_time(device: Device, size_bytes: float) -> float:
    return _FURTHER_KERNEL + _FURTHER_LAUNCH + size_bytes / (_COPY_RATE * device.num_sms)


def matmul_time(device: Device, problem: Problem, tile: Tile, splits: int) -> float:
    """Return the microseconds beyond those of an empty kernel."""
    sms, has_producer = device.num_sms, device.target.has_tma and not tile.is_light
    x, y, z = tile_grid(problem, tile, splits)
    filled = x * y * z / usable_sms(device, tile)
    waves, steps = math.ceil(filled), cdiv(cdiv(problem.k, tile.depth), splits)
    rounds = cdiv(waves, tile.occupancy)  # of blocks that run one after another
    area, stage = tile.rows * tile.columns, stage_bytes(problem.kind, tile)
    elements = problem.batch * problem.m * problem.n
    itemsize = problem.out_itemsize if splits == 1 else max(4, problem.out_itemsize)
    loads = _loads(problem, tile, splits * steps * tile.depth, has_producer)
    store_cost = _added_store_cost(tile, problem.n, itemsize)

    epilogue = _epilogue(tile, stage, itemsize, store_cost)
    between = (waves - 1) * epilogue
    is_alone = waves == 1 and tile.occupancy > 1
    mmas = between + waves * steps * area * tile.depth / tile.rate * (1 + is_alone * _LONE_COST)
    step_issue = loads.box_rows * _BOX_ROW if has_producer else stage / _THREADS_RATE
    issue = between + (2 * waves + filled) / 3 * steps * step_issue  # an SM loads faster while its neighbours are idle
    latency = rounds * steps * _step_latency(device, tile, stage, has_producer)
    latency += (rounds - 1) * _NEXT_BLOCK * (has_producer and tile.occupancy > 1)  # other blocks go on meanwhile
    l2 = loads.from_l2_bytes / (_L2_RATE * sms)

    is_in_strips = has_producer and problem.batch == 1 and rounds > 1 and tile.goes_down and x > 1 and y > 1
    written_bytes = problem.result_bytes * (1 + store_cost) * (1 + is_in_strips * _STRIP_COST)
    write_rate = _LIGHT_WRITE_RATE if tile.is_light else _WRITE_RATE
    memory = (loads.from_memory_bytes / _READ_RATE + written_bytes / write_rate) / sms

    limit = math.pow(mmas**6 + issue**6 + latency**6 + l2**6 + memory**6, 1 / 6)
    exposed = 0.21 * l2 + 0.36 * memory + 1.5 * epilogue  # the parts that nothing hides
    join = (splits > 1) * (_FURTHER_KERNEL + _FURTHER_LAUNCH + splits * elements * itemsize / (_JOIN_RATE * sms))
    return _starts(tile, stage, rounds, has_producer) + loads.crowding + limit + exposed + join


def _step_latency(device: Device, tile: Tile, stage: float, has_producer: bool) -> float:
    room = device.shared_bytes / tile.occupancy - has_producer * min(2 * tile.rows * tile.columns, _STORE_BUFFER_BYTES)
    in_flight = max(1, min(tile.stages - tile.is_light, room // stage))
    if has_producer:
        return (_CLUSTER_LOAD if tile.cluster > 1 else _LOAD) / in_flight
    # With one stage, threads load element by element and wait.
    return _THREADS_STEP + (_THREADS_LOAD / in_flight if tile.stages > 1 else stage / _ELEMENT_RATE)


def _starts(tile: Tile, stage: float, rounds: int, has_producer: bool) -> float:
    """Return what the blocks of one SM pay to start."""
    first = has_producer * _PRODUCER + (tile.cluster > 1) * _CLUSTER
    if tile.is_light and tile.stages > 1:
        first += stage / _FIRST_STAGE_RATE
    if tile.is_persistent:
        return first + _PERSISTENCE + (tile.cluster - 1) * _EACH_PEER
    return first + (rounds - 1) * (_NEXT_BLOCK * (tile.occupancy == 1) if has_producer else _NEXT_LIGHT_BLOCK)


class _Loads(NamedTuple):
    """Bytes and rows are weighed by their cost."""

    from_l2_bytes: float
    from_memory_bytes: float
    box_rows: float  # that a block asks for in each step
    crowding: float  # microseconds


def _loads(problem: Problem, tile: Tile, padded_k: int, has_producer: bool) -> _Loads:
    tiles_m, tiles_n = cdiv(problem.m, tile.rows), cdiv(problem.n, tile.columns)
    common, own = _shares(tile, tiles_m if tile.goes_down else tiles_n)
    operands = (
        (problem.a, problem.m, tile.rows, tiles_n, not tile.goes_down),
        (problem.b, problem.n, tile.columns, tiles_m, tile.goes_down),
    )
    from_l2 = from_memory = box_rows = crowding = 0.0
    for (layout, extent, side, users, is_common), itemsize in zip(operands, OPERAND_BYTES[problem.kind]):
        share = common if is_common else own
        run_bytes = max(VECTOR_BYTES, int((tile.depth if layout.is_along_k else side) * itemsize))
        line_cost = _LOAD_COST.get(math.gcd(layout.alignment, run_bytes), _UNALIGNED_LOAD_COST)
        size, padded = extent * problem.k, cdiv(extent, side) * side * padded_k or 1
        cost = (size * line_cost + has_producer * (padded - size) * _PADDING_COST) / padded
        reads, rows = users * share, side * tile.depth * itemsize / math.gcd(run_bytes, LINE_BYTES)
        from_l2 += reads * padded * itemsize * cost
        from_memory += size * itemsize * (1 if is_common else 1 + _REFETCH_COST * min(max(reads - 1, 0), 1))
        box_rows += rows * (0.69 + 0.31 * cost) * (0.11 + 0.89 * share)
        crowding += reads * (_CROWDING + _COSTLY_CROWDING * (min(line_cost, _LOAD_COST[VECTOR_BYTES]) - 1))
    return _Loads(problem.batch * from_l2, problem.batch * from_memory, box_rows, crowding)


def _shares(tile: Tile, column: int) -> tuple[float, float]:
    """Return how much a block loads of the operand that it has in common with its neighbours, and of the other.

    A `column` of tiles has that operand in common. A persistent cluster may straddle the end of one.
    """
    if not tile.is_persistent:
        return cdiv(column, tile.cluster) / column, 1
    straddling = (tile.cluster - math.gcd(column, tile.cluster)) / column
    return (1 + straddling) / tile.cluster, min(column, tile.cluster - straddling) / tile.cluster


def _added_store_cost(tile: Tile, n: int, itemsize: int) -> float:
    if n * itemsize % VECTOR_BYTES:
        return _REALIGNING_COST if tile.rows * tile.columns > 1024 else _ELEMENT_COST
    # The columns that leave together, as far as kt has room for their boxes.
    widest = 64 if tile.columns % 64 == 0 else 160 if tile.rows < 256 else 112 if tile.columns < 160 else 32
    run = tile.columns if tile.is_light else tile.columns // cdiv(tile.columns, widest)
    return _HALF_SECTOR_COST * 64 / run if math.gcd(n, run) * itemsize % SECTOR_BYTES else 0


def _epilogue(tile: Tile, stage: float, itemsize: int, store_cost: float) -> float:
    time = tile.rows * tile.columns * itemsize * (1 + 0.18 * store_cost) / _STORE_RATE
    if tile.occupancy > 1:  # a part runs under other blocks
        return 0.7 * time
    is_uneven = not any(side in (64, 128, 256) for side in (tile.rows, tile.columns))  # one warpgroup has more rows
    return time * (1.23 if stage > _CRAMPING_STAGE_BYTES else 1.13 if is_uneven else 1)
