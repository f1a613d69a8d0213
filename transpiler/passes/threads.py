"""Takes the declared block, or picks one from the kernel's largest tile. Assumes that runs have been found."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace

from kt._core.target import MAX_THREADS, WARP
from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.blocked import SECTOR_BYTES, blocked, longest_run
from kt.transpiler.layout.registers import bit_count, next_power_of_2
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.mma import has_mmas
from kt.transpiler.ops.reduce import Fold

USUAL_THREADS = 128  # smaller blocks cannot fill an SM, which holds only so many
ELEMENTS_A_THREAD = 32  # beyond this, registers start to limit how many blocks are resident
MAX_FITTED_ELEMENTS = 40  # of a thread, where so many leave fewer threads idle


@dataclass(frozen=True)
class TileSizes:
    """Of a kernel's largest tile, and of its accesses."""

    shape: Shape
    run: int  # the most elements that one access of one thread moves
    accessed_bytes: int  # the most that one operation moves
    sector_threads: int  # the most threads that it takes for one access of each to move a whole sector

    @staticmethod
    def of(kernel: KernelIR) -> TileSizes:
        formulas = find_formulas(kernel.body)
        patterns = [op.pattern for op in kernel.body.walk() if isinstance(op, Load | Store | Indexed)]
        shapes = [pattern.tile.shape for pattern in patterns]
        shapes += [value.shape for value in kernel.body.defined() if value.is_distributed and value not in formulas]
        shapes += [op.source.shape for op in kernel.body.walk() if isinstance(op, Fold)]
        runs = {pattern: pattern.run(pattern.preferred(WARP)) for pattern in patterns}
        sharing = (
            min(SECTOR_BYTES // each.dtype.itemsize, next_power_of_2(each.tile.size)) // runs[each] for each in runs
        )
        return TileSizes(
            max(shapes, key=lambda shape: (sum(map(bit_count, shape)), math.prod(shape)), default=()),
            max(runs.values(), default=1),
            max((each.tile.size * each.dtype.itemsize for each in patterns if each.tile.size > 1), default=0),
            max([1, *sharing]),
        )

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def padded(self) -> int:
        return 1 << sum(map(bit_count, self.shape))

    def held(self, threads: int) -> int:
        """The elements of a thread, leaving out the registers that are padding in every thread."""
        run = longest_run(self.shape[-1], self.run) if self.shape else 1
        layout = blocked(self.shape, threads, len(self.shape) - 1, run)
        places = (layout.coordinates(0, register) for register in range(layout.registers))
        return sum(all(map(operator.lt, place, self.shape)) for place in places)


def choose_threads(kernel: KernelIR) -> None:
    if block := kernel.options.block:
        _as_declared(kernel, block)
        return
    sizes = TileSizes.of(kernel)
    elements = sizes.padded
    threads = max(WARP, min(USUAL_THREADS, elements // sizes.run), min(MAX_THREADS, elements // ELEMENTS_A_THREAD))
    if kernel.options.num_worker_warps:
        threads = max(kernel.options.num_worker_warps * WARP, min(MAX_THREADS, elements // 256))
    elif sizes.elements < elements <= 2 * MAX_THREADS * ELEMENTS_A_THREAD and not has_mmas(kernel):
        threads = _fitted(sizes, threads)
    kernel.group, kernel.threads = Group(threads), threads


def _fitted(sizes: TileSizes, most: int) -> int:
    """The count of threads that spends the least work on padding. So 32 take a row of 768, and 128 one of 5,120."""
    counts = [most >> halvings for halvings in range(3) if most >> halvings >= WARP]
    fitting = [count for count in counts if count == most or sizes.held(count) <= MAX_FITTED_ELEMENTS]
    return min(fitting, key=lambda count: count * sizes.held(count))


def _as_declared(kernel: KernelIR, block: tuple[int, int, int]) -> None:
    threads = math.prod(block)
    kernel.group, kernel.threads, kernel.cluster = Group(threads), threads, kernel.options.cluster or 1
    if threads > block[0] and kernel.options.max_tier in (None, "wgmma"):  # warpgroups number their warps along x
        kernel.options = replace(kernel.options, max_tier="mma.sync")
