"""Chooses the threads of a kernel with no MMA whose warps and stages were chosen for another compiler.

Only its author knows whether the grid has many blocks or few. With many, it is fastest if each thread has a vector to
move. With few, the time is that of one thread, so none should have much more to do than the author meant it to.
"""

from __future__ import annotations

from dataclasses import replace

from kt._core.abi import VECTOR_BYTES
from kt._core.target import MAX_THREADS, WARP
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.mma import has_mmas
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.passes.loop_utils import constant_count
from kt.transpiler.passes.threads import USUAL_THREADS, TileSizes

_MIN_ELEMENTS, _MAX_ELEMENTS = 8, 128  # of a thread; more would spill
_LOOPING_ELEMENTS = 16
_BRIEF_WORK = 128  # instructions of a thread, which take less time than one load
_ACCESS_WORK, _COSTLY_WORK, _MANY_ITERATIONS = 4, 16, 16


def weigh_advice(kernel: KernelIR) -> None:
    options = kernel.options
    if not options.hints_are_advice or has_mmas(kernel):
        return
    kernel.options = replace(options, num_worker_warps=None, num_stages=None)
    sizes, advised = TileSizes.of(kernel), (options.num_worker_warps or 0) * WARP
    loops = any(isinstance(op, Loop) for op in kernel.body.walk())  # such blocks are few, so each must hide its waits
    wanted = advised or max(kernel.threads, sizes.padded // _LOOPING_ELEMENTS if loops else 0)
    with_vectors = max(next_power_of_2(sizes.accessed_bytes) // VECTOR_BYTES, sizes.padded // _MIN_ELEMENTS)
    fewest = min(advised or USUAL_THREADS, sizes.padded, next_power_of_2(_work(kernel.body) // _BRIEF_WORK or 1))
    threads = max(WARP, min(wanted, with_vectors), fewest, sizes.padded // _MAX_ELEMENTS)
    kernel.threads = min(threads, MAX_THREADS)
    kernel.group, kernel.fewest_threads = Group(kernel.threads), fewest
    _shorten_runs(kernel, sizes.padded // fewest)


def _work(block: Block) -> int:
    """Roughly the instructions of all threads together."""
    total = 0
    for op in block.ops:
        times = min(constant_count(op) or _MANY_ITERATIONS, _MANY_ITERATIONS) if isinstance(op, Loop) else 1
        total += _own_work(op) + times * sum(map(_work, op.blocks()))
    return total


def _own_work(op: Op) -> int:
    if isinstance(op, Load | Store | Indexed):
        return op.pattern.tile.size * _ACCESS_WORK // op.pattern.longest
    return op.result.tile.size * (_COSTLY_WORK if op.is_costly else 1) if isinstance(op, Elementwise) else 0


def _shorten_runs(kernel: KernelIR, most: int) -> None:
    """Longer ones would leave threads idle."""
    for op in kernel.body.walk():
        if isinstance(op, PointerView):
            op.longest = min(op.longest or most, most)
        elif isinstance(op, Indexed):
            op.runs = replace(op.runs, length=min(op.runs.length, most))
