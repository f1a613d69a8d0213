"""The tiles among which a matmul's plan chooses, for each kind of operands. Their rates are those of a Hopper SM."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from kt._core.target import Target

Kind: TypeAlias = Literal["half", "float32", "float64", "float8", "fast float8", "block float8", "int4", "int8"]
Extents: TypeAlias = tuple[int, int, int]

OPERAND_BYTES: dict[Kind, tuple[float, float]] = {  # of an element of each operand
    "half": (2, 2),
    "float32": (4, 4),
    "float64": (8, 8),
    "float8": (1, 1),
    "fast float8": (1, 1),
    "block float8": (1, 1),
    "int4": (2, 0.5),
    "int8": (2, 1),
}


@dataclass(frozen=True, eq=False)
class Tile:
    rows: int
    columns: int
    depth: int
    rate: float  # multiply-adds in a microsecond
    occupancy: int = 1
    stages: int = 8  # as far as they fit
    is_light: bool = False  # four warps load it and multiply by `mma.sync`, which starts sooner than a producer does
    cluster: int = 1  # the blocks that share the loads which they have in common
    is_persistent: bool = False
    is_across: bool = False  # neighbouring blocks have its shorter side in common, and not its longer

    @property
    def is_shallow(self) -> bool:
        """Whether it is only for a K that its stages hold whole."""
        return self.stages == 2

    @functools.cached_property
    def turned(self) -> Tile:
        return replace(self, is_across=not self.is_across)

    @functools.cached_property
    def goes_down(self) -> bool:
        """Whether the next block has the tile below, and so the same columns."""
        return (self.rows <= self.columns) != self.is_across


def _tiles(rate: float, *shapes: Extents, **options: Any) -> list[Tile]:
    return [Tile(*shape, rate, **options) for shape in shapes]


def _both_ways(*shapes: Extents) -> list[Extents]:
    return [each for rows, columns, depth in shapes for each in ((rows, columns, depth), (columns, rows, depth))]


def _light_tiles() -> list[Tile]:
    light = functools.partial(_tiles, 2.4e6, is_light=True)
    return [
        *light((16, 32, 64), (32, 16, 64), occupancy=4),
        *light((16, 32, 64), (32, 16, 64), (32, 32, 32), occupancy=8, stages=4),
        *light(*_both_ways((16, 64, 32), (32, 64, 32), (32, 128, 16)), occupancy=8, stages=2),
        *light(*_both_ways((64, 128, 16)), occupancy=4, stages=2),
    ]


def _wgmma_tiles() -> list[Tile]:
    """Many widths, since a ragged tile wastes MMAs, and a ragged wave wastes SMs."""

    def wgmma(
        side: int, widths: Iterable[int], depth: int, ways: Iterable[tuple[int, bool]], **options: Any
    ) -> list[Tile]:
        """An instruction reads its `side` again for each `width`, which costs as much as 20 more columns."""
        return [
            Tile(*shape, 4.37e6 * width / (width + 20), cluster=cluster, is_persistent=is_persistent, **options)
            for width in widths
            for shape in dict.fromkeys(_both_ways((side, width, depth)))
            for cluster, is_persistent in ways
        ]

    alone = [(1, False)]
    once = [(2, False), (4, False), *alone]  # the first way stands for all, until a plan has few tiles left
    any_way = [(2, True), (4, True), *once]
    return [
        *wgmma(64, (8, 32), 128, alone, occupancy=2),
        *wgmma(128, (8, 16, 32), 64, alone, occupancy=2),
        *wgmma(128, (64,), 64, alone, occupancy=2, stages=4),
        *wgmma(64, (8, 16, 32, 48, 56, 64, 72, 80, 96), 128, once),
        *wgmma(64, (112, 136, 144, 160), 64, once),
        *wgmma(128, (32, 48, 64, 80), 64, once),
        *wgmma(128, (*range(96, 160, 8), *range(160, 257, 16)), 64, any_way),
        *wgmma(192, (80, 96, 112, 144, 160, 176, 192), 64, any_way),
        *wgmma(256, (32, 64, 96, 112, 144, 160), 64, any_way),
    ]


def _mma_sync_tiles() -> list[Tile]:
    return [
        *_tiles(1.6e6, (64, 64, 32), *_both_ways((32, 128, 32)), occupancy=3, stages=4),
        *_tiles(2.2e6, *_both_ways((64, 128, 32)), occupancy=2, stages=4),
        *_tiles(2.6e6, (128, 128, 32), occupancy=2, stages=4, is_persistent=True),
    ]


def _float32_tiles() -> list[Tile]:
    return [
        *_tiles(0.05e6, *_both_ways((4, 64, 64)), occupancy=3),
        *_tiles(0.07e6, (16, 32, 32), occupancy=3),
        *_tiles(0.10e6, *_both_ways((16, 64, 32)), occupancy=3),
        *_tiles(0.14e6, (32, 64, 32), occupancy=3),
        *_tiles(0.16e6, (64, 64, 16), occupancy=3),
        *_tiles(0.20e6, (128, 64, 16), occupancy=2),
        *_tiles(0.19e6, (128, 128, 16), is_persistent=True),
    ]


def _float64_tiles(has_tensor_cores: bool) -> list[Tile]:
    return [
        *_tiles(0.12e6, (16, 32, 32), *_both_ways((8, 64, 32)), occupancy=3),
        *_tiles(0.21e6, (32, 32, 32), (32, 64, 16), occupancy=3),
        *_tiles(0.22e6, (64, 64, 16), occupancy=2, is_persistent=not has_tensor_cores),
        *_tiles(0.24e6, (128, 128, 16), is_persistent=True) * has_tensor_cores,
    ]


def _float8_tiles(kind: Kind, has_wgmma: bool) -> list[Tile]:
    thin_depth = 256 if has_wgmma and kind != "block float8" else 128
    tiles = _tiles(4e6, (8, 64, 128), (16, 64, thin_depth), (32, 64, thin_depth), (64, 64, 128), occupancy=2)
    if not has_wgmma:
        return tiles + _tiles(5e6, (128, 64, 128), is_persistent=True)
    widest = (128, 256, 128) if kind == "fast float8" else (256, 128, 128)
    tiles += _tiles(5e6, *_both_ways((64, 128, 128))) + _tiles(6e6, (128, 128, 128))
    return tiles + _tiles(6.5e6, (128, 128, 128), widest, cluster=2, is_persistent=True)


def _packed_tiles(has_wgmma: bool) -> list[Tile]:
    """Each tile unpacks its weights, which takes as long as multiplying them by some 50 rows."""

    def tile(rows: int, columns: int, depth: int, **options: Any) -> Tile:
        return Tile(rows, columns, depth, 4.2e6 * rows / (rows + 50), **options)

    tiles = [tile(16, 64, 128, occupancy=3), tile(16, 128, 128, occupancy=3), tile(32, 128, 128, occupancy=2)]
    if not has_wgmma:
        return [*tiles, tile(64, 128, 64, occupancy=2), tile(128, 128, 32, is_persistent=True)]
    return [*tiles, tile(64, 128, 128), tile(128, 128, 128), tile(256, 128, 64, cluster=2, is_persistent=True)]


@functools.cache
def pipelined_tiles(kind: Kind, target: Target) -> list[Tile]:
    has_wgmma = "wgmma" in target.atoms
    match kind:
        case "half":
            return _light_tiles() + (_wgmma_tiles() if has_wgmma else _mma_sync_tiles())
        case "float32":
            return _float32_tiles()
        case "float64":
            return _float64_tiles(target.has_float64_mma)
        case "int4" | "int8":
            return _packed_tiles(has_wgmma)
    return _float8_tiles(kind, has_wgmma)


@functools.cache
def unaligned_tiles(kind: Kind) -> list[Tile]:
    """Return the tiles for operands that threads load element by element. Narrow operands are always copied."""
    if kind not in ("half", "float32", "float64"):
        return []
    shapes = (16, 16, 512), *_both_ways((16, 64, 256)), (32, 32, 128), (64, 64, 64)  # with the depth in bytes
    extents = [(rows, columns, int(depth / OPERAND_BYTES[kind][0])) for rows, columns, depth in shapes]
    return _tiles(0.7e6 if kind == "half" else 0.1e6, *extents, occupancy=4, stages=1, is_light=True)
