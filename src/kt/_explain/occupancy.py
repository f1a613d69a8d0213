"""How many blocks of a kernel fit on one multiprocessor, and which resource settles that."""

from __future__ import annotations

from dataclasses import dataclass

from kt.transpiler.target import REGISTER_FILE, WARP, Target

# The most warps and blocks of a multiprocessor, from the table of compute capabilities in NVIDIA's Programming Guide.
_RESIDENT = {75: (32, 16), 80: (64, 32), 86: (48, 16), 87: (48, 16), 88: (48, 16), 90: (64, 32), 100: (64, 32)}
_RESIDENT[103] = _RESIDENT[100]
_RESIDENT_ELSEWHERE = 48, 24
_QUARTERS = 4  # of the register file; a warp's registers lie in one
_REGISTER_GRAIN, _SHARED_GRAIN_BYTES = 256, 128
_RESERVED_BYTES = 1024  # of shared memory for each block, from sm_80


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
    most_warps, most_blocks = _RESIDENT.get(arch, _RESIDENT_ELSEWHERE)
    warps, reserved = -(-threads // WARP), _RESERVED_BYTES * (arch >= 80)
    warp_registers = _round_up(max(registers, 1) * WARP, _REGISTER_GRAIN)
    block_bytes = _round_up(max(shared_bytes + reserved, 1), _SHARED_GRAIN_BYTES)
    allowed = {
        "the number of warps": most_warps // warps,
        "the number of blocks": most_blocks,
        "registers": REGISTER_FILE // _QUARTERS // warp_registers * _QUARTERS // warps,
        "shared memory": (Target(arch).shared_bytes + reserved) // block_bytes,
    }
    limit = min(allowed, key=allowed.__getitem__)
    return Occupancy(allowed[limit], allowed[limit] * warps, most_warps, limit)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
