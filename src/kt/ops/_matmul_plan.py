"""Chooses the tile, the splits of K and the copies of operands that the model finds quickest."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from kt.ops._device import Device
from kt.ops._matmul_model import (
    LINE_BYTES,
    VECTOR_BYTES,
    Problem,
    cdiv,
    copy_time,
    matmul_time,
    stage_bytes,
    tile_grid,
    usable_sms,
)
from kt.ops._matmul_tiles import Tile, pipelined_tiles, unaligned_tiles

Family: TypeAlias = tuple[Tile, ...]  # one tile, in clusters of several sizes, persistent or not
Timed: TypeAlias = tuple[float, Tile, int]  # with the splits

MAX_SPLITS = 32
_FINALISTS = 10
_MIN_STEPS_TO_SPLIT = 4
_MOST_PADDING = 3
_MAX_GRID_YZ = 65535
_FEW_ROWS = 256  # so that only a few blocks read each tile of the other operand


class Plan(NamedTuple):
    tile: Tile
    splits: int
    grid: tuple[int, ...]
    is_persistent: bool
    copies: tuple[bool, bool]  # whether each operand is first copied into aligned rows
    streamed: str | None  # "a" or "b", if L2 need not keep that operand


@functools.lru_cache(4096)
def choose_plan(device: Device, problem: Problem, is_grouped: bool = False) -> Plan:
    """A grouped matmul cannot split K, and has an order of its own for its blocks."""
    problem = problem._replace(m=problem.m or 1, n=problem.n or 1)
    _, tile, splits, copies = min(_candidates(device, problem, is_grouped), key=lambda candidate: candidate[0])
    return make_plan(device, problem, tile, splits, copies)


def make_plan(device: Device, problem: Problem, tile: Tile, splits: int, copies: tuple[bool, bool]) -> Plan:
    x, y, z = grid = tile_grid(problem, tile, splits)
    is_persistent = tile.is_persistent or max(y, z) > _MAX_GRID_YZ
    unit = max(2, tile.cluster)
    workers = unit * max(1, min(cdiv(x * y * z, unit), usable_sms(device, tile) * tile.occupancy // unit))
    streamed = _streamed(device, problem) if device.target.has_tma and not tile.is_light else None
    return Plan(tile, splits, (workers,) if is_persistent else grid, is_persistent, copies, streamed)


def _streamed(device: Device, problem: Problem) -> str | None:
    """A large operand that is read about once would only push other data out of L2, which may need writing back."""
    size_bytes, name, layout = max(zip(problem.operand_bytes, "ab", (problem.a, problem.b)))
    # One that is several times L2 gains nothing, and loses if a step leaves the rest of a line to the next.
    most_bytes = (6 if layout.alignment == LINE_BYTES else 3) * device.l2_bytes
    return name if min(problem.m, problem.n) <= _FEW_ROWS and device.l2_bytes / 4 < size_bytes < most_bytes else None


def _candidates(
    device: Device, problem: Problem, is_grouped: bool
) -> Iterator[tuple[float, Tile, int, tuple[bool, bool]]]:
    """Yield the time, the tile, the splits and the copies of each way to multiply."""
    copies = problem.a.alignment < VECTOR_BYTES, problem.b.alignment < VECTOR_BYTES
    a, b = (each._replace(alignment=LINE_BYTES) if copy else each for each, copy in zip((problem.a, problem.b), copies))
    copying = sum(copy_time(device, size) for size, copy in zip(problem.operand_bytes, copies) if copy)
    routes = [(problem._replace(a=a, b=b), pipelined_tiles(problem.kind, device.target), copies, copying)]
    if any(copies):
        routes.append((problem, unaligned_tiles(problem.kind), (False, False), 0))
    for given, tiles, copied, extra in routes:
        for time, tile, splits in _promising(device, given, _suitable(device, problem, tiles), is_grouped):
            yield extra + time, tile, splits, copied


def _promising(device: Device, problem: Problem, families: list[Family], is_grouped: bool) -> Iterator[Timed]:
    """Time the first way to run each tile, and all the ways to run only the quickest tiles."""

    def timed(tile: Tile) -> Iterator[Timed]:
        for splits in [1] if is_grouped else _splits_to_try(device, problem, tile):
            yield matmul_time(device, problem, tile, splits), tile, splits

    def ways(family: Family) -> Iterator[Tile]:
        for tile in family:
            if not is_grouped:
                yield from _directions(problem, tile)
            elif tile.cluster <= 2 and not tile.is_shallow:  # a group's K may be far above the usual one
                yield tile

    def first_time(family: Family) -> float:
        return min((time for tile in itertools.islice(ways(family), 1) for time, _, _ in timed(tile)), default=math.inf)

    for family in heapq.nsmallest(_FINALISTS, families, key=first_time):
        for tile in ways(family):
            yield from timed(tile)


def _suitable(device: Device, problem: Problem, tiles: list[Tile]) -> list[Family]:
    """Leave out the tiles that do not suit, and those with far more padding than the closest fit has."""

    def covered(tile: Tile) -> int:
        return cdiv(problem.m, tile.rows) * tile.rows * cdiv(problem.n, tile.columns) * tile.columns

    groups = (tuple(each) for _, each in itertools.groupby(tiles, attrgetter("rows", "columns", "depth", "occupancy")))
    areas = {family: covered(family[0]) for family in groups if _suits(device, problem, family[0])}
    most = _MOST_PADDING * max(min(areas.values(), default=0), max(problem.m, 32) * max(problem.n, 32))
    return [family for family, area in areas.items() if area <= most]


def _suits(device: Device, problem: Problem, tile: Tile) -> bool:
    if stage_bytes(problem.kind, tile) * min(2, tile.stages) >= device.shared_bytes:
        return False
    if problem.kind == "half" and device.target.has_tma and tile.stages > 1:
        # TMA takes no rows of 16 bytes, and it is the surer way to write a result that is well beyond L2.
        is_narrow = (tile.rows == 8 and not problem.a.is_along_k) or (tile.columns == 8 and not problem.b.is_along_k)
        if is_narrow or (tile.is_light and problem.result_bytes > 1.5 * device.l2_bytes):
            return False
    return not tile.is_shallow or problem.k <= 2 * tile.depth


def _directions(problem: Problem, tile: Tile) -> list[Tile]:
    """Return the tile with each direction in which its blocks have neighbours. The first shares the larger operand."""
    has_several = {True: problem.m > tile.rows, False: problem.n > tile.columns}
    ways = (tile, tile.turned) if tile.goes_down == (problem.m <= problem.n) else (tile.turned, tile)
    found = [way for way in ways if has_several[way.goes_down]] or [tile] * (tile.cluster == 1)
    return found[:1] if tile.is_light else found  # so many light blocks would crowd on one tile of the smaller operand


def _splits_to_try(device: Device, problem: Problem, tile: Tile) -> list[int]:
    """Return 1, and the splits whose blocks fill half of the SMs, or all of them once or more. No split is empty."""
    blocks, steps = math.prod(tile_grid(problem, tile, 1)), cdiv(problem.k, tile.depth)
    # A K that is long enough to split repays a producer, where there can be one.
    yields_to_tma = tile.is_light and tile.stages > 1 and device.target.has_tma
    if not blocks or steps < _MIN_STEPS_TO_SPLIT or yields_to_tma:
        return [1]
    wanted = (usable_sms(device, tile) * halves // 2 // blocks for halves in (1, 2, 4, 2 * tile.occupancy))
    return sorted({1} | {cdiv(steps, cdiv(steps, min(splits, MAX_SPLITS))) for splits in wanted if splits})
