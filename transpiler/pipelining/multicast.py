"""Lets the two blocks of a cluster share the tiles that both want, each loading half and sending it to both.

    for i in range(bid, n, blocks):            stay_paired_if(the peer's range is as long)
        m = i // 8                     =>      for i in range(bid, n, blocks):
        copy(a, m)                                 m = i // 8;  their_m = their_i // 8
                                                   copy(a, m, is_multicast=m == their_m)

Which blocks want the same tile depends on run-time sizes, so each computes its peer's indices beside its own. That
needs the two to go through their stages in step, so they also compare each decision that may differ, and part at the
first that does. In a cluster of four, each block does the same for three peers.
"""

from __future__ import annotations

import functools

from kt._core.dtypes import bool_, int32
from kt.transpiler.analysis.dependence import Node
from kt.transpiler.analysis.effects import can_speculate
from kt.transpiler.hw.mailbox import PeersValue, Send
from kt.transpiler.hw.peer import DeclarePeer, IsPaired, PeerIndex, SameTripCount, StayPairedIf
from kt.transpiler.hw.persistent import ForEachBlock
from kt.transpiler.hw.pipeline import CopyTile
from kt.transpiler.ir.builder import build, builder, building
from kt.transpiler.ir.control import For, If, Jump, Loop, Region, To
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import add, sub
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.logic import EQUAL, bitwise_and, where
from kt.transpiler.ops.pointer_arithmetic import is_pointer
from kt.transpiler.ops.pointers import AddressOf
from kt.transpiler.passes.dead_code import keep_only
from kt.transpiler.pipelining.producer import PeerAnalysis, decided_by, is_control, reads_block_x


def multicast_loads(kernel: KernelIR) -> None:
    if (blocks := kernel.schedule.multicast_blocks) > 1 and (analysis := PeerAnalysis(kernel.body)).shared_copies:
        declaration = DeclarePeer(blocks).at(kernel.body.ops[0])
        declaration.statement = Statement(kernel.location)
        peers = [_Peer(analysis, declaration.result, number) for number in range(1, blocks)]
        _pair(kernel, analysis, declaration.result, peers, kernel.body)
        kernel.body.ops.insert(0, declaration)
        kernel.cluster = blocks


def _pair(kernel: KernelIR, analysis: PeerAnalysis, cluster: Value, peers: list[_Peer], block: Block) -> None:
    ops: list[Op] = []
    for op in block.ops:
        if op not in analysis.needed:
            ops.append(op)
            continue
        with building(kernel, op) as added:
            if isinstance(op, CopyTile) and op in analysis.shared_copies:
                op.is_multicast = _as_bits([peer.has_same(analysis.place_of(op)) for peer in peers])
            elif op in analysis.decisions:
                same = functools.reduce(bitwise_and, [peer.takes_same_path(op) for peer in peers])
                builder().add(StayPairedIf(cluster, same))
            added.append(op)
            if not is_control(op) and analysis.varying.intersection(op.results):
                for peer in peers:
                    peer.compute(op)
        if is_control(op):
            with building(kernel, op) as first:
                for peer in peers:
                    peer.follow(op)
            for inner in op.blocks():
                _pair(kernel, analysis, cluster, peers, inner)
                inner.ops[:0] = first
        ops += added
    block.ops = ops


def _as_bits(flags: list[Value]) -> Value:
    if len(flags) == 1:
        return flags[0]
    bits: Value = functools.reduce(add, [where(flag, constant(1 << i, int32), 0) for i, flag in enumerate(flags)])
    return bits


def _are_equal(a: Value, b: Value) -> Value:
    return apply(EQUAL, bool_, *(build(AddressOf(each)) if is_pointer(each) else each for each in (a, b)))


class _Peer:
    """What another block of the cluster has in place of this one's values."""

    def __init__(self, analysis: PeerAnalysis, cluster: Value, number: int) -> None:
        self._analysis, self._cluster, self._number = analysis, cluster, number
        self._varying, self._theirs = analysis.varying, dict[Value, Value]()

    def _their(self, value: Value) -> Value:
        return self._theirs.get(value, value)

    def _new(self, value: Value, twin: Value) -> Value:
        self._theirs[value], twin.name = twin, value.name and f"their_{value.name}"
        return twin

    def has_same(self, values: tuple[Value, ...]) -> Value:
        tests = [_are_equal(value, self._theirs[value]) for value in values if value in self._varying]
        same: Value = functools.reduce(bitwise_and, tests) if tests else constant(True, bool_)
        return same

    def takes_same_path(self, op: Op) -> Value:
        if not isinstance(op, For):
            return self.has_same(decided_by(op))
        same: Value = build(SameTripCount((op.start, self._their(op.start)), (op.stop, self._their(op.stop)), op.step))
        return bitwise_and(same, self.has_same((op.step,))) if op.step in self._varying else same

    def follow(self, op: Op) -> None:
        """Let control flow carry the peer's values beside the block's own. What it builds starts a loop's body."""
        if isinstance(op, Jump):
            op.values += tuple(self._their(v) for to, v in zip(op.destinations, op.values) if to in self._varying)
            return
        assert isinstance(op, Region)
        op.set_results([*op.results, *(self._new(v, v.like()) for v in op.results if v in self._varying)])
        if isinstance(op, Loop):
            carried = [(v, start) for v, start in zip(op.carried, op.initial, strict=True) if v in self._varying]
            op.initial += tuple(self._their(start) for _, start in carried)
            op.body.parameters += [self._new(value, value.like()) for value, _ in carried]
        if isinstance(op, For) and op.counter in self._varying:
            if isinstance(op, ForEachBlock):
                self._new(op.counter, build(PeerIndex(op.counter)))
            else:
                self._new(op.counter, add(op.counter, sub(self._theirs[op.start], op.start)))

    def compute(self, op: Op) -> None:
        if isinstance(op, Send):
            self._new(op.result, build(PeersValue(op.mailbox)))
            return
        own, twin = [value for value in op.results if value in self._varying], self._clone_for_peer(op)
        if can_speculate(twin):
            builder().block.ops.append(twin)
        else:  # a block that loads alone skips it, and takes its own results
            guard = builder().add(If(build(IsPaired(self._cluster)), Block([], [twin]), Block()))
            guard.set_results(value.like() for value in own)
            for side, values in ((guard.then, twin.results), (guard.otherwise, own)):
                side.ops.append(Jump(guard, To.END, tuple(values)).at(op))
            twin = guard
        for value, theirs in zip(own, twin.results, strict=True):
            self._new(value, theirs)

    def _clone_for_peer(self, op: Op) -> Op:
        """Return the part of `op` that the producer needs, as the peer computes it."""
        mapping, twins = dict(self._theirs), dict[Op, Op]()
        holder = Block([], [op.clone(mapping, twins)])
        clones: list[tuple[Node, Node]] = [*mapping.items(), *twins.items()]
        keep_only(holder, {twin for node, twin in clones if node in self._analysis.needed})
        for inner in [each for each in holder.walk() if reads_block_x(each)]:
            holder.replace(inner, [PeerIndex(None, self._number).in_place_of(inner)])
        return holder.ops[0]
