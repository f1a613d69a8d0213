"""Keeps a block's accesses to memory in program order, although its threads each do a part. Assumes layouts.

store(x, t)              store(x, t)
u = load(x, "F")    =>   barrier
                         u = load(x, "F")

In a thread kernel this orders tile operations among themselves and against subscripts, but not two subscripts. A
barrier that an access under a divergent branch needs goes before that branch, and one that a
`__device__` function needs goes before its call.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from kt.transpiler.analysis.uniformity import Uniformity
from kt.transpiler.ir.control import Call, For, Jump, Loop, Region, To, escapes
from kt.transpiler.ir.core import EACH_THREAD, Access, Block, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.exchange import Barrier

Pending = frozenset[Access]  # what some thread may have done since the last barrier


def insert_barriers(kernel: KernelIR) -> None:
    _Inserter(kernel).visit(kernel.body, frozenset())


class _Inserter:
    def __init__(self, kernel: KernelIR) -> None:
        self._kernel = kernel
        self._arriving: defaultdict[tuple[Op | None, To], Pending] = defaultdict(frozenset)
        self._divergent = Uniformity(kernel.body).divergent if kernel.options.block else {}
        pairs = (pair for block in kernel.body.walk_blocks() for pair in itertools.pairwise(block.ops))
        self._before_divergent = {op for op, following in pairs if following in self._divergent}
        self._in_helpers = {each for op in kernel.body.walk() if isinstance(op, Call) for each in op.body.walk()}

    def visit(self, block: Block, pending: Pending) -> None:
        ops: list[Op] = []
        for op in block.ops:
            if reason := self._hazard(pending, op):
                ops.append(Barrier(reason).at(op))
                pending = frozenset()
            ops.append(op)
            after = op.synchronises()
            pending = pending.union(op.accesses()) if after is None else frozenset(after)
            if isinstance(op, Jump):
                self._arriving[op.target, op.to] |= pending
            elif isinstance(op, Region):
                pending = self._visit_region(op, pending)
        block.ops = ops

    def _visit_region(self, op: Region, pending: Pending) -> Pending:
        while True:
            pending |= self._arriving[op, To.NEXT]
            for block in op.blocks():
                self.visit(block, pending)
            if not isinstance(op, Loop) or self._arriving[op, To.NEXT] <= pending:
                return self._arriving[op, To.END] | (pending if isinstance(op, For) else frozenset())

    def _hazard(self, pending: Pending, op: Op) -> str | None:
        reasons = (self._reason(earlier, later) for later in self._guarded_by(op) for earlier in pending)
        return min(filter(None, reasons), default=None)

    def _guarded_by(self, op: Op) -> list[Access]:
        """The accesses for which the place before `op` is the last where a barrier can stand."""
        if op in self._divergent or op in self._in_helpers:
            return []
        ops = [op]
        if isinstance(op, Call):
            ops = list(op.walk())
        elif isinstance(op, Jump) and op.to is To.END and op.target in self._before_divergent:
            ops = list(self._divergent)  # on another path to there, some threads leave
        elif any(each in self._divergent for block in op.blocks() for each in block.ops):
            ops = [each for each in (self._divergent if escapes(op) else op.walk()) if each in self._divergent]
        return [access for each in ops for access in each.accesses()]

    def _reason(self, earlier: Access, later: Access) -> str | None:
        if not (earlier.writes or later.writes) or earlier.owner == later.owner == EACH_THREAD:
            return None
        verb = "writing" if earlier.writes else "reading"
        if isinstance(earlier.memory, str) or isinstance(later.memory, str):
            what = "foreign" if earlier.is_global else "the shared"
            return f"other threads may still be {verb} {what} memory" if earlier.memory == later.memory else None
        name, other = self._kernel.names[earlier.memory], self._kernel.names[later.memory]
        if self._kernel.signature.disjoint and (name != other or (earlier.owner and earlier.owner == later.owner)):
            return None
        return f"other threads may still be {verb} `{name}`" + (
            f", which may overlap `{other}`" if name != other else ""
        )
