"""How many blocks of a kernel fit on one SM, and which resource settles that."""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.target import REGISTER_FILE, WARP, Target

_QUARTERS = 4  # of the register file; a warp's registers lie in one
_REGISTER_GRAIN, _SHARED_GRAIN_BYTES = 256, 128


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    warps: int
    most_warps: int
    limit: str

    @property
    def percent(self) -> int:
        return round(100 * self.warps / self.most_warps)


def occupancy(arch: int, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    target = Target(arch)
    _, most_warps, most_blocks = target.multiprocessor
    warps, reserved = -(-threads // WARP), target.reserved_bytes
    warp_registers = _round_up(max(registers, 1) * WARP, _REGISTER_GRAIN)
    block_bytes = _round_up(max(shared_bytes + reserved, 1), _SHARED_GRAIN_BYTES)
    allowed = {
        "the number of warps": most_warps // warps,
        "the number of blocks": most_blocks,
        "registers": REGISTER_FILE // _QUARTERS // warp_registers * _QUARTERS // warps,
        "shared memory": (target.shared_bytes + reserved) // block_bytes,
    }
    limit = min(allowed, key=allowed.__getitem__)
    return Occupancy(allowed[limit], allowed[limit] * warps, most_warps, limit)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
