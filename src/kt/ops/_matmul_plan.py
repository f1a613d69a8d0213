"""Chooses the tile, the splits of K and the copies of operands that the model finds quickest."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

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

MAX_SPLITS = 32
_MIN_STEPS_TO_SPLIT = 4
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
def choose_plan(device: Device, problem: Problem, may_split: bool = True) -> Plan:
    _, tile, splits, copies = min(_candidates(device, problem, may_split), key=lambda candidate: candidate[0])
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
    device: Device, problem: Problem, may_split: bool
) -> Iterator[tuple[float, Tile, int, tuple[bool, bool]]]:
    """Yield the time, the tile, the splits and the copies of each way to multiply."""
    copies = problem.a.alignment < VECTOR_BYTES, problem.b.alignment < VECTOR_BYTES
    a, b = (each._replace(alignment=LINE_BYTES) if copy else each for each, copy in zip((problem.a, problem.b), copies))
    copying = sum(copy_time(device, size) for size, copy in zip(problem.operand_bytes, copies) if copy)
    routes = [(problem._replace(a=a, b=b), pipelined_tiles(problem.kind, device.target), copies, copying)]
    if any(copies):
        routes.append((problem, unaligned_tiles(problem.kind), (False, False), 0))
    for given, tiles, copied, extra in routes:
        for tile in tiles:
            if _suits(device, problem, tile):
                for splits in _splits_to_try(device, problem, tile) if may_split else [1]:
                    yield extra + matmul_time(device, given, tile, splits), tile, splits, copied


def _suits(device: Device, problem: Problem, tile: Tile) -> bool:
    is_shallow = tile.stages == 2  # it is for a K that its stages hold whole
    fits = stage_bytes(problem.kind, tile) * min(2, tile.stages) < device.shared_bytes
    return fits and not (is_shallow and problem.k > 2 * tile.depth)


def _splits_to_try(device: Device, problem: Problem, tile: Tile) -> list[int]:
    """Return 1, and the splits whose blocks fill half of the SMs, or all of them once or more. No split is empty."""
    blocks, steps = math.prod(tile_grid(problem, tile, 1)), cdiv(problem.k, tile.depth)
    # A K that is long enough to split repays a producer, where there can be one.
    yields_to_tma = tile.is_light and tile.stages > 1 and device.target.has_tma
    if not blocks or steps < _MIN_STEPS_TO_SPLIT or yields_to_tma:
        return [1]
    wanted = (device.num_sms * halves // 2 // blocks for halves in (1, 2, 4, 2 * tile.occupancy))
    return sorted({1} | {cdiv(steps, cdiv(steps, min(splits, MAX_SPLITS))) for splits in wanted if splits})
