"""Orders TMA stores, which run in the background, against acquires, releases and the kernel's end.

wait for a flag               wait for a flag
tma_store(c)                  proxy_fence; tma_store(c)
release a flag         =>     tma_store_wait(until_written); release a flag
return                        tma_store_wait; return
"""

from __future__ import annotations

from kt.transpiler.analysis.effects import EffectAnalysis, may_acquire, may_release
from kt.transpiler.hw.tma import ProxyFence
from kt.transpiler.hw.tma_store import TmaStore, TmaStoreWait
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR


def order_tma_stores(kernel: KernelIR) -> None:
    if not kernel.schedule.tma_stores:
        return
    effects, added = EffectAnalysis(kernel), dict[Op, Op]()
    stores = effects.of(op for op in kernel.body.walk() if isinstance(op, TmaStore))
    for op in kernel.body.walk():
        if isinstance(op, TmaStore) and may_acquire(effects.before(op)):
            added[op] = ProxyFence("the store comes after what the block has acquired", is_global=True)
        elif (may_release(op) or (isinstance(op, Jump) and op.target is None)) and stores & effects.before(op):
            added[op] = TmaStoreWait(until_written=may_release(op))
    kernel.body.insert_before({op: [each.at(op)] for op, each in added.items()})
