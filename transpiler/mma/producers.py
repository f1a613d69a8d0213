"""Whether a kernel gains from a producer that loads by TMA."""

from __future__ import annotations

from collections.abc import Mapping

from kt.transpiler.hw.atoms import Atom
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.mma import Mma


def suits_producer(kernel: KernelIR, atoms: Mapping[Mma, Atom]) -> bool:
    if not (kernel.target.has_tma and kernel.target.has_roles) or kernel.options.block:  # the user's block has no room
        return False
    if any(atom.is_async for atom in atoms.values()):
        return True
    paths = enclosing(kernel.body)
    is_repeated = any(isinstance(each, Loop) for op in atoms for each in paths[op])
    return is_repeated and kernel.options.num_worker_warps in (None, 4, 8)
