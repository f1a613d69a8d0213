"""The barriers and fences that a thread kernel asks for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import ThreadOp
from kt.transpiler.ir.effects import BARRIER, Effects, acquires, releases
from kt.transpiler.ops import arguments
from kt.transpiler.ops.atomics import reach_of
from kt.transpiler.ops.enums import MemoryScope
from kt.transpiler.ops.registry import builtin
from kt.transpiler.simt.indices import block_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def _ordering(scope: MemoryScope) -> Effects:
    return releases(reach_of(scope)), acquires(reach_of(scope))


@dataclass(eq=False)
class Sync(ThreadOp):
    per_thread = False

    scope: MemoryScope

    def effects(self) -> Effects:
        return *_ordering(self.scope), BARRIER

    def emit(self, out: Emitter) -> None:
        out.include("ptx/cluster" if self.scope is MemoryScope.CLUSTER else "ptx/thread")
        out.cooperate()
        out.statement(cpp.call(f"kt::sync_{self.scope.value}"))


@dataclass(eq=False)
class Fence(ThreadOp):
    scope: MemoryScope

    def effects(self) -> Effects:
        return _ordering(self.scope)

    def emit(self, out: Emitter) -> None:
        out.include("ptx/fence")
        out.statement(cpp.call(f"kt::fence_{self.scope.value}"))


@builtin
def sync() -> None:
    """Wait for every thread of the block, and see what they have written. All of them must get here."""
    block_shape("sync")
    builder().add(Sync(MemoryScope.BLOCK))


@builtin
def fence(memory_scope: Any = MemoryScope.DEVICE) -> None:
    """Order this thread's earlier accesses before its later ones, as the threads of a scope see them."""
    block_shape("fence")
    if arguments.option(memory_scope, MemoryScope, "`memory_scope`") is MemoryScope.NONE:
        raise TileValueError("a fence needs a scope", help="use BLOCK, CLUSTER, DEVICE or SYS")
    builder().add(Fence(memory_scope))
