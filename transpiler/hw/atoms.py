"""The kinds of MMA instruction, by what they can do. Passes ask about these features, and never for one by name."""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.target import WARP, WARPGROUP
from kt.transpiler.hw.mma import Fma, MmaInstruction, MmaSync, Wgmma
from kt.transpiler.layout.fragments import FRAGMENT_ROWS


@dataclass(frozen=True)
class Atom:
    name: str  # as `max_tier` and `Target.atoms` have it
    op: type[MmaInstruction]
    threads: int = 1  # that issue one instruction together
    rows: int = 1  # of one instruction
    max_columns: int | None = None  # that those threads can make
    takes_batch: bool = True
    takes_float64: bool = True
    is_async: bool = False  # it reads shared memory by the async proxy, while the threads go on
    uses_tensor_cores: bool = True
    truncates_float8_on: tuple[int, ...] = ()  # the architectures on which its sums keep only 13 bits of the fraction
    needs: str = ""  # the GPUs that have it

    def __str__(self) -> str:
        return self.name


# The fastest first. From sm_90 to sm_110 ptxas makes float16 products and float32 additions of an 8-bit `mma.sync`, and
# NVIDIA's libraries have a fast mode of accumulation only for Ada and Hopper.
ATOMS = (
    Atom(
        "wgmma",
        Wgmma,
        WARPGROUP,
        rows=64,
        max_columns=256,
        takes_batch=False,
        takes_float64=False,
        is_async=True,
        truncates_float8_on=(90,),
        needs="sm_90",
    ),
    Atom("mma.sync", MmaSync, WARP, rows=FRAGMENT_ROWS, truncates_float8_on=(89,)),
    Atom("fma", Fma, uses_tensor_cores=False),
)
