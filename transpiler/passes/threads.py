"""Takes the declared block, or picks one from the kernel's largest tile. Assumes that runs have been found."""

from __future__ import annotations

import math
from dataclasses import replace

from kt._core.target import MAX_THREADS, WARP
from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.layout.registers import bit_count
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.reduce import Fold

_USUAL_THREADS = 128  # smaller blocks cannot fill an SM, which holds only so many
_ELEMENTS_A_THREAD = 32  # beyond this, registers start to limit how many blocks are resident


def choose_threads(kernel: KernelIR) -> None:
    if block := kernel.options.block:
        _as_declared(kernel, block)
        return
    formulas = find_formulas(kernel.body)
    patterns = [op.pattern for op in kernel.body.walk() if isinstance(op, Load | Store | Indexed)]
    shapes = [value.shape for value in kernel.body.defined() if value.is_distributed and value not in formulas]
    shapes += [op.source.shape for op in kernel.body.walk() if isinstance(op, Fold)]
    shapes += [pattern.tile.shape for pattern in patterns]
    elements = max((1 << sum(map(bit_count, shape)) for shape in shapes), default=1)
    run = max((pattern.run(pattern.preferred(WARP)) for pattern in patterns), default=1)

    threads = max(WARP, min(_USUAL_THREADS, elements // run), min(MAX_THREADS, elements // _ELEMENTS_A_THREAD))
    if kernel.options.num_worker_warps:
        threads = max(kernel.options.num_worker_warps * WARP, elements // 256)
    kernel.group, kernel.threads = Group(threads), threads


def _as_declared(kernel: KernelIR, block: tuple[int, int, int]) -> None:
    threads = math.prod(block)
    kernel.group, kernel.threads, kernel.cluster = Group(threads), threads, kernel.options.cluster or 1
    if threads > block[0] and kernel.options.max_tier in (None, "wgmma"):  # warpgroups number their warps along x
        kernel.options = replace(kernel.options, max_tier="mma.sync")
