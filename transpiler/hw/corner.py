"""How the index of a copy by TMA counts. `mma/tma_corners.py` explains windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Value

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Counting:
    in_elements: bool = False  # and not in tiles
    windows: tuple[int, ...] = ()  # as in a `TensorMapParameter`

    def spell(self, out: Emitter, index: tuple[Value, ...]) -> cpp.Expr:
        return cpp.call("kt::corner_at" if self.in_elements else "kt::tile_at", *map(out.scalar, index))

    def __str__(self) -> str:
        return ("elements" if self.in_elements else "tiles") + f" of windows {self.windows}" * bool(self.windows)


IN_TILES = Counting()
