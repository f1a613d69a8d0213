"""Asks the allocator whether a choice leaves the kernel within an SM's shared memory."""

from __future__ import annotations

from collections.abc import Iterable

from kt.transpiler.analysis.smem import Need, allocate
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import SCRATCH, Pool, Request

MIN_SCRATCH_BYTES = 2048
USUAL_BLOCKS = 3  # the most that share an SM, unless a hint asks for more


def fits(kernel: KernelIR, needs: Iterable[Need], *, shares: bool, blocks: int = 1) -> bool:
    target = kernel.target
    limit = (target.shared_bytes + target.reserved_bytes) // blocks - target.reserved_bytes
    return allocate(needs, shares=shares).size_bytes <= limit


def could_fit(
    kernel: KernelIR, needs: Iterable[Need], more: Iterable[Request], *, shares: bool, blocks: int | None = None
) -> bool:
    """Whether `more` buffers fit too, if all temporary ones were squeezed into the least scratch memory."""
    lasting = [need for need in needs if need.request.pool is not Pool.TEMPORARY]
    added = [Need(request, kernel.body.ops[-1]) for request in (*more, Request(SCRATCH, MIN_SCRATCH_BYTES))]
    return fits(kernel, lasting + added, shares=shares, blocks=blocks or kernel.schedule.room_for)
