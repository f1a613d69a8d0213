"""How the index of a copy by TMA counts. `mma/tma_corners.py` explains windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import Size
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.constants import spell_size

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Counting:
    in_elements: bool = False  # and not in tiles
    windows: tuple[int, ...] = ()  # as in a `TensorMapParameter`
    # Of a map of all memory. The index is then its base, the tile's start, its pitch if it has rows, and its extents.
    pitch: Size | None = None

    def spell(self, out: Emitter, index: tuple[Value, ...]) -> cpp.Expr:
        if self.pitch is not None:
            out.include("memory_map")
            sizes = [spell_size(out, size) for size in reversed(self.windows)]
            return cpp.call("kt::corner_in_memory", *map(out.scalar, index), template=sizes)
        return cpp.call("kt::corner_at" if self.in_elements else "kt::tile_at", *map(out.scalar, index))

    def __str__(self) -> str:
        return ("elements" if self.in_elements else "tiles") + f" of windows {self.windows}" * bool(self.windows)


IN_TILES = Counting()
