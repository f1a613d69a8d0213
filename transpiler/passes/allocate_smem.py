"""Gives each buffer its place in shared memory, or refuses a kernel that has no room. Assumes waits."""

from __future__ import annotations

from kt._core.errors import CompileError
from kt.transpiler.analysis.smem import Lifetimes, allocate
from kt.transpiler.ir.kernel import KernelIR


def allocate_smem(kernel: KernelIR) -> None:
    needs, limit = Lifetimes(kernel).needs(), kernel.target.shared_bytes
    kernel.smem = allocate(needs, shares=kernel.schedule.room_for > 1)
    if kernel.smem.size_bytes > limit:
        kernel.smem = allocate(needs, shares=True)
    if kernel.smem.size_bytes > limit:
        largest = max(needs, key=lambda need: need.request.size_bytes)
        raise CompileError(
            f"`{kernel.name}` needs {kernel.smem.size_bytes:,} bytes of shared memory, and {kernel.target} has "
            f"{limit:,} for a block",
            largest.op.location,
            help=f"shrink what this line keeps there, which takes {largest.request.size_bytes:,} bytes",
        )
