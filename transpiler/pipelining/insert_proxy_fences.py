"""Finishes the threads' own reads of a stage before TMA may fill it again. Assumes waits.

    t = load_from_smem(stage)                   t = load_from_smem(stage)
    consumer_release                     =>     proxy_fence
                                                consumer_release

A release does not wait for the loads before it, and TMA writes by another path, so it could overtake them. `wgmma`
needs no such fence, since it is waited for.
"""

from __future__ import annotations

from collections.abc import Hashable

from kt.transpiler.analysis.effects import unfenced_after
from kt.transpiler.hw.mma import WgmmaWait
from kt.transpiler.hw.pipeline import ConsumerRelease, CopyKind, pipelines_of
from kt.transpiler.hw.tma import ProxyFence
from kt.transpiler.ir.control import escapes
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR


def insert_proxy_fences(kernel: KernelIR) -> None:
    """A fence may wait for the MMAs in flight, so it stands as late as it can, or just before a wait for them all."""
    filled_by_tma, fences = set(pipelines_of(kernel, CopyKind.TMA)), dict[Op, list[Op]]()
    for block in kernel.body.walk_blocks() if filled_by_tma else ():
        unfenced: frozenset[Hashable] = frozenset()
        wait: Op | None = None  # the first one for all MMAs since the last read
        for op in block.ops:
            if unfenced & filled_by_tma and _may_release(op, unfenced):
                fences[wait or op] = [ProxyFence("the stage has been read before TMA overwrites it").at(wait or op)]
                unfenced = frozenset()
            if unfenced_after(op, frozenset()):
                wait = None
            elif isinstance(op, WgmmaWait) and not op.pending:
                wait = wait or op
            unfenced = unfenced_after(op, unfenced)
    kernel.body.insert_before(fences)


def _may_release(op: Op, pipelines: frozenset[Hashable]) -> bool:
    return escapes(op) or any(isinstance(each, ConsumerRelease) and each.pipeline in pipelines for each in op.walk())
