"""What kt knows about each architecture."""

from __future__ import annotations

from dataclasses import dataclass

from kt._errors import TileUnsupportedFeatureError

WARP = 32
WARPGROUP = 128
MAX_THREADS = 1024
REGISTER_FILE = 65536  # 32-bit registers of one multiprocessor
MAX_REGISTERS = 255  # of one thread

# The shared memory that one block can opt into, in KiB.
_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227}
_SHARED_KIB_BY_MAJOR = {10: 227, 11: 227, 12: 99}


@dataclass(frozen=True)
class Target:
    arch: int  # compute capability times ten

    def __post_init__(self) -> None:
        if self.arch < 75:
            raise TileUnsupportedFeatureError(f"kt needs sm_75 or later, but the target is sm_{self.arch}")

    @property
    def shared_bytes(self) -> int:
        least = min(_SHARED_KIB.values())
        return 1024 * _SHARED_KIB.get(self.arch, _SHARED_KIB_BY_MAJOR.get(self.arch // 10, least))

    @property
    def has_async_copy(self) -> bool:
        return self.arch >= 80

    @property
    def has_wgmma(self) -> bool:
        return self.arch == 90

    def __str__(self) -> str:
        return f"sm_{self.arch}"
