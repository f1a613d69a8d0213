"""What the launch of a Triton kernel returns."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kt._core.abi import Program
from kt._core.lazy import lazy
from kt._core.target import WARP
from kt._kernel import Kernel, launch
from kt.runtime.build import binaries
from kt.runtime.cuda import nvrtc


class Compiled:
    """One variant, with those attributes of Triton's compiled kernels that programs read."""

    def __init__(self, kernel: Kernel, program: Program) -> None:
        self._kernel, self._program, self.name = kernel, program, program.name

    @lazy
    def _built(self) -> nvrtc.Output:
        return binaries.cubin(self._program, self._program.target)

    @property
    def n_regs(self) -> int:
        return self._built.registers

    @property
    def n_spills(self) -> int:
        """In words of four bytes."""
        return self._built.spill_bytes // 4

    @lazy
    def metadata(self) -> SimpleNamespace:
        program = self._program
        return SimpleNamespace(
            name=program.name,
            shared=program.shared_bytes or 1,  # programs divide by it, and kt may need none where Triton does
            num_warps=program.block[0] // WARP,
            num_stages=self._kernel._hints.num_stages,
            num_ctas=program.ctas_per_block,
        )

    @lazy
    def asm(self) -> dict[str, str | bytes]:
        return {"cu": self._program.source, "ptx": self._built.ptx, "cubin": self._built.cubin}

    def _init_handles(self) -> None:
        """Programs call this to have a kernel loaded, which it already is."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """Return a function that launches on an argument for every parameter."""
        return lambda *arguments, stream=None: launch(stream, tuple(grid), self._kernel, arguments)
