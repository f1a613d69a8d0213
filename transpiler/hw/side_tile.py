"""How a small tile that only threads read, such as a row of scales, lies in a stage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler.hw.smem import SharedType
from kt.transpiler.ops.constants import spell_size

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_BOX_ALIGNMENT = 128


@dataclass(frozen=True)
class SideType(SharedType):
    """A row-major matrix with no swizzle and no padding, which is one of TMA's boxes."""

    swizzle_bytes: int = 0

    @property
    def box_columns(self) -> int:
        return int(self.columns)

    @property
    def alignment(self) -> int:
        return _BOX_ALIGNMENT

    def to_cpp(self, out: Emitter) -> str:
        out.include("side_tile")
        return f"kt::SideTile<{', '.join([out.type(self.dtype), *(spell_size(out, each) for each in self.matrix)])}>"
