"""Whether a kernel gains from a producer that loads by TMA.

Asynchronous MMAs always do. Warps that multiply by themselves are spared the copies' addresses and the barrier of each
iteration, which on an H200 made large products 10% to 28% faster. But a producer takes the registers of further blocks,
and small tiles need those to hide their latency.
"""

from __future__ import annotations

from collections.abc import Mapping

from kt.transpiler.hw.atoms import Atom
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.mma import Mma

_LEAST_OPERAND_BYTES = 8192  # of one MMA. With half as many, a producer made it 35% slower


def suits_producer(kernel: KernelIR, atoms: Mapping[Mma, Atom]) -> bool:
    if not (kernel.target.has_tma and kernel.target.has_roles) or kernel.options.block:  # the user's block has no room
        return False
    paths = enclosing(kernel.body)
    repeated = [op for op in atoms if any(isinstance(each, Loop) for each in paths[op])]
    if any(atom.is_async for atom in atoms.values()):
        return bool(repeated) or len(atoms) > 1 or not kernel.takes_pointers
    is_large = any((op.a.tile.size + op.b.tile.size) * op.a.dtype.itemsize >= _LEAST_OPERAND_BYTES for op in repeated)
    return is_large and kernel.options.num_worker_warps in (None, 4, 8)  # whole warpgroups, which trade registers
