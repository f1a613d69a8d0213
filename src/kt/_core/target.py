"""What kt knows about each architecture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kt._core.errors import TileUnsupportedFeatureError

WARP = 32
WARPGROUP = 128
MAX_THREADS = 1024
REGISTER_FILE = 65536  # 32-bit registers of one SM
MAX_REGISTERS = 255  # of one thread

OLDEST_ARCH = 75  # NVRTC 13 has dropped everything before Turing


class SmLimits(NamedTuple):
    shared_kib: int  # that one block can opt into
    max_warps: int
    max_blocks: int


# From the table of compute capabilities in NVIDIA's Programming Guide.
_SM_LIMITS = {
    75: SmLimits(64, 32, 16),
    80: SmLimits(163, 64, 32),
    86: SmLimits(99, 48, 16),
    87: SmLimits(163, 48, 16),
    88: SmLimits(99, 48, 16),
    89: SmLimits(99, 48, 24),
    90: SmLimits(227, 64, 32),
    100: SmLimits(227, 64, 32),
    110: SmLimits(227, 48, 24),
    120: SmLimits(99, 48, 24),
}


@dataclass(frozen=True)
class Target:
    arch: int  # compute capability times ten

    def __post_init__(self) -> None:
        if self.arch < OLDEST_ARCH:
            raise TileUnsupportedFeatureError(f"kt needs sm_{OLDEST_ARCH} or later, but the target is {self}")

    @property
    def sm_limits(self) -> SmLimits:
        """An architecture without a row takes the first of its generation's, or else the smallest."""
        first = _SM_LIMITS.get(self.arch // 10 * 10, _SM_LIMITS[OLDEST_ARCH])
        return _SM_LIMITS.get(self.arch, first)

    @property
    def shared_bytes(self) -> int:
        return 1024 * self.sm_limits.shared_kib

    @property
    def reserved_bytes(self) -> int:
        """The shared memory that the driver takes for each block."""
        return 1024 if self.arch >= 80 else 0

    @property
    def has_async_copy(self) -> bool:
        return self.arch >= 80

    @property
    def has_bfloat16_mma(self) -> bool:
        """It came with that of tfloat32."""
        return self.arch >= 80

    @property
    def has_float8_mma(self) -> bool:
        return self.arch >= 89

    @property
    def has_float64_mma(self) -> bool:
        """The other GPUs from sm_80 on take the instruction too, but run it on their few float64 units."""
        return self.arch in (80, 90, 100)

    @property
    def has_clusters(self) -> bool:
        return self.arch >= 90

    @property
    def has_dependent_launch(self) -> bool:
        return self.arch >= 90

    @property
    def has_vector_atomics(self) -> bool:
        return self.arch >= 90

    @property
    def has_stmatrix(self) -> bool:
        return self.arch >= 90

    @property
    def has_tma(self) -> bool:
        return self.arch >= 90

    @property
    def has_wrapping_tma(self) -> bool:
        """Whether TMA is known to compute addresses modulo 2**64. NVIDIA documents that for no GPU."""
        return self.arch == 90

    @property
    def has_roles(self) -> bool:
        """Whether warpgroups can trade registers. NVIDIA promises that for no architecture still to come."""
        return 90 <= self.arch <= 121

    @property
    def has_multicast(self) -> bool:
        return 90 <= self.arch < 120

    @property
    def atoms(self) -> tuple[str, ...]:
        """The kinds of MMA instruction that it has, the fastest first."""
        return *["wgmma"] * (self.arch == 90), "mma.sync", "fma"

    def __str__(self) -> str:
        return f"sm_{self.arch}"
