"""Finishes the threads' own reads of a stage before TMA may fill it again. Assumes waits.

    t = unstage(stage)                   t = unstage(stage)
    release                     =>       fence
                                         release

A release does not wait for the loads before it, and TMA writes by another path, so it could overtake them. `wgmma`
needs no such fence, since it is waited for.
"""

from __future__ import annotations

from kt.transpiler.hw.mma import MmaAtom, Wgmma
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, Signal
from kt.transpiler.hw.smem import LoadFromSmem, StoreToSmem
from kt.transpiler.hw.tma import Intrinsic
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR


def insert_proxy_fences(kernel: KernelIR) -> None:
    """Each fence stands as late in its block as it can, so that one serves several reads."""
    for block in list(kernel.body.walk_blocks()):
        ops: list[Op] = []
        reader: Op | None = None
        for op in block.ops:
            if reader and (isinstance(op, Signal | Jump) or op.blocks()):
                reason = "the stage has been read before TMA overwrites it"
                ops.append(Intrinsic("kt::fence_async_proxy", "ptx/proxy_fence", reason).at(reader))
                reader = None
            if _reads_a_stage(op):
                reader = op
            elif isinstance(op, StoreToSmem) and op.for_wgmma:  # which ends in the same fence
                reader = None
            ops.append(op)
        block.ops = ops


def _reads_a_stage(op: Op) -> bool:
    if isinstance(op, Wgmma) or not isinstance(op, LoadFromSmem | MmaAtom):
        return False
    return any(
        isinstance(value.op, ConsumerWait) and value.op.pipeline.engine is CopyKind.TMA for value in op.operands()
    )
